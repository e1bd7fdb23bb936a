"""Write files whole or not at all, and map one into memory without keeping it open.

What is being written lies under a hidden name that follows from its destination, and is locked. So
a second writer waits for a living one, and takes over what a killed one has left.
"""

import ctypes
import fcntl
import functools
import json
import mmap
import os
import shutil
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from shards._errors import ShardError

# All that `whole_folder` keeps in its destination while it works.
STAGING, JOURNAL = ".cleanmix-files.tmp", ".cleanmix-journal.tmp"


@contextmanager
def whole(path: Path) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` only if the block ends without an error."""
    # The name is cut so that the longest one that a file system allows still fits.
    temporary = path.with_name(f".{path.name[:40]}.{zlib.crc32(os.fsencode(path.name)):08x}.tmp")
    with _locked(temporary) as file:
        try:
            file.truncate()
            yield file
            _sync(file)
            temporary.replace(path)
        except BaseException:
            temporary.unlink(missing_ok=True)
            raise


def write_whole(path: Path, content: bytes | memoryview) -> None:
    with whole(path) as file:
        file.write(content)


@contextmanager
def whole_folder(to: Path, last: str = "") -> Iterator[Path]:
    """An empty folder to fill. Its files move into `to` only if the block ends without an error.

    Entering takes back the files that a killed command had already moved, so look for files that
    are in the way inside the block. None is written over. The file `last` moves last.
    """
    if os.path.lexists(to) and not to.is_dir():
        raise ShardError(f"{to} is a file. Name a folder.")
    # It lies inside `to`, which may be a mount point.
    is_new, staging = not to.exists(), to.absolute() / STAGING
    with _locked(to / JOURNAL) as journal:
        try:
            _take_back(journal.read(), to)
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir()
            yield staging
            _move_up(staging, journal, last)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            (to / JOURNAL).unlink()
            if is_new and not any(to.iterdir()):
                to.rmdir()


def _move_up(staging: Path, journal: BinaryIO, last: str) -> None:
    """The journal lists the files first, so that a kill among the moves can be undone."""
    to, paths = staging.parent, (path for path in staging.rglob("*") if path.is_file())
    files = {str(path.relative_to(staging)): _stamp(path) for path in paths}
    if taken := next((name for name in files if os.path.lexists(to / name)), None):
        raise ShardError(f"Nothing was written, because {to / taken} is in the way. Move it.")
    listing = json.dumps(files).encode()
    journal.seek(0)
    journal.truncate()
    journal.write(listing)
    _sync(journal)
    try:
        for name in sorted(files, key=lambda name: name == last):
            (to / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).rename(to / name)
    except BaseException:
        _take_back(listing, to)
        raise


def _take_back(listing: bytes, to: Path) -> None:
    """A file that someone has changed since is theirs, and stays."""
    try:
        files = json.loads(listing)
    except ValueError:
        return  # it was not written to its end, so nothing was moved
    for name, stamp in files.items():
        if (to / name).is_file() and _stamp(to / name) == stamp:
            (to / name).unlink()
        for folder in Path(name).parents[:-1]:
            with suppress(OSError):  # it holds other files
                (to / folder).rmdir()


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


@contextmanager
def _locked(path: Path) -> Iterator[BinaryIO]:
    """The file, made if need be, once no other writer holds it. The system frees a killed one's."""
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "r+b") as file:
            with suppress(OSError):  # some network file systems have no locks
                fcntl.flock(file, fcntl.LOCK_EX)
            # The writer that was waited for has renamed or deleted its file.
            if path.exists() and os.path.samestat(path.stat(), os.fstat(file.fileno())):
                yield file
                return


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def send_to_disk(file: BinaryIO) -> None:
    """Start to write out what is buffered, and let the system forget what is on the disk already.

    The last flush then has little to wait for, and a large file pushes nothing out of memory.
    """
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def map_file(path: Path) -> NDArray[np.uint8]:
    """The file's bytes, read-only. They stay the same if the file is renamed over or deleted.

    Python's own mmap keeps a descriptor for each map (until 3.13), and a mix has thousands.
    """
    with path.open("rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        return np.asarray(_Map(file.fileno(), size)) if size else np.empty(0, np.uint8)


class _Map:
    """Owns one mapping, which ends when the last array that views it is gone."""

    def __init__(self, descriptor: int, size: int) -> None:
        libc = _libc()
        address = libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        if address == ctypes.c_void_p(-1).value:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        # Not at exit: a loader's thread may still be reading.
        weakref.finalize(self, libc.munmap, address, size).atexit = False
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, True),
        }


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    pointer, size, integer = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    libc.mmap.argtypes = (pointer, size, integer, integer, integer, ctypes.c_int64)
    libc.mmap.restype = pointer
    libc.munmap.argtypes = (pointer, size)
    return libc
