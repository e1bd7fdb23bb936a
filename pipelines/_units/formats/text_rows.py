"""The rows of JSON, CSV and plain text: where each starts and stops, and what it holds.

A file's first bytes decide its `Dialect`, which pairs a splitter with a parser. A splitter finds
rows without parsing them, in bytes that begin between two rows. Unless the bytes are `final`, a
row that runs to their end is left for the next call. Blank lines are not rows. A parser turns each
row into a dict, or into a `Bad`.
"""

import csv
import functools
import json
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

import msgspec
import numpy as np

from decontam._for_pipelines import Ints, from_bytes, is_utf8
from pipelines._recipe.templates import Field
from pipelines._units.formats.reader import MAX_DOCUMENT_BYTES, MAX_ROW_BYTES, UnreadableError, mib
from pipelines._units.formats.values import Bad, as_list, decode, kind_of, look_up, no_column

BOM = b"\xef\xbb\xbf"

# Each position found takes eight bytes, so a long row is searched in pieces of this size.
_WINDOW = 1 << 18
_ARRAY = re.compile(rb"\s*+\[")
_SPREAD_OBJECT = re.compile(rb"\s*+\{[ \t]*+[\r\n]")
_BLANK = re.compile(rb"(?:\s|\xef\xbb\xbf)*+")
_BETWEEN_OBJECTS = re.compile(rb"[\s,]*+")
_CSV_LIMIT = threading.Lock()


@dataclass(frozen=True)
class Spans:
    starts: list[int]
    stops: list[int]
    # How many bytes are dealt with. The next call starts after them.
    used: int
    # Why nothing after these rows can be read.
    trouble: str | None = None


Splitter = Callable[[bytes, bool], Spans]


Record = dict[str, Any] | Bad


@dataclass
class Records:
    records: list[Record]
    count: int = field(init=False)

    def __post_init__(self) -> None:
        self.count = len(self.records)

    def column(self, field: Field) -> list[Any]:
        if not field.steps:
            try:
                return [record[field.column] for record in self.records]  # type: ignore[index]
            except (KeyError, TypeError):
                pass
        return look_up(self.records, field)

    def sizes(self, field: Field) -> tuple[Ints, dict[int, Bad]]:
        lists = [as_list(value, field) for value in self.column(field)]
        sizes = np.array([0 if isinstance(each, Bad) else len(each) for each in lists], np.int64)
        return sizes, {at: each for at, each in enumerate(lists) if isinstance(each, Bad)}


@dataclass(frozen=True)
class Dialect:
    start: int  # the offset of the rows, past a byte-order mark, a header or a bracket
    split: Splitter
    parse: Callable[[bytes, Spans], list[Record]]
    too_long: str
    closing: bytes = b""


def find_dialect(layout: str, head: bytes, columns: tuple[str, ...], by_line: bool) -> Dialect:
    """`head` is the start of the file. With `by_line`, plain text is never one row."""
    start = len(BOM) if head.startswith(BOM) else 0
    if layout == "json":
        return _json(head, start, columns)
    if layout == "text":
        return _text(start, columns, by_line)
    return _table(head, start, columns, "\t" if layout == "tsv" else ",")


def _json(head: bytes, start: int, columns: tuple[str, ...]) -> Dialect:
    array = _ARRAY.match(head, start)
    by_line = not array and not _SPREAD_OBJECT.match(head, start)
    parse = functools.partial(_parse_json, columns=columns, by_line=by_line)
    too_long = _too_long("Write one JSON object for each document, each on a line of its own.")
    if array:
        return Dialect(array.end(), _split_objects, parse, too_long, closing=b"]")
    return Dialect(start, _split_lines if by_line else _split_objects, parse, too_long)


def _text(start: int, columns: tuple[str, ...], by_line: bool) -> Dialect:
    if columns not in (("text",), ("line",)):
        raise UnreadableError(
            f"a plain text file has no column {' and '.join(map(repr, columns))}. "
            "Use either {text} for the whole file, or {line} for each line."
        )

    def parse(data: bytes, found: Spans) -> list[Record]:
        return [_parse_text(raw, columns[0]) for raw in _rows(data, found)]

    if by_line or columns == ("line",):
        return Dialect(start, _split_lines, parse, _too_long("Split the line."))
    too_long = (
        f"the file is one document, and is over the limit of {mib(MAX_DOCUMENT_BYTES)}. "
        'Split it, or make each line a document with the template "{line}".'
    )
    return Dialect(start, split_whole, parse, too_long)


def _table(head: bytes, start: int, columns: tuple[str, ...], delimiter: str) -> Dialect:
    first = _cell_splitter(delimiter)(head[start:], True)
    header: list[str] = []
    if first.starts:
        raw = next(_rows(head[start:], first))
        delimiter = _delimiter(raw.decode(errors="replace"), columns, delimiter)
        header = _header(raw, columns, delimiter)
        start += first.stops[0]

    def parse(data: bytes, found: Spans) -> list[Record]:
        cells = (_parse_cells(raw, delimiter) for raw in _rows(data, found))
        return [_name_cells(each, header) for each in cells]

    too_long = _too_long('Look for a " that is never closed.')
    return Dialect(start, _cell_splitter(delimiter), parse, too_long)


def _delimiter(header: str, columns: Sequence[str], usual: str) -> str:
    """What parts the header's names. Spreadsheets in many countries save ";" under ".csv"."""
    if header.strip('" ') in columns:
        return usual
    mark = next((each for each in (usual, "\t", ";", ",") if each in header), usual)
    return f"{mark} " if header.count(f"{mark} ") == header.count(mark) > 0 else mark


def _header(raw: bytes, columns: Sequence[str], delimiter: str) -> list[str]:
    cells = _parse_cells(raw, delimiter)
    if isinstance(cells, Bad):
        raise UnreadableError(f"in the header, {cells.reason}")
    header = [cell.strip() for cell in cells]
    for column in columns:
        if header.count(column) > 1:
            raise UnreadableError(f"the header names {column!r} twice. Rename one of them.")
        if column not in header:
            missing = no_column(column, (name[:40] for name in header if name))
            raise UnreadableError(f"{missing} The first row must name the columns.")
    return header


def _rows(data: bytes, found: Spans) -> Iterator[bytes]:
    return (data[start:stop] for start, stop in zip(found.starts, found.stops, strict=True))


def _too_long(remedy: str) -> str:
    return f"the row is longer than {mib(MAX_ROW_BYTES)}, the limit. {remedy}"


def split_whole(data: bytes, final: bool) -> Spans:
    return Spans([0], [len(data)], len(data)) if final and data else Spans([], [], 0)


def _split_lines(data: bytes, final: bool) -> Spans:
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


def _split_objects(data: bytes, final: bool) -> Spans:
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


def _cell_splitter(delimiter: str) -> Splitter:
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


def _parse_json(data: bytes, spans: Spans, columns: tuple[str, ...], by_line: bool) -> list[Record]:
    """Only `columns` become Python objects, except in a row that is odd in some way."""
    view = memoryview(data)
    rows = [view[start:stop] for start, stop in zip(spans.starts, spans.stops, strict=True)]
    # The quick decoder does not look into the fields that it skips.
    if not is_utf8(from_bytes([data if spans.used == len(data) else data[: spans.used]])):
        return [_parse_odd_json(bytes(row), by_line) for row in rows]
    parse = _decoder(columns).decode
    records = []
    for row in rows:
        try:
            records.append(parse(row))
        except (ValueError, RecursionError):
            records.append(_parse_odd_json(bytes(row), by_line))
    return records


@functools.cache
def _decoder(columns: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(TypedDict("Row", dict.fromkeys(columns, Any)))  # type: ignore[operator]


def _parse_odd_json(raw: bytes, by_line: bool) -> Record:
    """The json module takes the NaN and lone surrogates that it writes, and says what is wrong."""
    text = decode(raw, "the row")
    if isinstance(text, Bad):
        return text
    try:
        record = json.loads(text)
    except json.JSONDecodeError as error:
        near = text[max(error.pos - 20, 0) : error.pos + 20]
        cause = error.msg.removesuffix(" at")
        return Bad(f"not valid JSON: {cause} at character {error.pos:,}, near {near!r}.", by_line)
    except RecursionError:
        return Bad("its JSON is nested too deeply to read.", skippable=False)
    except ValueError:
        return Bad("it holds a number with too many digits to read.")
    if isinstance(record, dict):
        return record
    kind = "null" if record is None else kind_of(record)
    return Bad(f'the row is {kind}, not a JSON object such as {{"text": "..."}}.')


def _parse_text(raw: bytes, column: str) -> Record:
    text = decode(raw, "the text")
    return text if isinstance(text, Bad) else {column: _with_newlines(text)}


def _parse_cells(raw: bytes, delimiter: str) -> list[str] | Bad:
    """A space after the `delimiter` means that the spaces before a cell are no part of it."""
    text = decode(raw, "the row")
    if isinstance(text, Bad):
        return text
    mark, padded = delimiter[0], delimiter.endswith(" ")
    if '"' not in text and not padded:
        return text.split(delimiter)
    # The limit belongs to the whole process, so it is put back, and threads take turns.
    with _CSV_LIMIT:
        limit = csv.field_size_limit(MAX_ROW_BYTES)
        try:
            lines = [_with_newlines(text)]
            return next(csv.reader(lines, delimiter=mark, skipinitialspace=padded, strict=True))
        except csv.Error:
            return Bad(
                'a cell starts with " and does not end with it. '
                'Put such a cell in quotes, and write each " inside it twice.',
                skippable="\n" not in _with_newlines(text),
            )
        finally:
            csv.field_size_limit(limit)


def _name_cells(cells: list[str] | Bad, header: Sequence[str]) -> Record:
    if isinstance(cells, Bad):
        return cells
    if len(cells) < len(header) or any(cells[len(header) :]):
        return Bad(
            f"the row has {len(cells)} cells and the header has {len(header)}. "
            "A cell that holds the delimiter or a line break needs quotes.",
            skippable=not any("\n" in cell for cell in cells),
        )
    return dict(zip(header, cells, strict=False))


def _with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
