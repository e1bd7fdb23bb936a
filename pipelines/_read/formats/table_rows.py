"""The rows of CSV and TSV, whose columns are named by a header or by the recipe."""

import csv
import re
import threading
from collections.abc import Iterator

from pipelines._errors import CleanmixError
from pipelines._read.formats.dialect import Chunk, Dialect, Spans
from pipelines._read.formats.reader import MAX_ROW_BYTES, UnreadableError
from pipelines._read.formats.values import Bad, ParsedRow, decode, with_newlines
from pipelines._recipe.read_options import ReadOptions

_EXCEL_LINE = re.compile(rb'(?i)\s*+"?sep=([^\w"\r\n\x80-\xff])"?[ \t;,]*+(?=[\r\n])')
_CSV_LIMIT = threading.Lock()


class TableDialect(Dialect):
    def __init__(
        self, head: bytes, start: int, columns: tuple[str, ...], name: str, options: ReadOptions
    ) -> None:
        self.start, self.names, self._options = start, options.columns, options
        self._name, self._has_quotes = name, options.quotes is not False
        self._unquote = f"If its quotation marks are text, {options.advise('quotes', False)}"
        self.too_long += f' Look for a " that is never closed. {self._unquote}'
        # Spreadsheets in many countries save ";" under ".csv", and Excel may say so first.
        marks = "\t;," if options.format_of(name).layout == "tsv" else ",\t;"
        if declared := _EXCEL_LINE.match(head, start):
            marks, self.start = declared[1].decode(), declared.end()
        self._mark, self._is_padded = marks[0], False
        if first := next(self._rows(head, self.start), None):
            self._read_first_row(first, marks, columns)
        is_plain_list = self._mark != "\t" and len(self.names) < 2
        self._are_quotes_meant = options.quotes is not None or is_plain_list

    def split(self, data: bytes, is_last: bool) -> Spans:
        return [row.span() for row in self._rows(data) if is_last or row.end() < len(data)]

    def parse(self, stored: list[bytes]) -> list[ParsedRow]:
        return list(map(self._named, stored))

    def check(self, chunk: Chunk) -> None:
        """Two stray quotation marks join the rows between them into one that looks sound."""
        joined: list[bytes] = []
        for raw in chunk.stored_rows() if not self._are_quotes_meant else ():
            if self._are_quotes_meant or b'"' not in raw:
                continue
            lines = [line for line in raw.splitlines() if line.strip()]
            like_rows = sum(line.count(ord(self._mark)) == len(self.names) - 1 for line in lines)
            if 2 * like_rows > len(lines):
                joined = max(joined, lines, key=len)
            elif self._mark != "\t":
                # Prose is full of commas, so one row that needs its quotes speaks for the file.
                self._are_quotes_meant = not isinstance(self._named(raw), Bad)
        if len(joined) > 1 and not self._are_quotes_meant:
            raise CleanmixError(
                f"{self._name} has {len(joined):,} lines that each look like a row, but quotation "
                f"marks join them: {joined[0].decode(errors='replace')[:40]!r}. {self._unquote} "
                f"If they enclose cells, {self._options.advise('quotes', True)}"
            )

    def _read_first_row(self, first: re.Match[bytes], marks: str, columns: tuple[str, ...]) -> None:
        """Find the delimiter, and the header if there is one."""
        line = first[0].decode(errors="replace")
        if self.names:
            self._fit_to_columns(first.string, marks)
            first = next(self._rows(first.string, self.start), first)
        elif line.strip('" ') not in columns:
            self._mark = next((mark for mark in marks if mark in line), marks[0])
            self._is_padded = _is_padded(line, self._mark)
        cells = self._cells(first[0])
        header = () if isinstance(cells, Bad) else tuple(cell.strip() for cell in cells)
        if not self.names:
            if isinstance(cells, Bad):
                raise UnreadableError(f"in the header, {cells.reason}")
            if twice := [column for column in columns if header.count(column) > 1]:
                raise UnreadableError(f"the header names {twice[0]!r} twice. Rename one of them.")
            self.names = header
        # With `columns`, one file may have the header that the others lack.
        if [*map(str.lower, header[: len(self.names)])] == [*map(str.lower, self.names)]:
            self.start = first.end()

    def _fit_to_columns(self, head: bytes, marks: str) -> None:
        def fitting_rows(spelling: tuple[str, bool]) -> int:
            self._mark, self._is_padded = spelling
            rows = zip(range(20), self._rows(head, self.start), strict=False)
            return sum(not isinstance(self._named(row[0]), Bad) for _, row in rows)

        text = head[self.start :].decode(errors="replace").rstrip(marks)
        spellings = [(mark, _is_padded(text, mark)) for mark in marks]
        spellings += [(mark, True) for mark in marks]
        if len(self.names) > 1:
            self._mark, self._is_padded = max(spellings, key=fitting_rows)

    def _rows(self, data: bytes, start: int = 0) -> Iterator[re.Match[bytes]]:
        """The csv module gives no offsets. As there, a quote counts only at a cell's start."""
        mark = re.escape(self._mark.encode())
        cell = rb'%b(?:"(?:[^"]++|"")*+"?+)?+[^%b\r\n]*+' % (b" *+" * self._is_padded, mark)
        row = rb"(?=[^\r\n])%b(?:%b%b)*+" % (cell, mark, cell) if self._has_quotes else rb"[^\r\n]+"
        # Spreadsheets save a blank row as delimiters alone.
        blank = re.compile(rb"[\s%b]*+" % mark)
        found = re.compile(row).finditer(data, start)
        return (each for each in found if not blank.fullmatch(data, *each.span()))

    def _cells(self, raw: bytes) -> list[str] | Bad:
        if isinstance(text := decode(raw, "the row"), Bad):
            return text
        if '"' not in text or not self._has_quotes:
            return [cell.lstrip(" " * self._is_padded) for cell in text.split(self._mark)]
        text = with_newlines(text)
        mark, is_padded = self._mark, self._is_padded
        rows = csv.reader([text], delimiter=mark, skipinitialspace=is_padded, strict=True)
        # The limit belongs to the whole process, so it is put back, and threads take turns.
        with _CSV_LIMIT:
            limit = csv.field_size_limit(MAX_ROW_BYTES)
            try:
                return next(rows)
            except csv.Error as error:
                return Bad(f"its quotes are broken ({error}). {self._unquote}", "\n" not in text)
            finally:
                csv.field_size_limit(limit)

    def _named(self, raw: bytes) -> ParsedRow:
        if isinstance(cells := self._cells(raw), Bad):
            return cells
        if len(cells) >= len(self.names) and not any(cells[len(self.names) :]):
            return dict(zip(self.names, cells, strict=False))
        names = "`columns`, which must name them all," if self._options.columns else "the header"
        fault = f"the row has {len(cells)} cells and {names} has {len(self.names)}."
        if any("\n" in cell for cell in cells):
            return Bad(f"{fault} {self._unquote}", skippable=False)
        return Bad(f"{fault} A cell that holds the delimiter needs quotes.")


def _is_padded(text: str, mark: str) -> bool:
    return text.count(f"{mark} ") == text.count(mark) > 0
