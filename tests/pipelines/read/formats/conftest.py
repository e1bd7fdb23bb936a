import pytest


@pytest.fixture
def small_blocks(sizes):
    """Put block edges and buffer edges everywhere in a small file."""
    sizes(BLOCK_BYTES=200, CHUNK_BYTES=37)
