"""Shard bytes, build ids and keys of algorithm 1, as the first release gave them.

The digests are never updated: a lock that says 1 must give these bytes for ever.
"""

import hashlib
import json

import pytest

from pipelines._mix import stream
from pipelines._stages.tokens import encoder
from pipelines._units.formats import reader
from shards import _write
from support.projects import QUESTION, Project, texts


@pytest.fixture
def project(tmp_path):
    """Parts, epochs, both file orders, a filter, a leak, validation, a ramp and a branch."""
    project = Project(tmp_path).lock_algorithm(1)
    project.tables["seed"] = 7
    project.source("web", [*texts("web", 899), QUESTION], files=18, validation_documents=4)
    project.source("books", texts("books", 40), files=3, max_epochs=20, order="listed")
    rated = [{"q": text, "score": n % 5} for n, text in enumerate(texts("rated", 300))]
    project.write("rated.jsonl", rated)
    project.write("plain.jsonl", texts("plain", 120))
    parts = [
        {"files": "rated.jsonl", "text": "Q: {q}", "where": {"score": {"min": 2}}},
        {"files": "plain.jsonl"},
    ]
    project.tables["sources"]["both"] = {"parts": parts, "max_epochs": 9, "license": "MIT"}
    project.tables["sources"]["made"] = {"generator": "brackets"}
    project.mix("stable", 120, {"web": 50, "books": 20, "both": 23, "made": 7})
    project.mix("decay", 40, {"web": 1, "both": 2}, after="stable", ramp_steps=15)
    project.mix("branch", 30, {"web": 2, "books": 1}, after="stable", after_step=70, seq_len=24)
    return project


def built(project, mix):
    """Each mix's build id, with a digest of what a trainer is served."""
    found = {}
    for each in project.run(mix, locked=True).mixes:
        files = project.files(each.name)
        served = b"".join(files[name] for name in files if name.endswith((".bin", ".sources")))
        found[each.name] = f"{each.build_id} {hashlib.sha256(served).hexdigest()[:16]}"
    return found


def test_the_limits_that_decide_the_bytes_are_those_of_the_release():
    assert (stream.WINDOW_TOKENS, stream.WINDOW_DOCUMENTS) == (10**9, 8 * 10**6)
    assert (stream.WINDOW_UNITS, encoder.PIECE, _write.SHARD_BYTES) == (4096, 2**18, 2**28)
    assert (reader.BLOCK_BYTES, reader.BLOCK_ROWS) == (2**24, 2**18)


def test_a_chain_with_a_ramp_and_a_branch(project):
    assert built(project, "decay") | built(project, "branch") == {
        "stable": "b76ff5cabbacd590 63234472b488056a",
        "decay": "433ffa7110a19e0f 2efc45550373d83b",
        "branch": "ef77c63aa309c0a3 8c477f0419a9c35a",
    }


@pytest.mark.parametrize(
    ("limit", "value", "golden"),
    [
        ("WINDOW_TOKENS", 2500, "1a5eb53e839c13fc eeb3c17efc07a066"),
        ("WINDOW_DOCUMENTS", 130, "1db364415a9cf72b 83a786661a10a0b3"),
        ("WINDOW_UNITS", 3, "feccd40570c01356 12ed78020f354009"),
    ],
)
def test_several_windows_shards_and_blocks(project, monkeypatch, limit, value, golden):
    monkeypatch.setattr(stream, limit, value)
    monkeypatch.setattr(reader, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(_write, "SHARD_BYTES", 9000)
    assert built(project, "decay")["decay"] == golden
    assert len([*project.out.glob("stable/*.bin")]) == 4


def test_documents_longer_than_a_piece(project):
    """The second has no place to cut, so its ids depend on the length of a piece."""
    project.source("long", [" ".join(texts("long", 5000)), "underappleriver" * 40_000])
    project.mix("long", 14, {"long": 1}, rows=16, seq_len=1024)
    project.tables["sources"]["long"]["max_epochs"] = 2
    assert built(project, "long") == {"long": "dd38d8572d39c76a cbb8727f82c6775d"}


def test_the_keys_of_cached_units_and_of_a_mixs_settings(project):
    project.tables |= {"evals": {}, "decontam": {"drop": [], "audit": []}}
    project.run("decay", locked=True)
    cached = sorted(path.name for path in project.out.glob("cache/[bh]*s/??/*"))
    inputs = json.loads(project.files("decay")["manifest.json"])["details"]["inputs"]
    settings = {name: inputs[name] for name in inputs if name not in ("unicode", "tokenizer")}
    digests = [
        hashlib.sha256(json.dumps(each, sort_keys=True).encode()) for each in (cached, settings)
    ]
    assert [each.hexdigest()[:16] for each in digests] == ["3b03c242528de25a", "e2dbea36c0ce00df"]
