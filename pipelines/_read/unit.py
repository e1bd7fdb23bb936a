"""A unit is the piece of a source that one worker reads at a time.

`Unit.read` is the one way to a source's text, so every command sees the same documents.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Protocol

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from decontam._arrays import Ints
from pipelines._errors import CleanmixError, about
from pipelines._read.blocks import read_block
from pipelines._read.documents import Documents, RowError, joined
from pipelines._read.formats.reader import Block
from pipelines._read.generators import Generated
from pipelines._recipe.read_options import ReadOptions
from pipelines._storage.files import File, Stamp, unchanged
from pipelines._storage.ranges import MissingRangeError

SourceFile = tuple[str, int, str]  # a source, the number of one of its parts, and a file's name


class Edit(Protocol):
    """Changes a unit's text before anything looks at it. Goes to the workers by pickle."""

    @property
    def key(self) -> str:
        """A hash of all that the edit's result depends on, besides the documents."""

    def apply(self, documents: Documents) -> Documents: ...


@dataclass(frozen=True)
class FileBlock:
    file: File
    stamp: Stamp | None
    block: Block
    options: ReadOptions

    def read(self) -> Documents:
        file = self.file
        path = file if file.repo and not file.path.exists() else file.path
        with unchanged(file.path, self.stamp):
            try:
                return read_block(path, file.name, self.block, self.options)
            except MissingRangeError:
                raise CleanmixError(
                    f"{file.name} was deleted from the cache while in use. Run again."
                ) from None


@dataclass(frozen=True)
class GeneratedBlock:
    generated: Generated
    seed: int
    number: int

    def read(self) -> Documents:
        texts = self.generated.block(self.seed, self.number)
        present = pc.indices_nonzero(pc.binary_length(texts))
        rows = np.from_dlpack(present).astype(np.int64)
        return Documents(texts.take(present), rows, 0, len(texts) - len(rows), 0)


@dataclass(frozen=True)
class RowMap:
    """Where a unit's rows lie. The rows of a bundle are numbered through all its files."""

    files: tuple[str, ...]
    starts: tuple[int, ...]  # for each block, its first row in the unit's numbering
    first_rows: tuple[int, ...]  # and in its own file's

    def of(self, rows: Ints) -> tuple[Ints, Ints]:
        """For each of the unit's rows: its file, as a place in `files`, and its row there."""
        file = np.searchsorted(self.starts, rows, side="right") - 1
        return file, rows - np.subtract(self.starts, self.first_rows)[file]

    def places(self, rows: Ints) -> list[tuple[str, int]]:
        files, own = self.of(rows)
        return [(self.files[f], row) for f, row in zip(files.tolist(), own.tolist(), strict=True)]


@dataclass(frozen=True)
class Unit:
    """Plain data, safe to pickle."""

    key: str  # a hash of all that decides its documents
    source: str
    part: int
    file: str  # the first, if it has several
    file_number: int  # its bundle's, or a generator's block number
    first_row: int
    content: tuple[FileBlock, ...] | GeneratedBlock = field(compare=False)
    edits: tuple[Edit, ...] = field(compare=False)
    # Known before it is read. A generated block counts as one byte and no rows.
    text_bytes: int = 1
    rows: int = 0

    @property
    def blocks(self) -> tuple[FileBlock, ...]:
        return self.content if isinstance(self.content, tuple) else ()

    @property
    def identity(self) -> tuple[int, int, int]:
        """Tells it from the source's other units. Unlike the key, it may decide an order."""
        return self.part, self.file_number, self.first_row

    @property
    def is_compressed(self) -> bool:
        return any(each.options.format_of(self.file).compression for each in self.blocks[:1])

    @property
    def has_conversations(self) -> bool:
        return any(each.options.conversation for each in self.blocks[:1])

    @cached_property
    def row_map(self) -> RowMap:
        if not (blocks := self.blocks):
            return RowMap((self.file,), (0,), (0,))
        starts = accumulate((each.block.rows for each in blocks[:-1]), initial=self.first_row)
        first_rows = tuple(each.block.first_row for each in blocks)
        return RowMap(tuple(each.file.name for each in blocks), tuple(starts), first_rows)

    def read(self) -> Documents:
        return deque(self.versions(), maxlen=1).pop()

    def versions(self, unedited: Documents | None = None) -> Iterator[Documents]:
        """Its documents as they are read, or some of those, and then after each edit."""
        with about(f"sources.{self.source}"):
            yield (documents := unedited or self._unedited())
            for edit in self.edits:
                with self.naming_rows():
                    yield (documents := edit.apply(documents))

    @contextmanager
    def naming_rows(self) -> Iterator[None]:
        try:
            yield
        except RowError as error:
            [(file, row)] = self.row_map.places(np.array([error.row]))
            raise CleanmixError(f"{file}, row {row}: {error}") from None

    def place(self, documents: Documents) -> str:
        """The file and the rows of some of its documents, for a message."""
        (file, first), (other, last) = self.row_map.places(documents.rows[[0, -1]])
        if file != other:
            return f"{file}, or one of the small files that are read with it"
        return f"{file}, " + (f"row {first}" if first == last else f"rows {first} to {last}")

    def _unedited(self) -> Documents:
        if isinstance(self.content, GeneratedBlock):
            return self.content.read()
        shifts = np.subtract(self.row_map.starts, self.row_map.first_rows).tolist()
        return joined([each.read() for each in self.content], shifts)


def document_numbers(rows: Ints, pieces: Ints) -> Ints:
    """A number for each document, which is its row unless it is a later piece of one."""
    return rows + (pieces << 36)


def scramble(values: NDArray[np.integer], salt: int) -> NDArray[np.uint64]:
    """A 64-bit hash of each value (SplitMix64), to order by. Shard bytes depend on it."""
    mixed: NDArray[np.uint64] = values.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed += np.uint64(salt)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed
