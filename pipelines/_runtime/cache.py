"""One file for each entry: named arrays, a JSON header, and a checksum of both.

Arrays come back as views of a memory map, so workers share one copy. An entry that fails its
checksum counts as absent, which is also why none needs an fsync.

An entry may have one bulk array, such as a unit's token ids. That has a checksum of its own, so a
run that wants only the small arrays never reads it. Whoever uses it asks `has_bulk` first.
"""

import json
import os
import secrets
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from pipelines._errors import CleanmixError

Arrays = Mapping[str, NDArray[Any]]

_HEX = "[0-9a-f]"
_ALIGN = 64
_LENGTH_BYTES = 8
_CHECKSUM_BYTES = 16
_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Entry:
    arrays: Arrays
    header: dict[str, Any]
    bulk: str | None = None  # the name of its bulk array


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = Path(folder).absolute()
        self._sound: set[tuple[str, str]] = set()
        self._whole: set[tuple[str, str]] = set()  # sound in their bulk too

    def __reduce__(self) -> tuple[type["Cache"], tuple[Path]]:
        return Cache, (self.folder,)

    def path(self, kind: str, key: str) -> Path:
        return self.folder / kind / key[:2] / key

    def has(self, kind: str, key: str) -> bool:
        """Whether the entry is there and sound. Reads all but its bulk, the first time."""
        if (kind, key) not in self._sound and _is_sound(self.path(kind, key)):
            self._sound.add((kind, key))
        return (kind, key) in self._sound

    def has_bulk(self, kind: str, key: str) -> bool:
        """Whether the bulk of an entry that `has` vouched for is sound too. Reads it."""
        return _is_sound(self.path(kind, key), in_bulk=True)

    def bulk_checksum(self, kind: str, key: str) -> str:
        """What the bulk's checksum should be."""
        with self.path(kind, key).open("rb") as file:
            return _bulk_of(file).checksum

    def trust(self, kind: str, key: str) -> None:
        """Spare every check of an entry that a worker has only just written or checked."""
        self._sound.add((kind, key))
        self._whole.add((kind, key))

    def is_trusted(self, kind: str, key: str) -> bool:
        return (kind, key) in self._whole

    def save(
        self, kind: str, key: str, arrays: Arrays, header: dict[str, Any], bulk: str | None = None
    ) -> None:
        path, partial = self.path(kind, key), self.folder / "partial" / secrets.token_hex(8)
        for folder in (path.parent, partial.parent):
            folder.mkdir(parents=True, exist_ok=True)
        checksum = xxhash.xxh3_128()
        try:
            with partial.open("wb") as file:
                file.write(_bytes_of(arrays[bulk]) if bulk else b"")
                for piece in _pieces(arrays, header, bulk):
                    checksum.update(piece)
                    file.write(piece)
                file.write(checksum.digest())
            partial.replace(path)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        finally:
            partial.unlink(missing_ok=True)
        self.trust(kind, key)

    def load(self, kind: str, key: str) -> Entry:
        """An entry that `has` vouched for. Holds no file descriptor."""
        path = self.path(kind, key)
        try:
            with pa.memory_map(str(path)) as file:
                body = np.frombuffer(file.read_buffer(), np.uint8)[:-_CHECKSUM_BYTES]
            length = int.from_bytes(body[-_LENGTH_BYTES:].tobytes(), "little")
            contents = body[-_LENGTH_BYTES - length : -_LENGTH_BYTES].tobytes()
            places, header, *_ = json.loads(contents)
        except (FileNotFoundError, ValueError):
            raise CleanmixError(f"{path} was deleted or changed while in use. Run again.") from None
        arrays = {name: body[start:stop].view(dtype) for name, dtype, start, stop in places}
        return Entry(arrays, header)

    def sweep(self) -> None:
        """Delete what a killed run left half written. Only for the holder of the cache's lock."""
        for path in self.unfinished():
            path.unlink(missing_ok=True)

    # Both match only our own names, in case the user's folder has other files too.
    def unfinished(self) -> list[Path]:
        return [*self.folder.glob(f"partial/{_HEX * 16}")]

    def entries(self, known: Container[str]) -> dict[str, list[Path]]:
        """By kind. A file of any other kind than the `known` must pass its checksum to count."""
        found: dict[str, list[Path]] = {}
        for path in sorted(self.folder.glob(f"*/{_HEX * 2}/{_HEX * 32}")):
            if (kind := path.parts[-3]) in known or _is_sound(path):
                found.setdefault(kind, []).append(path)
        return found


class _Bulk(NamedTuple):
    """It lies at the file's start."""

    size: int = 0
    checksum: str = xxhash.xxh3_128_hexdigest(b"")


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(array).view(np.uint8).data


def _pieces(
    arrays: Arrays, header: dict[str, Any], bulk: str | None
) -> Iterator[bytes | memoryview]:
    """All that lies between the bulk and the entry's checksum."""
    places, at, noted = [], 0, []
    for name in sorted(arrays, key=lambda name: name != bulk):
        content = _bytes_of(arrays[name])
        places.append((name, arrays[name].dtype.str, at, at + len(content)))
        if name == bulk:
            noted.append(_Bulk(len(content), xxhash.xxh3_128_hexdigest(content)))
        else:
            yield content
        yield (padding := bytes(-len(content) % _ALIGN))
        at += len(content) + len(padding)
    contents = json.dumps([places, header, *noted]).encode()
    yield contents + len(contents).to_bytes(_LENGTH_BYTES, "little")


def _bulk_of(file: BinaryIO) -> _Bulk:
    end = file.seek(-_CHECKSUM_BYTES - _LENGTH_BYTES, os.SEEK_END)
    length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
    file.seek(end - length)
    _, _, *noted = json.loads(file.read(length))
    return _Bulk(*noted[0]) if noted else _Bulk()


def _is_sound(path: Path, *, in_bulk: bool = False) -> bool:
    try:
        with path.open("rb") as file:
            bulk, end = _bulk_of(file), file.seek(-_CHECKSUM_BYTES, os.SEEK_END)
            if in_bulk:
                return _checksum(file, 0, bulk.size).hex() == bulk.checksum
            return _checksum(file, bulk.size, end) == file.read()
    except (OSError, ValueError, TypeError, OverflowError, RecursionError):
        return False  # damage can make anything of the contents


def _checksum(file: BinaryIO, start: int, stop: int) -> bytes:
    checksum = xxhash.xxh3_128()
    file.seek(start)
    for left in range(stop - start, 0, -_CHUNK_BYTES):
        checksum.update(file.read(min(left, _CHUNK_BYTES)))
    return checksum.digest()
