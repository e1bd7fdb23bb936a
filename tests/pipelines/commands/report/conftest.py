import pytest
from click.testing import CliRunner

from pipelines._cli.decontam import app
from support.projects import QUESTION, SHORT, Project, texts


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working folder. `web` holds the long item in rows 2, 5 and 8, and the short one in 11."""
    project = Project(tmp_path)
    monkeypatch.chdir(tmp_path)
    web = texts("web", 200)
    for row in (2, 5, 8):
        web[row] = f"Überall 🦆 xylophone {row}:\r\n{QUESTION.upper()}? Nobody remembers {row}."
    web[11] = f"Tell me: {SHORT}."
    project.source("web", web)
    project.source("wiki", texts("wiki", 200))
    project.tables["decontam"] = {"control": "wiki"}
    project.mix("main", 4, {"web": 1, "wiki": 1})
    assert project.recipe.exists()
    return project


@pytest.fixture
def decontam():
    """Runs the command line in this process. A user's error is raised, not printed."""

    def run(*arguments):
        workers = ("--workers", "1") if arguments[0] == "scan" else ()
        given = [*map(str, arguments), *workers]
        return CliRunner().invoke(app, given, catch_exceptions=False)

    return run
