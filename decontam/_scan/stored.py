"""Nested records of arrays as one flat dictionary, and back, without a copy."""

import typing
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from decontam._words.native import Array, frozen

_Record = TypeVar("_Record")


def flatten(name: str, record: Any) -> Iterator[tuple[str, Array]]:
    for field, value in zip(record._fields, record, strict=True):
        if isinstance(value, tuple):
            yield from flatten(f"{name}.{field}", value)
        else:
            yield f"{name}.{field}", np.atleast_1d(value)


def restore(name: str, kind: type[_Record], arrays: Mapping[str, Array]) -> _Record:
    values = []
    for field, hint in typing.get_type_hints(kind).items():
        key = f"{name}.{field}"
        if hasattr(hint, "_fields"):
            values.append(restore(key, hint, arrays))
        else:
            values.append(frozen(arrays[key]) if hint == Array else arrays[key][0])
    return kind(*values)
