"""One file for each entry: named arrays and a JSON header in Arrow's IPC format, then a checksum.

Arrays come back as views of a memory map, so workers share one copy. An entry that fails its
checksum counts as absent, which is also why none needs an fsync.
"""

import errno
import io
import json
import pickle
import secrets
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from pipelines._errors import CleanmixError

Arrays = Mapping[str, NDArray[Any]]

_HEX = "[0-9a-f]"
_ARROW = b"\xff" * 4  # how a stream starts. An earlier release's entries do not, and are made again
_KEPT = "kept"
_CHECKSUM_BYTES = 16
# For a larger write Linux takes large blocks of memory, which a virtual machine is slow to give.
_CHUNK_BYTES = 1 << 16


@dataclass(frozen=True)
class Entry:
    arrays: Arrays
    header: dict[str, Any]


class Cache:
    def __init__(self, folder: Path, salt: str = "") -> None:
        self.folder = Path(folder).absolute()
        self._salt = salt  # set while `keeping`, so that no other command's pickle is loaded
        self.made = Counter[str]()  # the entries of each kind that this command's workers wrote
        self._sound: set[tuple[str, str]] = set()

    def __reduce__(self) -> tuple[type["Cache"], tuple[Path, str]]:
        return Cache, (self.folder, self._salt)

    def path(self, kind: str, key: str) -> Path:
        return self.folder / kind / key[:2] / key

    def has(self, kind: str, key: str) -> bool:
        """Whether the entry is there and sound. Reads it the first time."""
        if not self.is_checked(kind, key) and _is_sound(self.path(kind, key), _ARROW):
            self.note_sound(kind, key)
        return self.is_checked(kind, key)

    def is_checked(self, kind: str, key: str) -> bool:
        return (kind, key) in self._sound

    def note_sound(self, kind: str, key: str) -> None:
        """Spare the check of an entry that a worker has just made itself."""
        self._sound.add((kind, key))

    def note_made(self, kind: str, key: str) -> None:
        self.note_sound(kind, key)
        self.made[kind] += 1

    def discard(self, kind: str, key: str) -> None:
        self._sound.discard((kind, key))
        self.path(kind, key).unlink(missing_ok=True)

    def save(self, kind: str, key: str, arrays: Arrays, header: dict[str, Any]) -> None:
        """On a full disk, what `keep` stored makes way. So a run needs no room for that."""
        try:
            self._write(kind, key, arrays, header)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT) or not self._salt:
                raise
            self._delete_kept()
            self._write(kind, key, arrays, header)

    def _write(self, kind: str, key: str, arrays: Arrays, header: dict[str, Any]) -> None:
        path, partial = self.path(kind, key), self.folder / "partial" / secrets.token_hex(8)
        for folder in (path.parent, partial.parent):
            folder.mkdir(parents=True, exist_ok=True)
        about = json.dumps([header, [each.dtype.str for each in arrays.values()]])
        batch = pa.record_batch([*map(_as_value, arrays.values())], [*arrays], metadata={"": about})
        try:
            with partial.open("wb") as file:
                with pa.ipc.new_stream(summing := _Summing(file), batch.schema) as writer:
                    writer.write_batch(batch)
                file.write(summing.checksum.digest())
            partial.replace(path)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        finally:
            partial.unlink(missing_ok=True)
        self.note_sound(kind, key)

    def load(self, kind: str, key: str) -> Entry:
        """An entry that `has` vouched for. Holds no file descriptor."""
        path = self.path(kind, key)
        try:
            with pa.memory_map(str(path)) as file:
                batch = pa.ipc.open_stream(file.read_buffer()).read_next_batch()
        except (OSError, ValueError, StopIteration):
            raise CleanmixError(f"{path} was deleted or changed while in use. Run again.") from None
        header, dtypes = json.loads(batch.schema.metadata[b""])
        # Straight from the buffers, because Arrow copies a value that is taken out of its column.
        values = (each.buffers()[2][: each.total_values_length] for each in batch.columns)
        arrays = map(np.frombuffer, values, dtypes)
        return Entry(dict(zip(batch.schema.names, arrays, strict=True)), header)

    @contextmanager
    def keeping(self) -> Iterator[None]:
        """Only inside this block does `keep` store anything. It is all deleted at the end."""
        self._salt = secrets.token_hex(4)
        try:
            yield
        finally:
            self._delete_kept()
            self._salt = ""

    def _delete_kept(self) -> None:
        for path in self.folder.glob(f"{_KEPT}/*/*{self._salt}"):
            path.unlink(missing_ok=True)

    def keep(self, key: str, value: object) -> None:
        """For this command's later tasks, on any worker. That only saves time, so it may fail."""
        if not self._salt:
            return
        buffers: list[pickle.PickleBuffer] = []
        with suppress(OSError, RecursionError):
            pickled = pickle.dumps(value, 5, buffer_callback=buffers.append)
            parts = [memoryview(pickled), *(each.raw() for each in buffers)]
            arrays = {str(at): np.frombuffer(part, np.uint8) for at, part in enumerate(parts)}
            self._write(_KEPT, key + self._salt, arrays, {})

    def kept(self, key: str, *, is_last_use: bool) -> Any:
        """What `keep` stored, with its arrays mapped, or None."""
        if not self._salt:
            return None
        try:
            pickled, *buffers = self.load(_KEPT, key + self._salt).arrays.values()
        except CleanmixError:
            return None
        if is_last_use:
            self.discard(_KEPT, key + self._salt)
        return pickle.loads(pickled.data, buffers=buffers)

    def delete_unfinished(self) -> None:
        """Delete what a killed run left half written. Only for the holder of the cache's lock."""
        for path in self.unfinished():
            path.unlink(missing_ok=True)

    # Both match only our own names, in case the user's folder has other files too.
    def unfinished(self) -> list[Path]:
        patterns = f"partial/{_HEX * 16}", f"{_KEPT}/{_HEX * 2}/{_HEX * 40}"
        return [path for pattern in patterns for path in self.folder.glob(pattern)]

    def entries(self, known: Container[str]) -> dict[str, list[Path]]:
        """By kind. A file of any other kind than the `known` must pass its checksum to count."""
        found: dict[str, list[Path]] = {}
        for path in sorted(self.folder.glob(f"*/{_HEX * 2}/{_HEX * 32}")):
            if (kind := path.parts[-3]) in known or _is_sound(path):
                found.setdefault(kind, []).append(path)
        return found


class _Summing(io.RawIOBase):
    """Writes to a file, and works out the checksum on the way."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.checksum = file, xxhash.xxh3_128()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        view = memoryview(data)
        for start in range(0, len(view), _CHUNK_BYTES):
            self.checksum.update(piece := view[start : start + _CHUNK_BYTES])
            self._file.write(piece)
        return len(view)


def _as_value(array: NDArray[Any]) -> pa.LargeBinaryArray:
    """One value that holds the array's bytes, since the arrays of an entry differ in length."""
    data = np.ascontiguousarray(array).view(np.uint8)
    buffers = [None, pa.py_buffer(np.array([0, len(data)], np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), 1, buffers)


def _is_sound(path: Path, start: bytes = b"") -> bool:
    try:
        with path.open("rb") as file:
            if not file.peek(len(start)).startswith(start):
                return False
            checksum = xxhash.xxh3_128()
            for left in range(path.stat().st_size - _CHECKSUM_BYTES, 0, -_CHUNK_BYTES):
                checksum.update(file.read(min(left, _CHUNK_BYTES)))
            return checksum.digest() == file.read()
    except OSError:
        return False
