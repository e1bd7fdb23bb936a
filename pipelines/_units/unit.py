"""A unit: the piece of a source that one worker reads at a time. Plain data, safe to pickle."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pipelines._errors import CleanmixError
from pipelines._storage.files import File, Stamp
from pipelines._units.formats.reader import Block, Reading
from pipelines._units.generators import Generated
from pipelines._units.prefetch import unchanged

if TYPE_CHECKING:
    from pipelines._units.documents import Documents


@dataclass(frozen=True)
class FileBlock:
    file: File
    stamp: Stamp | None
    block: Block
    reading: Reading

    def read(self) -> Documents:
        from pipelines._units.documents import read_block

        with unchanged(self.file.path, self.stamp):
            return read_block(self.file.path, self.file.name, self.block, self.reading)


@dataclass(frozen=True)
class GeneratedBlock:
    generated: Generated
    seed: int
    number: int

    def read(self) -> Documents:
        import pyarrow.compute as pc

        from pipelines._units.documents import Documents

        texts = self.generated.block(self.seed, self.number)
        present = pc.indices_nonzero(pc.binary_length(texts))
        rows = np.from_dlpack(present).astype(np.int64)
        return Documents(texts.take(present), rows, 0, len(texts) - len(rows), 0)


@dataclass(frozen=True)
class Unit:
    key: str  # stands for its documents
    part: int
    file: str
    file_number: int  # the file's place in its part's listing, or a generator's block number
    size: int  # its share of the file's stored bytes; 1 for a generated block
    reach: int  # the sizes of the source's units up to and including this one
    content: FileBlock | GeneratedBlock

    @property
    def first_row(self) -> int:
        return self.content.block.first_row if isinstance(self.content, FileBlock) else 0

    def read(self) -> Documents:
        return self.content.read()


@contextmanager
def in_source(name: str) -> Iterator[None]:
    """Say which source a file's error belongs to."""
    try:
        yield
    except CleanmixError as error:
        raise CleanmixError(f"sources.{name}: {error}") from None


def scramble(values: NDArray[np.integer], salt: int) -> NDArray[np.uint64]:
    """A 64-bit hash of each value (SplitMix64), to order by. Shard bytes depend on it."""
    mixed: NDArray[np.uint64] = values.astype(np.uint64) * np.uint64(
        0x9E3779B97F4A7C15
    ) + np.uint64(salt)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed
