"""What has been read of a source, and the part of that on which a result rests.

Work past a need stays in the cache and out of the shards and the report, so timing changes nothing.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

from decontam._for_pipelines import Mask
from pipelines._runtime.keys import salt_of
from pipelines._select.fates import Sieve, Tally, tally_of, total
from pipelines._stages.scan import HITS
from pipelines._stages.stage import Gate, UnitColumns
from pipelines._storage.files import File
from pipelines._units.line import Interval, Leg, documents_within, lies_within
from pipelines._units.order import Units
from pipelines._units.unit import Unit

Measure = Callable[[Tally], int]  # what a need is counted in, such as tokens or words


class Supply:
    """The longest prefix of a source's units that is both finished and wanted."""

    def __init__(self, units: Units, sieve: Sieve) -> None:
        self.units, self.sieve = units, sieve
        self.name, self.catalog = units.catalog.name, units.catalog
        self.finished: list[Unit] = []
        self.tallies: list[Tally] = []  # of each finished unit
        self.yields: list[Tally] = []  # of the documents in each finished leg

    @property
    def reach(self) -> int:
        return self.finished[-1].reach if self.finished else 0

    def add_gate(self, gate: Gate, changed: Collection[int] | None = None) -> None:
        """`changed` are the finished units of which it rejects any, if that is known."""
        self.sieve = replace(self.sieve, gates=(*self.sieve.gates, gate))
        self.recount(range(len(self.finished)) if changed is None else changed)

    def recount(self, changed: Collection[int]) -> None:
        for number in changed:
            self.tallies[number] = self._tally(self.sieve.columns(self.finished[number]))
        for at, leg in enumerate(self.units.legs[: len(self.yields)]):
            if any(number in changed for number in leg.units):
                self.yields[at] = self._yield(leg)

    def advance(self, need: float, measure: Measure) -> bool:
        """Take in units from the cache until their legs cover `need`. False if work comes first."""
        have, has_run_out = sum(map(measure, self.yields)), False
        while have < need or not self.yields:
            legs, count = self.units.legs, len(self.finished)
            if len(legs) > len(self.yields) and legs[len(self.yields)].count <= count:
                self.yields.append(self._yield(legs[len(self.yields)]))
                have += measure(self.yields[-1])
            elif has_run_out:
                break
            elif not self.units.is_known(count):
                return False
            elif (unit := self.units.get(count)) is None:
                has_run_out = True
            elif (columns := self.sieve.columns(unit)).missing():
                return False
            else:
                self.finished.append(unit)
                self.tallies.append(self._tally(columns))
        return True

    def intake(self, need: float, measure: Measure) -> "Intake":
        """The fewest legs that cover `need`, or else all that are finished."""
        have = 0
        for legs, own in enumerate(self.yields, 1):
            if (have := have + measure(own)) >= need:
                return self.first_legs(legs)
        return self.first_legs(len(self.yields))

    def first_legs(self, legs: int) -> "Intake":
        return Intake(self, legs, self.tallies[: self.units.legs[legs - 1].count])

    def kept(self, columns: UnitColumns, interval: Interval) -> Mask:
        """Which of a unit's documents lie in this interval and pass every gate."""
        return self.sieve.fates(columns).kept & self._within(columns, interval)

    def _within(self, columns: UnitColumns, interval: Interval) -> Mask:
        """Which of a unit's documents lie in this interval of the source's line."""
        unit = columns.unit
        salt = salt_of("place", self.catalog.seed, self.name, unit.part, unit.file_number)
        return documents_within(unit, columns[HITS]["rows"], interval, salt)

    def _tally(self, columns: UnitColumns) -> Tally:
        return tally_of(columns, self.sieve.fates(columns))

    def _yield(self, leg: Leg) -> Tally:
        return total(self._tally_within(number, leg.interval) for number in leg.units)

    def _tally_within(self, number: int, interval: Interval) -> Tally:
        if lies_within(self.finished[number], interval):
            return self.tallies[number]
        columns = self.sieve.columns(self.finished[number])
        return tally_of(columns, self.sieve.fates(columns).among(self._within(columns, interval)))


@dataclass(frozen=True)
class Intake:
    """The units of a source's first `legs` legs, which a mix or a scan rests on."""

    supply: Supply
    legs: int
    tallies: list[Tally]  # as they stood, since a later mix may find duplicates in the same units
    # What was read of the same source in another order, to choose validation documents.
    besides: "Intake | None" = None

    @property
    def last(self) -> Leg:
        return self.supply.units.legs[self.legs - 1]

    @property
    def interval(self) -> Interval:
        return Interval(0, self.last.interval.stop)

    @property
    def complete(self) -> bool:
        return self.last.is_last or bool(self.besides and self.besides.complete)

    @property
    def units(self) -> list[Unit]:
        return [unit for unit, _ in self._tallied()]

    @property
    def tally(self) -> Tally:
        return total(tally for _, tally in self._tallied())

    @property
    def local_files(self) -> list[File]:
        """Those whose content decides the units, by name."""
        opened = self.supply.units.opened(None if self.last.is_last else self.last.count)
        opened += self.besides.local_files if self.besides else ()
        local = {file.name: file for file in opened if file.repo is None and file.size}
        return [local[name] for name in sorted(local)]

    def first(self, need: float, measure: Measure) -> "Intake":
        return self.supply.first_legs(min(self.legs, self.supply.intake(need, measure).legs))

    def joined(self, earlier: "Intake | None") -> "Intake":
        if earlier is None or earlier.supply is not self.supply:
            return replace(self, besides=earlier)
        return replace(max(self, earlier, key=lambda each: each.legs), besides=earlier.besides)

    def _tallied(self) -> Iterator[tuple[Unit, Tally]]:
        units = self.supply.finished[: self.last.count]
        yield from zip(units, self.tallies, strict=True)
        if self.besides:
            seen = {unit.identity for unit in units}
            yield from (each for each in self.besides._tallied() if each[0].identity not in seen)
