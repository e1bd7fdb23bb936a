"""Hashes of plain data, the same on every machine. Never give one a path, a time or a share.

Stored builds and caches are found by these hashes, so a new release must not change them by
accident. A record is therefore hashed only as `keyed` has declared.
"""

import json
import os
from collections.abc import Callable
from dataclasses import MISSING, fields
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any, TypeVar

import xxhash
from pydantic import BaseModel

from pipelines._errors import CleanmixError

Record = TypeVar("Record")

_CHUNK_BYTES = 4 << 20
_ALWAYS_HASHED: dict[type, list[str]] = {}


def keyed(names: str) -> Callable[[type[Record]], type[Record]]:
    """Let a dataclass or a recipe's table be part of a key, with these fields always in it.

    Any other field counts only when it is not at its default. So do not add to `names`: give the
    new field a default that means "as before", and no existing key changes.
    """

    def declare(record: type[Record]) -> type[Record]:
        _ALWAYS_HASHED[record] = names.split()
        return record

    return declare


def hashed_fields(record: Any) -> dict[str, Any]:
    if type(record) not in _ALWAYS_HASHED:
        raise TypeError(f"A {type(record).__name__} cannot be part of a key.")
    always = _ALWAYS_HASHED[type(record)]
    return {
        name: getattr(record, name)
        for name, default in _defaults(type(record)).items()
        if name in always or getattr(record, name) != default
    }


def key_of(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(_spell(parts))


def salt_of(*parts: object) -> int:
    """64 bits to order things by."""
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


def hash_bytes(data: bytes) -> str:
    """What `hash_file` gives for a file of these bytes."""
    return xxhash.xxh3_128_hexdigest(data)


def as_json(value: object) -> Any:
    """`value` as it reads back from a JSON file, so that it can be compared with a stored one."""
    return json.loads(_spell(value))


def _spell(value: object) -> bytes:
    return _ENCODER.encode(value).encode()


def _plain(value: object) -> object:
    return str(Fraction(value)) if isinstance(value, Decimal | Fraction) else hashed_fields(value)


_ENCODER = json.JSONEncoder(sort_keys=True, default=_plain)


def _defaults(record: Any) -> dict[str, Any]:
    if issubclass(record, BaseModel):
        declared = record.model_fields.items()
        return {name: each.get_default(call_default_factory=True) for name, each in declared}
    return {
        each.name: each.default if each.default_factory is MISSING else each.default_factory()
        for each in fields(record)
    }
