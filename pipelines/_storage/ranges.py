"""The parts of a Hub file that are on disk, which can be read as if they were the file.

Each range that was fetched is a file of its own, named by its offsets and its checksum. Nothing
here uses the network: to read what is not there is an error, and never gives zeros.
"""

import io
import math
import os
import re
import threading
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import xxhash

from pipelines._runtime.keys import key_of
from pipelines._storage.files import File
from shards._disk import write_whole

Range = tuple[int, int]  # the first byte, and the one after the last

REQUEST_BYTES = 8 << 20  # the most that one request asks for, and so that one saved range has
_NAME = re.compile(r"(\d+)-(\d+)-([0-9a-f]{32})")


class MissingRangeError(Exception):
    """Its arguments are the range that was asked for."""


class Saved(NamedTuple):
    start: int
    stop: int
    name: str


def ranges_folder(file: File) -> Path:
    return file.path.with_name(f".{key_of(file.name)}.ranges")


class Ranges:
    """Of one file. Safe to share among threads. A range is hashed when it is first used."""

    def __init__(self, file: File) -> None:
        self.file, self.folder = file, ranges_folder(file)
        self._lock = threading.RLock()
        self._sound: set[Saved] = set()
        self.refresh()

    def refresh(self) -> None:
        with self._lock:
            found = (_NAME.fullmatch(path.name) for path in self.folder.glob("*"))
            self.saved = sorted(Saved(int(n[1]), int(n[2]), n[0]) for n in found if n)

    def add(self, start: int, content: bytes) -> None:
        stop = start + len(content)
        saved = Saved(start, stop, f"{start}-{stop}-{xxhash.xxh3_128_hexdigest(content)}")
        write_whole(self.folder / saved.name, content)
        with self._lock:
            insort(self.saved, saved)
            self._sound.add(saved)

    def delete(self, chosen: Iterable[Saved]) -> None:
        with self._lock:
            gone = set(chosen)
            self.saved = [each for each in self.saved if each not in gone]
            self._sound -= gone
            for each in gone:
                (self.folder / each.name).unlink(missing_ok=True)

    def keep_only(self, wanted: Iterable[Range]) -> None:
        self.delete(set(self.saved).difference(*map(self.overlapping, wanted)))

    def agree_with(self, whole: Path) -> bool:
        digests = (
            (each, xxhash.xxh3_128_hexdigest(read_range(whole, each[:2]))) for each in self.saved
        )
        return all(each.name.endswith(digest) for each, digest in digests)

    def segments(self, wanted: Range, *, checked: bool = True) -> list[tuple[Range, Saved | None]]:
        """The range from end to end, in segments, each with what holds it or with None."""
        (at, stop), found = wanted, list[tuple[Range, Saved | None]]()
        for each in self.overlapping(wanted):
            if at < min(each.stop, stop) and (not checked or self._is_sound(each)):
                found += [((at, each.start), None)] if at < each.start else []
                found.append(((max(at, each.start), min(each.stop, stop)), each))
                at = each.stop
        return [*found, ((at, stop), None)] if at < stop else found

    def gaps(self, wanted: Range, *, checked: bool = True) -> list[Range]:
        return [segment for segment, saved in self.segments(wanted, checked=checked) if not saved]

    def overlapping(self, wanted: Range) -> list[Saved]:
        with self._lock:
            start, stop = wanted
            first = bisect_left(self.saved, (start - REQUEST_BYTES,))
            near = self.saved[first : bisect_left(self.saved, (stop,))]
            return [each for each in near if each.stop > start]

    def read(self, segment: Range, saved: Saved) -> bytes:
        return read_range(
            self.folder / saved.name, (segment[0] - saved.start, segment[1] - saved.start)
        )

    def _is_sound(self, saved: Saved) -> bool:
        if saved not in self._sound:
            with suppress(OSError):
                content = (self.folder / saved.name).read_bytes()
                if saved.name.endswith(xxhash.xxh3_128_hexdigest(content)):
                    self._sound.add(saved)
                    return True
            self.delete([saved])
        return saved in self._sound


class RangeFile(io.RawIOBase):
    """An open Hub file, of which only some ranges are there."""

    def __init__(self, file: File) -> None:
        self.ranges, self._position = Ranges(file), 0
        self.used: set[Saved] = set()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.ranges.file.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(self.ranges.file.size - self._position, 0)
        wanted = self._position, self._position + (left if size < 0 else min(size, left))
        self._position = wanted[1]
        # Since it was opened, more ranges may have come, or the whole file in their place.
        for _ in range(2):
            with suppress(MissingRangeError, FileNotFoundError):
                return b"".join(self._segments(wanted))
            self.ranges.refresh()
        with suppress(FileNotFoundError):
            return read_range(self.ranges.file.path, wanted)
        raise MissingRangeError(*wanted)

    def _segments(self, wanted: Range) -> Iterator[bytes]:
        for segment, saved in self.ranges.segments(wanted):
            if not saved:
                raise MissingRangeError(*segment)
            self.used.add(saved)
            yield self.ranges.read(segment, saved)


def read_range(path: Path, wanted: Range) -> bytes:
    with path.open("rb") as file:
        file.seek(wanted[0])
        return file.read(wanted[1] - wanted[0])


def joined(ranges: Iterable[Range], gap: int = 0) -> list[Range]:
    """In order, with those that overlap, or are at most `gap` apart, made one."""
    found: list[Range] = []
    for start, stop in sorted(ranges):
        if found and start <= found[-1][1] + gap:
            start, before = found.pop()
            stop = max(stop, before)
        found.append((start, stop))
    return found


def requests_for(wanted: Range) -> list[Range]:
    """A long range in equal parts, which can be on their way at the same time."""
    start, stop = wanted
    count = math.ceil((stop - start) / REQUEST_BYTES)
    return list(pairwise(start + (stop - start) * n // count for n in range(count + 1)))


def bytes_in(ranges: Iterable[Range]) -> int:
    return sum(stop - start for start, stop in ranges)
