import random

import numpy as np
import pytest

from shards import _pack
from support.packing import Document, plain_rows


@pytest.mark.parametrize("seed", range(40))
def test_rows_equal_those_of_a_plain_best_fit(monkeypatch, seed):
    rng = random.Random(seed)
    seq_len, run = rng.choice([1, 2, 7, 30]), rng.choice([1, 5, 1000])
    monkeypatch.setattr(_pack, "RUN_DOCUMENTS", run)
    lengths = [rng.randint(1, rng.choice([4, 30, 90])) for _ in range(rng.randint(0, 60))]
    served = [rng.choice([0, 0, 0, rng.randint(0, length)]) for length in lengths]
    documents = [Document([n] * size, [], (), served[n]) for n, size in enumerate(lengths)]
    wanted = [
        (each.ids[0], start, stop - start, number, sum(b - a for _, a, b in row[:at]))
        for number, row in enumerate(plain_rows(documents, seq_len + 1, run))
        for at, (each, start, stop) in enumerate(row)
    ]
    found = _pack.pack(np.array(lengths, np.int64), np.array(served, np.int64), seq_len)
    assert list(zip(*vars(found).values(), strict=True)) == wanted
    assert (found.columns < seq_len).all() and (found.columns + found.lengths <= seq_len + 1).all()


def test_a_conversation_keeps_the_turns_that_fit_and_a_text_is_never_cut():
    lengths, turn_ends = np.array([30, 10, 30, 30, 11]), np.array([38, 44, 50, 70, 81, 100, 110])
    starts = np.cumsum(lengths) - lengths
    assert _pack.fitting(starts, lengths, turn_ends, 9).tolist() == [30, 10, 10, 0, 10]
