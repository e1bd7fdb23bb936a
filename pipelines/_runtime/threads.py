"""Threads for work that mostly waits, such as downloads."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future


class Threads:
    """Unlike an executor's, these end when idle, and do not hold up the exit after Ctrl-C."""

    def __init__(self, most: int) -> None:
        self._free, self._lock = most, threading.Lock()
        self._jobs: deque[tuple[Future[object], Callable[[], object]]] = deque()

    def submit(self, job: Callable[[], object]) -> Future[object]:
        with self._lock:
            self._jobs.append((future := Future[object](), job))
            if self._free:
                self._free -= 1
                threading.Thread(target=self._work, daemon=True).start()
        return future

    def drop_waiting(self) -> None:
        with self._lock:
            self._jobs.clear()

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._jobs:
                    self._free += 1
                    return
                future, job = self._jobs.popleft()
            try:
                future.set_result(job())
            except Exception as error:
                future.set_exception(error)
