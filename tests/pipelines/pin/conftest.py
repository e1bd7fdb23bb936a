import pytest

from pipelines._pin.hub import Hub
from support.standin import hub  # noqa: F401


@pytest.fixture
def cache(tmp_path):
    return Hub(tmp_path / "out" / "cache" / "hub")
