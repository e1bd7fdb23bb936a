"""What a task is, and what every kind of workers offers. Imports nothing heavy."""

import atexit
import ctypes
import gc
import importlib
import os
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal, Protocol, TypeVar

from pipelines._runtime.progress import progress

# Tasks are the parallelism. A library's own threads would only take cores from other workers.
ONE_THREAD = {
    "OMP_NUM_THREADS": "1",  # Arrow reads this one too
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "NUMBA_NUM_THREADS": "1",
    "RAYON_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
}

_is_claimed = False  # whether this process's threads are known to be ours


class Task(Protocol):
    """Picklable work with a small result. Running it twice must do no harm."""

    @property
    def label(self) -> str: ...

    def run(self) -> Any: ...


T = TypeVar("T", bound=Task)
Done = Callable[[Any, Any], None]


class Workers(Protocol):
    is_cluster: bool  # if so, each `submit` is a launch of jobs, which takes long

    @property
    def count(self) -> int:
        """How many tasks can run at once."""

    def start(self) -> None:
        """A hint that tasks are coming."""

    def submit(self, tasks: Sequence[T], done: Callable[[T, Any], None]) -> None:
        """Launch the tasks, roughly in order. Does not block."""

    def wait(self) -> None:
        """Call `done` with each result as it arrives, in this thread. Raises the first failure."""

    def close(self) -> None:
        """Stop whatever still runs."""


def run_tasks(
    workers: Workers,
    tasks: Sequence[T],
    label: str,
    size: Callable[[T], int] = lambda _: 1,
    unit: Literal["bytes", "count"] = "count",
) -> list[Any]:
    """Each task's result, in the tasks' order. A bar shows the `size` of those that have ended."""
    results: list[Any] = []
    run_in_order(workers, tasks, label, size, lambda _, result: results.append(result), unit)
    return results


def run_in_order(
    workers: Workers,
    tasks: Sequence[T],
    label: str,
    size: Callable[[T], int],
    use: Callable[[T, Any], object],
    unit: Literal["bytes", "count"] = "bytes",
) -> None:
    """For large results, which `use` gets in the tasks' order."""
    early, waiting = {}, deque(tasks)
    with progress(label, sum(map(size, tasks)), unit) as bar:

        def done(task: T, result: Any) -> None:
            early[id(task)] = result
            while waiting and id(waiting[0]) in early:
                first = waiting.popleft()
                use(first, early.pop(id(first)))
            bar.advance(size(task))

        workers.submit(tasks, done)
        workers.wait()


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set these environment variables, and afterwards put back what was there."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def owns_process() -> bool:
    """False in a user's program that has threads of its own, which go on during our work."""
    return _is_claimed or threading.active_count() == 1


@contextmanager
def claiming_process() -> Iterator[None]:
    """If a program has no other thread when it calls us, those that start meanwhile are ours."""
    global _is_claimed
    before, _is_claimed = _is_claimed, owns_process()
    try:
        yield
    finally:
        _is_claimed = before


def tune_process() -> None:
    """For a process of our own, before it imports Arrow. Together these save a fifth of a run."""
    global _is_claimed
    _is_claimed = True
    # Imports and eval items make many objects and little garbage, which would be walked in vain.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    # glibc and Arrow would each give a unit's arrays back to the system, and then take a page
    # fault for every 4 KB of the next unit's.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        trim_threshold, mmap_threshold, arenas = -1, -3, -8
        mallopt(trim_threshold, 128 << 20)
        mallopt(mmap_threshold, 32 << 20)
        mallopt(arenas, 1)  # so that other threads use that memory too


def spare_pandas() -> None:
    """Arrow would import pandas for its first array. Refused once, it waits until it needs it."""

    def find_spec(name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)

    sys.meta_path.insert(0, finder := SimpleNamespace(find_spec=find_spec))
    importlib.import_module("pyarrow").array([])
    sys.meta_path.remove(finder)


def new_launch_folder(logs: Path) -> Path:
    """A folder for the files through which a run and its workers talk. None is used twice."""
    logs.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=logs)).resolve()
