"""Threads for work that mostly waits, such as downloads."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue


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


def as_they_end(groups: Sequence[Sequence[Future[object]]]) -> Iterator[list[int]]:
    """Each time, the numbers of all groups whose futures have ended since, and at least one."""
    ended, left = SimpleQueue[int](), [len(group) + 1 for group in groups]
    for number, group in enumerate(groups):
        ended.put(number)  # so that an empty group ends too
        for future in group:
            future.add_done_callback(partial(lambda own, _: ended.put(own), number))
    unfinished = len(groups)
    while unfinished:
        found: list[int] = []
        while not (found and ended.empty()):
            left[number := ended.get()] -= 1
            found += [] if left[number] else [number]
        unfinished -= len(found)
        yield found
