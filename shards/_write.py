"""Cut sources' token streams into rows and write them as a shard.

Each token is copied once, hashed and written, a few MB at a time.
"""

from collections.abc import Iterable, Iterator, Sequence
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
    Rows,
    block_rows,
    row_bytes,
    row_width,
    whole_rows,
)
from shards._schedule import arrange

SHARD_BYTES = 2**28


def shard_steps(rows: int, seq_len: int, dtype: str) -> int:
    """The most steps that a shard holds."""
    return max(1, SHARD_BYTES // (rows * row_bytes(seq_len, dtype)))


def write_shard(
    folder: Path,
    number: int,
    counts: NDArray[np.integer],
    rows: Sequence[Rows],
    seq_len: int,
    dtype: str,
) -> Shard:
    """`counts` is [steps, sources], and `rows` has each source's, from this shard's first on."""
    sources = arrange(np.asarray(counts)).ravel()
    blocks = _blocks(sources, rows, seq_len, dtype)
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
    sources: NDArray[np.uint16], rows: Sequence[Rows], seq_len: int, dtype: str
) -> Iterator[NDArray[Any]]:
    most, taken = block_rows(row_bytes(seq_len, dtype)), [0] * len(rows)
    buffer = np.empty((min(most, len(sources)), row_width(seq_len)), DTYPES[dtype])
    for first in range(0, len(sources), most):
        labels = sources[first : first + most]
        places = np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])
        for source, own in enumerate(places):
            if len(own):
                read = rows[source].read(taken[source], len(own))
                buffer[own] = read.astype(buffer.dtype, casting="safe", copy=False)
                taken[source] += len(own)
        yield buffer[: len(labels)]


def _store(folder: Path, name: str, blocks: Iterable[NDArray[Any]]) -> Stored:
    digest = xxhash.xxh3_128()
    with whole(folder / name) as file:
        for block in blocks:
            digest.update(block.data)
            file.write(block.data)
            send_to_disk(file)
        return Stored(name, file.tell(), digest.hexdigest())
