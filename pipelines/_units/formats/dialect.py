"""What JSON, tables and plain text share: where each row starts and stops, and what it holds.

A file's first bytes and the recipe decide its `Dialect`, which pairs a splitter with a parser. A
splitter finds rows without parsing them, in bytes that begin between two rows. Unless the bytes
are `final`, a row that runs to their end is left for the next call. Blank lines are not rows. A
parser turns each row into a dict, or into a `Bad`.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from decontam._for_pipelines import Ints
from pipelines._recipe.templates import WHOLE_ROW, Field
from pipelines._units.formats.reader import MAX_ROW_BYTES, mib
from pipelines._units.formats.values import Bad, all_text, as_list, look_up

BOM = b"\xef\xbb\xbf"
BLANK = re.compile(rb"(?:\s|\xef\xbb\xbf)*+")


@dataclass(frozen=True)
class Spans:
    starts: list[int]
    stops: list[int]
    # How many bytes are dealt with. The next call starts after them.
    used: int
    # Why nothing after these rows can be read.
    trouble: str | None = None
    # Where a block may stop after each row, or 0 if it may not. By default, where the row stops.
    edges: list[int] | None = None

    def rows_of(self, data: bytes) -> Iterator[bytes]:
        return (data[start:stop] for start, stop in zip(self.starts, self.stops, strict=True))


Splitter = Callable[[bytes, bool], Spans]


ParsedRow = dict[str, Any] | Bad


@dataclass
class ParsedRows:
    rows: list[ParsedRow]
    count: int = field(init=False)

    def __post_init__(self) -> None:
        self.count = len(self.rows)

    def column(self, field: Field) -> list[Any]:
        if field == WHOLE_ROW:
            return list(map(all_text, self.rows))
        if not field.steps:
            try:
                return [row[field.column] for row in self.rows]  # type: ignore[index]
            except (KeyError, TypeError):
                pass
        return look_up(self.rows, field)

    def sizes(self, field: Field) -> tuple[Ints, dict[int, Bad]]:
        lists = [as_list(value, field) for value in self.column(field)]
        sizes = np.array([0 if isinstance(each, Bad) else len(each) for each in lists], np.int64)
        return sizes, {at: each for at, each in enumerate(lists) if isinstance(each, Bad)}


@dataclass(frozen=True)
class Dialect:
    start: int  # the offset of the rows, past a byte-order mark, a header or a bracket
    split: Splitter
    parse: Callable[[bytes, Spans], list[ParsedRow]]
    too_long: str
    limit: int = MAX_ROW_BYTES
    names: tuple[str, ...] = ()  # the columns that every row has
    closing: bytes = b""
    # Gives a refusal if these rows look misread for want of a key in the recipe.
    doubt: Callable[[bytes, Spans], str | None] = lambda data, spans: None


def too_long(remedy: str) -> str:
    return f"the row is longer than {mib(MAX_ROW_BYTES)}, the limit. {remedy}"


def split_whole(data: bytes, final: bool) -> Spans:
    return Spans([0], [len(data)], len(data)) if final and data else Spans([], [], 0)


def split_lines(data: bytes, final: bool) -> Spans:
    raw = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero((raw == 10) | (raw == 13) if b"\r" in data else raw == 10)
    edges = np.concatenate(([-1], ends, [len(data)]) if final else ([-1], ends))
    starts, stops = edges[:-1] + 1, edges[1:]
    keep = starts < stops
    starts, stops, keep = starts[keep], stops[keep], keep[keep]
    for line in np.flatnonzero((raw[starts] <= 32) | (raw[starts] == BOM[0])).tolist():
        keep[line] = not BLANK.fullmatch(data, starts[line], stops[line])
        # Joining files leaves their byte-order marks in the middle.
        starts[line] += len(BOM) * data.startswith(BOM, starts[line])
    return Spans(starts[keep].tolist(), stops[keep].tolist(), min(int(edges[-1]) + 1, len(data)))


def with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
