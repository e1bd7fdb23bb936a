"""Shard bytes and build ids of today's algorithm.

Once a release has made them, a change to a digest here needs a new `ALGORITHM`.
"""

import hashlib
import random

import pytest

from pipelines._read import bundles
from pipelines._read.formats import reader
from pipelines._stages.tokens import encoder
from pipelines._streams import order, seen, stream, windows
from shards import _pack, _write
from support.projects import QUESTION, Project, texts

pytestmark = pytest.mark.filterwarnings("ignore::pipelines.CleanmixWarning")


@pytest.fixture
def project(tmp_path):
    """Parts, epochs, both file orders, a filter, a leak, validation, a ramp and a branch."""
    project = Project(tmp_path)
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


def built(project, mix, **options):
    """Each mix's build id, with a digest of what a trainer is served."""
    found = {}
    for each in project.run(mix, **options).mixes:
        files = project.files(each.name)
        served = b"".join(files[name] for name in files if name.endswith((".bin", ".sources")))
        found[each.name] = f"{each.build_id} {hashlib.sha256(served).hexdigest()[:16]}"
    return found


@pytest.fixture
def small(sizes):
    """Several bundles, units, windows and shards in a few kilobytes."""
    sizes(BLOCK_BYTES=1000)
    sizes(SMALL_BYTES=2000)
    sizes(_MEAN_BYTES=12_000)
    sizes(SMALLEST_WINDOW_BYTES=6000)
    sizes(SHARD_BYTES=9000)


@pytest.fixture
def prepared(project):
    """Copies and near copies within and between two sources, cut into pieces, and a key."""
    rng, long = random.Random(0), texts("long", 60, words=(30, 60))
    copies = [rng.choice(long) + rng.choice(["", " too", "\n\nand more"]) for _ in range(60)]
    prepare = [
        {"use": "length", "min": 20},
        {"use": "reject", "pattern": "^long 1"},
        {"use": "replace", "pattern": "(river) stone", "with": r"\1 bed"},
        {"use": "split", "chars": 250},
    ]
    keys = {"prepare": prepare, "max_epochs": 9}
    project.source("one", [*long, *copies[:20]], files=4, validation_documents=3, **keys)
    project.source("two", [*copies[20:], *texts("two", 200), QUESTION], files=9, **keys)
    project.tables["sources"]["both"]["dedup_key"] = "{q}"
    project.write("plain.jsonl", [{"q": f"q{n % 90}", "text": f"plain {n}"} for n in range(99)])
    project.mix("early", 20, {"one": 1, "two": 3, "both": 1})
    project.mix("late", 150, {"one": 3, "two": 2, "both": 2}, after="early", ramp_steps=9)
    return project


def test_the_limits_that_decide_the_bytes():
    assert (windows.SMALLEST_WINDOW_BYTES, windows.WINDOW_BYTES) == (2**29, 4 * 10**9)
    assert (windows.WINDOW_DOCUMENTS, windows.WINDOW_UNITS, windows.MIN_UNITS) == (
        8 * 10**6,
        4096,
        8,
    )
    assert (order.SPREAD, order.LEAST_SPREAD, order.OPEN_BYTES) == (32, 8, 4 * 10**9)
    assert (order.STACK_UNITS, order._MOST_STACKED_UNITS) == (21, 128)
    assert order._MOST_STACKED_ROWS == 8 * 10**6
    assert (stream.WINDOW_TOKENS, encoder.CHUNK, _write.SHARD_BYTES) == (10**9, 2**18, 2**28)
    assert (reader.BLOCK_BYTES, reader.BLOCK_ROWS) == (2**24, 2**18)
    assert (bundles.SMALL_BYTES, bundles._MEAN_BYTES) == (2**20, 2**23)
    assert bundles._BYTES_A_FILE == 2**12
    assert (seen.BANDS, seen.BAND_SLOTS, seen.AGREEING_SLOTS) == (21, 6, 96)


def test_a_chain_with_a_ramp_and_a_branch(project):
    assert built(project, "decay") | built(project, "branch") == {
        "stable": "1e61357b8c9aba6b cbfd85fc19cd0c2c",
        "decay": "2d456c4f40f672ab aa9ba46e36f6d519",
        "branch": "396e0e91d6739b7b 14eb92a8c2e7469a",
    }


def test_several_windows_bundles_and_shards(project, small):
    project.tables["sources"]["web"]["spread"] = 3
    assert built(project, "decay") | built(project, "branch") == {
        "stable": "fbfc63045b0bb874 dd3f382c0840842d",
        "decay": "09daf490d88bdaa9 5781fb7e47ee03a0",
        "branch": "0fb22c6777dc4163 14dbd91c227f6192",
    }
    assert len([*project.out.glob("stable/*.bin")]) == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "value", "golden"),
    [
        ("WINDOW_DOCUMENTS", 250, "fdfb7c4cf36c5927 65eba822cc01c87c"),
        ("WINDOW_UNITS", 10, "b41ff797b148d041 050f06797ec144c2"),
        ("WINDOW_BYTES", 2000, "adddb4564986f6cd b1cd8cf9ddc7c7f2"),
    ],
)
def test_windows_at_their_bounds(project, small, sizes, limit, value, golden):
    sizes(SMALLEST_WINDOW_BYTES=40_000)
    sizes(**{limit: value})
    assert built(project, "decay")["decay"] == golden


@pytest.mark.slow
def test_a_pilot(project, small):
    assert built(project, "decay", scale=0.5)["decay"] == "ec3932f595d3d0d0 bbdffe36c6a333e0"


@pytest.mark.parametrize(
    ("rule", "golden", "removed"),
    [
        ("exact", "f7cc297e7677ce3d a83a3fa9ff7cf0d6", [23, 35, 9]),
        ("near", "983243a3f42ba425 dc20b84d1b1e5589", [36, 43, 9]),
    ],
)
def test_prepared_documents_without_duplicates(prepared, small, rule, golden, removed):
    groups = ["one", "two"], ["both"]
    prepared.tables["dedup"] = [{"sources": each, "rule": rule} for each in groups]
    found = built(prepared, "late")["late"]
    sources = prepared.findings("late")["sources"]
    counts = [sources[name]["duplicates"] for name in ("one", "two", "both")]
    assert (found, counts) == (golden, removed) and sources["one"]["extra_pieces"]


def test_packed_rows_across_a_branch_with_another_length(project, small):
    for name in ("web", "books"):
        project.tables["sources"][name]["pack"] = True
    assert (built(project, "branch")["branch"], _pack.RUN_DOCUMENTS) == (
        "cca76af1d37749c4 136d3a7fcabf10c6",
        1000,
    )


def test_documents_longer_than_a_piece(project):
    """The second has no place to cut, so its ids depend on the length of a piece."""
    project.source("long", [" ".join(texts("long", 5000)), "underappleriver" * 40_000])
    project.mix("long", 14, {"long": 1}, rows=16, seq_len=1024)
    project.tables["sources"]["long"]["max_epochs"] = 2
    assert built(project, "long") == {"long": "b52d1cb449796329 d02b82d48a981038"}
