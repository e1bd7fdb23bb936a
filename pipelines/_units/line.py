"""A source laid out on a line, and that line cut into legs. Shard bytes depend on this.

Each part's units cover the whole line, each in proportion to its size, and a document has a hashed
place within its unit. A leg is an interval of the line, so it holds every part in its true share.
Reading stops only at a leg's end. For a mix a leg is a window, whose size depends on the text
before it and never on tokens, filters or the mixes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from decontam._for_pipelines import Ints, Mask
from pipelines._units.unit import Unit, scramble

END = 1 << 62
MIN_UNITS = 8

SMALLEST_WINDOW_BYTES = 512 << 20
# The most that is shuffled as one. These bound a worker's memory.
WINDOW_BYTES = 4 * 10**9
WINDOW_DOCUMENTS = 8 * 10**6
WINDOW_UNITS = 4096

_WHOLE = 1 << 63  # the places within one unit


class Interval(NamedTuple):
    start: int
    stop: int


@dataclass(frozen=True)
class Leg:
    interval: Interval
    units: tuple[int, ...]  # the numbers of those that reach into it
    count: int  # how many of the source's units must be read by its end

    @property
    def is_last(self) -> bool:
        return self.interval.stop > END


def lies_within(unit: Unit, interval: Interval) -> bool:
    return _places(unit, interval) == (0, _WHOLE)


def documents_within(unit: Unit, rows: Ints, interval: Interval, salt: int) -> Mask:
    low, high = map(np.uint64, _places(unit, interval))
    places = scramble(rows, salt) >> np.uint64(1)
    return np.asarray((low <= places) & (places < high))


def _places(unit: Unit, interval: Interval) -> tuple[int, int]:
    """The unit's own places that the interval covers. A unit may be too small to have a width."""
    start, width = unit.start, max(unit.stop - unit.start, 1)
    low, high = (min(max(edge - start, 0), width) * _WHOLE // width for edge in interval)
    return low, high


class Legs:
    """Takes a source's units in order, and ends a leg whenever it is long enough.

    `smallest` is the least text of a window, or None to end a leg after every unit.
    """

    def __init__(self, least_units: int, smallest: int | None) -> None:
        self.ended: list[Leg] = []
        self._least_units, self._smallest = least_units, smallest
        self._count = self._start = self._text_before = self._text = self._rows = 0
        self._passed: list[int] = []  # the leg's units that end within it
        self._open: dict[int, Unit] = {}  # those that go on past the last place
        self.fullness = 0.0  # of the leg that has not ended, from 0 to 1

    def add(self, unit: Unit, place: int, *, must_end: bool = False) -> None:
        """`place` is where the next unit starts at the earliest, or past `END` if there is none."""
        self._open[self._count] = unit
        self._count += 1
        interval = Interval(self._start, place)
        for number in [
            n for n, each in self._open.items() if max(each.stop, each.start + 1) <= place
        ]:
            text, rows = _weight(self._open.pop(number), interval)
            self._text, self._rows = self._text + text, self._rows + rows
            self._passed.append(number)
        weights = [(self._text, self._rows), *(_weight(u, interval) for u in self._open.values())]
        text, rows = map(sum, zip(*weights, strict=True))
        may_end = self._count >= self._least_units and place > self._start
        if place > END or (may_end and (must_end or self._is_long_enough(text, rows, place))):
            self._end(place, text)

    def finish(self) -> None:
        """There are no more units."""
        if not (self.ended and self.ended[-1].is_last):
            self._end(END + 1, 0)

    def _is_long_enough(self, text: int, rows: int, place: int) -> bool:
        if self._smallest is None:
            return True
        units = self._count - (self.ended[-1].count if self.ended else 0)
        wanted = _window_bytes(self._text_before, self._smallest)
        self.fullness = max(text / wanted, rows / WINDOW_DOCUMENTS, units / WINDOW_UNITS)
        if self.fullness < 1 or units < min(MIN_UNITS, WINDOW_UNITS):
            return False
        # What is left is not opened yet, so it is taken to be like what has been.
        with_tail = (END - self._start) / (place - self._start)
        is_bounded = with_tail * max(rows / WINDOW_DOCUMENTS, units / WINDOW_UNITS) <= 1.25
        return not (is_bounded and text * (with_tail - 1) < self._smallest)

    def _end(self, place: int, text: int) -> None:
        units = tuple(sorted([*self._passed, *self._open]))
        self.ended.append(Leg(Interval(self._start, place), units, self._count))
        self._start, self._text_before = place, self._text_before + text
        self._passed, self._text, self._rows, self.fullness = [], 0, 0, 0


def likely_ends(text: float, smallest: int) -> Iterator[float]:
    """Where the windows of a source with this much text would end, as shares of it."""
    before = 0
    while (before := before + _window_bytes(before, smallest or 1)) + smallest <= text:
        yield before / text
    yield 1


def _window_bytes(before: int, smallest: int) -> int:
    return min(max(smallest, before // 4, 1), WINDOW_BYTES)


def _weight(unit: Unit, interval: Interval) -> tuple[int, int]:
    """The unit's bytes of text and its rows within the interval."""
    low, high = _places(unit, interval)
    return unit.text_bytes * (high - low) // _WHOLE, unit.rows * (high - low) // _WHOLE
