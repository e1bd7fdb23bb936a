"""Make sure that a file has the fields asked of it, before any work is spent on it.

A row may lack a field, and bad rows may be skipped. Neither may hide a field that is wrong in
every row. The first rows usually settle it; only a mistake costs a pass over the whole file.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pipelines._errors import CleanmixError
from pipelines._read.reader import Reader, values_of
from pipelines._read.templates import Field
from pipelines._read.values import Absent, Bad, is_null

_MOST_NAMES = 100


@dataclass
class Probe:
    """A field, the use that is made of its values, and what has been seen of it so far."""

    field: Field
    use: Callable[[Any], object]
    absent: Absent | None = None
    bad: tuple[int, Bad] | None = None

    def finds(self, values: list[Any], first_row: int) -> bool:
        """Whether one of the values is fit for its use."""
        for row, value in enumerate(values, first_row):
            if isinstance(value, Absent):
                self._note(value)
            elif not is_null(value):
                if not isinstance(outcome := self.use(value), Bad):
                    return True
                self.bad = self.bad or (row, outcome)
        return False

    def _note(self, absent: Absent) -> None:
        names = [] if isinstance(self.field.path[absent.depth], int) else list(absent.parent)
        if self.absent is None or absent.depth > self.absent.depth:
            self.absent = Absent(absent.depth, dict.fromkeys(names))
        elif absent.depth == self.absent.depth and len(self.absent.parent) < _MOST_NAMES:
            self.absent.parent.update(dict.fromkeys(names))


def check_fields(reader: Reader, probes: Sequence[Probe], *, past_bad_rows: bool = False) -> None:
    if not probes:
        return
    row = 0
    for rows in reader.preview():
        probes = [
            each for each in probes if not each.finds(values_of(rows.column(each.field)), row)
        ]
        row += rows.count
        if not probes or (not past_bad_rows and any(each.bad for each in probes)):
            break
    for each in probes:
        if each.bad and not (each.absent and past_bad_rows):
            raise CleanmixError(f"{reader.place(each.bad[0])}: {each.bad[1].reason}")
    for each in probes:
        if each.absent:
            raise CleanmixError(f"{reader.name}: {each.absent.explain(each.field)}")
