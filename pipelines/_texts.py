"""Makes an Arrow array of Python strings without `pa.array`, which imports pandas (0.3 s)."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa


def to_array(texts: Iterable[str]) -> pa.LargeStringArray:
    """Raises UnicodeEncodeError for a lone surrogate."""
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))
    return pa.LargeStringArray.from_buffers(len(encoded), *buffers)
