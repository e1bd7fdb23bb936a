"""The process pool behind local workers.

It is loky's. The pool of datatrove's own executor waits for ever when a worker is killed, and
starts afresh for each launch. loky also needs no `__main__` guard in the user's script.
"""

import multiprocessing.resource_tracker
import os
import re
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import loky
import psutil
from loky.process_executor import TerminatedWorkerError

from pipelines._errors import CleanmixError
from pipelines._runtime import worker
from pipelines._runtime.tasks import ONE_THREAD, Warm

# The current folder may hold a stranger's recipe, and Python files beside it.
_SAFE_PATH = {"PYTHONSAFEPATH": "1"}
_WORKER_ENVIRONMENT = {
    **ONE_THREAD,
    **_SAFE_PATH,
    "PYTHONUNBUFFERED": "1",  # workers end by being killed
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",  # loky would take mapped files for a leak, and restart
}


class Processes:
    def __init__(self, most: int, modules: Sequence[str], warm: Warm) -> None:
        # Two small helpers free the pool's semaphores, even after SIGKILL. They need not say so.
        with _environment({**_SAFE_PATH, "PYTHONWARNINGS": "ignore"}):
            multiprocessing.resource_tracker.ensure_running()
            self._pool = loky.ProcessPoolExecutor(
                most,
                initializer=worker.prepare,
                initargs=(os.getpid(), tuple(modules), warm),
                env=_WORKER_ENVIRONMENT,
            )
        self.size = 0
        self._folders: set[Path] = set()
        self._death: CleanmixError | None = None

    def grow(self, size: int) -> None:
        """loky starts all of its processes at once, which a large machine feels on a small job."""
        if size <= self.size:
            return
        self.size = self._pool._max_workers = size
        # Ctrl-C reaches the whole process group. Workers inherit this mask, and leave it to us.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            with suppress(TerminatedWorkerError):  # `submit` reports it
                self._pool.submit(int)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def submit(self, rank: worker.Rank, ended: Callable[[Callable[[], Any], bool], None]) -> None:
        """`ended` is called in any thread, with what gives the result and whether that raises."""

        def finished(future: Future[Any]) -> None:
            error = future.exception()
            if isinstance(error, TerminatedWorkerError):
                future = _failed(self._explained(error))
            ended(future.result, error is not None)

        self._folders.add(rank.folder)
        try:
            future = self._pool.submit(worker.run_in_worker, rank)
        except loky.BrokenProcessPool as error:
            future = _failed(error)
        future.add_done_callback(finished)

    def kill(self) -> None:
        self._pool.shutdown(kill_workers=True)

    def _explained(self, error: Exception) -> CleanmixError:
        """loky fails its futures before it kills the other workers, so only the culprit is gone."""
        if self._death is None:
            running = [each for folder in list(self._folders) for each in worker.running(folder)]
            lost = [label for pid, label in running if not psutil.pid_exists(pid)]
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


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)
