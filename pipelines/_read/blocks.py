"""How a file is to be read, and the blocks it is cut into. Plain records; no heavy import."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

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
