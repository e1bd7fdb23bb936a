"""The processes behind local workers: the pool, and what happens inside each of them.

The pool is loky's, which notices a killed process and needs no `__main__` guard in the user's
script. It does not say which task the process had, so each leaves a note while it works.
"""

import gc
import importlib
import multiprocessing.resource_tracker
import os
import pickle
import re
import shutil
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

import loky
import psutil
from loky.process_executor import TerminatedWorkerError

from pipelines._errors import CleanmixError
from pipelines._runtime.tasks import (
    ONE_THREAD,
    Task,
    environment,
    new_launch_folder,
    spare_pandas,
    tune_process,
)

# Keeps the current folder off `sys.path`: it may hold a stranger's recipe and Python files.
_SAFE_PATH = {"PYTHONSAFEPATH": "1"}
_WORKER_ENVIRONMENT = {
    **ONE_THREAD,
    **_SAFE_PATH,
    "PYTHONUNBUFFERED": "1",  # workers end by being killed, which would lose buffered output
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",  # loky would take mapped files for a leak, and restart
}
_WATCH_SECONDS = 0.05
_MOST_PROCESSES = 4096  # only sizes loky's queue


class Processes:
    def __init__(self) -> None:
        self._notes: Path | None = None
        # This starts two small processes that free the pool's semaphores, even after SIGKILL.
        # They would print a warning when they do.
        with environment({**_SAFE_PATH, "PYTHONWARNINGS": "ignore"}):
            multiprocessing.resource_tracker.ensure_running()
            self._pool = loky.ProcessPoolExecutor(
                _MOST_PROCESSES,
                initializer=_prepare,
                initargs=(os.getpid(),),
                env=_WORKER_ENVIRONMENT,
            )
        self.size = 0
        self._death: CleanmixError | None = None

    def keep_notes_in(self, logs: Path) -> None:
        """Must come before any task."""
        self._notes = new_launch_folder(logs)

    def grow(self, size: int) -> None:
        """Left alone, loky starts every process at once, which slows a small job on many cores."""
        if size <= self.size:
            return
        self.size = self._pool._max_workers = size
        # Ctrl-C reaches the whole process group. Workers inherit this mask, and leave it to us.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            with suppress(TerminatedWorkerError):  # `submit` reports it
                self._pool.submit(os.getpid)  # any call makes loky start the missing processes
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def submit(self, task: Task, ended: Callable[[Callable[[], Any], bool], None]) -> None:
        """Any thread may call `ended(result, failed)`. `result()` raises if the task failed."""

        def finished(future: Future[Any]) -> None:
            error = future.exception()
            if isinstance(error, TerminatedWorkerError):
                future = _failed(self._explained(error))
            ended(future.result, error is not None)

        try:
            # loky would pickle it later, in a thread that must wait for this one to pause.
            future = self._pool.submit(_run, pickle.dumps(task), self._notes)
        except loky.BrokenProcessPool as error:
            future = _failed(error)
        future.add_done_callback(finished)

    def kill(self) -> None:
        self._pool.shutdown(kill_workers=True)
        if self._notes:
            shutil.rmtree(self._notes, ignore_errors=True)

    def _explained(self, error: Exception) -> CleanmixError:
        """loky fails its futures before it kills the other workers, so only the culprit is gone."""
        if self._death is None:
            lost = _tasks_of_dead_processes(self._notes) if self._notes else []
            cause = re.search(r"\{(\w+)\(", str(error))
            self._death = CleanmixError(
                f"A worker died{f' ({cause[1]})' if cause else ''}"
                f"{f' while working on {lost[0]}' if lost else ''}. "
                "If memory ran out, use fewer --workers. Run again to go on: finished work is kept."
            )
        return self._death


def _failed(error: Exception) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_exception(error)
    return future


def _tasks_of_dead_processes(notes: Path) -> list[str]:
    labels = []
    for note in notes.glob("*.running"):
        with suppress(FileNotFoundError):
            if not psutil.pid_exists(int(note.stem)):
                labels.append(os.fsdecode(note.read_bytes()))
    return labels


# The functions below run in the worker processes.


def _prepare(parent: int) -> None:
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    tune_process()
    spare_pandas()
    # From deep inside our imports, Python would map and unmap its stack for Numba: 0.2 s.
    importlib.import_module("numba")
    importlib.import_module("pipelines._workspace")  # and so all that a task needs
    gc.freeze()  # loky collects garbage after tasks, and would walk those modules each time


def _end_with(parent: int) -> None:
    """A parent that gets SIGKILL cannot stop its workers, so each watches for that itself."""
    while os.getppid() == parent:
        time.sleep(_WATCH_SECONDS)
    os._exit(1)


def _run(pickled: bytes, notes: Path) -> Any:
    task: Task = pickle.loads(pickled)
    note = notes / f"{os.getpid()}.running"
    note.write_bytes(os.fsencode(task.label))
    try:
        return task.run()
    finally:
        note.unlink(missing_ok=True)
