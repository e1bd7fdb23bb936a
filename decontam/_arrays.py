"""Texts and numbers in NumPy and Arrow arrays: converting them, and grouping their rows."""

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
    return pa.array(texts, pa.large_binary()).view(pa.large_string())


def from_texts(texts: Iterable[str]) -> pa.LargeStringArray:
    """Raises UnicodeEncodeError for a lone surrogate."""
    return from_bytes([text.encode() for text in texts])


def slices(data: NDArray[np.uint8], edges: NDArray[np.integer]) -> pa.LargeStringArray:
    """The text between each two of the rising edges, without a copy."""
    buffers = [None, pa.py_buffer(edges.astype(np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(edges) - 1, buffers)


def from_names(names: Sequence[str], picks: NDArray[np.integer]) -> pa.DictionaryArray:
    known = from_bytes([name.encode(errors="backslashreplace") for name in names]).cast(pa.string())
    return pa.DictionaryArray.from_arrays(picks.astype(np.int32), known)


def is_utf8(texts: pa.LargeStringArray) -> bool:
    try:
        texts.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def to_ints(array: Any) -> Ints:
    """The array's whole numbers, with 0 for a null."""
    return np.asarray(array.cast(pa.int64()).fill_null(0))


def narrowed(values: Ints) -> Ints:
    """Numbers that are not negative, in the smallest signed type that holds them."""
    return values.astype(np.min_scalar_type(-1 - int(values.max(initial=0))))


def changes(*columns: NDArray[Any]) -> NDArray[np.bool_]:
    """Where a row differs from the one before it. The first row does."""
    changed = np.zeros(len(columns[0]), np.bool_)
    changed[:1] = True
    for column in columns:
        changed[1:] |= column[1:] != column[:-1]
    return changed


def distinct(values: NDArray[Any]) -> NDArray[Any]:
    ordered = np.sort(values)
    return ordered[changes(ordered)]


def marked(places: Ints, size: int) -> Mask:
    mask = np.zeros(size, np.bool_)
    mask[places] = True
    return mask


def spread_out(starts: Ints, sizes: Ints) -> Ints:
    """`range(start, start + size)` for each pair, joined."""
    shifts = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
    shifts += np.arange(len(shifts))
    return shifts


def overlap_groups(start: Ints, end: Ints) -> Ints:
    """A number for each half-open span, shared by those that are joined by overlaps."""
    order = narrowed(np.argsort(start))
    reach = end[order]
    opens = start[order][1:] >= np.maximum.accumulate(reach, out=reach)[:-1]
    numbers = np.zeros(len(order), order.dtype)
    numbers[order[1:]] = np.cumsum(opens, dtype=order.dtype)
    return numbers
