import gzip
import json
import re
import shlex

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipelines import CleanmixError, CleanmixWarning
from support.projects import QUESTION, texts

TEN_WORDS = " ".join(QUESTION.split()[:10])


def scanned(decontam, *arguments):
    return json.loads(decontam("scan", *arguments, "--json").stdout)


def test_named_files_need_no_recipe_and_keep_every_column(project, decontam):
    project.recipe.unlink()
    bodies = ["Nothing here.", "What colour is a ripe cloudberry? Amber, mostly.", QUESTION, "Bye."]
    table = pa.table({"body": bodies, "tags": [[1], [2], [], None]})
    pq.write_table(table, "posts.parquet")
    item = {"goal": "What colour is a ripe cloudberry?", "a": "blue", "b": "amber", "right": "B"}
    project.write("mine.jsonl", [item])
    report = scanned(
        decontam,
        *("posts.parquet", "--text", "{body}", "--eval", "mine.jsonl", "--question", "{goal}"),
        *("--choice", "{a}", "--choice", "{b}", "--label", "A", "--label", "B"),
        *("--answer", "{right}", "--keep", "kept"),
    )
    assert (report["scope"], report["sources"]["posts"]["complete"]) == ("scan", True)
    assert report["sources"]["posts"]["overlap"]["mine"]["short"]["documents"] == 1
    assert pq.read_table("kept/posts.parquet").equals(table.take([0, 2, 3]))


@pytest.mark.parametrize(
    ("text", "options", "status"),
    [
        (QUESTION, (), 3),
        ("nothing", (), 0),
        (TEN_WORDS, (), 0),
        (TEN_WORDS, ("--drop", "10-gram, short"), 3),
        (TEN_WORDS, ("--drop", "10-gram", "--min-coverage", "0.9"), 0),
        (TEN_WORDS, ("--drop", "none"), 3),
    ],
)
def test_fail_on_overlap_follows_the_drop_rules(project, decontam, text, options, status):
    project.write("made.jsonl", [text])
    done = decontam("scan", "made.jsonl", "--eval", "quiz", "--fail-on-overlap", *options)
    assert done.exit_code == status
    assert (project.out / "report/report.html").exists()


def test_overlap_fails_only_on_request_and_then_for_an_audit_only_source_too(project, decontam):
    project.tables["sources"]["web"]["audit_only"] = True
    assert decontam("scan", "--recipe", project.recipe).exit_code == 0
    done = decontam("scan", "--fail-on-overlap")
    assert done.exit_code == 3
    assert "find 4 of the documents" in done.stderr
    assert decontam("scan", "--source", "wiki", "--fail-on-overlap").exit_code == 0


def test_a_scan_that_keeps_no_document_promises_no_copy(project, decontam, monkeypatch):
    monkeypatch.setattr("pipelines._cli.decontam.note", (notes := []).append)
    project.write("made.jsonl", [QUESTION])
    decontam("scan", "made.jsonl", "--eval", "quiz", "--keep", "clean")
    assert notes == ["No document was kept, so none was copied to clean."]
    assert not (project.folder / "clean").exists()


def test_a_check_that_could_not_fail_is_an_error(project, decontam):
    with pytest.raises(CleanmixError, match="cannot fail"):
        decontam("scan", "--drop", "none", "--audit", "none", "--fail-on-overlap")
    project.tables["evals"]["quiz"]["audit_only"] = True
    with pytest.raises(CleanmixError, match="not audit_only, or it cannot fail"):
        decontam("scan", "--recipe", project.recipe, "--fail-on-overlap")
    assert not (project.out / "report").exists()
    project.recipe.unlink()
    with pytest.raises(CleanmixError, match="needs an eval set, or it cannot fail"):
        decontam("scan", "web", "--dedup", "exact", "--fail-on-overlap")


def test_a_file_that_was_read_in_part_cannot_pass(project, small_windows, decontam):
    project.source("wiki", texts("wiki", 200), files=20)
    scan = ("scan", "--recipe", project.recipe, "--source", "wiki", "--fail-on-overlap")
    with pytest.raises(CleanmixError, match=r"only a part of wiki was read.*Leave out --words"):
        decontam(*scan, "--words", "100")
    assert decontam(*scan).exit_code == 0
    project.source("wiki", [f"{QUESTION} {n}" for n in range(200)], files=20)
    assert decontam(*scan, "--words", "100").exit_code == 3


@pytest.mark.filterwarnings("ignore:.*(is cut short|has no text)")
def test_a_lost_part_of_a_file_cannot_pass_though_single_rows_may_be_skipped(project, decontam):
    rows = "".join(json.dumps({"text": each}) + "\n" for each in texts("made", 3000))
    scan = ("--eval", "quiz", "--fail-on-overlap", "--skip-bad-rows")
    whole = gzip.compress(f"{rows}{json.dumps({'text': QUESTION})}\n".encode())
    (project.folder / "cut.jsonl.gz").write_bytes(whole[: len(whole) * 3 // 4])
    project.write("mixed/a.jsonl", ["Nothing."])
    project.write("mixed/b.jsonl", [{"body": QUESTION}])
    for given, lost in (("cut.jsonl.gz", "cut.jsonl.gz"), ("mixed", "mixed/b.jsonl")):
        with pytest.raises(CleanmixError, match=f"some of {lost} could not be read"):
            decontam("scan", given, *scan)
    (project.folder / "one.jsonl").write_text(f"{rows}{{damaged\n")
    with pytest.warns(CleanmixWarning, match="did not look at 1 damaged row of one"):
        assert decontam("scan", "one.jsonl", *scan).exit_code == 0


def test_a_generator_passes_on_a_sample(project, decontam):
    project.tables["sources"]["made"] = {"generator": "brackets"}
    scan = ("scan", "--recipe", project.recipe, "--source", "made", "--fail-on-overlap")
    with pytest.warns(CleanmixWarning, match="a sample of made"):
        assert decontam(*scan).exit_code == 0


def test_questions_too_short_without_their_answers_are_refused(project, decontam):
    project.write("mine.jsonl", [{"question": "Why so blue?", "answer": "light scatters in air"}])
    project.write("made.jsonl", ["Why so blue? Light scatters in air.", "Nothing."])
    scan = ("scan", "made.jsonl", "--eval", "mine.jsonl", "--fail-on-overlap")
    with pytest.raises(CleanmixError, match="mine: 1 of 1 items are too short") as error:
        decontam(*scan)
    assert not (project.out / "report").exists()
    answer, allow = map(shlex.split, re.findall(r"--[\w-]+(?: '.*?')?", str(error.value)))
    assert decontam(*scan, *answer).exit_code == 3
    for options in (allow, ("--drop", "13-gram,short")):
        with pytest.warns(CleanmixWarning, match="could not look for 1 item of mine"):
            assert decontam(*scan, *options).exit_code == 0


def test_boilerplate_is_named_as_the_top_match_and_spared_by_min_coverage(project, decontam):
    preamble, rest = (
        " ".join(f"{stem}{n}" for n in range(count)) for stem, count in [("p", 15), ("q", 45)]
    )
    project.write("long.jsonl", [{"question": f"{preamble} {rest}"}])
    project.write(
        "pages.jsonl", [f"{preamble} page {n}" for n in range(200)] + [f"{preamble} {rest}"]
    )
    arguments = ("pages.jsonl", "--eval", "long.jsonl")
    assert (
        scanned(decontam, *arguments, "--min-coverage", "0.5")["sources"]["pages"]["dropped"] == 1
    )
    assert f"200 documents, 1 item of long\n  “{preamble}”" in decontam("scan", *arguments).stdout
    report = scanned(decontam, *arguments, "--evidence")
    assert report["sources"]["pages"]["dropped"] == 201
    assert report["phrases"][0]["text"] == preamble
    assert f"| `{preamble}` | 15 | 200 | 1 |" in (project.out / "report/report.md").read_text()
