"""One writer at a time in an output or cache folder. The system frees a killed run's lock."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from pipelines._errors import require_utf8
from pipelines._runtime.progress import note


@contextmanager
def alone_in(*folders: Path) -> Iterator[None]:
    with ExitStack() as held:
        # Always in the same order, or two runs could each wait for the other.
        for folder in sorted({folder.resolve() for folder in folders}):
            require_utf8(folder)
            folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(folder / ".lock")
            try:
                lock.acquire(blocking=False)
            except Timeout:
                note(f"Waiting for another run that is using {folder}")
                lock.acquire()
            held.callback(lock.release)
        yield
