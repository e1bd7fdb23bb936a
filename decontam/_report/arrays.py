"""Grouping and numbering rows of numpy columns. A run uses these without loading a report."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from decontam._buffers import Ints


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


def distinct(values: Ints) -> Ints:
    ordered = np.sort(values)
    return ordered[changes(ordered)]


def overlap_groups(start: Ints, end: Ints) -> Ints:
    """A number for each half-open span, shared by those that are joined by overlaps."""
    order = narrowed(np.argsort(start))
    reach = end[order]
    opens = start[order][1:] >= np.maximum.accumulate(reach, out=reach)[:-1]
    numbers = np.zeros(len(order), order.dtype)
    numbers[order[1:]] = np.cumsum(opens, dtype=order.dtype)
    return numbers
