"""Hashes of plain data, the same on every machine. Never give one a path, a time or a share."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, is_dataclass
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any

import xxhash
from pydantic import BaseModel

from pipelines._errors import CleanmixError


def key_of(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(_spell(parts))


def salt_of(*parts: object) -> int:
    """64 bits to order things by."""
    return xxhash.xxh3_64_intdigest(_spell(parts))


def hash_file(path: Path, algorithm: Callable[[], Any] = xxhash.xxh3_128) -> str:
    try:
        with path.open("rb") as file:
            return str(hashlib.file_digest(file, algorithm).hexdigest())
    except OSError as error:
        raise CleanmixError(f"Cannot read {path}: {error.strerror}.") from None


def as_json(value: object) -> Any:
    """`value` as it reads back from a JSON file, so that it can be compared with a stored one."""
    return json.loads(_spell(value))


def _spell(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, default=_plain).encode()


def _plain(value: object) -> object:
    if isinstance(value, BaseModel):
        return dict(value)
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if isinstance(value, Decimal | Fraction):
        return str(Fraction(value))
    raise TypeError(f"A {type(value).__name__} cannot be part of a key.")
