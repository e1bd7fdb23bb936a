"""Read Arrow files and streams, such as those of `save_to_disk`, through a memory map.

Columns that are not used are neither touched nor decompressed.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from pipelines._errors import CleanmixError
from pipelines._read.formats.columns import (
    Batches,
    Cursor,
    Keep,
    StoredFile,
    absent_from,
    decoding,
    follow,
    is_text,
    lengths,
    reach,
)
from pipelines._read.formats.reader import Block, UnreadableError, blocks_of, owners_of
from pipelines._read.formats.values import Absent
from pipelines._recipe.templates import WHOLE_ROW, Field

_SLICE_ROWS = 1024
_NUMBER_BYTES = 8


class ArrowFile(StoredFile):
    def __init__(self, path: Path, name: str, fields: Sequence[Field]) -> None:
        self.name = name
        with pa.memory_map(os.fsencode(path)) as mapped:
            self._data = mapped.read_buffer()
        self._is_stream = self._data[:6].to_pybytes() != b"ARROW1"
        with decoding("Arrow"):
            self.schema = self._open([]).schema
            self.absent = absent_from(self.schema, fields)
        found = {self.schema.get_field_index(field.column) for field in fields}
        self._columns = [] if WHOLE_ROW in fields else sorted(found - {-1})
        self._cursor: Cursor | None = None

    def preview(self) -> Iterator[Batches]:
        return (Batches([batch], self.absent) for batch in self._slices())

    def cut(self, weighed: Sequence[Field]) -> list[Block]:
        sizes = (size for batch in self._slices() for size in self._sizes(batch, weighed))
        return blocks_of((1, size, row) for row, size in enumerate(sizes, 1))

    def read(self, block: Block) -> Batches:
        if not self._cursor or self._cursor.row > block.start:
            self._cursor = Cursor(self._batches(self._columns), 0)
        taken = self._cursor.take(block.start, block.stop)
        return Batches([_checked(batch) for batch in taken], self.absent)

    def rewrite(self, keep: Keep, to: BinaryIO) -> None:
        new = pa.ipc.new_stream if self._is_stream else pa.ipc.new_file
        with new(to, self.schema) as writer:
            row = 0
            for batch in self._batches([]):
                for run in keep(_checked(batch), row):
                    writer.write_batch(run)
                row += len(batch)

    def close(self) -> None:
        # Documents may still point into the map. It is unmapped when the last of them is freed.
        self._cursor = None

    def _open(self, columns: list[int]) -> Any:
        """With no `columns`, all are read."""
        options = pa.ipc.IpcReadOptions(included_fields=columns, use_threads=False)
        return (pa.ipc.open_stream if self._is_stream else pa.ipc.open_file)(
            self._data, options=options
        )

    def _batches(self, columns: list[int]) -> Iterator[pa.RecordBatch]:
        with decoding("Arrow"):
            reader = self._open(columns)
            if not self._is_stream:
                yield from map(reader.get_batch, range(reader.num_record_batches))
                return
            yield from reader
        # pyarrow takes a stream that stops between two batches for a whole one.
        if self._data[-8:].to_pybytes() != b"\xff\xff\xff\xff\0\0\0\0":
            raise UnreadableError("the Arrow stream is cut short. Fetch the file again.")

    def _slices(self) -> Iterator[pa.RecordBatch]:
        row = 0
        try:
            for batch in self._batches(self._columns):
                _checked(batch)
                for start in range(0, len(batch), _SLICE_ROWS):
                    yield batch.slice(start, _SLICE_ROWS)
                row += len(batch)
        except UnreadableError as error:
            raise CleanmixError(f"{self.place(row)}: {error}") from None

    def _sizes(self, batch: pa.RecordBatch, fields: Sequence[Field]) -> list[int]:
        sizes = np.zeros(len(batch), np.int64)
        for field in fields:
            owners = owners_of(Batches([batch], self.absent), field)
            if field == WHOLE_ROW:
                sizes += batch.nbytes // len(batch)
            elif not is_text(follow(self.schema, field).kind):
                np.add.at(sizes, owners, _NUMBER_BYTES)
            elif not isinstance(leaf := reach(batch, field), Absent):
                np.add.at(sizes, owners, lengths(leaf))
        return list(sizes.tolist())


def _checked(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Nothing else checks the offsets in a mapped file. Bad UTF-8 is reported later, by row."""
    with decoding("Arrow"):
        for column in batch.columns:
            try:
                column.validate(full=True)
            except pa.ArrowInvalid as error:
                if "UTF8" not in str(error):
                    raise
    return batch
