"""Cut sources' token streams into rows and write them as a shard.

Each token is copied once, hashed and written, a few MB at a time.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from shards._disk import send_to_disk, whole
from shards._manifest import Shard, Stored, Validation
from shards._rows import (
    DTYPES,
    SOURCE_DTYPE,
    block_rows,
    cut_rows,
    row_bytes,
    row_width,
    span_length,
    whole_rows,
)
from shards._schedule import arrange

SHARD_BYTES = 2**28

ReadSpan = Callable[[int, int, int], NDArray[Any]]


def shard_steps(rows: int, seq_len: int, dtype: str) -> int:
    """The most steps that a shard holds."""
    return max(1, SHARD_BYTES // (rows * row_bytes(seq_len, dtype)))


def write_shard(
    folder: Path,
    number: int,
    counts: NDArray[np.integer],
    cursors: Sequence[int],
    seq_len: int,
    dtype: str,
    read: ReadSpan,
) -> Shard:
    """`counts` is [steps, sources]. `read(source, start, stop)` gives that span of a source's
    stream; a source's spans begin at its cursor, and each begins on the last token of the one
    before."""
    sources = arrange(np.asarray(counts)).ravel()
    blocks = _blocks(sources, [int(each) for each in cursors], seq_len, dtype, read)
    return Shard(
        tokens=_store(folder, f"{number:05d}.bin", blocks),
        sources=_store(folder, f"{number:05d}.sources", [sources.astype(SOURCE_DTYPE, copy=False)]),
        steps=len(counts),
    )


def write_validation(
    folder: Path,
    number: int,
    source: str,
    tokens: NDArray[Any],
    documents: int,
    seq_len: int,
    dtype: str,
) -> Validation:
    """Stores the documents whole, end to end; `Feed` cuts them into rows."""
    stream = np.ascontiguousarray(tokens.astype(DTYPES[dtype], casting="safe", copy=False))
    file = _store(folder, f"validation/{number:05d}.bin", [stream])
    return Validation(source, file, int(documents), rows=whole_rows(len(stream), seq_len))


def _blocks(
    sources: NDArray[np.uint16], cursors: list[int], seq_len: int, dtype: str, read: ReadSpan
) -> Iterator[NDArray[Any]]:
    most = block_rows(row_bytes(seq_len, dtype))
    buffer = np.empty((min(most, len(sources)), row_width(seq_len)), DTYPES[dtype])
    for first in range(0, len(sources), most):
        labels = sources[first : first + most]
        places = np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])
        for source, rows in enumerate(places):
            if not len(rows):
                continue
            start, stop = cursors[source], cursors[source] + span_length(len(rows), seq_len)
            span = read(source, start, stop).astype(buffer.dtype, casting="safe", copy=False)
            if len(span) != stop - start:
                raise RuntimeError(f"source {source} gave {len(span)} of {stop - start} tokens")
            buffer[rows] = cut_rows(span, seq_len)
            cursors[source] = stop - 1
        yield buffer[: len(labels)]


def _store(folder: Path, name: str, blocks: Iterable[NDArray[Any]]) -> Stored:
    digest = xxhash.xxh3_128()
    with whole(folder / name) as file:
        for block in blocks:
            digest.update(block.data)
            file.write(block.data)
            send_to_disk(file)
        return Stored(name, file.tell(), digest.hexdigest())
