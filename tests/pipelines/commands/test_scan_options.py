"""How a scan's options combine with a recipe, and how their mistakes read."""

import pytest
from click.testing import CliRunner

import pipelines
from pipelines._cli.decontam import app
from support.projects import QUESTION, SHORT, texts


@pytest.fixture
def project(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.write("dirty.jsonl", [QUESTION, "clean"])
    return project


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_coverage": 50}, "^--min-coverage: "),
        ({"word_mode": "plain"}, "^--word-mode: "),
        ({"text": "body"}, "^--text: .*names no field"),
        ({"drop": ["13"]}, "^drop has the unknown rule"),
        ({"control": "web"}, "^--control: there is no source 'web'"),
        ({"keep": "quiz.jsonl"}, "needs a folder"),
        ({"evals": "piqua"}, "Did you mean 'piqa'"),
        ({"evals": ()}, "Name what to look for"),
    ],
)
def test_a_wrong_option_is_named_as_it_was_typed(project, options, message):
    with pytest.raises(ValueError, match=message):
        pipelines.scan("dirty.jsonl", **{"evals": "quiz.jsonl", "workers": 1} | options)


def test_an_empty_file_is_not_called_clean(project):
    (project.folder / "dirty.jsonl").write_text("\n")
    with pytest.raises(ValueError, match=r"dirty gave no document to scan\. It has no rows"):
        pipelines.scan("dirty.jsonl", evals="quiz.jsonl", workers=1)


def test_named_files_take_the_eval_sets_of_a_recipe_elsewhere(
    project, monkeypatch, tmp_path_factory
):
    project.source("web", texts("web", 5))
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    (elsewhere / "mine.jsonl").write_bytes((project.folder / "dirty.jsonl").read_bytes())
    monkeypatch.chdir(elsewhere)
    result = pipelines.scan("mine.jsonl", recipe=project.recipe, workers=1)
    assert {name: source.dropped for name, source in result.sources.items()} == {"mine": 1}


def test_a_budget_of_words_bounds_what_is_read(project, small_windows):
    project.source("web", texts("web", 1000), files=100)
    web = pipelines.scan(recipe=project.recipe, words=2000, workers=1).sources["web"]
    assert not web.complete and 2000 <= web.words < 2300


def test_a_line_break_typed_in_a_shell_hides_no_leak(project):
    project.write("pairs.jsonl", [{"a": "Asked", "b": SHORT}])
    options = ["pairs.jsonl", "--eval", "quiz.jsonl", "--workers", "1", "--fail-on-overlap"]
    result = CliRunner().invoke(app, ["scan", *options, "--text", r"{a}\n{b}"])
    assert result.exit_code == 3


def test_a_missing_default_column_names_the_flag(project):
    project.write("pairs.jsonl", [{"a": "text"}])
    with pytest.raises(ValueError, match=r"Available: a\. .*--text"):
        pipelines.scan("pairs.jsonl", evals="quiz.jsonl", workers=1)


@pytest.mark.parametrize(
    ("options", "scanned"),
    [
        ({"sources": "oldest"}, ["oldest"]),
        ({"sources": "web"}, ["old", "oldest", "web"]),
        ({"files": "dirty.jsonl", "control": "old"}, ["dirty", "old", "oldest"]),
    ],
)
def test_a_source_is_scanned_with_all_that_its_group_is_compared_against(project, options, scanned):
    for name in ("web", "old", "oldest"):
        project.source(name, texts(name, 5), dedup_key="{text}")
    project.tables["dedup"] = [
        {"sources": ["web"], "against": ["old"], "rule": "exact"},
        {"sources": ["old"], "against": ["oldest"], "rule": "exact"},
    ]
    assert sorted(pipelines.scan(recipe=project.recipe, workers=1, **options).sources) == scanned
