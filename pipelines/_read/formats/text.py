"""Read JSON, CSV and plain text, compressed or not.

Cutting takes one pass that finds the rows. A block's size counts its rows' bytes alone, so line
ends, blank lines and compression do not move its edges.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np

from decontam._arrays import Ints
from pipelines._errors import CleanmixError, warn
from pipelines._read.formats import reader
from pipelines._read.formats.compression import CutShortError, Decompressed, compressing
from pipelines._read.formats.dialect import BOM, Chunk
from pipelines._read.formats.json_rows import Json
from pipelines._read.formats.plain_rows import PlainText
from pipelines._read.formats.reader import PREVIEW_ROWS, Block, UnreadableError, blocks_of, changed
from pipelines._read.formats.table_rows import TableDialect
from pipelines._read.formats.values import Absent, ParsedRows
from pipelines._recipe.file_types import check_text
from pipelines._recipe.read_options import ReadOptions
from pipelines._recipe.templates import Field

_DIALECTS: dict[str, type[Json | PlainText]] = {"json": Json, "text": PlainText}
_HEAD_BYTES = {"csv": 1 << 20, "tsv": 1 << 20}  # the first rows show the delimiter


class TextFile:
    def __init__(
        self, path: Path, name: str, fields: Sequence[Field], options: ReadOptions
    ) -> None:
        layout, compression = options.format_of(name)
        self.name, self.typed = name, layout == "json"
        self._path, self._compression, self._options = path, compression, options
        self._was_cut = False
        with closing(Decompressed(path, compression)) as stream:
            head = stream.read(_HEAD_BYTES.get(layout, 1 << 14))
        if compression:
            check_text(name, head)
        columns = tuple(dict.fromkeys(field.column for field in fields))
        start = len(BOM) if head.startswith(BOM) else 0
        self._dialect = _DIALECTS.get(layout, TableDialect)(head, start, columns, name, options)
        self._stream = Decompressed(path, compression)

    def vouches_for(self, field: Field) -> bool:
        return not field.steps and field.column in self._dialect.names and not self._options.columns

    def lacks(self, field: Field) -> Absent | None:
        names = self._dialect.names
        return Absent(0, names) if names and field.column not in names else None

    def preview(self) -> Iterator[ParsedRows]:
        for chunk, _ in self._whole_file():
            for some in (slice(PREVIEW_ROWS), slice(PREVIEW_ROWS, None)):
                if rows := self._dialect.parse(chunk.stored_rows(some)):
                    yield ParsedRows(rows)

    def cut(self, weighed: Sequence[Field]) -> list[Block]:
        stored = (
            zip(counts, (c.stops - c.starts).tolist(), (c.offset + c.stops).tolist(), strict=True)
            for c, counts in self._whole_file()
        )
        blocks = blocks_of(chain.from_iterable(stored), self._dialect.start)
        if not self._was_cut:
            return blocks
        count = sum(block.rows for block in blocks)
        warn(f"{self.name} is cut short at row {count}. The lost end counts as one skipped row.")
        return [*blocks, Block(count, 1, 0, 0, 1)]

    def read(self, block: Block) -> ParsedRows:
        rows = []
        for chunk in self._chunks(self._stream, block.start, block.stop):
            rows += self._dialect.parse(chunk.stored_rows())
        if len(rows) != block.rows:
            raise changed(self.name)
        return ParsedRows(rows)

    def text_between(self, start: int, stop: int) -> str:
        """As much of it as the file has. Either end may fall inside a character."""
        start = max(start, self._dialect.start)
        with suppress(CutShortError):
            self._stream.seek(start)
            return self._stream.read(stop - start).decode(errors="ignore")
        return ""

    def copy(self, without: Ints, to: BinaryIO) -> None:
        """A dropped row takes with it what stands before it, such as a comma or a line end."""
        dropped, row, rest = without.tolist(), 0, b""
        first_gap, has_written = None, False  # the first row that is kept gets no comma
        with compressing(to, self._compression) as out:
            self._stream.seek(0)
            out.write(self._stream.read(self._dialect.start))
            for chunk, counts in self._whole_file():
                data, at = chunk.data, 0
                for rows, start, stop in zip(counts, chunk.starts, chunk.stops, strict=True):
                    first_gap = data[:start] if first_gap is None else first_gap
                    gone = dropped[bisect_left(dropped, row) : bisect_left(dropped, row + rows)]
                    kept = data[start:stop]
                    if gone:
                        kept = self._dialect.without(kept, [each - row for each in gone])
                    if kept:
                        out.write((data[at:start] if has_written else first_gap) + kept)
                        has_written = True
                    at, row = stop, row + rows
                rest = data[at:]
            if has_written or self._dialect.start:
                out.write(self._dialect.closing if self._was_cut else rest)

    def place(self, row: int) -> str:
        """With the line too, for an editor. That takes a pass over the file up to the row."""
        place, line = f"{self.name}, row {row}", 1
        if self._options.records:
            return place
        with closing(Decompressed(self._path, self._compression)) as stream:
            line += stream.read(self._dialect.start).count(b"\n")
            for chunk in self._chunks(stream, self._dialect.start):
                if row < len(chunk.starts):
                    line += chunk.data.count(b"\n", 0, chunk.starts[row])
                    break
                row -= len(chunk.starts)
                line += chunk.data.count(b"\n", 0, chunk.used)
        return f"{place} (line {line})"

    def close(self) -> None:
        self._stream.close()

    def _whole_file(self) -> Iterator[tuple[Chunk, list[int]]]:
        """Every chunk, checked, with the number of rows in each of its stored rows."""
        row = 0
        try:
            with closing(Decompressed(self._path, self._compression)) as stream:
                for chunk in self._chunks(stream, self._dialect.start):
                    self._dialect.check(chunk)
                    yield chunk, (counts := self._dialect.count(chunk))
                    row += sum(counts)
        except UnreadableError as error:
            if not (isinstance(error, CutShortError) and self._options.skip_bad_rows and row):
                raise CleanmixError(f"{self.name}, row {row}: {error}") from None
            self._was_cut = True

    def _chunks(self, stream: Decompressed, offset: int, stop: int = 2**63) -> Iterator[Chunk]:
        stream.seek(offset)
        data, is_last, limit = b"", False, self._dialect.limit
        while not is_last:
            # Doubling keeps the work on one long row in proportion to its length.
            size = max(reader.CHUNK_BYTES, len(data))
            more = stream.read(min(size, limit + 1 - len(data), stop - offset - len(data)))
            data, is_last = data + more, not more
            del more
            starts, stops = np.array(self._dialect.split(data, is_last), np.int64).reshape(-1, 2).T
            yield (chunk := Chunk(offset, data, starts, stops, is_last))
            offset, data = offset + chunk.used, data[chunk.used :]
            if len(data) > limit:
                raise UnreadableError(self._dialect.too_long)
