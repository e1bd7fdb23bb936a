import pytest

import pipelines
from support.published import saved
from support.standin import impatient  # noqa: F401


@pytest.fixture
def read(project):
    """The documents of a source with these keys, file after file."""

    def read(**keys):
        project.tables["sources"]["web"] = {"order": "listed", **keys}
        options = {"recipe": project.recipe, "out": project.out}
        return pipelines.inspect(source="web", limit=999, **options).documents

    return read


@pytest.fixture
def listed(read):
    """The files that `files` comes to, in their order. Each must have one row."""

    def listed(files, **keys):
        return [document.file for document in read(files=files, **keys)]

    return listed


@pytest.fixture
def write(project):
    def write(*names):
        for name in names:
            (project.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (project.folder / name).write_bytes(saved(name, [{"text": "words"}]))

    return write


@pytest.fixture(params=["local", "hub"])
def place(request, project, listed, write):
    """Put files on disk or on the Hub, and get a function from `files` to the files."""
    (project.folder / "quiz.jsonl").unlink()
    (project.folder / "tokenizer.json").unlink()
    del project.tables["evals"], project.tables["tokenizer"]

    def place(*names):
        if request.param == "local":
            write(*names)
            return listed
        files = {name: saved(name, [{"text": "words"}]) for name in names}
        request.getfixturevalue("hub").add("acme/web", files)
        return lambda files: listed(files, repo="acme/web")

    return place
