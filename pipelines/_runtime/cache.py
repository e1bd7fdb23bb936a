"""One file for each entry: named arrays, a JSON header, and a checksum of both.

Arrays come back as views of a memory map, so workers share one copy. An entry that fails its
checksum counts as absent, which is also why none needs an fsync.
"""

import json
import secrets
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = Path(folder).absolute()
        self._sound: set[tuple[str, str]] = set()

    def __reduce__(self) -> tuple[type["Cache"], tuple[Path]]:
        return Cache, (self.folder,)

    def path(self, kind: str, key: str) -> Path:
        return self.folder / kind / key[:2] / key

    def has(self, kind: str, key: str) -> bool:
        """Whether the entry is there and sound. Reads all of it, the first time."""
        if (kind, key) not in self._sound and _is_sound(self.path(kind, key)):
            self.trust(kind, key)
        return (kind, key) in self._sound

    def trust(self, kind: str, key: str) -> None:
        """Spare the check of an entry that a worker has only just written."""
        self._sound.add((kind, key))

    def save(self, kind: str, key: str, arrays: Arrays, header: dict[str, Any]) -> None:
        path, partial = self.path(kind, key), self.folder / "partial" / secrets.token_hex(8)
        for folder in (path.parent, partial.parent):
            folder.mkdir(parents=True, exist_ok=True)
        checksum = xxhash.xxh3_128()
        try:
            with partial.open("wb") as file:
                for piece in _pieces(arrays, header):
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
            places, header = json.loads(body[-_LENGTH_BYTES - length : -_LENGTH_BYTES].tobytes())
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


def _pieces(arrays: Arrays, header: dict[str, Any]) -> Iterator[bytes | memoryview]:
    places, at = [], 0
    for name, array in arrays.items():
        places.append((name, array.dtype.str, at, at + array.nbytes))
        padding = -array.nbytes % _ALIGN
        yield np.ascontiguousarray(array).view(np.uint8).data
        yield bytes(padding)
        at += array.nbytes + padding
    contents = json.dumps([places, header]).encode()
    yield contents + len(contents).to_bytes(_LENGTH_BYTES, "little")


def _is_sound(path: Path) -> bool:
    checksum = xxhash.xxh3_128()
    try:
        with path.open("rb") as file:
            for left in range(path.stat().st_size - _CHECKSUM_BYTES, 0, -_CHUNK_BYTES):
                checksum.update(file.read(min(left, _CHUNK_BYTES)))
            return file.read() == checksum.digest()
    except OSError:
        return False
