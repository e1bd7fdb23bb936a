"""Read Parquet on one thread, a page at a time, and only the leaf columns that are used.

Cutting reads the footer alone. A row group too large for one block is cut into equal runs of
rows. pyarrow cannot start inside a group, so each worker decodes it once from its start and
passes over the rows of the others.
"""

import os
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from pipelines._read.formats import reader
from pipelines._read.formats.columns import (
    Batches,
    Cursor,
    Keep,
    StoredFile,
    absent_from,
    decoding,
    follow,
)
from pipelines._read.formats.reader import (
    MAX_BLOCK_BYTES,
    MAX_DOCUMENT_BYTES,
    Block,
    UnreadableError,
    changed,
)
from pipelines._recipe.templates import Field
from pipelines._storage.files import File, OnDisk
from pipelines._storage.ranges import Range, RangeFile, joined

_BATCH_BYTES = MAX_BLOCK_BYTES // 2
_COPY_GROUP_BYTES = 64 << 20
_FIRST_READ_BYTES = 64 << 10  # what pyarrow reads of a file's end, to find the footer
_SMALL_GAP_BYTES = 16 << 10
_MISCOUNTS = re.compile(r"parquet-mr(?! version 1\.([3-9]|\d\d))")
_CODECS = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4", "UNKNOWN": "LZ4"}


@dataclass(frozen=True)
class Layout:
    """Where in a file the bytes lie that a reader takes."""

    edges: list[int]  # the first row of each row group, and the row after the last
    chunks: list[list[Range]]  # of each row group, for the columns in use
    footer: Range  # it ends with the file

    @property
    def largest_group(self) -> int:
        """In stored bytes, with all its columns, if the file's rows are of about one size."""
        rows = max((stop - start for start, stop in pairwise(self.edges)), default=1)
        return self.footer[1] * rows // max(self.edges[-1], 1)

    def ranges(self, block: Block) -> list[Range]:
        """Besides the footer. A small gap is taken along, since a request costs more."""
        chunks = [each for group in _groups_of(block, self.edges) for each in self.chunks[group]]
        longest = max((stop - start for start, stop in chunks), default=0)
        return joined(chunks, gap=max(longest // 16, _SMALL_GAP_BYTES))


class ParquetFile(StoredFile):
    def __init__(self, path: OnDisk, name: str, fields: Sequence[Field]) -> None:
        self.name = name
        self._partial = RangeFile(path) if isinstance(path, File) else None
        with self._decoding():
            self._file = pq.ParquetFile(
                pa.OSFile(os.fsencode(path)) if isinstance(path, Path) else self._partial,
                buffer_size=1 << 20,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            self.schema = self._file.schema_arrow
            self.absent = absent_from(self.schema, fields)
        footer = self._file.metadata
        # Rows cannot be counted without some column.
        self._leaves = self._leaves_of(fields) or [*range(footer.num_columns)][:1]
        self._groups = [footer.row_group(group) for group in range(footer.num_row_groups)]
        self._edges = [0, *accumulate(group.num_rows for group in self._groups)]
        self._cursor: tuple[range, Cursor] | None = None
        if self._partial:
            self._partial.used.clear()

    def layout(self, size: int) -> Layout:
        footer = self._file.metadata
        # pyarrow reads past a chunk whose writer is known to have stated too small a size.
        spare = 100 if _MISCOUNTS.match(footer.created_by or "") else 0

        def range_of(chunk: pq.ColumnChunkMetaData) -> Range:
            start = min(
                filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)), default=0
            )
            return min(start, size), min(start + chunk.total_compressed_size + spare, size)

        groups = (self._chunks(group, self._leaves) for group in range(len(self._groups)))
        chunks = [[each for each in map(range_of, own) if each[0] < each[1]] for own in groups]
        tail = max(footer.serialized_size + 8, _FIRST_READ_BYTES)
        return Layout(self._edges, chunks, (max(size - tail, 0), size))

    def preview(self) -> Iterator[Batches]:
        for group in range(len(self._groups)):
            for batch in self._decode(range(group, group + 1), self._leaves, reader.PREVIEW_ROWS):
                yield Batches([batch], self.absent)

    def cut(self, weighed: Sequence[Field]) -> list[Block]:
        leaves = self._leaves_of(weighed)
        found: list[Block] = []
        start = size = 0
        for group, (first, stop) in enumerate(pairwise(self._edges)):
            weight = self._size(group, leaves)
            pieces = max(weight // reader.BLOCK_BYTES, (stop - first) // reader.BLOCK_ROWS)
            if pieces > 1:
                found += _divide(start, first, size, 1) + _divide(first, stop, weight, pieces)
                start, size = stop, 0
                continue
            size += weight
            if size >= reader.BLOCK_BYTES or stop - start >= reader.BLOCK_ROWS:
                found += _divide(start, stop, size, 1)
                start, size = stop, 0
        return found + _divide(start, self._edges[-1], size, 1)

    def read(self, block: Block) -> Batches:
        if block.stop > self._edges[-1]:
            raise changed(self.name)
        edges, groups = self._edges, _groups_of(block, self._edges)
        if not self._cursor or self._cursor[0] != groups or self._cursor[1].row > block.start:
            batches = self._decode(groups, self._leaves, block.rows)
            self._cursor = groups, Cursor(batches, edges[groups.start])
        cursor = self._cursor[1]
        # Earlier blocks are skipped one at a time, so that the size limit applies to each. Without
        # that, a file of enormous repeats could be decoded for hours before it is refused.
        while cursor.row < block.start:
            cursor.take(cursor.row, min(cursor.row + block.rows, block.start), decoded=True)
        taken = cursor.take(block.start, block.stop, decoded=True)
        if block.stop == edges[groups.stop]:
            self._cursor = None
        return Batches(taken, self.absent)

    def rewrite(self, keep: Keep, to: BinaryIO) -> None:
        leaves = range(self._file.metadata.num_columns)
        has_chunk = self._groups and leaves
        codec = self._chunks(0, self._leaves)[0].compression if has_chunk else "NONE"
        with pq.ParquetWriter(to, self.schema, compression=_CODECS.get(codec, codec)) as writer:
            for group, (row, stop) in enumerate(pairwise(self._edges)):
                rows = (stop - row) * _COPY_GROUP_BYTES // max(self._size(group, leaves), 1)
                held: list[pa.RecordBatch] = []
                size = 0
                for batch in self._decode(range(group, group + 1), leaves, rows):
                    held += keep(batch, row)
                    row, size = row + len(batch), size + batch.nbytes
                    if held and (size >= _COPY_GROUP_BYTES or row == stop):
                        writer.write_table(pa.Table.from_batches(held, self.schema))
                        held, size = [], 0

    def close(self) -> None:
        self._cursor = None
        self._file.close(force=True)

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        """Ranges that cannot be decoded may have come damaged, so they are not kept."""
        try:
            with decoding("Parquet"):
                yield
        except UnreadableError:
            if self._partial:
                self._partial.ranges.delete(self._partial.used)
            raise

    def _chunks(self, group: int, leaves: Sequence[int]) -> list[pq.ColumnChunkMetaData]:
        """Asked about a chunk with damaged statistics, pyarrow aborts the whole process.

        Its decoder raises an error instead, and for a batch of no rows it reads no page.
        """
        if leaves:
            with self._decoding():
                next(self._batches(range(group, group + 1), leaves, 0), None)
        return [self._groups[group].column(leaf) for leaf in leaves]

    def _batches(self, groups: range, leaves: Sequence[int], rows: int) -> Any:
        # By number, since the dotted names that `iter_batches` takes can be ambiguous.
        return self._file.reader.iter_batches(
            rows, list(groups), column_indices=list(leaves), use_threads=False
        )

    def _leaves_of(self, fields: Sequence[Field]) -> list[int]:
        return sorted({leaf for field in fields for leaf in follow(self.schema, field).leaves})

    def _size(self, group: int, leaves: Sequence[int]) -> int:
        return sum(chunk.total_uncompressed_size for chunk in self._chunks(group, leaves))

    def _decode(self, groups: range, leaves: Sequence[int], rows: int) -> Iterator[pa.RecordBatch]:
        # Any row may repeat a dictionary's longest value, so a batch is kept short enough for that.
        chunks = [chunk for group in groups for chunk in self._chunks(group, leaves)]
        longest = min(max(map(_dictionary_bytes, chunks), default=1), MAX_DOCUMENT_BYTES)
        rows = min(rows, reader.BLOCK_ROWS, _BATCH_BYTES // longest)
        with self._decoding():
            yield from self._batches(groups, leaves, max(rows, 1))


def _groups_of(block: Block, edges: Sequence[int]) -> range:
    return range(bisect_right(edges, block.start) - 1, bisect_left(edges, block.stop))


def _dictionary_bytes(chunk: pq.ColumnChunkMetaData) -> int:
    """An estimate, above 0: the footer gives only the dictionary's compressed size."""
    if not chunk.has_dictionary_page or not chunk.total_compressed_size:
        return 1
    packed = chunk.data_page_offset - chunk.dictionary_page_offset
    return max(int(packed * chunk.total_uncompressed_size // chunk.total_compressed_size), 1)


def _divide(start: int, stop: int, size: int, pieces: int) -> list[Block]:
    """At most `pieces` blocks, all but the last of one length, so that one batch size fits all."""
    step = max(-((start - stop) // pieces), 1)
    runs = [(first, min(first + step, stop)) for first in range(start, stop, step)]
    return [
        Block(first, end - first, first, end, max(size * (end - first) // (stop - start), 1))
        for first, end in runs
    ]
