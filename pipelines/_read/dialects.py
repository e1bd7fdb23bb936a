"""How each text format begins, splits into rows, parses and ends."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from pipelines._read import records, spans
from pipelines._read.limits import MAX_DOCUMENT_BYTES, MAX_ROW_BYTES, mib
from pipelines._read.reader import UnreadableError
from pipelines._read.records import Record
from pipelines._read.spans import BOM, Spans, Splitter
from pipelines._read.values import Bad, no_column

_ARRAY = re.compile(rb"\s*+\[")
_SPREAD_OBJECT = re.compile(rb"\s*+\{[ \t]*+[\r\n]")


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
    parse = partial(records.parse_json, columns=columns, by_line=by_line)
    too_long = _too_long("Write one JSON object for each document, each on a line of its own.")
    if array:
        return Dialect(array.end(), spans.split_objects, parse, too_long, closing=b"]")
    return Dialect(start, spans.split_lines if by_line else spans.split_objects, parse, too_long)


def _text(start: int, columns: tuple[str, ...], by_line: bool) -> Dialect:
    if columns not in (("text",), ("line",)):
        raise UnreadableError(
            f"a plain text file has no column {' and '.join(map(repr, columns))}. "
            "Use either {text} for the whole file, or {line} for each line."
        )

    def parse(data: bytes, found: Spans) -> list[Record]:
        return [records.parse_text(raw, columns[0]) for raw in _rows(data, found)]

    if by_line or columns == ("line",):
        return Dialect(start, spans.split_lines, parse, _too_long("Split the line."))
    too_long = (
        f"the file is one document, and is over the limit of {mib(MAX_DOCUMENT_BYTES)}. "
        'Split it, or make each line a document with the template "{line}".'
    )
    return Dialect(start, spans.split_whole, parse, too_long)


def _table(head: bytes, start: int, columns: tuple[str, ...], delimiter: str) -> Dialect:
    first = spans.cell_splitter(delimiter)(head[start:], True)
    header: list[str] = []
    if first.starts:
        raw = next(_rows(head[start:], first))
        delimiter = _delimiter(raw.decode(errors="replace"), columns, delimiter)
        header = _header(raw, columns, delimiter)
        start += first.stops[0]

    def parse(data: bytes, found: Spans) -> list[Record]:
        cells = (records.parse_cells(raw, delimiter) for raw in _rows(data, found))
        return [records.name_cells(each, header) for each in cells]

    too_long = _too_long('Look for a " that is never closed.')
    return Dialect(start, spans.cell_splitter(delimiter), parse, too_long)


def _delimiter(header: str, columns: Sequence[str], usual: str) -> str:
    """What parts the header's names. Spreadsheets in many countries save ";" under ".csv"."""
    if header.strip('" ') in columns:
        return usual
    mark = next((each for each in (usual, "\t", ";", ",") if each in header), usual)
    return f"{mark} " if header.count(f"{mark} ") == header.count(mark) > 0 else mark


def _header(raw: bytes, columns: Sequence[str], delimiter: str) -> list[str]:
    cells = records.parse_cells(raw, delimiter)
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
