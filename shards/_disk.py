"""Write a file whole or not at all, and map one into memory without keeping it open."""

import contextlib
import ctypes
import functools
import mmap
import os
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray


@contextlib.contextmanager
def whole(path: Path) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` only if the block ends without an error.

    A killed process leaves a hidden `.*.tmp` beside `path`, for the folder's owner to sweep.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # The name is cut so that the longest one that a file system allows still fits.
    temporary = path.with_name(f".{path.name[:40]}.{os.urandom(4).hex()}.tmp")
    try:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes | memoryview) -> None:
    with whole(path) as file:
        file.write(content)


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
