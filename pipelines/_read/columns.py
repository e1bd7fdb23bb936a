"""Follow a field through nested Arrow arrays. Text is not copied unless it must be gathered."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines._buffers import from_bytes, from_ints, is_utf8, to_ints
from pipelines._read.reader import Column, UnreadableError, check_block_size
from pipelines._read.schemas import is_list, is_text, stored_type
from pipelines._read.templates import Field
from pipelines._read.values import Absent, decode


@dataclass
class Batches:
    """Rows whose schema `schemas.follow` has accepted for each field asked of them."""

    batches: Sequence[pa.RecordBatch]
    count: int = field(init=False)

    def __post_init__(self) -> None:
        self.count = sum(map(len, self.batches))

    def column(self, field: Field) -> Column:
        leaves = [reach(batch, field) for batch in self.batches]
        if all(isinstance(leaf, Absent) for leaf in leaves):
            return leaves[:1] * self.count
        arrays = [
            pa.nulls(len(batch)) if isinstance(leaf, Absent) else leaf
            for batch, leaf in zip(self.batches, leaves, strict=True)
        ]
        if all(is_text(stored_type(each.type)) for each in arrays):
            check_block_size(sum(int(lengths(array).sum()) for array in arrays))
            texts = [_as_bytes(array).view(pa.large_string()) for array in arrays]
            whole = texts[0] if len(texts) == 1 else pa.concat_arrays(texts)
            if is_utf8(whole):
                return whole
        return [value for array in arrays for value in _to_values(array, field)]


def reach(batch: pa.RecordBatch, field: Field) -> Any:
    """The field's array; or `Absent` if a list position or a map's key is in none of the rows."""
    array = _bare(batch.column(field.column))
    for depth, step in enumerate(field.steps, 1):
        if pa.types.is_null(array.type):
            break
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        if pa.types.is_struct(array.type):
            array = _bare(array.flatten()[array.type.get_field_index(step)])
            continue
        inner = _element(array, step) if isinstance(step, int) else _entry(array, step)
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
    return _takeable(flat).take(from_ints(places * held, held))


def _takeable(array: Any) -> Any:
    # Arrow cannot gather from string views.
    return _as_bytes(array) if is_text(array.type) else array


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
    if pa.types.is_struct(kind) or pa.types.is_map(kind):
        keys = dict.fromkeys(child.name for child in kind) if pa.types.is_struct(kind) else {}
        return [keys if valid else None for valid in array.is_valid().to_pylist()]
    if is_list(kind):
        flat = iter(_to_values(array.flatten(), field))
        sizes = pc.list_value_length(array).to_pylist()
        return [None if size is None else list(itertools.islice(flat, size)) for size in sizes]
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
