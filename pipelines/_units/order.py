"""A source's units in their seeded order, found a few files at a time so that few are downloaded.

Files are taken in a hashed order, `spread` of them at a time, and those take turns in proportion
to their size. A file's blocks come in golden-ratio order, so any run of them is spread evenly over
a sorted file. The next unit comes from the part of which the smallest share has been taken.
Shard bytes depend on this.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import accumulate, pairwise
from operator import attrgetter

from pipelines._errors import about
from pipelines._recipe.model import Part
from pipelines._recipe.read_options import ReadOptions
from pipelines._runtime.keys import salt_of
from pipelines._storage.files import File
from pipelines._units import line
from pipelines._units.bundles import Bundle
from pipelines._units.formats.reader import BLOCK_BYTES
from pipelines._units.line import END, MIN_UNITS, Leg, Legs
from pipelines._units.unit import Catalog, Unit

SPREAD = 8
OPEN_BYTES = 4 * 10**9  # the most that a part downloads to spread over, unless the recipe says more

_GOLDEN = 0x9E3779B97F4A7C15  # the golden ratio's fraction, in 64 bits


@dataclass(frozen=True)
class Purpose:
    """Why a source is read, which decides how much is paid for a fair sample."""

    spreads: bool  # over several files at a time
    in_windows: bool  # if not, reading may stop after any unit


MIX = Purpose(spreads=True, in_windows=True)
PILOT = Purpose(spreads=False, in_windows=True)
SURVEY = Purpose(spreads=True, in_windows=False)
GLANCE = Purpose(spreads=False, in_windows=False)


def spread_of(part: Part, files: Sequence[File]) -> int:
    if part.spread or part.order == "listed":
        return part.spread or 1
    largest = sorted((file.size for file in files if file.repo), reverse=True)[:SPREAD]
    fitting = sum(total <= OPEN_BYTES for total in accumulate(largest))
    return SPREAD if fitting == len(largest) else max(fitting, 1)


def is_narrowed(part: Part, files: Sequence[File]) -> bool:
    """Whether it is `OPEN_BYTES` that keeps the part from drawing on more files."""
    return (
        not part.spread
        and part.order != "listed"
        and spread_of(part, files) < min(SPREAD, len(files))
    )


class _Part:
    """How far one part has been taken."""

    def __init__(self, catalog: Catalog, number: int, purpose: Purpose) -> None:
        self.number, self.reading, self._catalog = number, catalog.reading(number), catalog
        bundles, spec = catalog.bundles(number), catalog.spec.parts[number]
        spread = spread_of(spec, catalog.listed(number)) if purpose.spreads else 1
        # A hand is a set of bundles that are open at the same time, and take turns.
        self.hands = [bundles[at : at + spread] for at in range(0, len(bundles), spread)]
        self.unopened = deque(self.hands)
        self.waiting: deque[Unit] = deque()  # of the open hand
        self.size = self._unopened_size = sum(bundle.size for bundle in bundles)
        self.taken = 0
        self.units = 0

    @property
    def place(self) -> int:
        return self.taken * END // (self.size or 1)

    @property
    def has_more(self) -> bool:
        return bool(self.waiting or self._unopened_size)

    def rank(self) -> tuple[bool, Fraction]:
        return self.units > 0, Fraction(self.taken, self.size or 1)

    def open_next(self) -> None:
        hand, turns = self.unopened[0], []
        for seat, bundle in enumerate(hand):
            units = self._ordered(bundle, self._catalog.units_of(self.number, bundle))
            weights = [0, *accumulate(unit.text_bytes or 1 for unit in units)]
            edges = pairwise(bundle.size * weight // weights[-1] for weight in weights if units)
            phase = Fraction(2 * seat + 1, 2 * len(hand))
            for turn, (unit, (start, stop)) in enumerate(zip(units, edges, strict=True)):
                turns.append(((turn + phase) / len(units), replace(unit, size=stop - start)))
        self.waiting += (unit for _, unit in sorted(turns, key=lambda each: each[0]))
        size = sum(bundle.size for bundle in self.unopened.popleft())
        self.taken += size - sum(unit.size for unit in self.waiting)  # files with no rows
        self._unopened_size -= size

    def _ordered(self, bundle: Bundle, units: list[Unit]) -> list[Unit]:
        if (salt := self._catalog.order_salt(self.number)) is None:
            return units
        first = salt_of(salt, bundle.number)
        # Turn n takes the unit at the place that n times the golden ratio has among all the turns.
        turns = sorted(range(len(units)), key=lambda turn: (first + turn * _GOLDEN) % 2**64)
        return [unit for _, unit in sorted(zip(turns, units, strict=True))]


class Units:
    def __init__(
        self, catalog: Catalog, purpose: Purpose = GLANCE, only_part: int | None = None
    ) -> None:
        self.catalog, self._files, spec = catalog, catalog.files, catalog.spec
        self.purpose = purpose
        parts = range(len(spec.parts)) if only_part is None else [only_part]
        self._parts = [_Part(catalog, number, self.purpose) for number in parts]
        self._units: list[Unit] = []
        self._opened: list[tuple[int, File]] = []  # each with the number of units before it
        self._last: int | None = None
        self.size = None if catalog.generated else sum(part.size for part in self._parts)
        self.is_local = not any(part.repo for part in spec.parts)
        self.least = max(MIN_UNITS, len(self._parts))  # the fewest units that make a fair sample
        has_floor = self.purpose == MIX and not catalog.generated
        self._smallest = line.SMALLEST_WINDOW_BYTES if has_floor else 0
        self._legs = Legs(self.least, self._smallest if self.purpose.in_windows else None)

    def __iter__(self) -> Iterator[Unit]:
        number = 0
        while unit := self.get(number):
            yield unit
            number += 1

    @property
    def legs(self) -> Sequence[Leg]:
        """Those that end within the units found so far."""
        return self._legs.ended

    def get(self, number: int) -> Unit | None:
        """Waits for the unit's file to be downloaded and cut, if that was never done."""
        self._extend(number, wait=True)
        return self._units[number] if number < len(self._units) else None

    def is_known(self, number: int) -> bool:
        """Whether `get` would answer at once."""
        return self._extend(number, wait=False)

    def is_whole(self, count: int) -> bool:
        """Whether the first `count` units are sure to be all, without opening another file."""
        return self._last == count

    def ends_leg(self, number: int) -> bool:
        at = bisect_left(self.legs, number + 1, key=attrgetter("count"))
        return at < len(self.legs) and self.legs[at].count == number + 1

    def opened(self, count: int | None = None) -> list[File]:
        """The files that decide the first `count` units, or all units. Some may give none."""
        return [file for before, file in self._opened if count is None or before < count]

    def needed_after(self, count: int) -> set[File]:
        """The opened files that have units beyond the first `count`."""
        later = (*self._units[count:], *(unit for part in self._parts for unit in part.waiting))
        return {block.file for unit in later for block in unit.blocks}

    def expect(self, reach: float) -> None:
        """Start on the files that the units up to `reach` will come from."""
        for bundle, reading in self.upcoming(reach):
            self._files.prepare(bundle.files, reading)

    def upcoming(self, reach: float) -> Iterator[tuple[Bundle, ReadOptions]]:
        """The bundles not opened yet that the units up to `reach` will come from."""
        for part in self._parts:
            wanted = min(reach / (self.size or 1), 1) * part.size
            covered = part.taken + sum(unit.size for unit in part.waiting)
            for hand in part.unopened:
                if covered > wanted:
                    break
                yield from ((bundle, part.reading) for bundle in hand)
                covered += sum(bundle.size for bundle in hand)

    def sure_reach(self, leg: int) -> float:
        """A low guess at the stored bytes up to that leg's end, so that files come together."""
        if leg < len(self.legs):
            return 0
        if not self._units:
            sizes = (b.size for part in self._parts for hand in part.hands for b in hand)
            return (self.least - 1) * min(min(sizes, default=0), BLOCK_BYTES // 4)
        start = self._units[self.legs[-1].count - 1].reach if self.legs else 0
        share = self._legs.fullness if self.purpose == MIX else 0
        return start + 0.9 * (self._units[-1].reach - start) / share if share else 0

    def likely_span(self, start: float, stop: float, like: Unit) -> tuple[float, float]:
        """A span of the source's stored bytes, widened to the legs that a run would read.

        The legs are guessed by taking every unit to be `like` the given one.
        """
        stop = max(stop, self.least * like.size)
        if self.size is None or self.purpose != MIX:
            return start, min(stop, self.size or stop)
        text = self.size * like.text_bytes / max(like.size, 1)
        ends = [share * self.size for share in line.likely_ends(text, self._smallest)]
        before = max((end for end in ends[:-1] if end <= start), default=0)
        return before, min((end for end in ends if end >= stop), default=self.size)

    def likely_files(self, start: float, stop: float) -> int:
        """How many files the units between these stored bytes come from."""
        count = 0
        for part in self._parts:
            share = part.size / (self.size or 1)
            edges = accumulate((sum(b.size for b in hand) for hand in part.hands), initial=0)
            for hand, (first, end) in zip(part.hands, pairwise(edges), strict=True):
                if first < stop * share and start * share < end:
                    count += sum(bool(file.size) for bundle in hand for file in bundle.files)
        return count

    def _extend(self, number: int, wait: bool) -> bool:
        while number >= len(self._units):
            if self.catalog.generated:
                self._append(self.catalog.generated_unit(len(self._units)), None)
            elif (part := self._next_part()) is None:
                self._legs.finish()
                break
            elif part.waiting:
                self._take(part)
            elif not self._open(part, wait):
                return False
        return True

    def _next_part(self) -> _Part | None:
        left = (part for part in self._parts if part.waiting or part.unopened)
        return min(left, key=_Part.rank, default=None)

    def _open(self, part: _Part, wait: bool) -> bool:
        hand, reading = part.unopened[0], part.reading
        uncut = [each for each in hand if not self._files.is_cut(each.files, reading)]
        if uncut and not wait:
            return False
        with about(f"sources.{self.catalog.name}"):
            for future in [self._files.prepare(each.files, reading) for each in uncut]:
                future.result()
        part.open_next()
        self._opened += ((len(self._units), file) for each in hand for file in each.files)
        return True

    def _take(self, part: _Part) -> None:
        unit, start = part.waiting.popleft(), part.place
        part.taken += unit.size
        part.units += 1
        if not any(each.has_more for each in self._parts):
            self._last = len(self._units) + 1
        self._append(unit, (start, part.place))

    def _append(self, unit: Unit, interval: tuple[int, int] | None) -> None:
        """Without an interval, the unit lies alone after the one before it."""
        number = len(self._units)
        start, stop = interval or (number, number + 1)
        reach = unit.size + (self._units[-1].reach if self._units else 0)
        self._units.append(replace(unit, reach=reach, start=start, stop=stop))
        if self.is_whole(number + 1):
            place = END + 1
        else:
            place = min(p.place for p in self._parts if p.has_more) if interval else stop
        self._legs.add(self._units[-1], place, must_end=self._would_download())

    def _would_download(self) -> bool:
        """A pilot's window ends before another file from the Hub, which it may not need."""
        part = self._next_part() if self.purpose == PILOT else None
        return bool(part and not part.waiting and self.catalog.spec.parts[part.number].repo)
