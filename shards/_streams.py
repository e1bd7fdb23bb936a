"""Read shards back, a few MB at a time: as rows, or as one source's rows joined up again."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_BLOCK_BYTES = 2**23


def follows_end(tokens: NDArray[Any], eos: int, bos: int | None) -> NDArray[np.bool_]:
    """For each token but the first along the last axis, whether a document starts there."""
    starts: NDArray[np.bool_] = tokens[..., :-1] == eos
    if bos == eos:
        # The marker that opens a document does not end one.
        starts &= tokens[..., 1:] == bos
    return starts


def row_blocks(tokens: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """A shard's rows in order, as views of shape [rows, seq_len + 1]."""
    rows = tokens.reshape(-1, tokens.shape[-1])
    most = _block_rows(rows)
    return (rows[first : first + most] for first in range(0, len(rows), most))


def source_rows(
    tokens: NDArray[Any], sources: NDArray[np.uint16], source: int
) -> Iterator[NDArray[Any]]:
    """One source's rows of a shard in order, as copies of shape [rows, seq_len + 1]."""
    rows, places = tokens.reshape(-1, tokens.shape[-1]), np.flatnonzero(sources == source)
    most = _block_rows(rows)
    return (rows[places[first : first + most]] for first in range(0, len(places), most))


def joined(rows: NDArray[Any]) -> NDArray[Any]:
    """The span of a source's stream that its consecutive rows were cut from."""
    return np.append(rows[:, :-1], rows[-1, -1])


def _block_rows(rows: NDArray[Any]) -> int:
    return max(1, _BLOCK_BYTES // int(rows[0].nbytes))
