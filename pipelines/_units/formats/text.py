"""Read JSON, CSV and plain text, compressed or not.

Cutting takes one pass that finds the rows without parsing them. A block's size counts its rows'
bytes alone, so line ends, blank lines and compression do not move its edges.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from decontam._for_pipelines import Ints
from pipelines._errors import CleanmixError, warn
from pipelines._recipe.file_types import HEAD_BYTES, Format, check_head
from pipelines._recipe.templates import Field
from pipelines._units.formats.compression import CutShortError, Stream, compressing
from pipelines._units.formats.reader import (
    MAX_DOCUMENT_BYTES,
    MAX_ROW_BYTES,
    Block,
    UnreadableError,
    blocks_of,
    changed,
)
from pipelines._units.formats.text_rows import (
    Record,
    Records,
    Spans,
    find_dialect,
    not_an_object,
    split_whole,
)

_CHUNK = 1 << 20
_PREVIEW_ROWS = 64


@dataclass(frozen=True)
class _Chunk:
    offset: int
    data: bytes
    spans: Spans


class TextFile:
    def __init__(
        self,
        path: Path,
        name: str,
        found: Format,
        fields: Sequence[Field],
        *,
        lenient: bool,
        by_line: bool,
    ) -> None:
        self.name, self.typed = name, found.layout == "json"
        self._path, self._compression, self._lenient = path, found.compression, lenient
        self._was_cut = False
        columns = tuple(dict.fromkeys(field.column for field in fields))
        self._dialect = find_dialect(found.layout, self._head(found.layout), columns, by_line)
        self._stream = Stream(path, found.compression)

    def vouches_for(self, field: Field) -> bool:
        return not self.typed and not field.steps

    def preview(self) -> Iterator[Records]:
        for chunk in self._all_chunks():
            starts, stops = chunk.spans.starts, chunk.spans.stops
            for at in range(0, len(starts), _PREVIEW_ROWS):
                first, end = starts[at], at + _PREVIEW_ROWS
                few = [[edge - first for edge in edges[at:end]] for edges in (starts, stops)]
                data = chunk.data[first : first + few[1][-1]]
                yield Records(self._dialect.parse(data, Spans(few[0], few[1], len(data))))

    def cut(self, weighed: Sequence[Field]) -> list[Block]:
        rows = (
            (stop - start, chunk.offset + stop)
            for chunk in self._all_chunks()
            for start, stop in zip(chunk.spans.starts, chunk.spans.stops, strict=True)
        )
        blocks = blocks_of(rows, self._dialect.start)
        if not self._was_cut:
            return blocks
        count = sum(block.rows for block in blocks)
        warn(f"{self.name} is cut short at row {count}. The lost end counts as one skipped row.")
        return [*blocks, Block(count, 1, 0, 0, 1)]

    def read(self, block: Block) -> Records:
        records: list[Record] = []
        for chunk in self._chunks(self._stream, block.start, block.stop):
            records += self._dialect.parse(chunk.data, chunk.spans)
        if len(records) != block.rows:
            raise changed(self.name)
        return Records(records)

    def copy(self, without: Ints, to: BinaryIO) -> None:
        """Rows keep their bytes, and so does what stands before, between and after them."""
        gone, row = set(without.tolist()), 0
        lead: bytes | None = None  # what preceded row 0; it goes before the first row that is kept
        gap = rest = b""
        with compressing(to, self._compression) as out:
            self._stream.seek(0)
            out.write(self._stream.read(self._dialect.start))
            for chunk in self._all_chunks():
                pieces, at = [], 0
                for start, stop in zip(chunk.spans.starts, chunk.spans.stops, strict=True):
                    gap += chunk.data[at:start]
                    lead = lead if row else gap
                    if row not in gone:
                        pieces += [gap if lead is None else lead, chunk.data[start:stop]]
                        lead = None
                    gap, at, row = b"", stop, row + 1
                gap, rest = gap + chunk.data[at : chunk.spans.used], chunk.data[chunk.spans.used :]
                out.write(b"".join(pieces))
            if lead is None or self._dialect.start:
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
        self._stream.close()

    def _head(self, layout: str) -> bytes:
        with closing(Stream(self._path, self._compression)) as stream:
            head = b""
            # A fault in the first bytes will be met again, by code that knows the row.
            with suppress(UnreadableError):
                while len(head) < _CHUNK and (more := stream.read(1 << 14)):
                    head += more
                    if layout not in ("csv", "tsv") and head[3:].strip():
                        break
        check_head(self.name, head[:HEAD_BYTES], layout)
        return head

    def _all_chunks(self) -> Iterator[_Chunk]:
        row = 0
        try:
            with closing(Stream(self._path, self._compression)) as stream:
                for chunk in self._chunks(stream, self._dialect.start):
                    yield chunk
                    row += len(chunk.spans.starts)
        except CutShortError as error:
            if not (self._lenient and row):
                raise CleanmixError(f"{self.name}, row {row}: {error}") from None
            self._was_cut = True
        except UnreadableError as error:
            raise CleanmixError(f"{self.name}, row {row}: {error}") from None

    def _chunks(self, stream: Stream, offset: int, stop: int | None = None) -> Iterator[_Chunk]:
        split = self._dialect.split
        limit = MAX_DOCUMENT_BYTES if split is split_whole else MAX_ROW_BYTES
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
                raise UnreadableError(spans.trouble)
            offset, data = offset + spans.used, data[spans.used :]
            if len(data) > limit:
                raise UnreadableError(self._dialect.too_long)
        if stop is None:
            self._check_end(data.lstrip(b", \t\r\n").rstrip())

    def _check_end(self, rest: bytes) -> None:
        if rest == self._dialect.closing:
            return
        if rest[:1] not in (b"", b"{"):
            raise UnreadableError(not_an_object(rest))
        if self._dialect.closing and rest.endswith(self._dialect.closing):
            raise UnreadableError("not valid JSON: a quote or a brace is never closed.")
        raise CutShortError("the JSON is cut short, or a quote or a brace is never closed.")
