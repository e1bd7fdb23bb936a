"""The lock's `algorithm` and `tokenizers`: no run departs from them in silence."""

import re
import shlex
import shutil
import tomllib
import warnings
from importlib.metadata import version

import pytest
from click.testing import CliRunner

import pipelines
from pipelines import CleanmixError, CleanmixWarning
from pipelines._cli.datatrove import app
from support.projects import QUESTION, files_of, texts

MAJOR = int(version("tokenizers").partition(".")[0])


@pytest.fixture
def project(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.source("web", texts("web", 50))
    project.mix("main", 2, {"web": 1})
    return project


def table(project, name="sources.toml"):
    return tomllib.loads((project.folder / "sources.lock").read_text())["recipes"][name]


def follow(advice):
    """Run the message's last line."""
    program, *arguments = shlex.split(str(advice).splitlines()[-1])
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert (program, result.exit_code) == ("datatrove", 0)
    return result.output


@pytest.mark.parametrize("old", [1, 2])
@pytest.mark.parametrize("locked", [False, True])
def test_a_run_refuses_an_older_algorithm_and_touches_nothing(project, old, locked):
    project.tables["evals"]["piqa"] = {"files": "absent.jsonl"}  # which the lock would gain
    project.lock_algorithm(old).recipe  # noqa: B018
    before = files_of(project.folder)
    with pytest.raises(CleanmixError, match=rf"(?s)algorithm {old} .*0\.2\.0 .*a2537e1") as caught:
        pipelines.run("main", locked=locked)
    assert files_of(project.folder) == before and not project.out.exists()
    assert str(caught.value).endswith("\ndatatrove lock --update algorithm")
    del project.tables["evals"]["piqa"]
    project.recipe  # noqa: B018
    assert f"moved from {old} to 3" in follow(caught.value)
    assert project.run(locked=locked).mixes[0].built


def test_the_advice_names_a_recipe_that_is_elsewhere(project, monkeypatch):
    recipe = project.recipe.rename(project.folder / "my mix.toml")
    lock = 'format = 1\n[recipes."my mix.toml"]\nalgorithm = 2\n'
    (project.folder / "sources.lock").write_text(lock)
    monkeypatch.chdir(project.folder / "web")
    with pytest.raises(CleanmixError) as caught:
        project.run(recipe=recipe)
    follow(caught.value)
    assert project.run(recipe=recipe).mixes[0].built


def test_a_new_recipe_beside_an_old_lock_takes_the_newest(project):
    project.lock_algorithm(1)
    project.run(recipe=shutil.copy(project.recipe, "new.toml"))
    assert (table(project), table(project, "new.toml")["algorithm"]) == ({"algorithm": 1}, 3)
    with pytest.raises(CleanmixError, match=r"without the tables of new\.toml"):
        project.run()


def test_other_commands_work_and_leave_an_older_lock_as_its_release_reads_it(project):
    project.lock_algorithm(2)
    (warning,) = project.plan().warnings
    assert warning.startswith("The run will refuse") and "--update algorithm" in warning
    assert pipelines.scan(workers=1) and pipelines.inspect(source="web") and pipelines.clean()
    pipelines.sample("main", to="sample.jsonl", bytes=200, workers=1)
    assert not pipelines.lock().written and table(project) == {"algorithm": 2}


def test_an_older_recipes_own_eval_set_does_not_become_a_preset(project):
    project.write("own.jsonl", [{"q": QUESTION, "canonical_solution": "not an answer"}])
    project.tables["evals"] = {"humaneval": {"files": "own.jsonl", "question": "{q}"}}
    recipe = project.lock_algorithm(2).recipe
    with pytest.raises(CleanmixError, match="take answer from the preset") as caught:
        pipelines.lock(update="algorithm")
    heading = str(caught.value).splitlines()[-1]
    recipe.write_text(recipe.read_text().replace("[evals.humaneval]", heading))
    pipelines.lock(update="algorithm")
    assert table(project) == {"algorithm": 3, "tokenizers": MAJOR}


def test_another_major_version_of_tokenizers_is_refused_when_locked_and_else_always_said(project):
    project.run()
    lock, other = project.folder / "sources.lock", 1 - min(MAJOR, 1)
    lock.write_text(lock.read_text().replace(f"tokenizers = {MAJOR}", f"tokenizers = {other}"))
    before, said = files_of(project.folder), rf"tokenizers {other}\.x .* {MAJOR}\.x is installed"
    with pytest.raises(CleanmixError, match=said) as caught:
        project.run(locked=True)
    assert files_of(project.folder) == before
    for command in (project.run, project.plan, project.run):
        with pytest.warns(CleanmixWarning, match=said):
            command()
    assert re.search(rf"moved from {other}\.x to {MAJOR}\.x", follow(caught.value))
    with warnings.catch_warnings(action="error", category=CleanmixWarning):
        project.run(locked=True)
