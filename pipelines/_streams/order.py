"""The order in which a source's units are read. Shard bytes depend on this.

Files are taken in a hashed order, in groups of `spread`, and the files of a group take turns in
proportion to their size. A file's units come in golden-ratio order, so any run of them is spread
evenly over a sorted file. The next unit comes from the part of which the least has been taken.

Each part is laid out from position 0 to `END`, in this order, with its units as wide as they are
large. The same range of positions therefore holds the same fraction of every part.

Nothing here reads a file. The order follows from the listing, the seed and the files' cuts.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate, count, islice, pairwise
from operator import itemgetter

from pipelines._read.bundles import Bundle
from pipelines._read.catalog import Catalog
from pipelines._read.unit import Unit
from pipelines._recipe.model import Part
from pipelines._runtime.keys import salt_of
from pipelines._storage.files import File

SPREAD = 8
OPEN_BYTES = 4 * 10**9  # the most that a part downloads to spread over, unless the recipe says more
END = 1 << 62
_GOLDEN = 0x9E3779B97F4A7C15  # the golden ratio's fraction, in 64 bits

Cuts = Callable[[Bundle], Sequence[Unit]]  # gives a bundle's units, in the order of their rows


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
    reach: int  # the sizes of all units up to and including this one


def spread_of(part: Part, files: Sequence[File]) -> int:
    if part.spread or part.order == "listed":
        return part.spread or 1
    largest = sorted((file.size for file in files if file.repo), reverse=True)[:SPREAD]
    fitting = sum(total <= OPEN_BYTES for total in accumulate(largest))
    return SPREAD if fitting == len(largest) else max(fitting, 1)


def groups_of(catalog: Catalog, part: int, *, spread: bool) -> Iterator[FileGroup]:
    """Without `spread`, each group is one bundle."""
    bundles = catalog.bundles(part)
    step = spread_of(catalog.spec.parts[part], catalog.listed(part)) if spread else 1
    before, size = 0, sum(bundle.size for bundle in bundles)
    for first in range(0, len(bundles), step):
        own = tuple(bundles[first : first + step])
        yield (group := FileGroup(own, sum(each.size for each in own), before / max(size, 1)))
        before += group.size


def in_order(catalog: Catalog, cuts: Cuts, *, spread: bool) -> Iterator[FileGroup | Placed]:
    """The source's units. Each group of files is given just before `cuts` is asked for it.

    So a caller can download and cut a group's files when they are reached, and no sooner.
    """
    if catalog.generated:
        for block in count():
            yield Placed(catalog.generated_unit(block), block, block + 1, block + 1, 1, block + 1)
    numbers = range(len(catalog.spec.parts))
    parts, reach = [_Part(list(groups_of(catalog, n, spread=spread))) for n in numbers], 0
    while left := [part for part in parts if part.waiting or part.groups]:
        part = min(left, key=_Part.urgency)
        if not part.waiting:
            yield (group := part.groups[0])
            part.open(_taking_turns(catalog, group, cuts))
            continue
        start = part.position
        unit, size = part.take()
        covered = min((each.position for each in parts if each.has_more), default=END + 1)
        reach += size
        yield Placed(unit, start, part.position, covered, size, reach)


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
        self.waiting: deque[tuple[Unit, int]] = deque()  # of the open group, each with its size
        self._size = self._unopened = sum(group.size for group in groups)
        self._taken, self._has_begun = 0, False

    @property
    def position(self) -> int:
        return self._taken * END // (self._size or 1)

    @property
    def has_more(self) -> bool:
        return bool(self.waiting or self._unopened)

    def urgency(self) -> tuple[bool, Fraction]:
        """The least comes first. Every part gives one unit before any gives a second."""
        return self._has_begun, Fraction(self._taken, self._size or 1)

    def open(self, units: Sequence[tuple[Unit, int]]) -> None:
        group = self.groups.popleft()
        self.waiting += units
        self._unopened -= group.size
        self._taken += group.size - sum(size for _, size in units)  # the files that have no rows

    def take(self) -> tuple[Unit, int]:
        unit, size = self.waiting.popleft()
        self._taken, self._has_begun = self._taken + size, True
        return unit, size


def _taking_turns(catalog: Catalog, group: FileGroup, cuts: Cuts) -> list[tuple[Unit, int]]:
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
