"""What all formats share: a file's blocks, the protocol of a reader, the limits and the errors."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, Protocol

import numpy as np

from decontam._arrays import Ints
from pipelines._errors import CleanmixError
from pipelines._read.formats.values import Absent, Bad
from pipelines._recipe.templates import Field

# Part of every cache key. Where blocks end decides the shard bytes, so a change to that also
# raises `ALGORITHM`.
READ_VERSION = 5

BLOCK_BYTES = 16 << 20
# Each row costs some memory however short it is, so the rows of a block are limited too.
BLOCK_ROWS = 1 << 18
CHUNK_BYTES = 1 << 20  # of a text format, read at a time
PREVIEW_ROWS = 64

# Past these sizes a file is refused, so that no input can take memory without bound.
MAX_DOCUMENT_BYTES = 64 << 20
# One stored row with all its fields. JSON's \u escapes can triple a document.
MAX_ROW_BYTES = 256 << 20
# The commas and brackets in one stored row of JSON.
MAX_ROW_VALUES = 10_000_000
# What one block may decode or render to. Only repeated values can come near it.
MAX_BLOCK_BYTES = 512 << 20
# An eval set is held in memory whole.
MAX_EVAL_BYTES = 256 << 20
MAX_EVAL_ITEMS = 2_000_000


@dataclass(frozen=True)
class Block:
    """Consecutive rows of one file, which a worker can read by themselves."""

    first_row: int
    rows: int
    # Offsets in the decompressed bytes of a text format; rows in Parquet and Arrow.
    start: int
    stop: int
    # The block's weight within its file, in bytes.
    size: int

    @property
    def is_lost(self) -> bool:
        """Whether its rows count as skipped without being read, as the end of a cut file does."""
        return self.start == self.stop


def blocks_of(stored: Iterable[tuple[int, int, int]], start: int = 0) -> list[Block]:
    """Each stored row is given as the number of rows in it, its size and where it stops."""
    blocks: list[Block] = []
    first = count = size = stop = 0
    for rows, weight, stop in stored:
        count += rows
        size += weight
        if count and (size >= BLOCK_BYTES or count >= BLOCK_ROWS):
            blocks.append(Block(first, count, start, stop, max(size, 1)))
            first, start, count, size = first + count, stop, 0, 0
    return [*blocks, Block(first, count, start, stop, max(size, 1))] if count else blocks


# Text that a format already holds in Arrow stays there, as a valid pa.LargeStringArray that may
# hold nulls. Anything else is a list of JSON's values, with `Absent` and `Bad` among them.
Column = Any


class FileRows(Protocol):
    @property
    def count(self) -> int: ...

    def column(self, field: Field) -> Column:
        """A value for each row; with `[*]`, for each element of the field's innermost list."""

    def sizes(self, field: Field) -> tuple[Ints, Mapping[int, Bad]]:
        """The length of each list in the field's column, and the values that are no lists."""


class FileReader(Protocol):
    """One open file, read for a fixed set of fields."""

    name: str
    typed: bool  # False where every value is text, as in CSV

    def vouches_for(self, field: Field) -> bool:
        """Whether the file's schema alone shows that the field is there and is text."""

    def lacks(self, field: Field) -> Absent | None:
        """Set if a schema or a header shows that the file's rows do not have the field."""

    def preview(self) -> Iterator[FileRows]:
        """All rows, a few at a time, so that looking at the first ones costs little."""

    def cut(self, weighed: Sequence[Field]) -> list[Block]:
        """All blocks. Parquet and Arrow count only the `weighed` fields in a block's size."""

    def read(self, block: Block) -> FileRows: ...

    def copy(self, without: Ints, to: BinaryIO) -> None: ...

    def place(self, row: int) -> str:
        """The file and the row, to start a message with."""

    def close(self) -> None: ...


class UnreadableError(Exception):
    """Trouble with a whole file or block, found by code that does not know the file's name."""


def values_of(column: Column) -> list[Any]:
    return column if isinstance(column, list) else list(column.to_pylist())


def owners_of(rows: FileRows, field: Field) -> Ints:
    """The row of each value in the field's column."""
    owners = np.arange(rows.count)
    for each in field.lists:
        owners = np.repeat(owners, rows.sizes(each)[0])
    return owners


def changed(name: str) -> CleanmixError:
    return CleanmixError(f"{name} changed while it was being read. Run again once it is complete.")


def check_block_size(size: int) -> None:
    if size > MAX_BLOCK_BYTES:
        raise UnreadableError(
            f"rows here or just before expand to more than {mib(MAX_BLOCK_BYTES)}, the limit. "
            "Long text is repeated in them, by the file or by the template. Remove the repeats."
        )


def mib(size: int) -> str:
    return f"{size / (1 << 20):,.0f} MiB"
