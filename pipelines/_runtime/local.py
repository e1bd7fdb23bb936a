"""Workers on this machine. Each task is one rank of a datatrove launch.

Processes last until `close`, so each pays once for its imports, its tokenizer and its map of the
index. That is over a second, which this process has already spent. So where the workers are few
it is one of them, inside `wait`.
"""

import functools
import queue
import shutil
import threading
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines._runtime.tasks import Done, T, Warm, new_launch_folder
from pipelines._runtime.worker import Rank, run_here

if TYPE_CHECKING:
    from pipelines._runtime.processes import Processes

# With more workers than this, handing out tasks is worth more than running some.
_FEW = 4
# Started on a hint, before the amount of work is known. The rest start when tasks wait for them.
_EARLY_PROCESSES = 8


class LocalWorkers:
    def __init__(self, count: int | None, logs: Path) -> None:
        self._count = count
        self._logs = logs
        self._processes: Processes | None = None
        self._modules: Sequence[str] = ()
        self._warm: Warm = bool
        self._launches: list[Path] = []
        self._unfinished = 0
        self._ready: queue.SimpleQueue[tuple[Rank, Done, Callable[[], Any]]] = queue.SimpleQueue()
        # The pool's own thread hands out the next task as each one ends.
        self._lock = threading.RLock()
        self._waiting: deque[tuple[Rank, Done]] = deque()
        self._handed_out = 0

    @property
    def count(self) -> int:
        if self._count is None:
            from loky import cpu_count  # knows of affinity and of cgroup quotas

            self._count = int(cpu_count())
        return self._count

    def start(self, modules: Sequence[str], warm: Warm = bool) -> None:
        self._modules, self._warm = modules, warm
        self._grow(_EARLY_PROCESSES)

    def submit(self, tasks: Sequence[T], done: Callable[[T, Any], None]) -> None:
        if not tasks:
            return
        folder = new_launch_folder(self._logs)
        self._launches.append(folder)
        self._unfinished += len(tasks)
        self._grow(self._unfinished)
        with self._lock:
            self._waiting += ((Rank(t, n, len(tasks), folder), done) for n, t in enumerate(tasks))
            self._hand_out()

    def wait(self) -> None:
        try:
            while self._unfinished:
                rank, done, result = self._own_share() or self._ready.get()
                self._unfinished -= 1
                done(rank.task, result())
        except BaseException:
            # Before the caller removes the folders that other tasks are writing to.
            self.close()
            raise
        self._remove_logs()

    def close(self) -> None:
        with self._lock:
            self._waiting.clear()
        if self._processes:
            self._processes.kill()
        self._processes = None
        self._unfinished = self._handed_out = 0
        self._ready = queue.SimpleQueue()
        self._remove_logs()

    def _grow(self, wanted: int) -> None:
        if most := self.count - (self.count <= _FEW):
            from pipelines._runtime.processes import Processes

            self._processes = self._processes or Processes(most, self._modules, self._warm)
            self._processes.grow(min(wanted, most))

    def _hand_out(self) -> None:
        """A spare task for each process hides the hand-over, but near the end it would be late."""
        while self._processes and self._waiting:
            each = 2 if len(self._waiting) > 2 * self.count else 1
            if self._handed_out >= each * self._processes.size:
                return
            rank, done = self._waiting.popleft()
            self._handed_out += 1
            self._processes.submit(rank, functools.partial(self._ended, rank, done))

    def _ended(self, rank: Rank, done: Done, result: Callable[[], Any], failed: bool) -> None:
        with self._lock:
            self._handed_out -= 1
            self._ready.put((rank, done, result))
            if failed:
                self._waiting.clear()
            self._hand_out()

    def _own_share(self) -> tuple[Rank, Done, Callable[[], Any]] | None:
        with self._lock:
            if self.count > _FEW or not self._waiting or not self._ready.empty():
                return None
            rank, done = self._waiting.popleft()
        return rank, done, functools.partial(run_here, rank)

    def _remove_logs(self) -> None:
        """A local failure reaches the caller whole, so the folders hold nothing worth keeping."""
        while self._launches:
            shutil.rmtree(self._launches.pop(), ignore_errors=True)
