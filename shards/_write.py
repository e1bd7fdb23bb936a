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
from shards._masks import MASK_DTYPE, masks_shape
from shards._rows import DTYPES, SOURCE_DTYPE, Rows, block_rows, row_bytes, row_width
from shards._schedule import arrange
from shards._validation import ValidationDocuments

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
    masks: Sequence[Rows] = (),
) -> Shard:
    """`counts` is [steps, sources]. `rows` has each source's, from this shard's first on, and so
    has `masks`, in a mix that has any."""
    sources, name = arrange(np.asarray(counts)).ravel(), f"{number:05d}"
    most = min(block_rows(row_bytes(seq_len, dtype)), len(sources))
    tokens = _blocks(sources, rows, np.empty((most, row_width(seq_len)), DTYPES[dtype]))
    bits = _blocks(sources, masks, np.empty((most, *masks_shape(seq_len)), MASK_DTYPE))
    return Shard(
        tokens=_store(folder, f"{name}.bin", tokens),
        sources=_store(folder, f"{name}.sources", [sources.astype(SOURCE_DTYPE, copy=False)]),
        masks=_store(folder, f"{name}.masks", bits) if masks else None,
        steps=len(counts),
    )


def write_validation(
    folder: Path, number: int, source: str, documents: ValidationDocuments, seq_len: int
) -> Validation:
    name, masks = f"validation/{number:05d}", documents.masks
    return Validation(
        source,
        tokens=_store(folder, f"{name}.bin", [documents.tokens]),
        documents=len(documents.edges) - 1,
        rows=len(documents.rows(seq_len)[0]),
        masks=None if masks is None else _store(folder, f"{name}.masks", [masks]),
    )


def _blocks(
    sources: NDArray[np.uint16], rows: Sequence[Rows], buffer: NDArray[Any]
) -> Iterator[NDArray[Any]]:
    taken = [0] * len(rows)
    for first in range(0, len(sources), len(buffer)):
        labels = sources[first : first + len(buffer)]
        places = np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])
        for source, own in enumerate(places):
            if len(own):
                read = rows[source](taken[source], len(own))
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
