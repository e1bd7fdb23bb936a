"""What JSON, tables and plain text each tell `TextFile`: where rows are, and what they hold."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from decontam._arrays import Ints
from pipelines._read.formats.reader import MAX_ROW_BYTES, mib
from pipelines._read.formats.values import ParsedRow

BOM = b"\xef\xbb\xbf"
# Joining files leaves their byte-order marks in the middle.
BLANK = re.compile(rb"(?:\s|%b)*+" % BOM)

Spans = list[tuple[int, int]] | Ints  # where each stored row starts and stops


@dataclass(frozen=True)
class Chunk:
    """Some of a file's bytes. What follows the last of its rows comes again in the next chunk."""

    offset: int
    data: bytes
    starts: Ints
    stops: Ints
    is_last: bool

    @property
    def used(self) -> int:
        return int(self.stops[-1]) if len(self.stops) else 0

    def stored_rows(self, some: slice = slice(None)) -> list[bytes]:
        spans = zip(self.starts[some].tolist(), self.stops[some].tolist(), strict=True)
        return [self.data[start:stop] for start, stop in spans]


class Dialect(ABC):
    start = 0  # the offset of the rows, past a byte-order mark, a header or a bracket
    names: tuple[str, ...] = ()  # the columns that every row has
    closing = b""  # what must follow the last row
    limit = MAX_ROW_BYTES
    too_long = f"the row is longer than {mib(MAX_ROW_BYTES)}, the limit."

    @abstractmethod
    def split(self, data: bytes, is_last: bool) -> Spans:
        """The whole rows in bytes that begin between two rows. Blank lines are not rows."""

    @abstractmethod
    def parse(self, stored: list[bytes]) -> list[ParsedRow]: ...

    def check(self, chunk: Chunk) -> None:  # noqa: B027
        """Refuse a file that needs a key in the recipe. Sees all of it in order, as it is cut."""

    def count(self, chunk: Chunk) -> list[int]:
        """How many rows each stored row holds. Only `records` makes that other than one."""
        return [1] * len(chunk.starts)

    def without(self, stored: bytes, gone: Sequence[int]) -> bytes:
        """What a copy keeps of a stored row, when these of its rows are dropped."""
        return b""


def split_lines(data: bytes, is_last: bool) -> Spans:
    raw = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero((raw == 10) | (raw == 13) if b"\r" in data else raw == 10)
    edges = np.concatenate(([-1], ends, [len(data)]) if is_last else ([-1], ends))
    starts, stops = edges[:-1] + 1, edges[1:]
    keep = starts < stops
    starts, stops, keep = starts[keep], stops[keep], keep[keep]
    for line in np.flatnonzero((raw[starts] <= 32) | (raw[starts] == BOM[0])).tolist():
        keep[line] = not BLANK.fullmatch(data, starts[line], stops[line])
        starts[line] += len(BOM) * data.startswith(BOM, starts[line])
    return np.column_stack((starts[keep], stops[keep]))
