"""Cut a source's order into windows, which are shuffled as one. Shard bytes depend on this.

A window is a range of positions, so it holds every part in its true share. A document has a hashed
position within its unit, so a unit that lies across a window's end gives documents to both sides.
Reading stops only at a window's end. A window's size depends on the text before it, and never on
tokens, filters or the mixes. Like the order, windows are found without reading a file.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from decontam._arrays import Ints, Mask
from pipelines._read.bundles import Bundle
from pipelines._read.catalog import Catalog
from pipelines._read.formats.reader import BLOCK_BYTES
from pipelines._read.unit import scramble
from pipelines._streams.order import END, SPREAD, Cuts, FileGroup, Placed, in_order

MIN_UNITS = 8  # the fewest that make a fair sample
SMALLEST_WINDOW_BYTES = 512 << 20
# The most that is shuffled as one. These bound a worker's memory.
WINDOW_BYTES = 4 * 10**9
WINDOW_DOCUMENTS = 8 * 10**6
WINDOW_UNITS = 4096
_WHOLE_UNIT = 1 << 63  # the range of the documents' hashed positions within one unit


@dataclass(frozen=True)
class Window:
    start: int  # positions, as in `order.py`
    stop: int
    units: tuple[Placed, ...]  # those that may have a document in it
    opened: tuple[Bundle, ...]  # those that no earlier window needed. Some may have no rows
    reach: int  # the stored bytes that lie before its end

    @property
    def is_last(self) -> bool:
        return self.stop > END

    def holds(self, placed: Placed, rows: Ints, salt: int) -> Mask:
        """Which of a unit's documents, given by their rows, lie in this window."""
        low, high = _overlap(placed, self.start, self.stop)
        if high - low == _WHOLE_UNIT:
            return np.broadcast_to(True, len(rows))  # takes no memory
        positions = scramble(rows, salt) >> np.uint64(1)
        return np.asarray((np.uint64(low) <= positions) & (positions < np.uint64(high)))


def windows(
    catalog: Catalog, cuts: Cuts, *, spread: bool, shuffled: bool
) -> Iterator[FileGroup | Placed | Window]:
    """All that `in_order` gives, with each window after the last unit that it needs.

    With `spread`, several files are drawn on at a time. Without it, as for a pilot, few files are
    needed and the sample is rougher. `shuffled` windows are large enough to train on. Other
    windows end after every unit, so that a scan or a sample can stop anywhere.
    """
    smallest = _smallest_window(catalog) if spread and not catalog.generated else 0
    filling = _Filling(max(MIN_UNITS, len(catalog.spec.parts)))
    for step in in_order(catalog, cuts, spread=spread, stacked=spread and shuffled):
        if isinstance(step, FileGroup):
            # A pilot's window ends before the next download, which the pilot may not need.
            if shuffled and not spread and step.bundles[0].files[0].repo and filling.may_end:
                yield filling.end(filling.stop)
            filling.opened += step.bundles
            yield step
        else:
            filling.add(step)
            yield step
            if filling.may_end and (not shuffled or filling.is_large_enough(smallest)):
                yield filling.end(filling.stop)
    yield filling.end(END + 1)


def _smallest_window(catalog: Catalog) -> int:
    """It has a unit of each of `SPREAD` files, and grows with a `spread` that asks for more."""
    parts = enumerate(catalog.spec.parts)
    files = max(min(part.spread or 0, len(catalog.listed(number))) for number, part in parts)
    return min(SMALLEST_WINDOW_BYTES * max(files, SPREAD) // SPREAD, WINDOW_BYTES)


class _Filling:
    """The window that has not ended yet, with what is known of those before it."""

    def __init__(self, least_units: int) -> None:
        self.start = self.stop = 0
        self.opened: list[Bundle] = []
        self._least_units = least_units
        self._units: list[Placed] = []
        self._crossing: list[Placed] = []  # those of them that go on past `stop`
        self._text = self._rows = 0  # of the others
        self._count = self._count_before = self._text_before = self._reach = 0

    @property
    def may_end(self) -> bool:
        """The last window is not ended by this, but when nothing follows."""
        return self._count >= self._least_units and self.start < self.stop <= END

    def add(self, placed: Placed) -> None:
        self.stop, self._reach = placed.covered, placed.reach
        self._count += 1
        self._units.append(placed)
        unsettled, self._crossing = [*self._crossing, placed], []
        for each in unsettled:
            if max(each.stop, each.start + 1) > self.stop:
                self._crossing.append(each)
            else:
                text, rows = self._weight([each])
                self._text, self._rows = self._text + text, self._rows + rows

    def is_large_enough(self, smallest: int) -> bool:
        """Windows grow with the text before them, so a run reads at most a quarter too much."""
        text, rows = self._weight(self._crossing)
        text, rows, units = text + self._text, rows + self._rows, self._count - self._count_before
        wanted = min(max(smallest, self._text_before // 4, 1), WINDOW_BYTES)
        memory = max(rows / WINDOW_DOCUMENTS, units / WINDOW_UNITS)  # as a fraction of the bound
        # Units may be larger than usual, and then too few to give each file a turn.
        is_short = text < wanted or units < smallest // BLOCK_BYTES
        if (is_short and memory < 1) or units < min(MIN_UNITS, WINDOW_UNITS):
            return False
        # A short last window would be poorly shuffled, so it joins this one if memory allows.
        # What is left is not cut yet, and is taken to be like this window.
        with_rest = (END - self.start) / (self.stop - self.start)
        return text * (with_rest - 1) >= smallest or memory * with_rest > 1.25

    def end(self, stop: int) -> Window:
        window = Window(self.start, stop, tuple(self._units), tuple(self.opened), self._reach)
        self._text_before += self._text + self._weight(self._crossing)[0]
        self.start, self._count_before = stop, self._count
        self._units, self.opened = list(self._crossing), []
        self._text = self._rows = 0
        return window

    def _weight(self, units: list[Placed]) -> tuple[int, int]:
        """The bytes of text and the rows that these units have between `start` and `stop`."""
        text = rows = 0
        for placed in units:
            low, high = _overlap(placed, self.start, self.stop)
            text += placed.unit.text_bytes * (high - low) // _WHOLE_UNIT
            rows += placed.unit.rows * (high - low) // _WHOLE_UNIT
        return text, rows


def _overlap(placed: Placed, start: int, stop: int) -> tuple[int, int]:
    """That range of positions, as hashed positions within the unit."""
    width = max(placed.stop - placed.start, 1)  # a unit may be too small to have a width
    low, high = (min(max(edge - placed.start, 0), width) for edge in (start, stop))
    return low * _WHOLE_UNIT // width, high * _WHOLE_UNIT // width
