"""Choose where tasks run, and run them on this machine. Opening starts no process.

Local processes last until `close`, so each pays once for its imports, its tokenizer and its map of
the index. That takes over a second, which the calling process has already spent. So where the
workers are few, the caller is one of them: it runs tasks inside `wait`.
"""

import functools
import queue
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import loky

from pipelines._errors import CleanmixError
from pipelines._runtime.processes import Processes
from pipelines._runtime.slurm import Slurm, SlurmWorkers, cancel_abandoned
from pipelines._runtime.tasks import Done, T, Task, Workers, claiming_process

# With more workers than this, the caller is of more use handing out tasks than running them.
_FEW = 4
# `start` starts at most so many, as it cannot know how much work will come. The rest start later.
_EARLY_PROCESSES = 8

# A task, who wants its result, and a function that returns that result or raises.
_Ready = tuple[Task, Done, Callable[[], Any]]


@contextmanager
def open_workers(count: int | None, logs: Path, slurm: Slurm | None = None) -> Iterator[Workers]:
    """`count` tasks run at once: by default, one for each usable core, or 64 on Slurm."""
    if count is not None and count < 1:
        raise CleanmixError(f"workers is {count}. Give 1 or more, or leave it out.")
    cancel_abandoned(logs)
    workers: Workers = SlurmWorkers(count, logs, slurm) if slurm else LocalWorkers(count, logs)
    with claiming_process(), _signals_as_exit(), closing(workers):
        yield workers


_started_early: list[Processes] = []


@contextmanager
def head_start(count: int | None) -> Iterator[None]:
    """For a command line: let a worker load its modules while this process loads its own."""
    if LocalWorkers(count, Path()).count > 1:
        _started_early.append(Processes())
        _started_early[0].grow(1)
    try:
        yield
    finally:
        while _started_early:
            _started_early.pop().kill()


@contextmanager
def _signals_as_exit() -> Iterator[None]:
    """Let SIGTERM and SIGHUP unwind as Ctrl-C does, unless the program handles them itself."""

    def leave(number: int, _: FrameType | None) -> None:
        raise SystemExit(128 + number)

    in_main = threading.current_thread() is threading.main_thread()
    signals = (signal.SIGTERM, signal.SIGHUP) if in_main else ()
    taken = [each for each in signals if signal.getsignal(each) == signal.SIG_DFL]
    for each in taken:
        signal.signal(each, leave)
    try:
        yield
    finally:
        for each in taken:
            signal.signal(each, signal.SIG_DFL)


class LocalWorkers:
    is_cluster = False

    def __init__(self, count: int | None, logs: Path) -> None:
        self.count = count or int(loky.cpu_count())  # knows of affinity and of cgroup quotas
        self._logs = logs
        self._processes: Processes | None = None
        self._unfinished = 0
        self._ready: queue.SimpleQueue[_Ready] = queue.SimpleQueue()
        # Guards the two below, since the pool's own thread hands out the next task as one ends.
        self._lock = threading.RLock()
        self._waiting: deque[tuple[Task, Done]] = deque()
        self._handed_out = 0

    def start(self) -> None:
        self._grow(_EARLY_PROCESSES)

    def submit(self, tasks: Sequence[T], done: Callable[[T, Any], None]) -> None:
        if not tasks:
            return
        self._unfinished += len(tasks)
        self._grow(self._unfinished)
        with self._lock:
            self._waiting += ((task, done) for task in tasks)
            self._hand_out()

    def wait(self) -> None:
        try:
            while self._unfinished:
                task, done, result = self._take_for_caller() or self._ready.get()
                self._unfinished -= 1
                done(task, result())
        except BaseException:
            # Stop the other tasks now, before the caller removes the folders that they write to.
            self.close()
            raise

    def close(self) -> None:
        with self._lock:
            self._waiting.clear()
        if self._processes:
            self._processes.kill()
        self._processes = None
        self._unfinished = self._handed_out = 0
        self._ready = queue.SimpleQueue()

    @property
    def _caller_works(self) -> bool:
        return self.count <= _FEW

    def _grow(self, wanted: int) -> None:
        most = self.count - 1 if self._caller_works else self.count
        if not most:
            return
        if self._processes is None:
            self._processes = _started_early.pop() if _started_early else Processes()
            self._processes.keep_notes_in(self._logs)
        self._processes.grow(min(wanted, most))

    def _hand_out(self) -> None:
        while self._processes and self._waiting:
            # A second task in the queue saves each process the wait for its next one. Near the end
            # none is queued, because the caller might have been free to run it sooner.
            per_process = 2 if len(self._waiting) > 2 * self.count else 1
            if self._handed_out >= per_process * self._processes.size:
                return
            task, done = self._waiting.popleft()
            self._handed_out += 1
            self._processes.submit(task, functools.partial(self._ended, task, done))

    def _ended(self, task: Task, done: Done, result: Callable[[], Any], failed: bool) -> None:
        with self._lock:
            self._handed_out -= 1
            self._ready.put((task, done, result))
            if failed:
                self._waiting.clear()
            self._hand_out()

    def _take_for_caller(self) -> _Ready | None:
        """The next task, to run in this process, unless a result is waiting to be handled."""
        with self._lock:
            if not self._caller_works or not self._waiting or not self._ready.empty():
                return None
            task, done = self._waiting.popleft()
        return task, done, functools.partial(_run_on_one_thread, task)


def _run_on_one_thread(task: Task) -> Any:
    import pyarrow as pa

    threads = pa.cpu_count()
    pa.set_cpu_count(1)
    try:
        return task.run()
    finally:
        pa.set_cpu_count(threads)
