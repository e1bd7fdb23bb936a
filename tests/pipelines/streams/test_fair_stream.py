"""Every span of a source's stream is a fair sample, and the stream does not depend on the mixes.

Units and windows are a few thousand times smaller here than they really are.
"""

import gzip
import json
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest

import pipelines
from pipelines._runtime.workers import LocalWorkers
from shards import Feed
from support.projects import QUESTION, count_tokens, decode, streams_of, texts
from support.published import byte_tokenizer

ROW_BYTES = 20  # of {"text": "1234567"} and its line break
UNIT_ROWS = 100
UNIT_BYTES = UNIT_ROWS * (ROW_BYTES - 1)


@pytest.fixture(autouse=True)
def scaled(project, sizes):
    """32 units make the smallest window, as they really do."""
    sizes(BLOCK_BYTES=UNIT_BYTES)
    sizes(SMALLEST_WINDOW_BYTES=32 * UNIT_BYTES)
    sizes(SMALL_BYTES=0)
    project.tables["batch"] = {"rows": 10, "seq_len": 80}  # 100 documents a step


def numbered(units, first=0):
    return [f"{first + n:07d}" for n in range(round(units * UNIT_ROWS))]


def served(project, mix):
    """The numbers of the documents in the mix's own steps."""
    trace = pq.read_table(project.out / mix / "00000.documents.parquet")
    return np.array(trace["row"]), trace["file"].to_pylist(), np.array(trace["part"])


def web(result, mix=-1):
    return next(each for each in result.mixes[mix].sources if each.name == "web")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_each_twentieth_of_a_sorted_file_is_in_every_mix(project, seed):
    rows = project.source("web", numbered(140))
    project.tables["seed"] = seed
    project.mix("stable", 32, {"web": 1})
    project.mix("decay", 20, {"web": 1}, after="stable")
    assert not web(project.run("decay")).complete
    for mix in ("stable", "decay"):
        shares = np.bincount(served(project, mix)[0] * 20 // len(rows), minlength=20)
        assert shares.min() / shares.sum() > 0.02 and shares.max() / shares.sum() < 0.1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spread", "files", "drawn"), [(None, 40, 32), (3, 12, 3), (40, 48, 40), (20, 12, 12)]
)
def test_a_short_mix_draws_evenly_on_spread_files_and_says_so(project, spread, files, drawn):
    keys = {"spread": spread} if spread else {}
    project.source("web", numbered(160 // files * files), files=files, **keys)
    project.mix("main", 20, {"web": 1})
    assert project.plan().mixes[0].files == {"web": (drawn, files)}
    result = project.run()
    counts = Counter(served(project, "main")[1])
    assert len(counts) == drawn == web(result).files and web(result).files_listed == files
    assert max(counts.values()) < 2 * min(counts.values())


def test_files_take_turns_in_proportion_to_their_size(project):
    project.write("web/large.jsonl", numbered(90))
    project.write("web/small.jsonl", numbered(30))
    project.tables["sources"]["web"] = {"files": "web/*"}
    project.mix("main", 20, {"web": 1})
    project.run()
    counts = Counter(served(project, "main")[1])
    assert 2.6 < counts["web/large.jsonl"] / counts["web/small.jsonl"] < 3.4


@pytest.mark.slow
def test_a_small_part_has_its_share_of_every_mix(project):
    project.write("large.jsonl", numbered(98.8))
    project.write("small.jsonl", numbered(1.2))
    project.tables["sources"]["web"] = {
        "parts": [{"files": "large.jsonl"}, {"files": "small.jsonl"}]
    }
    project.mix("stable", 32, {"web": 1})
    project.mix("decay", 64, {"web": 1}, after="stable")
    project.run("decay")
    for mix in ("stable", "decay"):
        assert 0.007 < served(project, mix)[2].mean() < 0.017


@pytest.mark.slow
@pytest.mark.parametrize(("units", "seed"), [(3, 0), (3, 1), (7, 2), (12, 3)])
def test_every_mix_samples_a_small_sorted_part_from_end_to_end(project, sizes, units, seed):
    """The small part's rows are short, so that a mix holds enough of them to count."""
    sizes(BLOCK_BYTES=40_000, SMALLEST_WINDOW_BYTES=32 * 40_000)
    project.write("large.jsonl", [f"{n} " + "long " * 2000 for n in range(4 * 97)])
    project.write("small.jsonl", small := numbered(units * 20 - 1))
    parts = [{"files": "large.jsonl"}, {"files": "small.jsonl"}]
    project.tables |= {"seed": seed, "sources": {"web": {"parts": parts}}}
    project.tables["batch"] = {"rows": 100, "seq_len": 1000}
    project.mix("stable", 2, {"web": 1})
    project.mix("decay", 4, {"web": 1}, after="stable")
    assert not web(project.run("stable")).complete
    project.run("decay")
    for mix in ("stable", "decay"):
        rows, _, part = served(project, mix)
        quarters = np.bincount(rows[part == 1] * 4 // len(small), minlength=4)
        assert np.abs(quarters / quarters.mean() - 1).max() < 0.25


@pytest.mark.slow
def test_windows_grow_by_a_quarter_and_a_short_tail_joins_the_last(project, sizes):
    sizes(SMALLEST_WINDOW_BYTES=8 * UNIT_BYTES)
    project.source("web", numbered(83))
    read = set()
    for steps in (1, 8, 16, 24, 32, 40, 50, 63, 80):
        project.mix("main", steps, {"web": 1})
        result = project.run(cache=project.folder / "cache")
        read.add(web(result).documents // UNIT_ROWS)
    assert sorted(read) == [8, 16, 24, 32, 40, 50, 63, 83]


@pytest.mark.parametrize("steps", [1, 33, 97, 130])
@pytest.mark.slow
def test_a_source_reads_a_quarter_more_than_it_needs_and_two_windows_at_most(project, steps):
    project.source("web", numbered(400), files=5)
    project.mix("main", steps, {"web": 1})
    result = project.run()
    assert result.tokenized * UNIT_ROWS == web(result).documents
    assert steps < result.tokenized <= max(1.25 * steps, steps + 32) + 1


@pytest.mark.slow
def test_the_stream_is_the_same_however_the_mixes_cut_it(project, sizes):
    sizes(SMALLEST_WINDOW_BYTES=1)
    for name in ("web", "books"):
        project.source(name, numbered(30), files=3, max_epochs=3)
    project.tables["sources"]["made"] = {"generator": "brackets"}
    shares = {"web": 5, "books": 3, "made": 1}
    project.mix("short", 21, shares)
    project.mix("long", 90, shares)
    project.mix("later", 70, {"web": 1}, after="short", after_step=9)
    for mix in ("long", "later"):
        project.run(mix)
    short, long = Feed(project.out / "short"), Feed(project.out / "long")
    assert all(np.array_equal(batch.tokens, long.batch(batch.step).tokens) for batch in short)
    one, other = (streams_of(project.out / mix)["web"] for mix in ("long", "later"))
    assert np.array_equal(one, other[: len(one)])


def held_out(project, mix="main", out="out"):
    folder = project.folder / out / mix
    return decode(folder, np.fromfile(folder / "validation/00000.bin", "<u2"))


@pytest.mark.slow
def test_validation_is_the_same_under_any_tokenizer_spread_or_pilot(project):
    project.source("web", texts("web", 3000), files=10, validation_documents=20)
    project.mix("main", 3, {"web": 1})
    project.run()
    chosen = held_out(project)
    assert len(set(chosen)) == 20
    manifest = json.loads(project.files()["manifest.json"])
    assert manifest["validation"][0]["text_bytes"] == len("".join(chosen))
    project.run(out=project.folder / "pilot", scale=0.5)
    assert held_out(project, out="pilot") == chosen
    project.tables["sources"]["web"]["spread"] = 2
    (project.folder / "tokenizer.json").write_text(byte_tokenizer())
    project.run()
    assert held_out(project) == chosen
    assert project.findings()["sources"]["web"]["held_out"] == 20


def test_a_text_with_the_tokens_of_a_validation_document_is_held_out_too(project):
    tokenizer = json.loads((project.folder / "tokenizer.json").read_text())
    tokenizer["normalizer"] = {"type": "Lowercase"}
    (project.folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    rows = project.source("web", texts("web", 50), validation_documents=5, max_epochs=9)
    project.source("loud", [row.upper() for row in rows], max_epochs=9)
    project.mix("main", 9, {"web": 1, "loud": 1})
    project.run()
    assert set(project.documents()["loud"]) == set(rows) - set(held_out(project))


@pytest.mark.slow
def test_new_validation_documents_leave_the_build_id_and_the_shards(project):
    project.source("web", numbered(9), validation_documents=3)
    project.mix("stable", 3, {"web": 1})
    project.mix("decay", 1, {"web": 1}, after="stable")
    before = project.run("decay")
    state = Feed(project.out / "stable").state_dict()
    project.source("math", texts("math", 200), validation_documents=4)
    project.mix("branch", 1, {"web": 1, "math": 1}, after="stable")
    after = project.run("branch")
    assert (after.mixes[0].build_id, after.mixes[0].built) == (before.mixes[0].build_id, False)
    assert after.stale == () and len(Feed(project.out / "decay")) == 4
    Feed(project.out / "branch").load_state_dict(state)
    assert set(Feed(project.out / "stable").validation(seq_len=4)) == {"math", "web"}
    assert pipelines.verify("branch", out=project.out, workers=1).ok


def test_a_token_added_for_one_branch_leaves_the_others_open(project):
    project.source("web", numbered(9))
    project.mix("stable", 3, {"web": 1})
    project.mix("decay", 1, {"web": 1}, after="stable", frozen=True)
    project.mix("chat", 1, {"web": 1}, after="stable")
    project.run("decay")
    size, path = Feed(project.out / "decay").vocab_size, project.folder / "tokenizer.json"
    tokenizer = json.loads(path.read_text())
    tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | {"id": size, "content": "<u>"})
    path.write_text(json.dumps(tokenizer))
    assert project.run("chat").stale == ()
    assert [Feed(project.out / mix).vocab_size for mix in ("decay", "chat")] == [size, size + 1]


def test_a_last_window_with_no_rows_is_passed_over_on_the_way_to_the_next_epoch(project):
    rows = project.source("web", numbered(1.6), files=8, order="listed", max_epochs=3)
    (project.folder / "web/blank.jsonl").write_text("\n")
    project.mix("main", 8, {"web": 1})
    project.run(scale=0.5)
    assert sorted(project.documents()["web"][: 2 * len(rows)]) == sorted(2 * rows)


def test_a_pilot_is_not_taken_for_the_full_build(project):
    project.source("web", numbered(40), files=4)
    project.mix("main", 1, {"web": 1})
    assert web(project.run(scale=0.5)).files == 1
    assert web(project.run()).files == 4


def test_many_workers_do_not_each_decompress_a_file_for_one_unit(project, monkeypatch):
    """A worker that has not read the file before must start at its beginning."""
    project.source("web", numbered(64))
    plain = project.folder / "web/000.jsonl"
    plain.with_suffix(".jsonl.gz").write_bytes(gzip.compress(plain.read_bytes()))
    project.tables["sources"]["web"]["files"] = "web/*.gz"
    project.mix("main", 1, {"web": 1})
    labels = []

    def submit(self, tasks, done):
        for task in tasks:
            labels.append(task.label)
            done(task, task.run())

    monkeypatch.setattr(LocalWorkers, "submit", submit)
    monkeypatch.setattr(LocalWorkers, "start", lambda *_: None)
    assert project.run(workers=64).scanned == 32
    assert sum("000.jsonl.gz" in each for each in labels) == 4


class TestSmallFiles:
    @pytest.fixture(autouse=True)
    def notes(self, project, sizes, scaled):
        sizes(SMALL_BYTES=2**20)
        sizes(_MEAN_BYTES=40 * 4096)
        (project.folder / "notes").mkdir()
        self.texts = {f"notes/{n}.txt": text for n, text in enumerate(texts("note", 299))}
        self.texts["notes/leak.txt"] = QUESTION
        for name, text in self.texts.items():
            (project.folder / name).write_text(text)
        project.tables["sources"]["web"] = {"files": "notes/*.txt", "max_epochs": 2}
        project.mix("main", 15, {"web": 1})

    def test_many_make_one_unit_and_each_document_keeps_its_file(self, project):
        result = project.run()
        assert result.scanned < 30 and (web(result).documents, web(result).files) == (300, 300)
        rows, files, _ = served(project, "main")
        assert not rows.any() and len(set(files)) == 299
        documents = project.documents()["web"]
        assert documents == [self.texts[name] for name in files[: len(documents)]]
        hits = pq.read_table(project.out / "main/hits.parquet").to_pylist()
        assert {(hit["file"], hit["row"]) for hit in hits} == {("notes/leak.txt", 0)}
        assert QUESTION in str(pipelines.show(out=project.out))

    def test_a_new_or_edited_file_costs_one_bundle(self, project):
        units = project.run().scanned
        (project.folder / "notes/7.txt").write_text("another text altogether")
        (project.folder / "notes/new.txt").write_text("a new one")
        assert 0 < project.run().scanned <= 5 < units

    def test_clean_keeps_their_entries(self, project):
        project.run()
        assert pipelines.clean(recipe=project.recipe, out=project.out).freed == 0


@pytest.mark.slow
def test_a_small_part_has_its_true_weight_in_each_estimate_of_the_supply(project):
    """The small part has a twelfth of the bytes, and nine of its ten rows are filtered out."""
    project.write("large.jsonl", large := numbered(120))
    rows = [{"text": "", "n": 1}] * 9
    small = numbered(1.1, first=len(large))
    project.write("small.jsonl", [row for text in small for row in (*rows, {"text": text})])
    parts = [{"files": "large.jsonl"}, {"files": "small.jsonl"}]
    project.tables["sources"]["web"] = {"parts": parts}
    project.source("other", numbered(1, first=10**6), max_epochs=9)
    project.mix("main", 10, {"web": 9, "other": 1})
    project.tables["sweeps"] = {"search": {"like": "main", "runs": 1, "steps": 1}}
    supply, result = count_tokens(large + small), project.run(["main", "search"])
    assert not web(result).complete
    estimates = [
        web(result).served / web(result).epochs,
        project.plan().sources[-1].supply,
        result.sweeps[0].sources[-1].supply.tokens,
    ]
    assert estimates == pytest.approx([supply] * 3, rel=0.04)
