"""How a file is to be read, and the blocks it is cut into. Plain records; no heavy import."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pipelines._read.templates import Field, parse_field, parse_template

if TYPE_CHECKING:
    from pipelines._recipe.model import Condition

# Part of every cache key. Where blocks end decides the shard bytes, so a change to that also
# needs a new `algorithm` number.
READ_VERSION = 1

BLOCK_BYTES = 16 << 20
# Very short rows cost memory by the row, not by the byte.
BLOCK_ROWS = 1 << 18


@dataclass(frozen=True)
class Reading:
    text: str = "{text}"
    where: Mapping[str, Condition] = field(default_factory=dict)
    skip_bad_rows: bool = False

    @property
    def text_fields(self) -> tuple[Field, ...]:
        return parse_template(self.text).fields

    @property
    def fields(self) -> tuple[Field, ...]:
        return tuple(dict.fromkeys([*self.text_fields, *map(parse_field, self.where)]))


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
        """Whether this stands for the missing end of a cut file, which counts as one bad row."""
        return self.start == self.stop


def gather(rows: Iterable[tuple[int, int]], start: int = 0) -> list[Block]:
    """Blocks from each row's size and the place where it stops."""
    blocks: list[Block] = []
    first = count = size = stop = 0
    for weight, stop in rows:
        count += 1
        size += weight
        if size >= BLOCK_BYTES or count >= BLOCK_ROWS:
            blocks.append(Block(first, count, start, stop, max(size, 1)))
            first, start, count, size = first + count, stop, 0, 0
    return [*blocks, Block(first, count, start, stop, max(size, 1))] if count else blocks
