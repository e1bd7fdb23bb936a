"""Read JSON, CSV and plain text, compressed or not.

Cutting takes one pass that finds the rows without parsing them. A block's size counts its rows'
bytes alone, so line ends, blank lines and compression do not move its edges.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from decontam._for_pipelines import Ints
from pipelines._errors import CleanmixError, warn
from pipelines._recipe.file_types import archive_in, check_head
from pipelines._recipe.stated import Stated
from pipelines._recipe.templates import Field
from pipelines._units.formats.compression import CutShortError, Stream, compressing
from pipelines._units.formats.dialect import BOM, Dialect, ParsedRow, ParsedRows, Spans
from pipelines._units.formats.json_rows import json_dialect, not_an_object
from pipelines._units.formats.plain_rows import plain_dialect
from pipelines._units.formats.reader import Block, UnreadableError, blocks_of, changed
from pipelines._units.formats.table_rows import table_dialect
from pipelines._units.formats.values import Absent

_CHUNK = 1 << 20
_PREVIEW_ROWS, _MOST_PREVIEW_ROWS = 64, 1024
_LONG = 1 << 20
_COMMA = re.compile(rb"\s*+,\s*+")


@dataclass(frozen=True)
class _Chunk:
    offset: int
    data: bytes
    spans: Spans


class TextFile:
    def __init__(
        self, path: Path, name: str, fields: Sequence[Field], stated: Stated, *, lenient: bool
    ) -> None:
        self._format = stated.format_of(name)
        self.name, self.typed = name, self._format.layout == "json"
        self._path, self._compression = path, self._format.compression
        self._stated, self._lenient = stated, lenient
        self._was_cut = False
        head = self._head()
        if archive := archive_in(head):
            raise CleanmixError(f"{name} {archive}")
        check_head(name, head, self._format, stated.advise_format, unpacked=bool(self._compression))
        self._dialect = self._find_dialect(head, tuple(dict.fromkeys(f.column for f in fields)))

    @cached_property
    def _stream(self) -> Stream:
        return Stream(self._path, self._compression)

    def vouches_for(self, field: Field) -> bool:
        return not field.steps and field.column in self._dialect.names

    def lacks(self, field: Field) -> Absent | None:
        names = self._dialect.names
        return Absent(0, names) if names and field.column not in names else None

    def preview(self) -> Iterator[ParsedRows]:
        rows = _PREVIEW_ROWS
        for chunk in self._all_chunks():
            starts, stops = chunk.spans.starts, chunk.spans.stops
            at = 0
            while at < len(starts):
                first, end = starts[at], at + rows
                few = [[edge - first for edge in edges[at:end]] for edges in (starts, stops)]
                data = chunk.data[first : first + few[1][-1]]
                yield ParsedRows(self._dialect.parse(data, Spans(few[0], few[1], len(data))))
                at, rows = end, min(2 * rows, _MOST_PREVIEW_ROWS)

    def cut(self, weighed: Sequence[Field]) -> list[Block]:
        rows = (
            (stop - start, edge and chunk.offset + edge)
            for chunk in self._all_chunks()
            for spans in [chunk.spans]
            for start, stop, edge in zip(
                spans.starts, spans.stops, spans.edges or spans.stops, strict=True
            )
        )
        blocks = blocks_of(rows, self._dialect.start)
        if self._is_unparted(blocks):
            raise UnreadableError(
                f"{self._stated.separator!r} does not part its {blocks[0].size:,} bytes. Correct "
                "`separator`. If the file is one document, put it in a part without that key."
            )
        if not self._was_cut:
            return blocks
        count = sum(block.rows for block in blocks)
        warn(f"{self.name} is cut short at row {count}. The lost end counts as one skipped row.")
        return [*blocks, Block(count, 1, 0, 0, 1)]

    def read(self, block: Block) -> ParsedRows:
        rows: list[ParsedRow] = []
        for chunk in self._chunks(self._stream, block.start, block.stop):
            rows += self._dialect.parse(chunk.data, chunk.spans)
        if len(rows) != block.rows:
            raise changed(self.name)
        return ParsedRows(rows)

    def copy(self, without: Ints, to: BinaryIO) -> None:
        """Rows keep their bytes, and so does what stands before, between and after them."""
        gone, row = set(without.tolist()), 0
        lead: bytes | None = None  # what opened a list of rows; it goes before the first one kept
        gap = rest = b""
        is_wrapped = self.typed and self._stated.records
        with compressing(to, self._compression) as out:
            self._stream.seek(0)
            out.write(self._stream.read(self._dialect.start))
            for chunk in self._all_chunks():
                pieces, at = [], 0
                for start, stop in zip(chunk.spans.starts, chunk.spans.stops, strict=True):
                    gap += chunk.data[at:start]
                    if not row or (is_wrapped and not _COMMA.fullmatch(gap)):
                        lead = (lead or b"") + gap
                    if row not in gone:
                        pieces += [gap if lead is None else lead, chunk.data[start:stop]]
                        lead = None
                    gap, at, row = b"", stop, row + 1
                gap, rest = gap + chunk.data[at : chunk.spans.used], chunk.data[chunk.spans.used :]
                out.write(b"".join(pieces))
            if is_wrapped:
                out.write(lead or b"")
            if lead is None or self._dialect.start or is_wrapped:
                out.write(gap + (self._dialect.closing if self._was_cut else rest))

    def place(self, row: int) -> str:
        """With the line too, for an editor. That takes a pass over the file up to the row."""
        before, line = row, 1
        with closing(Stream(self._path, self._compression)) as stream:
            line += stream.read(self._dialect.start).count(b"\n")
            for chunk in self._chunks(stream, self._dialect.start):
                if before < len(chunk.spans.starts):
                    line += chunk.data.count(b"\n", 0, chunk.spans.starts[before])
                    break
                before -= len(chunk.spans.starts)
                line += chunk.data.count(b"\n", 0, chunk.spans.used)
        return f"{self.name}, row {row}" + (f" (line {line})" if line > 1 or not row else "")

    def close(self) -> None:
        if "_stream" in vars(self):
            self._stream.close()

    def _is_unparted(self, blocks: list[Block]) -> bool:
        is_parted = self._stated.separator and self._format.layout == "text"
        return bool(is_parted) and [each.rows for each in blocks] == [1] and blocks[0].size > _LONG

    def _head(self) -> bytes:
        with closing(Stream(self._path, self._compression)) as stream:
            head = b""
            # A fault in the first bytes will be met again, by code that knows the row.
            with suppress(UnreadableError):
                while len(head) < _CHUNK and (more := stream.read(1 << 14)):
                    head += more
                    if self._format.layout not in ("csv", "tsv") and head[3:].strip():
                        break
        return head

    def _find_dialect(self, head: bytes, columns: tuple[str, ...]) -> Dialect:
        start, layout = len(BOM) if head.startswith(BOM) else 0, self._format.layout
        if layout == "json":
            return json_dialect(head, start, columns, self._stated)
        if layout == "text":
            return plain_dialect(head, start, columns, self._stated)
        return table_dialect(head, start, columns, "\t" if layout == "tsv" else ",", self._stated)

    def _all_chunks(self) -> Iterator[_Chunk]:
        row = 0
        try:
            with closing(Stream(self._path, self._compression)) as stream:
                for chunk in self._chunks(stream, self._dialect.start):
                    if doubt := self._dialect.doubt(chunk.data, chunk.spans):
                        raise CleanmixError(f"{self.name} {doubt}")
                    yield chunk
                    row += len(chunk.spans.starts)
        except CutShortError as error:
            if not (self._lenient and row):
                raise CleanmixError(f"{self.name}, row {row}: {error}") from None
            self._was_cut = True
        except UnreadableError as error:
            raise CleanmixError(f"{self.name}, row {row}: {error}") from None

    def _chunks(self, stream: Stream, offset: int, stop: int | None = None) -> Iterator[_Chunk]:
        split, limit = self._dialect.split, self._dialect.limit
        stream.seek(offset)
        data, final = b"", False
        while not final:
            # Doubling keeps the work on one long row in proportion to its length.
            size = min(max(_CHUNK, len(data)), limit + 1 - len(data))
            more = stream.read(size if stop is None else min(size, stop - offset - len(data)))
            data, final = data + more, not more
            del more
            spans = split(data, final)
            yield _Chunk(offset, data, spans)
            if spans.trouble:
                raise UnreadableError(spans.trouble + self._array_advice)
            offset, data = offset + spans.used, data[spans.used :]
            if len(data) > limit:
                raise UnreadableError(self._dialect.too_long)
        if stop is None:
            self._check_end(data.lstrip(b", \t\r\n").rstrip())

    @property
    def _array_advice(self) -> str:
        if not self._dialect.closing or self._stated.records:
            return ""
        return f" For an array of texts, or several arrays, {self._stated.advise('records', '[*]')}"

    def _check_end(self, rest: bytes) -> None:
        if rest == self._dialect.closing:
            return
        if rest[:1] not in (b"", b"{"):
            raise UnreadableError(not_an_object(rest) + self._array_advice)
        if self._dialect.closing and rest.endswith(self._dialect.closing):
            raise UnreadableError("not valid JSON: a quote or a brace is never closed.")
        raise CutShortError("the JSON is cut short, or a quote or a brace is never closed.")
