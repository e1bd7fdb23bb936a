"""Tasks for testing workers, in a module that another process can import."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from pipelines._errors import CleanmixError


@dataclass(frozen=True)
class Square:
    number: int

    @property
    def label(self):
        return f"square {self.number}"

    def run(self):
        return self.number**2, os.getpid()


@dataclass(frozen=True)
class Sleep:
    """Says that it has begun by making a file named for its process."""

    folder: Path
    label: str = "a long sleep"

    def run(self):
        (self.folder / f"{os.getpid()}.pid").touch()
        time.sleep(100)


@dataclass(frozen=True)
class Fail:
    error: Exception = CleanmixError("web.jsonl, row 7: no text")  # noqa: RUF009
    label: str = "a bad file"

    def run(self):
        raise self.error


@dataclass(frozen=True)
class Die:
    """Waits until a `Sleep` in the same folder has begun, if it is given one."""

    after: Path | None = None
    label: str = "a fatal unit"

    def run(self):
        while self.after and not any(self.after.glob("*.pid")):
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGKILL)


class Threads:
    label = "threads"

    def run(self):
        import pyarrow

        return pyarrow.cpu_count()
