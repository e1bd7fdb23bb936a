"""No report file or card names a folder outside the recipe's, and the texts are still found."""

import shutil
from contextlib import nullcontext

import pyarrow.parquet as pq
import pytest

import pipelines
from decontam._report import bundle
from decontam._report.public_names import is_outside
from pipelines import CleanmixError
from support.projects import QUESTION, Project, texts

SECRET = "acquisition"
ROWS = [f"Look: {QUESTION}.", *texts("web", 40), "said twice", "said twice"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Its data, eval set and tokenizer are in a folder beside the recipe's."""
    (tmp_path / "recipe").mkdir()
    monkeypatch.chdir(tmp_path / "recipe")
    monkeypatch.setenv("HOME", str(tmp_path))
    project = Project(tmp_path / "recipe")
    for name in ("one", "two"):
        project.write(f"../{SECRET}/{SECRET}-{name}/a.jsonl", ROWS)
    for name in ("quiz.jsonl", "tokenizer.json"):
        shutil.move(name, tmp_path / SECRET)
    return project


def build(project, home):
    project.tables["sources"]["web"] = {"files": f"{home}/{SECRET}/*/a.jsonl", "license": "MIT"}
    project.tables["evals"]["quiz"]["files"] = f"{home}/{SECRET}/quiz.jsonl"
    project.tables["tokenizer"]["path"] = f"{home}/{SECRET}"
    project.tables["dedup"] = [{"sources": ["web"], "rule": "exact"}]
    project.mix("main", 1, {"web": 1})
    project.run()


def report_texts(folder):
    return {
        path.name: str(pq.read_table(path).to_pydict())
        if path.suffix == ".parquet"
        else path.read_text()
        for path in folder.glob("*.*")
    }


@pytest.mark.parametrize("home", ["absolute", "~", ".."])
def test_a_build(project, home):
    home = project.folder.parent if home == "absolute" else home
    build(project, home)
    for evidence in (True, False):
        files = report_texts(pipelines.report(evidence=evidence).folder)
        assert ("lighthouse" in files["report.html"]) == evidence
        assert len(files) == 6 and [name for name in files if SECRET in files[name]] == []
    assert SECRET not in pipelines.card("main", chart=f"../{SECRET}/shares.svg").markdown
    assert pipelines.publish("me/report", dry_run=True).files
    with pytest.raises(CleanmixError, match="would publish that path"):
        pipelines.push("main", "me/mix", dry_run=True)

    named = set(pq.read_table("out/report/hits.parquet")["file"].to_pylist())
    found = {name: pipelines.show(file=name).matches[0].place.file for name in named}
    assert found.keys() == {"…/a.jsonl", "…2/a.jsonl"}
    assert {*found.values()} == {f"{home}/{SECRET}/{SECRET}-{n}/a.jsonl" for n in ("one", "two")}
    assert pipelines.inspect("main", step=0).rows[0].documents[0].file in found.values()


def test_a_scan_whose_sources_are_named_by_their_paths(project):
    home = project.folder.parent / SECRET
    files = [str(each) for each in sorted(home.glob("*/a.jsonl"))]
    options = {"control": files[0], "dedup": "exact", "evidence": True, "workers": 1}
    report = pipelines.scan(files, evals=str(home / "quiz.jsonl"), **options)
    assert [name for name, text in report_texts(report.folder).items() if SECRET in text] == []
    assert pipelines.show(source="…2/a.jsonl").matches[0].place.source == files[1]


def test_a_stored_report_that_names_a_folder_is_not_published(project, monkeypatch):
    build(project, "..")
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(bundle, "public_names", lambda *_: {})
        pipelines.report()
    with pytest.raises(CleanmixError, match=r"path of this machine\. Run `decontam report`"):
        pipelines.publish("me/report", dry_run=True)
    pipelines.report()
    assert pipelines.publish("me/report", dry_run=True).files


@pytest.mark.parametrize("path", ["/", "/no/such/file", "tokenizer.json", __file__])
def test_a_path_among_a_steps_arguments_is_not_pushed(tmp_path, path):
    project = Project(tmp_path)
    project.source("web", texts("web", 40), license="MIT")
    project.source("unused", ["a"], prepare=[{"use": "steps:Filter", "models": [{"at": path}]}])
    project.mix("main", 1, {"web": 1})
    project.run()
    refused = pytest.raises(CleanmixError, match="would publish that path")
    with refused if path == __file__ else nullcontext():
        assert pipelines.push("main", "me/mix", out=project.out, dry_run=True).files


def test_which_paths_are_outside():
    assert all(map(is_outside, ["/a", "//a/b", "~/a", "~ann/a", "..", "./../a", "a/../../b"]))
    assert not any(map(is_outside, ["a", "./a", "a/../b", "..a", "~$draft.csv", "acme/web", ""]))
