"""What all formats share: how a file is to be read, its blocks, the limits and the errors.

Imports nothing heavy.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol

import numpy as np

from decontam._for_pipelines import Ints
from pipelines._errors import CleanmixError
from pipelines._recipe.stated import Stated
from pipelines._recipe.templates import Field, parse_field, parse_template

if TYPE_CHECKING:
    from pipelines._recipe.model import Condition, EvalSet
    from pipelines._units.formats.values import Absent, Bad

# Part of every cache key. Where blocks end decides the shard bytes, so a change to that also
# raises `ALGORITHM`.
READ_VERSION = 3

BLOCK_BYTES = 16 << 20
# Each row costs some memory however short it is, so the rows of a block are limited too.
BLOCK_ROWS = 1 << 18

# Past these sizes a file is refused, so that no input can take memory without bound.
MAX_DOCUMENT_BYTES = 64 << 20
# One stored row with all its fields. JSON's \u escapes can triple a document.
MAX_ROW_BYTES = 256 << 20
# The values in the fields in use of one JSON row. With `records`, in all of it.
MAX_ROW_VALUES = 10_000_000
# What one block may decode or render to. Only repeated values can come near it.
MAX_BLOCK_BYTES = 512 << 20
# An eval set is held in memory whole.
MAX_EVAL_BYTES = 256 << 20
MAX_EVAL_ITEMS = 2_000_000

SKIP_HINT = 'To go on and count what is skipped, set bad_rows = "skip" or pass --skip-bad-rows.'


class Neighbours(Protocol):
    """The other files of a part or an eval set. A field is misspelt only if they all lack it."""

    def search(self, field: Field, name: str) -> str | None:
        """None if a file other than `name` has the field. Else what to add to the refusal."""


@dataclass(frozen=True)
class Reading:
    """Which rows of a file become documents, and with what text."""

    text: str = "{text}"
    where: Mapping[str, Condition] = field(default_factory=dict)
    skip_bad_rows: bool = False
    stated: Stated = field(default_factory=Stated)
    # They decide whether a file is refused, and never its documents.
    neighbours: Neighbours | None = field(default=None, compare=False, repr=False)
    # What else is read of each document's row. See `Documents.beside`.
    templates: tuple[str, ...] = ()
    values: tuple[str, ...] = ()
    special: tuple[str, ...] = ()  # tokens that are marked where `text` spells them

    @property
    def text_fields(self) -> tuple[Field, ...]:
        return parse_template(self.text).fields

    @property
    def spelled_fields(self) -> tuple[Field, ...]:
        """Those of all its templates."""
        templates = map(parse_template, (self.text, *self.templates))
        return tuple(dict.fromkeys(each for template in templates for each in template.fields))

    @property
    def fields(self) -> tuple[Field, ...]:
        named = map(parse_field, (*self.where, *self.values))
        return tuple(dict.fromkeys([*self.spelled_fields, *named]))

    def identity(self, name: str) -> tuple[object, ...]:
        """All that decides the documents of the file with this name, besides its bytes."""
        rows = self.stated.identity(name, self.fields)
        beside = self.templates, self.values
        return rows, self.text, self.where, self.skip_bad_rows, self.special, beside


def templates_in(given: str | Sequence[str] | None) -> Sequence[str]:
    return [given] if isinstance(given, str) else given or ()


def eval_fields(spec: EvalSet) -> tuple[Field, ...]:
    keys = (spec.question, spec.answer, spec.choices, spec.labels)
    templates = (parse_template(each) for given in keys for each in templates_in(given))
    return tuple(dict.fromkeys(each for template in templates for each in template.fields))


def eval_identity(spec: EvalSet, stated: Stated, name: str) -> tuple[object, ...]:
    """As `Reading.identity`, for a file of an eval set."""
    return (stated.identity(name, eval_fields(spec)),)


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
    # The fields that the file's folders give, as the file itself lacks them.
    from_folders: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        # The cache gives a list back.
        object.__setattr__(self, "from_folders", tuple(self.from_folders))

    @property
    def is_lost(self) -> bool:
        """Whether its rows count as skipped without being read, as the end of a cut file does."""
        return self.start == self.stop


def blocks_of(rows: Iterable[tuple[int, int]], start: int = 0) -> list[Block]:
    """Blocks from each row's size and where a block may stop after it, or 0 for nowhere."""
    blocks: list[Block] = []
    first = count = size = stop = 0
    for weight, stop in rows:
        count += 1
        size += weight
        if (size >= BLOCK_BYTES or count >= BLOCK_ROWS) and stop:
            blocks.append(Block(first, count, start, stop, max(size, 1)))
            first, start, count, size = first + count, stop, 0, 0
    return [*blocks, Block(first, count, start, stop, max(size, 1))] if count else blocks


# Text that a format already holds in Arrow stays there, as a valid pa.LargeStringArray that may
# hold nulls. Anything else is a list of the values that `values` describes.
Column = Any


class Rows(Protocol):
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

    def preview(self) -> Iterator[Rows]:
        """All rows, a few at a time, so that looking at the first ones costs little."""

    def cut(self, weighed: Sequence[Field]) -> list[Block]:
        """All blocks. A format with columns sizes them by the `weighed` fields alone."""

    def read(self, block: Block) -> Rows: ...

    def copy(self, without: Ints, to: BinaryIO) -> None: ...

    def place(self, row: int) -> str:
        """The file and the row, to start a message with."""

    def close(self) -> None: ...


class UnreadableError(Exception):
    """Trouble with a whole file or block, found by code that does not know the file's name."""


def values_of(column: Column) -> list[Any]:
    return column if isinstance(column, list) else list(column.to_pylist())


def owners_of(rows: Rows, field: Field) -> Ints:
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
