import json
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import pipelines
from decontam import DecontamError
from decontam._report.text import plain
from pipelines import CleanmixError
from support.findings import HOSTILE
from support.projects import QUESTION, SHORT, files_of, texts

QUOTED = (b"lighthouse", b"northern geese", b"xylophone", b"nobody remembers")


def quoted_in(folder):
    """Which of the texts are in any file of the folder, Parquet files decompressed."""
    content = b"".join(
        repr(pq.read_table(folder / name).to_pylist()).encode() if name.endswith("parquet") else own
        for name, own in files_of(folder).items()
    )
    return [text for text in QUOTED if text in content.lower()]


def test_a_run_is_reported_with_offsets_that_recover_the_match(project, decontam):
    project.run()
    printed = decontam("report").stdout
    report = json.loads((project.out / "report/report.json").read_bytes())
    assert (report["scope"], report["mix"], report["sources"]["web"]["dropped"]) == (
        "run",
        "main",
        4,
    )
    assert report["sources"]["wiki"]["overlap"]["quiz"]["short"]["documents"] == 0
    assert "The build of main checked 400 documents" in printed
    lines = (project.folder / "web/000.jsonl").read_text().splitlines()
    hits = pq.read_table(project.out / "report/hits.parquet").to_pylist()
    found = [
        json.loads(lines[h["row"]])["text"][h["start"] : h["end"]] for h in hits if not h["item"]
    ]
    assert found == [QUESTION.upper()] * 6


def test_only_evidence_puts_text_in_the_report_folder(project, decontam):
    folder = project.out / "report"
    printed = decontam("scan").stdout
    first = files_of(folder)
    assert (quoted_in(folder), QUESTION.upper() in printed) == ([], True)
    decontam("report", "--evidence")
    assert quoted_in(folder) == list(QUOTED)
    as_json = decontam("report", "--json").stdout
    assert files_of(folder) == first
    assert json.loads(as_json) == json.loads(first["report.json"])


def test_a_moved_folder_needs_no_recipe_data_or_cache(project, tmp_path_factory, monkeypatch):
    project.run()
    before = pipelines.report()
    written, moved = files_of(before.folder), tmp_path_factory.mktemp("far") / "moved"
    shutil.copytree(project.out, moved, ignore=shutil.ignore_patterns("cache", "report"))
    monkeypatch.chdir(moved.parent)
    shutil.rmtree(project.folder)
    after = pipelines.report(out=moved)
    assert files_of(after.folder) == written
    assert (len(before.phrase_texts), after.phrase_texts) == (1, {})
    assert not project.folder.exists()
    with pytest.raises(CleanmixError, match="quiz"):
        pipelines.report(out=moved, evidence=True)
    assert files_of(after.folder) == written


def test_changed_data_is_never_quoted(project):
    pipelines.scan(workers=1)
    project.source("web", texts("other", 200, words=(30, 40)))
    assert pipelines.report().phrase_texts == {}
    for quoting in (lambda: pipelines.report(evidence=True), pipelines.show):
        with pytest.raises(CleanmixError, match=r"web/000\.jsonl.* has changed"):
            quoting()


def test_the_latest_result_is_the_default_and_a_scan_outlives_other_reports(project):
    project.run()
    pipelines.scan(workers=1)
    assert pipelines.report("main").scope == "run"
    assert pipelines.report().scope == "scan"
    project.run()
    assert pipelines.report().scope == "run"


def test_the_report_of_an_earlier_build_is_not_published(project, decontam):
    project.run()
    pipelines.report()
    project.source("web", texts("web", 200))
    project.run()
    with pytest.raises(CleanmixError, match="earlier build"):
        decontam("publish", "me/overlap", "--dry-run")
    pipelines.report()
    assert "Nothing was sent" in decontam("publish", "me/overlap", "--dry-run").stdout


def test_a_control_and_a_budget_can_be_chosen_afterwards(project, decontam):
    del project.tables["decontam"]
    project.run()
    with pytest.raises(CleanmixError, match="Add --control with one of: web, wiki"):
        decontam("report", "--words", "1K")
    with pytest.raises(CleanmixError, match="Did you mean 'web'"):
        decontam("report", "--control", "wbe")
    report = json.loads(decontam("report", "--control", "web", "--words", "1K", "--json").stdout)
    assert report["sources"]["wiki"]["any_rule"]["quiz"]["control"]["words"] == 1000
    assert report["sources"]["web"]["any_rule"]["quiz"]["control"] is None


def test_a_control_with_no_share_is_still_compared(project):
    project.mix("main", 4, {"web": 1})
    project.run()
    assert pipelines.report().sources["web"].any_rule["quiz"].control.control_items == 0


def test_an_audit_only_source_is_named_first_with_what_stayed_in(project, decontam):
    project.tables["sources"]["web"]["audit_only"] = True
    project.run()
    first = decontam("report").stdout.splitlines()[0]
    assert "web is audit_only" in first
    assert "would have removed 4 of its 200 documents" in first


def test_show_marks_the_match_and_filters(project, decontam):
    pipelines.scan(workers=1)
    printed = decontam("show", "--row", "5", "--context", "8").stdout
    assert printed.splitlines() == [
        f"quiz item 0 in web: web/000.jsonl, row 5, offsets 24 to {24 + len(QUESTION)}",
        "13-gram, 10-gram; coverage 100%; drops the document",
        *("Item:", QUESTION, "Document:", "…one 5:", f"⟦{QUESTION.upper()}⟧? Nobody…", ""),
        "1 pair of a document and an item.",
    ]

    def rows(**filters):
        return [match.place.row for match in pipelines.show(**filters).matches]

    assert rows() == [2, 5, 8, 11]
    assert rows(rule="short") == rows(eval="quiz", item=1) == [11]
    assert rows(phrase=pipelines.report().phrases[0].id[:6].upper(), limit=2) == [2, 5]
    assert rows(source="wiki") == []
    assert json.loads(decontam("show", "--json", "--limit", "1").stdout)["total"] == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eval": "quizz"}, "Did you mean 'quiz'"),
        ({"file": "web"}, r"Available: web/000\.jsonl"),
        ({"phrase": "the ferry"}, "a phrase's id"),
        ({"limit": 0}, "--limit must be 1 or more"),
        ({"mix": "nope"}, "no built mix 'nope'"),
    ],
)
def test_show_names_a_wrong_filter(project, options, message):
    pipelines.scan(workers=1)
    with pytest.raises(CleanmixError, match=message):
        pipelines.show(**options)


@pytest.mark.slow
def test_hostile_names_and_documents_reach_the_terminal_as_text(project):
    leak = QUESTION.replace(" of ", " of \x1b[ ")
    project.source("web", [f"{HOSTILE} {leak} {HOSTILE}"] * 3)
    project.tables["sources"][HOSTILE] = project.tables["sources"].pop("web")
    project.tables["evals"][HOSTILE] = project.tables["evals"].pop("quiz")
    project.mix("main", 4, {"wiki": 1})
    assert project.recipe.exists()
    program = [sys.executable, "-c", "from pipelines._cli.decontam import main; main()"]
    for arguments in ("scan --evidence --workers 1", "show", "show --json"):
        done = subprocess.run([*program, *arguments.split()], capture_output=True, check=True)
        output = (done.stdout + done.stderr).decode()
        assert output == plain(output)
        assert "[red]x[/red]" in output


def test_every_form_cites_the_version_and_the_fields_that_were_matched(project, decontam):
    project.tables["evals"]["quiz"] |= {"question": "Q: {question}", "remove": ["[x]"]}
    assert project.recipe.exists()
    printed, folder = decontam("scan").stdout, project.out / "report"
    for text in (printed, *((folder / f"report.{kind}").read_text() for kind in ("md", "html"))):
        assert f"Checked with cleanmix {version('cleanmix')}, under algorithm 3." in text
        assert "Q: {question}" in text
    assert "all the choices in a row" in (folder / "report.md").read_text()
    fields = {"quiz": {"question": "Q: {question}", "remove": ["[x]"]}}
    report, clean = (json.loads((folder / f"{n}.json").read_bytes()) for n in ("report", "clean"))
    notes = pq.read_schema(folder / "hits.parquet").metadata
    assert {"quiz": report["evals"]["quiz"]["fields"]} == clean["fields"] == fields
    assert json.loads(notes[b"fields"]) == fields
    cited = {each["cleanmix_version"] for each in (report, clean)}
    assert cited == {notes[b"cleanmix_version"].decode()} == {version("cleanmix")}


def test_findings_of_the_first_release_take_their_fields_from_the_stored_recipe(tmp_path):
    out = shutil.copytree(Path(__file__).parents[3] / "stored/v1/out", tmp_path / "out")
    report = pipelines.report(out=out)
    assert (report.scanned_with, report.evals["quiz"].fields["question"]) == ("0.1.0", "{question}")
    shutil.rmtree(out / ".origin")
    pipelines.report("decay_mix", out=out)
    text = (out / "report/report.md").read_text()
    assert "its fields were not recorded" in text and "under algorithm 1" in text
    assert "all the choices in a row" not in text


def test_more_hits_than_the_limit_are_refused_with_the_way_round(project, decontam):
    hits = pipelines.scan(workers=1).hits
    with pytest.raises(DecontamError, match=f"`remove`.* --max-hits {hits}`"):
        decontam("report", "--max-hits", hits - 1)
    assert decontam("report", "--max-hits", hits).exit_code == 0


def test_show_says_when_another_hit_drops_the_document(project, decontam):
    project.source("web", [f"{SHORT}? {' '.join(QUESTION.split()[:11])}"])
    pipelines.scan(workers=1)
    assert "reported only; another hit drops the document" in decontam("show", "--item", 0).stdout
