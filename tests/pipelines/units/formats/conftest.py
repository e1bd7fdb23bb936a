import pytest

from pipelines._units.formats import json_rows, reader, text


@pytest.fixture
def small_blocks(monkeypatch):
    """Put block edges and buffer edges everywhere in a small file."""
    monkeypatch.setattr(reader, "BLOCK_BYTES", 200)
    monkeypatch.setattr(text, "_CHUNK", 37)
    monkeypatch.setattr(json_rows, "_WINDOW", 29)
