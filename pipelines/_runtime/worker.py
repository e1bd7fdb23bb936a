"""What happens inside a local worker. Only a process that runs tasks imports datatrove (0.3 s)."""

import gc
import importlib
import os
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipelines._runtime.tasks import Task, Warm

_WATCH_SECONDS = 0.05


@dataclass(frozen=True)
class Rank:
    """A task's place in its launch."""

    task: Task
    number: int
    tasks: int
    folder: Path


def prepare(parent: int, modules: Sequence[str], warm: Warm) -> None:
    """Start a worker process."""
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    # Imports make many objects and no garbage, so collections would only walk them again and again.
    gc.disable()
    for name in ("pipelines._runtime.step", *modules):
        with suppress(ImportError):  # the task that needs it will fail with a better message
            importlib.import_module(name)
    with suppress(Exception):
        warm()
    gc.freeze()
    gc.enable()


def _end_with(parent: int) -> None:
    """A parent that gets SIGKILL cannot stop its workers."""
    while os.getppid() == parent:
        time.sleep(_WATCH_SECONDS)
    os._exit(1)


def run_in_worker(rank: Rank) -> Any:
    from pipelines._runtime.step import LocalRank

    note = rank.folder / f"{os.getpid()}.running"
    note.write_bytes(os.fsencode(rank.task.label))
    modules = len(sys.modules)
    try:
        return LocalRank(rank).run()
    finally:
        note.unlink(missing_ok=True)
        if len(sys.modules) > modules:
            gc.freeze()


def running(folder: Path) -> list[tuple[int, str]]:
    """The process id and the label of each task of a launch that has begun and not ended."""
    found = []
    for note in folder.glob("*.running"):
        with suppress(FileNotFoundError):
            found.append((int(note.stem), os.fsdecode(note.read_bytes())))
    return found


def run_here(rank: Rank) -> Any:
    """Run a task in the caller's own process, on one thread like any other worker."""
    import pyarrow as pa

    from pipelines._runtime.step import LocalRank

    threads = pa.cpu_count()
    pa.set_cpu_count(1)
    try:
        return LocalRank(rank).run()
    finally:
        pa.set_cpu_count(threads)
