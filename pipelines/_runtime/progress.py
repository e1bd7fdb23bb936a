"""Progress on standard error: bars on a terminal, occasional lines in a log, none from Python.

The command lines turn it on with `showing_progress`.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

from decontam._report.text import one_line

if TYPE_CHECKING:
    from rich.progress import Progress

_LOG_SECONDS = 30.0

_shown = False
_bars: "Progress | None" = None


class Bar:
    def __init__(self, label: str, total: float, unit: str) -> None:
        self._label, self._unit = one_line(label), unit
        self.done, self.total = 0.0, total
        self._logged = time.monotonic()
        self._task = _bars.add_task(self._label, visible=False, amount="") if _bars else None
        self._draw()

    def advance(self, amount: float = 1) -> None:
        self.done += amount
        self._draw()

    def set_total(self, total: float) -> None:
        self.total = total
        self._draw()

    def close(self, finished: bool) -> None:
        if _bars and self._task is not None:
            _bars.remove_task(self._task)
        elif finished and self.done:
            note(f"{self._label}: {self._amount()}")
        self._task = None

    def _amount(self) -> str:
        if self._unit == "bytes":
            size, unit = (1e6, "MB") if self.total >= 1e6 else (1e3, "kB")
            return f"{self.done / size:,.1f} of {self.total / size:,.1f} {unit}"
        return f"{self.done:,.0f} of {self.total:,.0f}"

    def _draw(self) -> None:
        if _bars and self._task is not None:
            state = {"completed": self.done, "total": self.total, "visible": self.total > 0}
            _bars.update(self._task, amount=self._amount(), **state)  # type: ignore[arg-type]
        elif self.total and time.monotonic() - self._logged > _LOG_SECONDS:
            self._logged = time.monotonic()
            note(f"{self._label}: {self._amount()}")


@contextmanager
def progress(
    label: str, total: float = 0, unit: Literal["bytes", "count"] = "count"
) -> Iterator[Bar]:
    """A bar, which stays hidden while its total is 0."""
    bar, finished = Bar(label, total, unit), False
    try:
        yield bar
        finished = True
    finally:
        bar.close(finished)


def note(text: str) -> None:
    if _shown:
        print(one_line(text), file=sys.stderr, flush=True)


@contextmanager
def showing_progress() -> Iterator[None]:
    global _shown, _bars
    _shown, _bars = True, _start_bars() if sys.stderr.isatty() else None
    try:
        yield
    finally:
        end_bars()
        _shown = False


def end_bars() -> None:
    """Hand the terminal back, before a result is printed."""
    global _bars
    if _bars:
        _bars.stop()
    _bars = None


def _start_bars() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[amount]}"),
        TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    bars.start()
    return bars
