"""Find where the rows of a text format start and stop, without parsing them.

Each function takes bytes that begin between two rows. Unless they are `final`, a row that runs
to their end is left for the next call. Blank lines are no rows.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

BOM = b"\xef\xbb\xbf"

# Positions take eight bytes each, so a long row is searched in pieces.
_WINDOW = 1 << 18
_BLANK = re.compile(rb"(?:\s|\xef\xbb\xbf)*+")
_BETWEEN_OBJECTS = re.compile(rb"[\s,]*+")


@dataclass(frozen=True)
class Spans:
    starts: list[int]
    stops: list[int]
    # The bytes that need no second look.
    used: int
    # Why nothing after these rows can be read.
    trouble: str | None = None


Splitter = Callable[[bytes, bool], Spans]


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
        keep[line] = not _BLANK.fullmatch(data, starts[line], stops[line])
        # Joining files leaves their byte-order marks in the middle.
        starts[line] += len(BOM) * data.startswith(BOM, starts[line])
    return Spans(starts[keep].tolist(), stops[keep].tolist(), min(int(edges[-1]) + 1, len(data)))


def split_objects(data: bytes, final: bool) -> Spans:
    """The objects of a JSON array, or objects that each take several lines."""
    raw = np.frombuffer(data.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    starts: list[int] = []
    stops: list[int] = []
    quoted, depth = False, 0
    for at in range(0, len(raw), _WINDOW):
        window = raw[at : at + _WINDOW]
        places = np.flatnonzero((window == ord('"')) | (window == ord("{")) | (window == ord("}")))
        quotes = window[places] == ord('"')
        places = places[~quotes & (np.logical_xor.accumulate(quotes) == quoted)]
        steps = np.where(window[places] == ord("{"), 1, -1)
        depths = depth + np.cumsum(steps)
        starts += (at + places[(steps == 1) & (depths == 1)]).tolist()
        stops += (at + 1 + places[(steps == -1) & (depths == 0)]).tolist()
        quoted, depth = quoted ^ bool(quotes.sum() % 2), depth + int(steps.sum())
    for row, (after, start) in enumerate(zip([0, *stops], starts, strict=False)):
        if not _BETWEEN_OBJECTS.fullmatch(data, after, start):
            return Spans(starts[:row], stops[:row], after, not_an_object(data[after:start]))
    return Spans(starts[: len(stops)], stops, stops[-1] if stops else 0)


def not_an_object(found: bytes) -> str:
    shown = found[:1000].strip(b", \t\r\n")[:40].decode(errors="replace")
    return f'found {shown!r} where a JSON object such as {{"text": "..."}} should start.'


def cell_splitter(delimiter: str) -> Splitter:
    """Rows of CSV, as the csv module sees them: a quote counts only at the start of a cell."""
    mark = delimiter[0].encode()
    padding = b" *+" if delimiter.endswith(" ") else b""
    cell = rb'%b(?:"(?:[^"]++|"")*+"?+)?+[^%b\r\n]*+' % (padding, mark)
    row = re.compile(rb"(?=[^\r\n])%b(?:%b%b)*+" % (cell, mark, cell))
    # Spreadsheets save a blank row as delimiters alone.
    blank = re.compile(rb"[\s%b]*+" % mark)

    def split(data: bytes, final: bool) -> Spans:
        starts, stops, used = [], [], len(data)
        for match in row.finditer(data):
            start, stop = match.span()
            if stop == len(data) and not final:
                used = start
            elif not blank.fullmatch(data, start, stop):
                starts.append(start)
                stops.append(stop)
        return Spans(starts, stops, used)

    return split
