"""What a release stored opens in every later one. Never regenerate a sample: add a folder.

`v1` has format 1 of the lock, manifest, trace, findings, origin, report and feed state, and was
built under algorithm 1. Its texts are model-written.
"""

import json
import shutil
import unicodedata
from importlib.metadata import version
from pathlib import Path

import pytest

import pipelines
from pipelines._lock.lock import pin_recipe
from pipelines._storage.hub import Hub
from shards import Feed
from support.projects import documents_of, files_of

SAMPLE = Path(__file__).parent / "v1"


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLE, tmp_path / "moved"))


def holds(new, old):
    """A later release may add keys."""
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    return new == old


def test_the_mixes_open_and_the_feed_resumes():
    feed = Feed("out/decay_mix")
    feed.load_state_dict(json.loads(Path("feed-state.json").read_text()))
    assert [batch.step for batch in feed] == [9, 10, 11, 12, 13]
    assert feed.validation(seq_len=4)["notes"].tokens.shape[1] == 5
    assert len(set(documents_of(Path("out/decay_mix"))["notes"])) == 28


def test_the_mixes_verify_and_trace_to_their_rows():
    verified = pipelines.verify("decay_mix", workers=1)
    assert verified.ok and verified.complete
    rows = pipelines.inspect("decay_mix", step=9, source="notes").rows
    assert {each.file[:4] for row in rows for each in row.documents} <= {"note", "rows"} and rows


def test_the_report_opens_and_the_findings_give_its_figures_again():
    assert pipelines.publish("acme/report", dry_run=True).mix == "decay_mix"
    old = json.loads(Path("out/report/report.json").read_text())
    pipelines.report()
    new = json.loads(Path("out/report/report.json").read_text())
    assert old["sources"]["notes"]["dropped"] == 1
    assert holds(new, {key: old[key] for key in ("build_id", "evals", "sources")})
    assert pipelines.show(rule="13-gram").matches[0].place.file == "notes-1.jsonl"


def test_the_lock_pins_without_the_network(tmp_path):
    recipe = pin_recipe(Path("hub.toml"), Hub(tmp_path / "hub"), locked=True)
    (web,) = recipe.sources["web"].parts
    assert (web.revision[:8], web.files) == ("01234567", ("data/train-*.parquet",))
    assert recipe.evals["piqa"].choices == ("{sol1}", "{sol2}")


def test_the_recipe_and_lock_still_give_the_same_shards():
    result = pipelines.run("decay_mix", out="again", workers=1, locked=True)
    assert result.mixes[-1].build_id == Feed("out/decay_mix").build_id
    for mix in ("stable_mix", "decay_mix"):
        new, old = files_of(Path("again", mix)), files_of(Path("out", mix))
        assert all(new[name] == old[name] for name in old if name.endswith((".bin", ".sources")))


def test_the_mixes_are_up_to_date_without_their_cache():
    built_with = json.loads(Path("out/decay_mix/manifest.json").read_text())["details"]["inputs"]
    same_tools = (built_with["unicode"], built_with["tokenizer"]["tokenizers"]) == (
        unicodedata.unidata_version,
        version("tokenizers").partition(".")[0],
    )
    before = files_of(Path("out/decay_mix"))
    result = pipelines.run("decay_mix", workers=1, locked=True)
    # Another Unicode version or line of tokenizers may read a text otherwise, so it is read again.
    assert (result.scanned == result.tokenized == 0) == same_tools
    assert (files_of(Path("out/decay_mix")) == before) == same_tools
    assert result.mixes[-1].build_id == json.loads(before["manifest.json"])["build_id"]
