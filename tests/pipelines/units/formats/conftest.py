import sys

import pytest


@pytest.fixture
def sizes(monkeypatch):
    """Set sizes and limits by name, wherever they are used, as in `sizes(BLOCK_ROWS=5)`."""

    def change(**values):
        modules = [each for name, each in sys.modules.items() if name.startswith("pipelines._")]
        for name, value in values.items():
            users = [module for module in modules if name in vars(module)]
            assert users, f"there is no size {name}"
            for module in users:
                monkeypatch.setattr(module, name, value)

    return change


@pytest.fixture
def small_blocks(sizes):
    """Put block edges and buffer edges everywhere in a small file."""
    sizes(BLOCK_BYTES=200, CHUNK_BYTES=37)
