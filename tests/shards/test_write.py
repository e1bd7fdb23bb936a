import tracemalloc

import numpy as np
import pytest

from shards import _rows
from shards._manifest import stored
from shards._validation import ValidationDocuments
from shards._write import shard_steps, write_validation
from support.mixes import write_joined

COUNTS = np.array([[3, 0, 1], [2, 1, 1], [0, 0, 4]])


def counting(source, start, stop):
    return np.arange(start, stop, dtype=np.uint16)


@pytest.mark.parametrize("buffer", [1, 36, 2**20])
def test_a_sources_rows_overlap_by_one_token_whatever_the_buffer(tmp_path, monkeypatch, buffer):
    monkeypatch.setattr(_rows, "_BLOCK_BYTES", buffer)
    cursors = [0, 1000, 2000]
    shard = write_joined(tmp_path, 7, COUNTS, cursors, 5, "uint16", counting)
    assert (shard.tokens, shard.sources) == tuple(map(stored, sorted(tmp_path.iterdir())))
    rows = np.fromfile(tmp_path / "00007.bin", "<u2").reshape(12, 6)
    sources = np.fromfile(tmp_path / "00007.sources", "<u2")
    assert [
        np.bincount(each, minlength=3).tolist() for each in sources.reshape(3, 4)
    ] == COUNTS.tolist()
    for row, source in zip(rows.tolist(), sources, strict=True):
        assert row == list(range(cursors[source], cursors[source] + 6))
        cursors[source] += 5


def test_stream_positions_past_32_bits_reach_the_reader(tmp_path):
    asked = []

    def read(source, start, stop):
        asked.append((start, stop))
        return np.full(stop - start, 65_536, np.uint32)

    write_joined(tmp_path, 0, np.array([[2]], np.int32), np.array([2**40]), 4, "uint32", read)
    assert asked == [(2**40, 2**40 + 9)]
    assert np.fromfile(tmp_path / "00000.bin", "<u4").tolist() == [65_536] * 10


@pytest.mark.parametrize(
    ("read", "error"),
    [
        (lambda _, start, stop: np.zeros(stop - start - 1, np.uint16), RuntimeError),
        (lambda _, start, stop: np.full(stop - start, 65_536, np.uint32), TypeError),
    ],
)
def test_a_short_or_too_wide_stream_leaves_no_file(tmp_path, read, error):
    with pytest.raises(error):
        write_joined(tmp_path, 0, COUNTS, [0, 0, 0], 5, "uint16", read)
    assert not list(tmp_path.iterdir())


def test_memory_does_not_grow_with_the_shard(tmp_path, monkeypatch):
    monkeypatch.setattr(_rows, "_BLOCK_BYTES", 2**18)
    tracemalloc.start()
    shard = write_joined(
        tmp_path,
        0,
        np.full((32, 2), 128),
        [0, 0],
        1023,
        "uint16",
        lambda _, a, b: np.ones(b - a, np.uint16),
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert shard.tokens.size == 2**24 and peak < 2**20


def test_a_shard_holds_at_least_one_step():
    assert shard_steps(256, 1024, "uint16") == 511
    assert shard_steps(2**17, 1024, "uint32") == 1


def test_validation_keeps_every_token(tmp_path):
    documents = ValidationDocuments(np.arange(11, dtype=np.uint16), None, eos=3, bos=None)
    held_out = write_validation(tmp_path, 2, "web", documents, 4)
    assert (held_out.source, held_out.documents, held_out.rows) == ("web", 2, 2)
    assert np.fromfile(tmp_path / held_out.tokens.name, "<u2").tolist() == list(range(11))
