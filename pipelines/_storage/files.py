"""What a file is, here or on the Hub, and how to tell that a local one has not changed.

The records are plain data, safe to hand to a worker. A local file's hash is remembered with its
stamp, so a rerun reads none of them.
"""

import errno
import hashlib
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from pipelines._errors import CleanmixError
from pipelines._runtime.cache import Cache
from pipelines._runtime.keys import hash_file

Kind = Literal["dataset", "model"]
Stamp = tuple[int, int, int]  # size, and the times of the last write and the last change, in ns

CONVERSION = "refs/convert/parquet"  # the revision that holds the Hub's own copy as Parquet

_KIND, _KEY = "digests", "v1"
_SECOND = 10**9


class RangeRefusedError(Exception):
    """A server did not answer a range as it was asked."""


def is_commit(revision: str | None) -> bool:
    """A repository names its commits by SHA-1 or by SHA-256."""
    return re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", revision or "") is not None


@dataclass(frozen=True, slots=True)
class Repo:
    """A Hub repository at one revision, which is a commit everywhere but in locking."""

    kind: Kind
    name: str
    revision: str

    def __str__(self) -> str:
        return f"{self.name}@{self.revision[:12] if is_commit(self.revision) else self.revision}"


@dataclass(frozen=True, slots=True)
class File:
    name: str  # with slashes, from the repository's root or as the recipe leads to it
    size: int
    path: Path  # where it is, or where `Hub.fetch` will put it
    checksum: str | None = None  # "sha256:..." or "git:..." on the Hub; None for a local file
    repo: Repo | None = None


# What a reader opens: a whole file on disk, or a Hub file of which only some ranges are.
OnDisk = Path | File


class Listed(NamedTuple):
    """A file or folder in a listing of the Hub."""

    name: str
    size: int
    checksum: str  # empty for a folder


def has_checksum(path: Path, listed: Listed | File) -> bool:
    """Whether a file is the one that the Hub lists."""
    kind, _, expected = str(listed.checksum).partition(":")
    start = b"blob %d\0" % listed.size if kind == "git" else b""
    algorithm = hashlib.sha1 if len(expected) == 40 else hashlib.sha256
    return hash_file(path, partial(algorithm, start, usedforsecurity=False)) == expected


def stamp_of(path: OnDisk) -> Stamp | None:
    """None if the file is gone. The inode is left out, as machines that share a disk may differ."""
    try:
        status = (path.path if isinstance(path, File) else path).stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def require_unchanged(path: Path, stamp: Stamp | None) -> None:
    if stamp_of(path) != stamp:
        raise CleanmixError(
            f"{path} changed during the run, so what was read of it may not fit together. "
            "Run again once nothing is writing to it."
        )


@contextmanager
def unchanged(path: Path, stamp: Stamp | None) -> Iterator[None]:
    """A local file must be the one that was hashed. If it is not, that explains any other error."""
    try:
        yield
    finally:
        if stamp is not None:
            require_unchanged(path, stamp)


class Digests:
    """Within one command a file has one hash: `stamp` is how it looked when that was taken."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        stored = cache.load(_KIND, _KEY).header if cache.has(_KIND, _KEY) else {}
        self._stored = {path: (tuple(stamp), digest) for path, (stamp, digest) in stored.items()}
        self._seen: dict[str, tuple[Stamp, str]] = {}

    def known(self, path: Path) -> str | None:
        """The hash, if it can be had without reading the file."""
        found = self._known(path)
        return found[1] if found else None

    def digest(self, path: Path) -> str:
        return self._hashed(path)[1]

    def stamp(self, path: Path) -> Stamp:
        return self._hashed(path)[0]

    def remember(self, path: Path, digest: str) -> None:
        """Note the hash of a file that this command has just written."""
        if stamp := stamp_of(path):
            self._seen[str(path)] = stamp, digest

    def save(self) -> None:
        seen = self._seen.copy()
        if not seen.items() <= self._stored.items():
            kept = {path: known for path, known in self._stored.items() if Path(path).exists()}
            self._stored = kept | seen
            self._cache.save(_KIND, _KEY, {}, self._stored)

    def _hashed(self, path: Path) -> tuple[Stamp, str]:
        if found := self._known(path):
            return found
        stamp = _settled_stamp(path)
        digest = hash_file(path)
        require_unchanged(path, stamp)
        return self._seen.setdefault(str(path), (stamp, digest))

    def _known(self, path: Path) -> tuple[Stamp, str] | None:
        """From this command, or from an earlier one if the file still looks as it did then."""
        stored = None if str(path) in self._seen else self._stored.get(str(path))
        if stored and stored[0] == stamp_of(path):
            return self._seen.setdefault(str(path), stored)
        return self._seen.get(str(path))


def _settled_stamp(path: Path) -> Stamp:
    """Wait out the file system's clock tick, within which a second write would leave no mark."""
    if (stamp := stamp_of(path)) is None:
        raise FileNotFoundError(errno.ENOENT, "No such file or directory", str(path))
    changed = stamp[2]
    # A time in whole seconds suggests a file system that keeps no finer ones.
    tick = _SECOND // 50 if changed % _SECOND else 2 * _SECOND
    if 0 <= (age := time.time_ns() - changed) < tick:
        time.sleep((tick - age) / _SECOND)
    return stamp
