"""Move between Arrow buffers, NumPy and bytes.

`pa.array` and `pa.scalar` would do, but they import pandas, at 0.3 s in every worker.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]


def packed(texts: Sequence[bytes]) -> tuple[NDArray[np.uint8], Ints]:
    """The texts end to end, and the offsets that part them."""
    offsets = np.zeros(len(texts) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)), out=offsets[1:])
    return np.frombuffer(b"".join(texts), np.uint8), offsets


def from_bytes(texts: Sequence[bytes]) -> pa.LargeStringArray:
    """The texts as one array. They are not checked to be UTF-8."""
    data, offsets = packed(texts)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(texts), buffers)


def from_texts(texts: Iterable[str]) -> pa.LargeStringArray:
    """Raises UnicodeEncodeError for a lone surrogate."""
    return from_bytes([text.encode() for text in texts])


def from_names(names: Sequence[str], picks: NDArray[np.integer]) -> pa.DictionaryArray:
    known = from_bytes([name.encode(errors="backslashreplace") for name in names]).cast(pa.string())
    return pa.DictionaryArray.from_arrays(from_numbers(picks.astype(np.int32)), known)


def is_utf8(texts: pa.LargeStringArray) -> bool:
    try:
        texts.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def from_mask(mask: Mask) -> pa.BooleanArray:
    return pa.Array.from_buffers(pa.bool_(), len(mask), [None, _bits(mask)])


def from_numbers(values: NDArray[Any]) -> pa.Array:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def to_numbers(column: pa.ChunkedArray) -> NDArray[Any]:
    """A column of numbers or booleans that has no nulls."""
    if column.type == pa.bool_():
        return to_numbers(column.cast(pa.uint8())).view(np.bool_)
    return np.from_dlpack(_one_chunk(column))


def to_picks(column: pa.ChunkedArray, names: Sequence[str]) -> Ints:
    """The place in `names` of each text in the column."""
    encoded = _one_chunk(column).dictionary_encode()
    place = {name: at for at, name in enumerate(names)}
    places = np.array([place[name] for name in encoded.dictionary.to_pylist()], np.int64)
    return places[np.from_dlpack(encoded.indices).astype(np.int64)]


def from_ints(values: Ints, valid: Mask) -> pa.Int64Array:
    return pa.Array.from_buffers(pa.int64(), len(values), [_bits(valid), pa.py_buffer(values)])


def to_ints(array: Any) -> Ints:
    """The array's whole numbers, with 0 for a null."""
    array = array.cast(pa.int64())
    validity, data = array.buffers()
    end = array.offset + len(array)
    values = np.frombuffer(data or b"", np.int64, end)
    if array.null_count:
        values = values * np.unpackbits(np.frombuffer(validity, "u1"), count=end, bitorder="little")
    return values[array.offset :]


def _one_chunk(column: pa.ChunkedArray) -> pa.Array:
    # With no chunks at all, `combine_chunks` would import pandas.
    return column.combine_chunks() if column.num_chunks else pa.nulls(0, column.type)


def _bits(mask: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))
