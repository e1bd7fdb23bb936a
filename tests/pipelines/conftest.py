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


@pytest.fixture
def small_windows(sizes):
    """Each file is a unit, and eight units make a window, so that a little text has many."""
    sizes(SMALL_BYTES=0)
    sizes(SMALLEST_WINDOW_BYTES=1)
