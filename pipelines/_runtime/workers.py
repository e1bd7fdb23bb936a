"""Choose where tasks run. Opening starts no process and imports nothing heavy."""

import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from types import FrameType

from pipelines._errors import CleanmixError
from pipelines._runtime.local import LocalWorkers
from pipelines._runtime.slurm import Slurm
from pipelines._runtime.slurm.arrays import SlurmWorkers
from pipelines._runtime.slurm.commands import cancel_abandoned
from pipelines._runtime.tasks import Workers


@contextmanager
def open_workers(count: int | None, logs: Path, slurm: Slurm | None = None) -> Iterator[Workers]:
    """`count` tasks run at once: by default, one for each usable core, or 64 on Slurm."""
    if count is not None and count < 1:
        raise CleanmixError(f"workers is {count}. Give 1 or more, or leave it out.")
    cancel_abandoned(logs)
    workers: Workers = SlurmWorkers(count, logs, slurm) if slurm else LocalWorkers(count, logs)
    with _signals_as_exit(), closing(workers):
        yield workers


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
