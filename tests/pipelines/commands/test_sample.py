import json
import signal
import subprocess
import sys
from collections import Counter

import pytest

import pipelines
from pipelines import CleanmixError, CleanmixWarning
from pipelines._commands.sample import parse_bytes
from shards import Feed
from support.projects import QUESTION, decode, texts

TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json", "trained_on.json"]
# The command line, killed once so many of its files have their final names.
KILLED = """
import os, runpy, sys
moved = []
def watch(event, arguments):
    if event == "os.rename" and os.path.dirname(os.path.abspath(arguments[1])) == {folder!r}:
        if len(moved) == {renames}:
            os.kill(os.getpid(), 9)
        moved.append(arguments)
sys.addaudithook(watch)
runpy.run_module("pipelines", run_name="__main__")
"""


@pytest.fixture
def project(project):
    project.web = project.source("web", texts("web", 2000), files=4)
    project.source("books", texts("books", 300, words=(40, 60)))
    project.mix("main", 2, {"web": 3, "books": 1})
    return project


def sample(project, size, name="sample.jsonl", **options):
    file, options = project.folder / name, {"workers": 1} | options
    result = pipelines.sample(
        "main", to=file, bytes=size, recipe=project.recipe, out=project.out, **options
    )
    return result, [json.loads(line) for line in file.read_bytes().splitlines()]


def validation_of(project):
    feed = Feed(project.out / "main")
    own = (each for source in feed.validation_documents().values() for each in source)
    return {text for each in own for text in decode(project.out / "main", each)}


def test_shares_are_of_bytes_and_need_no_tokenizer(project):
    del project.tables["tokenizer"]
    result, rows = sample(project, "40kB")
    assert len({row["text"] for row in rows}) == len(rows)
    assert all(row["text"].split()[0] == row["source"] for row in rows)
    for each, asked in zip(result.sources, (10_000, 30_000), strict=True):
        sizes = [len(row["text"]) for row in rows if row["source"] == each.name]
        assert (each.asked, each.bytes, each.documents) == (asked, sum(sizes), len(sizes))
        assert asked <= each.bytes < asked + max(sizes)


def test_a_sorted_source_is_sampled_evenly_and_its_parts_in_their_true_shares(
    project, small_windows, sizes
):
    project.source("web", texts("web", 4000), files=8)
    project.source("rare", texts("rare", 400))
    parts = [{"files": "web/*.jsonl"}, {"files": project.tables["sources"].pop("rare")["files"]}]
    project.tables["sources"]["web"] = {"parts": parts}
    project.mix("main", 1, {"web": 1})
    sizes(ASIDE_BYTES=100)
    words = [row["text"].split() for row in sample(project, 80_000)[1]]
    assert sum(w[0] == "rare" for w in words) / len(words) == pytest.approx(1 / 11, abs=0.025)
    fifths = Counter(int(w[1]) % 500 // 100 for w in words if w[0] == "web")
    assert len(fifths) == 5 and max(fifths.values()) < 1.35 * min(fifths.values())


@pytest.mark.slow
def test_a_small_source_gives_all_that_a_run_could_train_on_and_nothing_else(project):
    rows = [{"text": text, "good": n % 3 > 0} for n, text in enumerate(project.web[:300])]
    rows.append({"text": f"so {QUESTION}", "good": True})
    project.source("mixed", rows, where={"good": True}, validation_documents=20)
    project.source("unshared", project.web[:90], validation_documents=30)
    project.mix("main", 1, {"mixed": 1, "books": 0})
    with pytest.warns(CleanmixWarning, match=r"mixed has only [\d,]+ bytes .* share is 1,000,000"):
        _, found = sample(project, "1MB")
    project.run()
    clean = {row["text"] for row in rows[:-1] if row["good"]}
    assert len(clean & validation_of(project)) > 20
    assert sorted(row["text"] for row in found) == sorted(clean - validation_of(project))


def test_documents_are_prepared_and_their_special_tokens_spelled(project):
    steps = [{"use": "reject", "pattern": "three"}, {"use": "split", "chars": 12}]
    keys = {"text": "<s>{text}", "special": ["<s>"], "prepare": steps}
    project.source("short", ["one\n\ntwo two two", "three"], **keys)
    project.mix("main", 1, {"short": 1})
    with pytest.warns(CleanmixWarning, match="short has only"):
        rows = sample(project, 1000)[1]
    assert [row["text"].strip() for row in rows] == ["<s>one", "two two two"]


def test_duplicates_are_left_out_in_the_groups_order(project):
    project.source("books", [*project.web[:100], *texts("books", 50), *texts("books", 50)])
    project.tables["dedup"] = [{"sources": ["web", "books"], "rule": "exact"}]
    with pytest.warns(CleanmixWarning, match="books has only"):
        rows = sample(project, 40_000)[1]
    assert [row["text"] for row in rows if row["source"] == "books"] == texts("books", 50)


@pytest.mark.slow
def test_the_file_is_the_same_with_any_workers_and_cache(project, small_windows):
    project.tables["sources"]["made"] = {"generator": "arithmetic"}
    project.mix("main", 1, {"web": 3, "books": 1, "made": 1})
    rows = sample(project, 90_000)[1]
    assert sample(project, 90_000, "b.jsonl", workers=3, cache=project.folder / "new")[1] == rows


def test_a_file_in_the_way_another_ending_and_an_empty_source_are_refused(project):
    with pytest.raises(CleanmixError, match=r"in the way: .*quiz\.jsonl"):
        sample(project, 100, "quiz.jsonl")
    with pytest.raises(CleanmixError, match=r"End its name in \.jsonl"):
        sample(project, 100, "sample.jsonl.gz")
    project.source("books", [QUESTION])
    with pytest.raises(CleanmixError, match=r"books has a share, .* 1 overlap an eval set"):
        sample(project, 100)
    assert not [*project.folder.glob("*sample*")]


def test_sizes_are_read_as_people_write_them():
    written = [7, "7B", "2 kb", "200MB", "200m", "1.5GB", "2G", "1TB"]
    sizes = [7, 7, 2000, 2e8, 2e8, 1.5e9, 2e9, 1e12]
    assert [*map(parse_bytes, written)] == sizes
    for wrong in (0, -1, "", "MB", "2GiB", "1.5", "2BB", "lots", True):
        with pytest.raises(CleanmixError, match="is not a size"):
            parse_bytes(wrong)


@pytest.mark.parametrize(
    ("files", "name"),
    [("web", "web/new/a.jsonl"), ("web/*.jsonl", "web/a.jsonl"), ("w*/**", "wide/deep/a.jsonl")],
)
def test_a_sample_that_a_source_would_take_in_is_refused_before_any_work(project, files, name):
    project.tables["sources"]["web"]["files"] = files
    with pytest.raises(CleanmixError, match=r"`files` of sources.web would take in .*a\.jsonl"):
        sample(project, 100, name)
    assert not (project.folder / name).exists() and not project.out.exists()
    sample(project, 100, "web.jsonl")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "written", "renames"),
    [
        ("sample main --to new/a.jsonl", ["a.jsonl"], 0),
        *(("tokenizer main --vocab-size 290 --to new", TOKENIZER_FILES, n) for n in (0, 2)),
    ],
)
def test_a_killed_command_finishes_when_it_is_run_again(project, command, written, renames):
    line = [*command.split(), "--bytes", "9000", "--workers", "1"]
    options = {"cwd": project.recipe.parent, "capture_output": True}
    script = KILLED.format(folder=str(project.folder / "new"), renames=renames)
    killed = subprocess.run([sys.executable, "-c", script, *line], check=False, **options)
    assert killed.returncode == -signal.SIGKILL and any((project.folder / "new").iterdir())
    subprocess.run([sys.executable, "-m", "pipelines", *line], check=True, **options)
    assert sorted(each.name for each in (project.folder / "new").iterdir()) == written


def test_a_place_that_cannot_be_written_is_refused_before_any_work(project):
    with pytest.raises(CleanmixError, match=r"quiz\.jsonl is no folder that you can write to"):
        sample(project, 100, "quiz.jsonl/new/sample.jsonl")
    assert not project.out.exists()
