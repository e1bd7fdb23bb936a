"""What every format offers, and the errors that all of them raise."""

from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, Protocol

from pipelines._buffers import Ints
from pipelines._errors import CleanmixError
from pipelines._read.blocks import Block
from pipelines._read.limits import MAX_BLOCK_BYTES, mib
from pipelines._read.templates import Field

# Text that a format already holds in Arrow stays there, as a valid pa.LargeStringArray that may
# hold nulls. Anything else is a list of the values that `values` describes.
Column = Any

SKIP_HINT = 'To skip such rows and count them, set bad_rows = "skip" or pass --skip-bad-rows.'


class Rows(Protocol):
    count: int

    def column(self, field: Field) -> Column: ...


class Reader(Protocol):
    """One open file, read for a fixed set of fields."""

    name: str
    typed: bool

    def vouches_for(self, field: Field) -> bool:
        """Whether the file's schema alone shows that the field is there and is text."""

    def preview(self) -> Iterator[Rows]:
        """All rows, a few at a time, so that looking at the first ones costs little."""

    def cut(self, weighed: Sequence[Field]) -> list[Block]: ...

    def read(self, block: Block) -> Rows: ...

    def copy(self, without: Ints, to: BinaryIO) -> None: ...

    def place(self, row: int) -> str:
        """The file and the row, to start a message with."""

    def close(self) -> None: ...


class UnreadableError(Exception):
    """Trouble with a whole file or block, found by code that does not know the file's name."""


def values_of(column: Column) -> list[Any]:
    return column if isinstance(column, list) else list(column.to_pylist())


def changed(name: str) -> CleanmixError:
    return CleanmixError(f"{name} changed while it was being read. Run again once it is complete.")


def check_block_size(size: int) -> None:
    if size > MAX_BLOCK_BYTES:
        raise UnreadableError(
            f"rows here or just before expand to more than {mib(MAX_BLOCK_BYTES)}, the limit. "
            "Long text is repeated in them, by the file or by the template. Remove the repeats."
        )
