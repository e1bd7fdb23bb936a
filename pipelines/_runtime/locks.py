"""One writer at a time in an output or cache folder. The system frees a killed run's lock.

These are plain `flock`s. Where a file system has none, filelock would wait for ever or fall back
to a marker that outlives a killed run, depending on its version.
"""

import fcntl
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from pipelines._errors import CleanmixError, require_utf8
from pipelines._runtime.progress import note


@contextmanager
def alone_in(*folders: Path) -> Iterator[None]:
    with ExitStack() as held:
        # Always in the same order, or two runs could each wait for the other.
        for folder in sorted({folder.resolve() for folder in folders}):
            require_utf8(folder)
            waiting = f"Waiting for another run that is using {folder}"
            held.enter_context(holding(folder / ".lock", partial(note, waiting)))
        yield


@contextmanager
def holding(path: Path, before_waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:  # NFS locks only a file that is open for writing
        if not _take(file, fcntl.LOCK_NB):
            before_waiting()
            _take(file)
        try:
            yield
        finally:
            # Closing would not free it while a child that the caller forked is alive.
            with suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_UN)


def _take(file: BinaryIO, flags: int = 0) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | flags)
    except BlockingIOError:
        return False
    except OSError as error:
        raise CleanmixError(
            f"{Path(file.name).parent} cannot be locked ({error.strerror}), so two runs could "
            "write there at once. Put --out and --cache on another file system, or have this one "
            "mounted with locks: `flock` on Lustre, and no `nolock` on NFS."
        ) from None
    return True
