"""The rows of CSV and TSV, whose columns are named by a header or by the recipe."""

import csv
import re
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from pipelines._recipe.stated import Stated
from pipelines._units.formats.dialect import Dialect, ParsedRow, Spans, too_long, with_newlines
from pipelines._units.formats.reader import MAX_ROW_BYTES, UnreadableError
from pipelines._units.formats.values import Bad, decode

_MARKS = ("\t", ";", ",")
_EXCEL_LINE = re.compile(rb'(?i)\s*+"?sep=([^\w"\r\n\x80-\xff])"?[ \t;,]*+(?=[\r\n])')
_ROWS_TRIED = 20
_CSV_LIMIT = threading.Lock()


@dataclass(frozen=True)
class _Cells:
    """How a table is written. A space after the `delimiter` means that cells may be padded."""

    delimiter: str
    stated: Stated

    @property
    def has_quotes(self) -> bool:
        return self.stated.quotes is not False

    @cached_property
    def _patterns(self) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
        """A row as the csv module sees it, in which a quote counts only at the start of a cell."""
        mark = re.escape(self.delimiter[0].encode())
        padding = b" *+" if self.delimiter[1:] else b""
        cell = rb'%b(?:"(?:[^"]++|"")*+"?+)?+[^%b\r\n]*+' % (padding, mark)
        row = rb"(?=[^\r\n])%b(?:%b%b)*+" % (cell, mark, cell)
        # Spreadsheets save a blank row as delimiters alone.
        blank = re.compile(rb"[\s%b]*+" % mark)
        return re.compile(row if self.has_quotes else rb"[^\r\n]++"), blank

    def rows(self, data: bytes, start: int) -> Iterator[re.Match[bytes]]:
        row, blank = self._patterns
        return (each for each in row.finditer(data, start) if not blank.fullmatch(each[0]))

    def split(self, data: bytes, final: bool) -> Spans:
        row, blank = self._patterns
        starts, stops, used = [], [], len(data)
        for match in row.finditer(data):
            start, stop = match.span()
            if stop == len(data) and not final:
                used = start
            elif not blank.fullmatch(data, start, stop):
                starts.append(start)
                stops.append(stop)
        return Spans(starts, stops, used)

    def parse(self, raw: bytes) -> list[str] | Bad:
        text = decode(raw, "the row")
        if isinstance(text, Bad):
            return text
        mark, padded = self.delimiter[0], len(self.delimiter) > 1
        if '"' not in text or not self.has_quotes:
            return [each.lstrip(" ") for each in text.split(mark)] if padded else text.split(mark)
        # The limit belongs to the whole process, so it is put back, and threads take turns.
        with _CSV_LIMIT:
            limit = csv.field_size_limit(MAX_ROW_BYTES)
            try:
                lines = [with_newlines(text)]
                return next(csv.reader(lines, delimiter=mark, skipinitialspace=padded, strict=True))
            except csv.Error:
                return Bad(
                    'a cell starts with " and does not end with it. Put such a cell in quotes, '
                    f'and write each " inside it twice. {self.unquote}',
                    skippable="\n" not in with_newlines(text),
                )
            finally:
                csv.field_size_limit(limit)

    def name(self, raw: bytes, names: Sequence[str]) -> ParsedRow:
        cells = self.parse(raw)
        if isinstance(cells, Bad):
            return cells
        if len(cells) >= len(names) and not any(cells[len(names) :]):
            return dict(zip(names, cells, strict=False))
        spans_lines = any("\n" in cell for cell in cells)
        needs = "needs quotes" if self.has_quotes else "cannot be read with quotes = false"
        remedy = f"A cell that holds the delimiter or a line break {needs}."
        if self.stated.columns:
            remedy = f"`columns` must name them all, used or not. {remedy}"
        return Bad(
            f"the row has {len(cells)} cells and "
            f"{'`columns`' if self.stated.columns else 'the header'} has {len(names)}. "
            f"{self.unquote if spans_lines else remedy}",
            skippable=not spans_lines,
        )

    @property
    def unquote(self) -> str:
        return f"If quotation marks in this file are text, {self.stated.advise('quotes', False)}"


def table_dialect(
    head: bytes, start: int, columns: tuple[str, ...], usual: str, stated: Stated
) -> Dialect:
    marks: tuple[str, ...] = (usual, *_MARKS)
    if declared := _EXCEL_LINE.match(head, start):
        marks, start = (declared[1].decode(),), declared.end()
    cells, names = _Cells(marks[0], stated), stated.columns
    if first := next(cells.rows(head, start), None):
        if names:
            cells, start = _without_header(head, start, marks, stated)
        else:
            cells = _Cells(_delimiter(first[0].decode(errors="replace"), columns, marks), stated)
            names, start = _header(cells.parse(first[0]), columns), first.end()

    def parse(data: bytes, spans: Spans) -> list[ParsedRow]:
        return [cells.name(raw, names) for raw in spans.rows_of(data)]

    mark = cells.delimiter[0].encode()
    is_settled = stated.quotes is not None or (mark != b"\t" and len(names) < 2)

    def doubt(data: bytes, spans: Spans) -> str | None:
        """Two stray quotation marks join the rows between them into one that looks sound."""
        nonlocal is_settled
        joined = None
        for raw in () if is_settled or b'"' not in data else spans.rows_of(data):
            lines = [line for line in raw.splitlines() if line.strip()] if b'"' in raw else []
            if 2 * sum(line.count(mark) == len(names) - 1 for line in lines) > len(lines):
                joined = joined or (lines if len(lines) > 1 else None)
            elif lines and mark != b"\t" and not isinstance(cells.name(raw, names), Bad):
                # Prose is full of commas, so one row that needs its quotes speaks for the file.
                is_settled = True
                return None
        return joined and (
            f"has {len(joined):,} lines that each look like a row, but quotation marks join them "
            f"into one: {joined[0].decode(errors='replace')[:40]!r}. {cells.unquote} "
            f"If they enclose cells, {stated.advise('quotes', True)}"
        )

    unclosed = f'Look for a " that is never closed. {cells.unquote}'
    refusal = too_long(unclosed if cells.has_quotes else "Split the line.")
    return Dialect(start, cells.split, parse, refusal, names=names, doubt=doubt)


def _delimiter(header: str, columns: Sequence[str], marks: Sequence[str]) -> str:
    """What parts the header's names. Spreadsheets in many countries save ";" under ".csv"."""
    if header.strip('" ') in columns:
        return marks[0]
    mark = next((each for each in marks if each in header), marks[0])
    return _with_padding(mark, header)


def _with_padding(mark: str, text: str) -> str:
    return f"{mark} " if text.count(f"{mark} ") == text.count(mark) > 0 else mark


def _header(cells: list[str] | Bad, columns: Sequence[str]) -> tuple[str, ...]:
    if isinstance(cells, Bad):
        raise UnreadableError(f"in the header, {cells.reason}")
    header = tuple(cell.strip() for cell in cells)
    for column in columns:
        if header.count(column) > 1:
            raise UnreadableError(f"the header names {column!r} twice. Rename one of them.")
    return header


def _without_header(
    head: bytes, start: int, marks: Sequence[str], stated: Stated
) -> tuple[_Cells, int]:
    """The delimiter that gives the first rows as many cells as `columns`, and the rows' start."""
    names = stated.columns

    def fits(cells: _Cells) -> int:
        rows = islice(cells.rows(head, start), _ROWS_TRIED)
        return sum(not isinstance(cells.name(row[0], names), Bad) for row in rows)

    text = head[start:].decode(errors="replace").rstrip("".join(marks))
    likely = [_with_padding(mark, text) for mark in marks]
    delimiters = [*likely, *(f"{mark} " for mark in marks)] if len(names) > 1 else marks[:1]
    cells = max((_Cells(each, stated) for each in dict.fromkeys(delimiters)), key=fits)
    first = next(cells.rows(head, start), None)
    named = cells.name(first[0], names) if first else {}
    if isinstance(named, Bad):
        if not fits(cells):
            raise UnreadableError(
                f"`columns` fits none of the first rows. In row 0, {named.reason}"
            )
    elif first and all(name.lower() == cell.strip().lower() for name, cell in named.items()):
        return cells, first.end()  # This file has the header that the others lack.
    return cells, start
