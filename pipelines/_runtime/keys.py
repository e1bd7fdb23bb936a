"""Hashes of plain data, the same on every machine. Never give one a path, a time or a share."""

import json
import os
from collections.abc import Callable
from dataclasses import fields
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any

import xxhash
from pydantic import BaseModel

from pipelines._errors import CleanmixError

_CHUNK_BYTES = 1 << 20


def hashed_fields(record: Any) -> dict[str, Any]:
    """A recipe's table, or the fields by which a dataclass is compared."""
    if isinstance(record, BaseModel):
        return dict(record)
    return {each.name: getattr(record, each.name) for each in fields(record) if each.compare}


def key_of(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(_spell(parts))


def salt_of(*parts: object) -> int:
    """64 bits to order things by. Give it no record, or a new field would change the batches."""
    return xxhash.xxh3_64_intdigest(_spell(parts))


def hash_file(path: Path, algorithm: Callable[[], Any] = xxhash.xxh3_128) -> str:
    try:
        digest = algorithm()
        with path.open("rb", buffering=0) as file:
            # Large pieces, because a thread waits for the interpreter after each.
            buffer = memoryview(bytearray(min(os.fstat(file.fileno()).st_size + 1, _CHUNK_BYTES)))
            while size := file.readinto(buffer):
                digest.update(buffer[:size])
        return str(digest.hexdigest())
    except OSError as error:
        raise CleanmixError(f"Cannot read {path}: {error.strerror}.") from None


def as_json(value: object) -> Any:
    """`value` as it reads back from a JSON file, so that it can be compared with a stored one."""
    return json.loads(_spell(value))


def _spell(value: object) -> bytes:
    return _ENCODER.encode(value).encode()


def _plain(value: object) -> object:
    return str(Fraction(value)) if isinstance(value, Decimal | Fraction) else hashed_fields(value)


_ENCODER = json.JSONEncoder(sort_keys=True, default=_plain)
