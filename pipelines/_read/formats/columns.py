"""What Parquet and Arrow files share: find a field in a schema, then in batches of rows.

Text is not copied unless it must be gathered.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from decontam._arrays import Ints, from_bytes, is_utf8, to_ints
from pipelines._read.formats.reader import (
    Block,
    Column,
    FileReader,
    UnreadableError,
    check_block_size,
)
from pipelines._read.formats.values import Absent, Bad, all_text, decode, wrong_step
from pipelines._recipe.templates import EVERY, WHOLE_ROW, Field

_TEXTS = (
    pa.string(),
    pa.large_string(),
    pa.string_view(),
    pa.binary(),
    pa.large_binary(),
    pa.binary_view(),
)
_LISTS = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)


# Given a batch and the number of its first row, returns what a copy keeps of it.
Keep = Callable[[pa.RecordBatch, int], list[pa.RecordBatch]]


def stored_type(kind: Any) -> Any:
    """The type of the values, however they are wrapped or encoded."""
    if isinstance(kind, pa.BaseExtensionType):
        return stored_type(kind.storage_type)
    if isinstance(kind, pa.DictionaryType | pa.RunEndEncodedType):
        return stored_type(kind.value_type)
    return kind


def is_text(kind: Any) -> bool:
    return kind in _TEXTS


def is_list(kind: Any) -> bool:
    return isinstance(kind, _LISTS) and not pa.types.is_map(kind)


class SchemaField(NamedTuple):
    """A field in a schema. One that the schema lacks has the null type."""

    kind: Any
    leaves: range  # the numbers of the leaf columns that it needs
    absent: Absent | None = None


def follow(schema: pa.Schema, field: Field) -> SchemaField:
    kind, first = pa.struct(list(schema)), 0
    if field == WHOLE_ROW:
        return SchemaField(kind, range(_leaves(kind)))
    whole_map = None  # Parquet cannot read part of a map.
    for depth, step in enumerate(field.path):
        if pa.types.is_null(kind):
            break
        if not isinstance(step, str) and is_list(kind):
            kind = kind.value_type
        elif isinstance(step, str) and pa.types.is_map(kind) and is_text(kind.key_type):
            whole_map = whole_map or range(first, first + _leaves(kind))
            kind = kind.item_type
        elif isinstance(step, str) and pa.types.is_struct(kind):
            names = [child.name for child in kind]
            if step not in names:
                # One leaf is still read, to learn the lengths of the lists on the way.
                leaves = whole_map or range(first, first + (EVERY in field.path[:depth]))
                return SchemaField(pa.null(), leaves, Absent(depth, _outline(kind)))
            if names.count(step) > 1:
                raise UnreadableError(
                    f"there are two fields named {field.before(depth)}. Rename one."
                )
            index = names.index(step)
            first += sum(_leaves(kind.field(before).type) for before in range(index))
            kind = kind.field(index).type
        else:
            raise UnreadableError(wrong_step(field, depth, _called(kind)))
        kind = stored_type(kind)
    return SchemaField(kind, whole_map or range(first, first + _leaves(kind)))


def absent_from(schema: pa.Schema, fields: Sequence[Field]) -> dict[Field, Absent]:
    """The fields, and the lists that they run through, that the schema lacks."""
    asked = (each for field in fields for each in (*field.lists, field))
    return {each: absent for each in asked if (absent := follow(schema, each).absent)}


def _outline(kind: Any) -> Any:
    """A value of this type, with one element in each list."""
    kind = stored_type(kind)
    if pa.types.is_struct(kind):
        return {child.name: _outline(child.type) for child in kind}
    return [_outline(kind.value_type)] if is_list(kind) else None


def _leaves(kind: Any) -> int:
    kind = stored_type(kind)
    return sum(_leaves(kind.field(child).type) for child in range(kind.num_fields)) or 1


def _called(kind: Any) -> str:
    if is_list(kind):
        return "a list"
    if pa.types.is_struct(kind):
        return "an object"
    return "text" if is_text(kind) else f"of the type {kind}"


@dataclass(frozen=True)
class Batches:
    """Rows whose schema `follow` has accepted for each field asked of them."""

    batches: Sequence[pa.RecordBatch]
    absent: Mapping[Field, Absent]

    @property
    def count(self) -> int:
        return sum(map(len, self.batches))

    def column(self, field: Field) -> Column:
        if field == WHOLE_ROW:
            with decoding("valid text"):
                return [all_text(row) for batch in self.batches for row in batch.to_pylist()]
        leaves = [self.absent.get(field) or reach(batch, field) for batch in self.batches]
        if all(isinstance(leaf, Absent) for leaf in leaves):
            return leaves[:1] * sum(_count(batch, field) for batch in self.batches)
        arrays = [
            pa.nulls(_count(batch, field)) if isinstance(leaf, Absent) else leaf
            for batch, leaf in zip(self.batches, leaves, strict=True)
        ]
        if all(is_text(stored_type(each.type)) for each in arrays):
            check_block_size(sum(int(lengths(array).sum()) for array in arrays))
            texts = [_as_bytes(array).view(pa.large_string()) for array in arrays]
            whole = texts[0] if len(texts) == 1 else pa.concat_arrays(texts)
            if is_utf8(whole):
                return whole
        return [value for array in arrays for value in _to_values(array, field)]

    def sizes(self, field: Field) -> tuple[Ints, dict[int, Bad]]:
        return np.concatenate([_sizes(batch, field) for batch in self.batches]), {}


def _count(batch: pa.RecordBatch, field: Field) -> int:
    return int(_sizes(batch, field.lists[-1]).sum()) if field.lists else len(batch)


def _sizes(batch: pa.RecordBatch, field: Field) -> Ints:
    lists = reach(batch, field)
    if isinstance(lists, Absent) or pa.types.is_null(lists.type):
        return np.zeros(_count(batch, field), np.int64)
    return to_ints(pc.list_value_length(_spelled_out(lists)))


def reach(batch: pa.RecordBatch, field: Field) -> Any:
    """The field's array; or `Absent` if a name or a list position is in none of the rows."""
    if field.column not in batch.schema.names:
        return Absent(0, [])
    array = _bare(batch.column(field.column))
    for depth, step in enumerate(field.steps, 1):
        if pa.types.is_null(array.type):
            return pa.nulls(_count(batch, field))
        array = _spelled_out(array)
        if step is EVERY:
            array = _bare(array.flatten())
            continue
        if pa.types.is_struct(array.type):
            if array.type.get_field_index(step) < 0:
                return Absent(depth, [])
            array = _bare(array.flatten()[array.type.get_field_index(step)])
            continue
        inner = _element(array, step) if isinstance(step, int) else _entry(array, str(step))
        if inner is None:
            keys = [] if isinstance(step, int) else array.keys.unique().to_pylist()
            return Absent(depth, keys)
        array = _bare(inner)
    return array


def lengths(array: Any) -> Any:
    """The bytes of each text, counted before a dictionary's repeats are spelled out."""
    if pa.types.is_dictionary(array.type):
        return to_ints(pc.binary_length(_as_bytes(array.dictionary)).take(array.indices))
    return to_ints(pc.binary_length(_as_bytes(array)))


def _bare(array: Any) -> Any:
    if isinstance(array, pa.ExtensionArray):
        return _bare(array.storage)
    if pa.types.is_run_end_encoded(array.type):
        return pc.run_end_decode(array)
    return array


def _spelled_out(array: Any) -> Any:
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _as_bytes(array: Any) -> Any:
    if pa.types.is_dictionary(array.type):
        return _as_bytes(array.dictionary).take(array.indices)
    return array.cast(pa.large_binary())


def _element(lists: Any, position: int) -> Any:
    sizes = to_ints(pc.list_value_length(lists))
    ends = np.cumsum(sizes)
    held = sizes > (position if position >= 0 else -position - 1)
    if not held.any() and lists.null_count < len(lists):
        return None
    flat = lists.flatten()
    if (sizes == 1).all():
        return flat
    places = ends + position - (sizes if position >= 0 else 0)
    # Arrow cannot gather from string views.
    return (_as_bytes(flat) if is_text(flat.type) else flat).take(pa.array(places, mask=~held))


def _entry(maps: Any, key: str) -> Any:
    found = pc.map_lookup(maps, from_bytes([key.encode()]).cast(maps.type.key_type)[0], "last")
    return None if found.null_count == len(maps) > maps.null_count else found


def _to_values(array: Any, field: Field) -> list[Any]:
    array = _bare(array)
    kind = stored_type(array.type)
    if is_text(kind):
        name, texts = str(field), _as_bytes(array).to_pylist()
        return [None if raw is None else decode(raw, name) for raw in texts]
    if pa.types.is_dictionary(array.type):
        return _to_values(array.dictionary_decode(), field)
    if pa.types.is_struct(kind):
        names, children = [c.name for c in kind], [_to_values(c, field) for c in array.flatten()]
        rows = zip(array.is_valid().to_pylist(), *children, strict=True)
        return [dict(zip(names, own, strict=True)) if valid else None for valid, *own in rows]
    if pa.types.is_map(kind):
        return [None if pairs is None else dict(pairs) for pairs in array.to_pylist()]
    if is_list(kind):
        flat = iter(_to_values(array.flatten(), field))
        sizes = pc.list_value_length(array).to_pylist()
        return [None if size is None else list(islice(flat, size)) for size in sizes]
    return _to_scalars(array, field)


def _to_scalars(array: Any, field: Field) -> list[Any]:
    kind = array.type
    if pa.types.is_float16(kind) or pa.types.is_float32(kind):
        # Through its shortest spelling, so that a stored 0.7 is not 0.699999988.
        narrow = np.float16 if pa.types.is_float16(kind) else np.float32
        return [each and float(str(narrow(each))) for each in array.cast(pa.float64()).to_pylist()]
    if pa.types.is_decimal(kind):
        return [_plain_number(each) for each in array.to_pylist()]
    if pa.types.is_date(kind) or pa.types.is_time(kind) or pa.types.is_timestamp(kind):
        return list(array.cast(pa.string()).to_pylist())
    if pa.types.is_null(kind) or (pa.types.is_primitive(kind) and not pa.types.is_temporal(kind)):
        return list(array.to_pylist())
    raise UnreadableError(f"{field} has the type {kind}, which cannot be read as text.")


def _plain_number(decimal: Any) -> int | float | None:
    if decimal is None:
        return None
    return int(decimal) if decimal == int(decimal) else float(decimal)


class ColumnFile(FileReader):
    typed = True
    schema: pa.Schema
    absent: dict[Field, Absent]

    @abstractmethod
    def preview(self) -> Iterator[Batches]: ...

    @abstractmethod
    def read(self, block: Block) -> Batches: ...

    def vouches_for(self, field: Field) -> bool:
        """Not for a list's position or a map's key, which every row may lack."""
        named = (depth for depth, step in enumerate(field.steps) if step is not EVERY)
        parents = (follow(self.schema, field.before(depth)).kind for depth in named)
        return is_text(follow(self.schema, field).kind) and all(map(pa.types.is_struct, parents))

    def lacks(self, field: Field) -> Absent | None:
        return self.absent[field] if field in self.absent and any(self.preview()) else None

    def place(self, row: int) -> str:
        return f"{self.name}, row {row}"


class StoredFile(ColumnFile):
    """A Parquet or Arrow file with its rows as they are stored, and not as `records` names them."""

    @abstractmethod
    def rewrite(self, keep: Keep, to: BinaryIO) -> None: ...

    def copy(self, without: Ints, to: BinaryIO) -> None:
        self.rewrite(lambda batch, first_row: kept_runs(batch, first_row, without), to)


class Cursor:
    """Rows of a run of batches that can only be decoded in order."""

    def __init__(self, batches: Iterator[pa.RecordBatch], row: int) -> None:
        self.row = row
        self._batches = batches
        self._rest: pa.RecordBatch | None = None

    def take(self, start: int, stop: int, *, decoded: bool = False) -> list[pa.RecordBatch]:
        """The rows from `start` to `stop`. `decoded` rows take memory, so they are limited."""
        taken, size = [], 0
        while self.row < stop:
            batch = self._rest or next(self._batches, None)
            if batch is None:
                raise UnreadableError("these rows are gone. The file changed, or is damaged.")
            used = min(len(batch), stop - self.row)
            if self.row + used > start and used:
                skipped = max(start - self.row, 0)
                taken.append(batch.slice(skipped, used - skipped))
                size += taken[-1].nbytes if decoded else 0
                check_block_size(size)
            self._rest = batch.slice(used)
            self.row += used
        return taken


def kept_runs(batch: Any, first_row: int, without: Ints) -> list[Any]:
    """A batch or array less the sorted rows `without`, as slices, which every type allows."""
    low, high = np.searchsorted(without, [first_row, first_row + len(batch)])
    edges = [-1, *(without[low:high] - first_row).tolist(), len(batch)]
    return [batch[before + 1 : stop] for before, stop in pairwise(edges) if stop > before + 1]


@contextmanager
def decoding(kind: str) -> Iterator[None]:
    """Turn pyarrow's complaints about the data into ours."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        cause = " ".join(str(error).split())[:200].rstrip(".")
        raise UnreadableError(
            f"this is not {kind}, or it is damaged or cut short ({cause}). Fetch the file again."
        ) from None
