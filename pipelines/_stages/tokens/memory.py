"""Measure and bound this process's memory. It needs Linux, and is quick enough for every call."""

import functools
import mmap
import os
import resource
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from pipelines._runtime.tasks import owns_process

_STATM = Path("/proc/self/statm")
_RESIDENT, _DATA = 1, 5  # its columns
_Result = TypeVar("_Result")

CAN_MEASURE = _STATM.exists()


def resident_bytes() -> int:
    return _bytes(_RESIDENT)


def within_memory(most: int, work: Callable[[], _Result]) -> _Result:
    """Raises MemoryError rather than let `work` take over `most` bytes.

    The bound is on the whole process, so it is put back at once. Beside a user's threads there is
    none: it would fail their allocations, and stay for good on any process that they start.
    """
    if not (CAN_MEASURE and owns_process()):
        return work()
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    bound = _bytes(_DATA) + most
    try:
        if soft == resource.RLIM_INFINITY or bound < soft:
            resource.setrlimit(resource.RLIMIT_DATA, (bound, hard))
        return work()
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def _bytes(column: int) -> int:
    return int(os.pread(_open_statm(os.getpid()), 128, 0).split()[column]) * mmap.PAGESIZE


@functools.cache
def _open_statm(process: int) -> int:
    """Opening takes longer than reading, so it stays open. A forked `process` needs its own."""
    return os.open(_STATM, os.O_RDONLY)
