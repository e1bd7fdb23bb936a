import pytest

from pipelines._storage.hub import Hub
from support.projects import Project
from support.standin import hub  # noqa: F401


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def cache(tmp_path):
    return Hub(tmp_path / "out" / "cache" / "hub")
