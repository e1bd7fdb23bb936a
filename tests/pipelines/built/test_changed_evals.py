"""Nothing says, or uploads, that a build is clean of an eval set that has changed since."""

import json
import shutil

import pytest

import pipelines
from pipelines import CleanmixError
from support.printing import printed
from support.projects import QUESTION, SHORT, Project, texts

MORE = [{"question": "how many of the nine grey herons were still on the roof when the bell rang"}]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path)
    project.source("web", texts("web", 60), license="MIT")
    project.mix("main", 1, {"web": 1})
    project.tables["evals"]["quiz"]["files"] = "quiz*.jsonl"
    return project


def uploads():
    yield lambda: pipelines.publish("me/report", dry_run=True)
    yield lambda: pipelines.push("main", "me/mix", dry_run=True)


def assert_noticed(project):
    for upload in uploads():
        with pytest.raises(CleanmixError, match="changed since"):
            upload()
    report, card = pipelines.report(), pipelines.card("main")
    assert report.not_checked == card.not_checked == ("quiz",)
    files = [(report.folder / name).read_text() for name in ("report.md", "report.html")]
    for text in (printed(report), card.markdown, *files):
        assert "was not checked against" in " ".join(text.split())
        assert not any(
            claim in text for claim in ("Decontaminated.", "touches any", "still touches")
        )
    assert json.loads((report.folder / "clean.json").read_text())["not_checked"] == ["quiz"]
    with pytest.raises(CleanmixError, match="Put the set back, or run `datatrove run main`"):
        pipelines.publish("me/report", dry_run=True)
    project.run()
    assert pipelines.report().not_checked == pipelines.card("main").not_checked == ()
    assert all(upload().dry_run for upload in uploads())


@pytest.mark.parametrize("name", ["quiz.jsonl", "quiz-2.jsonl"])
def test_an_edited_file_or_one_more_under_the_glob(project, name):
    project.run()
    assert printed(pipelines.report()).startswith("Decontaminated.")
    project.write(name, MORE)
    assert_noticed(project)


def test_a_pin_that_the_lock_has_moved(project, hub):
    hub.add("acme/quiz", {"test.jsonl": json.dumps({"question": QUESTION})})
    project.tables["evals"]["quiz"] |= {"repo": "acme/quiz", "files": "test.jsonl"}
    project.run()
    hub.add("acme/quiz", {"test.jsonl": json.dumps(MORE[0])})
    asked = len(hub.requests)
    assert pipelines.report().not_checked == () and len(hub.requests) == asked
    pipelines.lock(update=True)
    assert_noticed(project)


def test_the_same_bytes_a_licence_or_a_recipe_that_is_gone_are_no_change(project):
    project.run()
    project.write("quiz.jsonl", [{"question": QUESTION}, {"question": SHORT}])
    project.tables["evals"]["quiz"]["license"] = "MIT"
    assert project.recipe.exists() and pipelines.report().not_checked == ()
    project.recipe.unlink()
    (project.folder / "quiz.jsonl").unlink()
    assert pipelines.report().not_checked == ()
    assert not (project.out / "main/cache").exists()


def test_a_recipe_that_cannot_be_read_vouches_for_nothing(project):
    project.run()
    project.recipe.write_text("[evals")
    with pytest.warns(pipelines.CleanmixWarning, match="not valid TOML"):
        assert pipelines.report().not_checked == ("quiz",)


def test_a_moved_build_is_compared_with_the_recipe_that_is_named(project):
    project.run()
    shutil.rmtree(project.out / ".origin")
    assert pipelines.report(recipe="sources.toml").not_checked == ()
    project.write("quiz.jsonl", MORE)
    assert pipelines.report(recipe="sources.toml").not_checked == ("quiz",)


def test_a_scans_eval_file(project):
    pipelines.scan("web/000.jsonl", evals="quiz.jsonl", workers=1)
    project.write("quiz.jsonl", MORE)
    with pytest.raises(CleanmixError, match="`decontam scan` again"):
        pipelines.publish("me/report", dry_run=True)
    assert pipelines.report().not_checked == ("quiz",)


def test_a_kept_build_reports_its_own_findings_and_what_came_after_it(project):
    project.source("web", [MORE[0]["question"], QUESTION, *texts("web", 5)], max_epochs=9)
    project.mix("main", 4, {"web": 1})
    project.run()
    project.write("quiz-2.jsonl", MORE)
    project.run()
    (kept,) = project.out.glob(".earlier/*/main")
    then, now = pipelines.report(out=kept.parent), pipelines.report()
    assert (then.sources["web"].dropped, then.not_checked) == (1, ("quiz",))
    assert (now.sources["web"].dropped, now.not_checked) == (2, ())
