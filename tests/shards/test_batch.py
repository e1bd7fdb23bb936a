import numpy as np
import pytest
from hypothesis import given, strategies as st

from shards import Batch, ShardError


def batch_of(rows, bos=None):
    return Batch(np.array(rows, np.uint16), np.arange(len(rows)), 3, "mix", eos=0, bos=bos)


def test_targets_are_the_inputs_one_later_and_neither_shares_memory():
    batch = batch_of([[5, 6, 65_535, 8]])
    assert (batch.inputs.tolist(), batch.targets.tolist()) == ([[5, 6, 65_535]], [[6, 65_535, 8]])
    assert batch.inputs.dtype == batch.targets.dtype == np.int64
    assert not np.shares_memory(batch.inputs, batch.tokens)


def test_positions_restart_after_each_end_and_at_each_row():
    batch = batch_of([[7, 7, 0, 7, 7, 7], [0, 7, 7, 7, 0, 7]])
    assert batch.position_ids.tolist() == [[0, 1, 2, 0, 1], [0, 0, 1, 2, 3]]
    assert batch.cu_seqlens.tolist() == [0, 3, 5, 6, 10]
    assert (batch.cu_seqlens.dtype, batch.max_seqlen) == (np.int32, 4)


def test_an_opening_marker_that_is_also_the_closing_one_ends_nothing():
    batch = batch_of([[0, 7, 7, 0, 0, 7, 0, 0]], bos=0)
    assert batch.position_ids.tolist() == [[0, 1, 2, 3, 0, 1, 2]]


@pytest.mark.slow
@given(st.lists(st.lists(st.integers(0, 2), min_size=7, max_size=7), min_size=1, max_size=4))
def test_positions_and_lengths_equal_a_loop_over_tokens(rows):
    positions = []
    for row in rows:
        position = 0
        for token in row[:-1]:
            positions.append(position)
            position = position + 1 if token else 0
    batch = batch_of(rows)
    assert batch.position_ids.ravel().tolist() == positions
    assert batch.cu_seqlens.tolist() == [i for i, p in enumerate([*positions, 0]) if p == 0]


def test_micro_batches_join_into_the_batch():
    batch = batch_of(np.arange(24).reshape(6, 4))
    parts = batch.micro_batches(2)
    assert [part.sources.tolist() for part in parts] == [[0, 1], [2, 3], [4, 5]]
    assert np.array_equal(np.concatenate([part.tokens for part in parts]), batch.tokens)
    for size in (0, 4):
        with pytest.raises(ShardError, match="divides 6"):
            batch.micro_batches(size)
