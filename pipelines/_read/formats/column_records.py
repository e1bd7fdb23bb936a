"""A Parquet or Arrow file whose rows are the elements that `records` names.

Blocks start and stop at stored rows, and count the elements in them. So cutting reads the columns
in use, and not the footer alone.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from decontam._arrays import Ints, to_ints
from pipelines._read.formats.columns import (
    Batches,
    ColumnFile,
    StoredFile,
    absent_from,
    follow,
    kept_runs,
    reach,
)
from pipelines._read.formats.reader import Block, UnreadableError, changed
from pipelines._recipe.read_options import BARE_RECORD
from pipelines._recipe.templates import EVERY, WHOLE_ROW, Field, Step


class RecordsFile(ColumnFile):
    def __init__(
        self,
        open_for: Callable[[Sequence[Field]], StoredFile],
        steps: tuple[Step, ...],
        fields: Sequence[Field],
    ) -> None:
        if not isinstance(steps[0], str):
            raise UnreadableError('`records` must start with a column, as in "examples[*]".')
        self._records = Field(steps[0], steps[1:])
        with closing(open_for([self._records])) as whole:
            kind, _, self._lacking = follow(whole.schema, self._records)
        self._is_bare = not pa.types.is_struct(kind)
        self.schema = pa.schema([(BARE_RECORD, kind)] if self._is_bare else list(kind))
        self.absent = absent_from(self.schema, fields)
        self._stored = open_for(self._in_full(fields))
        self.name = self._stored.name

    def preview(self) -> Iterator[Batches]:
        return (rows for rows in map(self._elements, self._stored.preview()) if rows.count)

    def cut(self, weighed: Sequence[Field]) -> list[Block]:
        blocks, first = [], 0
        for block in self._stored.cut(self._in_full(weighed)):
            if count := self._elements(self._stored.read(block)).count:
                blocks.append(replace(block, first_row=first, rows=count))
                first += count
        return blocks

    def read(self, block: Block) -> Batches:
        rows = self._elements(self._stored.read(replace(block, rows=block.stop - block.start)))
        if rows.count != block.rows:
            raise changed(self.name)
        return rows

    def copy(self, without: Ints, to: BinaryIO) -> None:
        """Every stored row stays, with shorter lists."""
        seen = 0

        def keep(batch: pa.RecordBatch, first_row: int) -> list[pa.RecordBatch]:
            nonlocal seen
            at = batch.schema.get_field_index(self._records.column)
            shorter = _without(batch.column(at), self._records.steps, without - seen)
            seen += len(reach(batch, self._records))
            return [batch.set_column(at, batch.schema.field(at), shorter)]

        self._stored.rewrite(keep, to)

    def close(self) -> None:
        self._stored.close()

    def _in_full(self, fields: Sequence[Field]) -> list[Field]:
        if self._is_bare or WHOLE_ROW in fields:
            return [self._records]
        return [self._records.then(*field.path) for field in fields] or [self._records]

    def _elements(self, stored: Batches) -> Batches:
        if self._lacking:
            raise UnreadableError(f"for `records`, {self._lacking.explain(self._records)}")
        arrays = [reach(batch, self._records) for batch in stored.batches]
        batches = [
            pa.RecordBatch.from_arrays([each], [BARE_RECORD])
            if self._is_bare
            else pa.RecordBatch.from_arrays(each.flatten(), [child.name for child in each.type])
            for each in arrays
        ]
        return Batches(batches, self.absent)


def _without(array: Any, steps: tuple[Step, ...], gone: Ints) -> Any:
    """The array less some of the elements that the steps lead to, numbered in order."""
    kind = array.type
    if pa.types.is_null(kind):
        return array
    if pa.types.is_struct(kind):
        children = [array.field(at) for at in range(kind.num_fields)]
        at = kind.get_field_index(steps[0])
        children[at] = _without(array.flatten()[at], steps[1:], gone)
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=array.is_null())
    if not (pa.types.is_list(kind) or pa.types.is_large_list(kind)):
        raise UnreadableError(f"a copy cannot leave out elements of the type {kind}.")
    edges, values = np.r_[0, np.cumsum(to_ints(pc.list_value_length(array)))], array.flatten()
    if steps == (EVERY,):
        edges -= np.searchsorted(gone, edges) - np.searchsorted(gone, 0)
        values = pa.concat_arrays([values[:0], *kept_runs(values, 0, gone)])
    else:
        values = _without(values, steps[1:], gone)
    offsets = pa.array(edges).cast(array.offsets.type)
    return type(array).from_arrays(offsets, values, type=kind, mask=array.is_null())
