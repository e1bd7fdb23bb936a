"""How a source's stream is cut into rows, and joined up again.

A row has seq_len + 1 tokens, and begins on the last token of the source's row before it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

DTYPES: dict[str, np.dtype[Any]] = {"uint16": np.dtype("<u2"), "uint32": np.dtype("<u4")}
SOURCE_DTYPE = np.dtype("<u2")
_BLOCK_BYTES = 2**23

# Given a first row and a count, those rows of a source, [count, seq_len + 1], or their masks.
# The writer of a shard knows no more of a source than this.
Rows = Callable[[int, int], NDArray[Any]]


def row_width(seq_len: int) -> int:
    """A row has one token more than the model's input, for the last target."""
    return seq_len + 1


def row_bytes(seq_len: int, dtype: str) -> int:
    return row_width(seq_len) * DTYPES[dtype].itemsize


def span_length(rows: int, seq_len: int) -> int:
    """The tokens of a stream that this many consecutive rows cover."""
    return rows * seq_len + 1


def cut_rows(span: NDArray[Any], seq_len: int) -> NDArray[Any]:
    """A view of shape [rows, seq_len + 1]. Tokens that fill no last row are left out."""
    if len(span) < row_width(seq_len):
        return np.empty((0, row_width(seq_len)), span.dtype)
    return sliding_window_view(span, row_width(seq_len))[::seq_len]


@dataclass(frozen=True)
class JoinedRows:
    """Documents end to end, cut wherever a row ends. Row 0 begins at token `start`."""

    read_tokens: Callable[[int, int], NDArray[Any]]  # the stream's, from a start to a stop
    start: int
    seq_len: int

    def read(self, first: int, count: int) -> NDArray[Any]:
        start, length = self.start + first * self.seq_len, span_length(count, self.seq_len)
        if len(span := self.read_tokens(start, start + length)) != length:
            raise RuntimeError(f"a stream gave {len(span)} of {length} tokens")
        return cut_rows(span, self.seq_len)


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
    most = block_rows(rows[0].nbytes)
    return (rows[first : first + most] for first in range(0, len(rows), most))


def joined(rows: NDArray[Any]) -> NDArray[Any]:
    """The span of a source's stream that its consecutive rows were cut from."""
    return np.append(rows[:, :-1], rows[-1, -1])


def block_rows(bytes_a_row: int) -> int:
    """How many rows to handle at once, so that memory stays at a few MB."""
    return max(1, _BLOCK_BYTES // bytes_a_row)
