"""Workers on this machine. Each task is one rank of a datatrove launch.

One worker runs in this process, inside `wait`. More run in processes that last until `close`,
so each pays once for its imports, its tokenizer and its map of the index.
"""

import functools
import queue
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines._workers.tasks import Done, T, Task, new_launch_folder
from pipelines._workers.worker import run_here

if TYPE_CHECKING:
    from pipelines._workers.processes import Processes

# Started on a hint, before the amount of work is known. The rest start when tasks wait for them.
_EARLY_PROCESSES = 8


class LocalWorkers:
    def __init__(self, count: int | None, logs: Path) -> None:
        self._count = count
        self._logs = logs
        self._processes: Processes | None = None
        self._modules: Sequence[str] = ()
        self._launches: list[Path] = []
        self._unfinished = 0
        self._ready: queue.SimpleQueue[tuple[Task, Done, Callable[[], Any]]] = queue.SimpleQueue()

    @property
    def count(self) -> int:
        if self._count is None:
            from loky import cpu_count  # knows of affinity and of cgroup quotas

            self._count = int(cpu_count())
        return self._count

    def start(self, modules: Sequence[str]) -> None:
        self._modules = modules
        if self.count > 1:
            self._grown(_EARLY_PROCESSES)

    def submit(self, tasks: Sequence[T], done: Callable[[T, Any], None]) -> None:
        if not tasks:
            return
        folder = new_launch_folder(self._logs)
        self._launches.append(folder)
        self._unfinished += len(tasks)
        processes = self._grown(self._unfinished) if self.count > 1 else None
        for rank, task in enumerate(tasks):
            ready = functools.partial(self._put, task, done)
            if processes:
                processes.submit(task, rank, len(tasks), folder, ready)
            else:
                ready(functools.partial(run_here, task, rank, len(tasks), folder))

    def wait(self) -> None:
        try:
            while self._unfinished:
                task, done, result = self._ready.get()
                self._unfinished -= 1
                done(task, result())
        except BaseException:
            # Before the caller removes the folders that other tasks are writing to.
            self.close()
            raise
        self._remove_logs()

    def close(self) -> None:
        if self._processes:
            self._processes.kill()
        self._processes = None
        self._unfinished = 0
        self._ready = queue.SimpleQueue()
        self._remove_logs()

    def _put(self, task: Task, done: Done, result: Callable[[], Any]) -> None:
        self._ready.put((task, done, result))

    def _grown(self, wanted: int) -> "Processes":
        from pipelines._workers.processes import Processes

        self._processes = self._processes or Processes(self.count, self._modules)
        self._processes.grow(min(wanted, self.count))
        return self._processes

    def _remove_logs(self) -> None:
        """A local failure reaches the caller whole, so the folders hold nothing worth keeping."""
        while self._launches:
            shutil.rmtree(self._launches.pop(), ignore_errors=True)
