import pytest

from pipelines._units.formats import reader as blocks, text as textfile, text_rows as spans


@pytest.fixture
def small_blocks(monkeypatch):
    """Put block edges and buffer edges everywhere in a small file."""
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 200)
    monkeypatch.setattr(textfile, "_CHUNK", 37)
    monkeypatch.setattr(spans, "_WINDOW", 29)
