"""The order in which a source's units are read. Shard bytes depend on this.

Files are taken in a hashed order, in groups of `spread`, and the files of a group take turns in
proportion to their size. A file's units come in golden-ratio order, so any run of them is spread
evenly over a sorted file. The next unit comes from the part of which the least has been taken.

Each part is laid out from position 0 to `END`, in this order, with its units as wide as they are
large. The same range of positions therefore holds the same fraction of every part. A window would
meet only one or two units of a small part, so there the units lie in stacks: those of a stack all
have the same positions, and are together as wide as they are large.

The order follows from the listing, the seed, and the files' cuts and row groups.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from heapq import nlargest
from itertools import accumulate, count, islice, pairwise
from operator import itemgetter

from pipelines._read.bundles import Bundle
from pipelines._read.catalog import LEAST_SPREAD, Catalog
from pipelines._read.downloads import comes_by_range
from pipelines._read.unit import Unit
from pipelines._runtime.keys import salt_of

SPREAD = 32
OPEN_BYTES = 4 * 10**9  # the most that a part fetches to spread over more than `LEAST_SPREAD` files
# With this many units in golden-ratio order, each quarter of a file has about its share.
STACK_UNITS = 21
# For all parts together, since a window takes the whole of a stack into memory.
_MOST_STACKED_UNITS, _MOST_STACKED_ROWS = 128, 8 * 10**6
END = 1 << 62
_GOLDEN = 0x9E3779B97F4A7C15  # the golden ratio's fraction, in 64 bits

Cuts = Callable[[Bundle], Sequence[Unit]]  # gives a bundle's units, in the order of their rows
Sized = tuple[Unit, int]  # with its share of its bundle's stored bytes


@dataclass(frozen=True)
class FileGroup:
    """The files of one part that are drawn on at the same time."""

    bundles: tuple[Bundle, ...]
    size: int  # in stored bytes
    before: float  # the fraction of the part's stored bytes that earlier groups have


@dataclass(frozen=True)
class Placed:
    """A unit at its place in the order."""

    unit: Unit
    start: int  # its positions in its part
    stop: int
    covered: int  # every later unit starts at this position or after it; past `END` if none does
    size: int  # its share of its bundle's stored bytes; 1 for a generator's block
    reach: int  # the stored bytes of all parts that lie before `covered`


def spread_of(catalog: Catalog, part: int) -> int:
    spec = catalog.spec.parts[part]
    if spec.spread or spec.order == "listed":
        return spec.spread or 1

    def fitting(sizes: Iterable[float]) -> int:
        totals = accumulate(nlargest(SPREAD, sizes))
        return next((number for number, total in enumerate(totals) if total > OPEN_BYTES), SPREAD)

    files, options = catalog.listed(part), catalog.options[part]
    if not spec.repo or len(files) <= LEAST_SPREAD or fitting(f.size for f in files) == SPREAD:
        return SPREAD
    # What must be fetched as one: a row group where there are ranges, and else the file.
    group = layout.largest_group if (layout := catalog.typical_layout(part)) else math.inf
    pieces = (min(f.size, group) if comes_by_range(f, options) else f.size for f in files)
    return max(fitting(pieces), LEAST_SPREAD)


def groups_of(catalog: Catalog, part: int, *, spread: bool) -> Iterator[FileGroup]:
    """Without `spread`, each group is one bundle."""
    bundles = catalog.bundles(part)
    step = spread_of(catalog, part) if spread else 1
    before, size = 0, sum(bundle.size for bundle in bundles)
    for first in range(0, len(bundles), step):
        own = tuple(bundles[first : first + step])
        yield (group := FileGroup(own, sum(each.size for each in own), before / max(size, 1)))
        before += group.size


def open_local_files(catalog: Catalog, *, spread: bool) -> None:
    """Start to hash and cut those that are read first, which needs no worker and no network."""
    for part in range(len(catalog.spec.parts)) if catalog.is_local else ():
        for group in islice(groups_of(catalog, part, spread=spread), 1):
            catalog.start_cutting(group.bundles)


def in_order(
    catalog: Catalog, cuts: Cuts, *, spread: bool, stacked: bool = False
) -> Iterator[FileGroup | Placed]:
    """The source's units. Each group of files is given just before `cuts` is asked for it.

    So a caller can download and cut a group's files when they are reached, and no sooner.
    """
    if catalog.generated:
        for block in count():
            yield Placed(catalog.generated_unit(block), block, block + 1, block + 1, 1, block + 1)
    numbers = range(len(catalog.spec.parts))
    parts = [_Part(list(groups_of(catalog, number, spread=spread))) for number in numbers]
    while left := [part for part in parts if part.waiting or part.groups]:
        part = min(left, key=_Part.urgency)
        if not part.waiting:
            yield (group := part.groups[0])
            units = _taking_turns(catalog, group, cuts)
            is_small = 2 * part.size < catalog.size and catalog.order_salt(group.bundles[0].part)
            part.open(_stacks(units, len(parts)) if stacked and is_small else list(zip(units)))
            continue
        unit, size, start, stop = part.take()
        covered = min((each.position for each in parts if each.has_more), default=END + 1)
        reach = min(-(-covered * catalog.size // END), catalog.size)
        yield Placed(unit, start, stop, covered, size, reach)


def units_in_order(catalog: Catalog) -> Iterator[Unit]:
    """For a first look: one file at a time, each downloaded and cut when it is reached."""
    steps = in_order(catalog, catalog.units_of, spread=False)
    return (each.unit for each in steps if isinstance(each, Placed))


def first_units(catalog: Catalog) -> dict[Unit, int]:
    """Of each part that has any, with its size as in `Placed`. Downloads and cuts their files."""
    if catalog.generated:
        return {catalog.generated_unit(0): 1}
    firsts: dict[Unit, int] = {}
    for part in range(len(catalog.spec.parts)):
        groups = groups_of(catalog, part, spread=False)
        units = (each for own in groups for each in _taking_turns(catalog, own, catalog.units_of))
        firsts.update(islice(units, 1))
    return firsts


class _Part:
    """How far one part has been taken. Sizes are stored bytes."""

    def __init__(self, groups: Sequence[FileGroup]) -> None:
        self.groups = deque(groups)  # not opened yet
        # Of the open group: each unit with its size, and the bytes before and up to its stack.
        self.waiting: deque[tuple[Unit, int, int, int]] = deque()
        self.size, self._opened = sum(group.size for group in groups), 0
        self._has_begun = False

    @property
    def taken(self) -> int:
        return self.waiting[0][2] if self.waiting else self._opened

    @property
    def position(self) -> int:
        return self._position_of(self.taken)

    @property
    def has_more(self) -> bool:
        return bool(self.waiting) or self._opened < self.size

    def urgency(self) -> tuple[bool, Fraction]:
        """The least comes first. Every part gives one unit before any gives a second."""
        return self._has_begun, Fraction(self.taken, self.size or 1)

    def open(self, stacks: Sequence[Sequence[Sized]]) -> None:
        self._opened += self.groups.popleft().size
        # The files that have no rows come first.
        start = self._opened - sum(size for stack in stacks for _, size in stack)
        for stack in stacks:
            stop = start + sum(size for _, size in stack)
            self.waiting += ((unit, size, start, stop) for unit, size in stack)
            start = stop

    def take(self) -> tuple[Unit, int, int, int]:
        """The next unit, with its size and its positions."""
        unit, size, start, stop = self.waiting.popleft()
        self._has_begun = True
        return unit, size, self._position_of(start), self._position_of(stop)

    def _position_of(self, taken: int) -> int:
        return taken * END // (self.size or 1)


def _stacks(units: Sequence[Sized], parts: int) -> list[Sequence[Sized]]:
    """Runs of about one length. A part of few units is a single one."""
    least = max(min(STACK_UNITS, _MOST_STACKED_UNITS // parts), 1)
    rows = sum(unit.rows for unit, _ in units)
    stacks = max(len(units) // least, rows * parts // _MOST_STACKED_ROWS + 1)
    edges = pairwise(len(units) * number // stacks for number in range(stacks + 1))
    return [units[first:stop] for first, stop in edges]


def _taking_turns(catalog: Catalog, group: FileGroup, cuts: Cuts) -> list[Sized]:
    """The group's units, each with its size. Every bundle's are spread evenly among the others."""
    timed = []
    for number, bundle in enumerate(group.bundles):
        units = cuts(bundle)
        if salt := catalog.order_salt(bundle.part):
            units = _in_golden_order(units, salt_of(salt, bundle.number))
        texts = [0, *accumulate(unit.text_bytes or 1 for unit in units)]
        edges = pairwise(bundle.size * text // (texts[-1] or 1) for text in texts)
        # Bundles of one size would otherwise all have their turns at the same time.
        delay = Fraction(2 * number + 1, 2 * len(group.bundles))
        for turn, (unit, (start, stop)) in enumerate(zip(units, edges, strict=True)):
            timed.append(((turn + delay) / len(units), unit, stop - start))
    return [(unit, size) for _, unit, size in sorted(timed, key=itemgetter(0))]


def _in_golden_order(units: Sequence[Unit], salt: int) -> list[Unit]:
    """Turn n takes the unit at the rank that n times the golden ratio has among all the turns."""
    turns = sorted(range(len(units)), key=lambda turn: (salt + turn * _GOLDEN) % 2**64)
    return [unit for _, unit in sorted(zip(turns, units, strict=True), key=itemgetter(0))]
