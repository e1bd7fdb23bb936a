import pytest

from pipelines._recheck import documents
from shards import _write
from support.projects import Project, texts


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Not yet run. Shards of 3 steps are read 2 steps at a time, so there are many edges."""
    monkeypatch.setattr(_write, "SHARD_BYTES", 3 * 8 * 17 * 2)
    monkeypatch.setattr(documents, "STRETCH_TOKENS", 2 * 8 * 16)
    (tmp_path / "project").mkdir()
    project = Project(tmp_path / "project")
    project.source("web", texts("web", 120), files=2, validation_documents=3)
    project.source("books", texts("books", 4, (5, 70)), max_epochs=9)
    project.mix("first", 8, {"web": 3, "books": 1})
    project.mix("main", 6, {"web": 1, "books": 2}, after="first", after_step=7, ramp_steps=4)
    return project
