import copy
import shutil

import pytest

from pipelines._mix.rescan import judge
from shards import _write
from support.projects import Project, texts


@pytest.fixture(scope="module", autouse=True)
def many_edges():
    """Shards of 3 steps, read 2 steps at a time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_write, "SHARD_BYTES", 3 * 8 * 17 * 2)
        patch.setattr(judge, "TASK_TOKENS", 2 * 8 * 16)
        yield


@pytest.fixture(scope="module")
def original(tmp_path_factory, many_edges):
    project = Project(tmp_path_factory.mktemp("original"))
    project.source("web", texts("web", 120), files=2, validation_documents=3)
    project.source("books", texts("books", 4, (5, 70)), max_epochs=9)
    project.mix("first", 8, {"web": 3, "books": 1})
    project.mix("main", 6, {"web": 1, "books": 2}, after="first", after_step=7, ramp_steps=4)
    project.run()
    return project


@pytest.fixture
def project(original, tmp_path):
    """A copy of its own for each test, already built."""
    project = Project(shutil.copytree(original.folder, tmp_path / "project"))
    project.tables = copy.deepcopy(original.tables)
    return project
