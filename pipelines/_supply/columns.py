"""Between numpy and Arrow by their buffers. `pa.array` would spend 0.3 s importing pandas."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def number_column(values: NDArray[Any]) -> pa.Array:
    if values.dtype == np.bool_:
        return number_column(values.view(np.uint8)).cast(pa.bool_())
    buffers = [None, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def name_column(names: Sequence[str], picks: NDArray[np.integer]) -> pa.DictionaryArray:
    encoded = [name.encode(errors="backslashreplace") for name in names]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    texts = pa.Array.from_buffers(pa.string(), len(names), buffers)
    return pa.DictionaryArray.from_arrays(number_column(picks.astype(np.int32)), texts)


def numbers_of(column: pa.ChunkedArray) -> NDArray[Any]:
    return np.from_dlpack(column.combine_chunks())
