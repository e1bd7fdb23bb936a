"""A path that is not UTF-8 is refused by name, before anything is scanned or tokenized."""

import os

import pytest

import pipelines
from pipelines import CleanmixError
from support.projects import QUESTION, Project, texts

ODD = os.fsdecode(b"caf\xe9")


def project_in(folder):
    folder.mkdir(exist_ok=True)
    project = Project(folder)
    project.source("first", texts("first", 100))
    project.source("web", texts("web", 100))
    project.mix("main", 2, {"first": 0.5, "web": 0.5})
    return project


@pytest.fixture
def refused(tmp_path):
    try:
        (tmp_path / f".{ODD}").touch()
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")

    def refused(command, *arguments, **options):
        with pytest.raises(CleanmixError, match=r"caf\\xe9.* is not UTF-8\. Rename it"):
            command(*arguments, workers=1, **options)
        assert [*tmp_path.rglob("hits/*"), *tmp_path.rglob("tokens/*")] == []

    return refused


@pytest.mark.parametrize("name", [f"web/{ODD}.jsonl", f"web/{ODD}/a.jsonl", f"quiz/{ODD}.jsonl"])
def test_a_data_file_or_its_folder(tmp_path, refused, name):
    project = project_in(tmp_path)
    project.tables["sources"]["web"]["files"] = "web"
    project.tables["evals"]["quiz"]["files"] = "quiz*/*" if "quiz" in name else "quiz.jsonl"
    project.write(name, [{"text": "some words", "question": QUESTION}])
    refused(project.run)
    refused(pipelines.scan, recipe=project.recipe, out=project.out)


def test_the_folder_of_the_recipe_and_the_tokenizer(tmp_path, refused):
    refused(project_in(tmp_path / ODD).run, out=tmp_path / "out")


def test_the_name_of_the_recipe(tmp_path, refused):
    project = project_in(tmp_path)
    refused(project.run, recipe=project.recipe.rename(tmp_path / f"{ODD}.toml"))


@pytest.mark.parametrize("option", ["out", "cache"])
def test_the_output_or_the_cache(tmp_path, refused, option):
    refused(project_in(tmp_path).run, **{"cache": tmp_path / "cache", option: tmp_path / ODD})


def test_what_a_scan_is_given(tmp_path, refused, monkeypatch):
    project_in(tmp_path).write(f"{ODD}.jsonl", [{"text": "some words", "question": QUESTION}])
    monkeypatch.chdir(tmp_path)
    refused(pipelines.scan, [f"{ODD}.jsonl"], evals=["quiz.jsonl"])
    refused(pipelines.scan, ["web/000.jsonl"], evals=[f"{ODD}.jsonl"])
    monkeypatch.chdir(project_in(tmp_path / ODD).folder)
    refused(pipelines.scan, ["web/000.jsonl"], evals=["quiz.jsonl"], out=tmp_path / "out")
