"""Run the stages in waves until each source covers its need, and read little more than that.

Each wave is sized from the yield so far. It takes the files that have arrived, and the downloads
go on beside it. A wave may overshoot, so a unit that fails stops the run only once it is sure to
be needed: otherwise the outcome would depend on what happened to be cached.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

from pipelines._errors import CleanmixError
from pipelines._runtime.progress import Bar, progress
from pipelines._runtime.tasks import Workers
from pipelines._select.fates import Sieve, Tally, tally_of, total
from pipelines._stages.stage import Gate, Stage, UnitColumns, UnitTask
from pipelines._stages.tokens import TOKENS
from pipelines._storage.files import File
from pipelines._units.formats.reader import BLOCK_BYTES
from pipelines._units.order import Units
from pipelines._units.unit import Catalog, Unit

_MARGIN = 1.02
_MOST_GROWTH = 16
_MOST_BARREN_BLOCKS = 64
# How far a source's downloads may run ahead when they are deleted to save disk.
AHEAD_BYTES = 1 << 30

Measure = Callable[[Tally], int]  # what a need is counted in, such as tokens or words


class Supply:
    """The longest prefix of a source's units that is both finished and wanted."""

    def __init__(self, catalog: Catalog, sieve: Sieve) -> None:
        self.name, self.catalog, self.sieve = catalog.name, catalog, sieve
        self.units = Units(catalog)
        self.finished: list[Unit] = []
        self.tallies: list[Tally] = []

    def add_gate(self, gate: Gate) -> None:
        self.sieve = replace(self.sieve, gates=(*self.sieve.gates, gate))
        self.tallies = [self._tally(self.sieve.columns(unit)) for unit in self.finished]

    def advance(self, need: float, measure: Measure) -> bool:
        """Take in units from the cache until they cover `need`. False if work comes first."""
        have = sum(map(measure, self.tallies))
        while have < need or len(self.finished) < self.units.least:
            if not self.units.is_known(len(self.finished)):
                return False
            if (unit := self.units.get(len(self.finished))) is None:
                break
            if (columns := self.sieve.columns(unit)).missing():
                return False
            self.finished.append(unit)
            self.tallies.append(self._tally(columns))
            have += measure(self.tallies[-1])
        return True

    def intake(self, need: float, measure: Measure) -> "Intake":
        """The fewest units that cover `need` and make a fair sample, or else all there are.

        It does not depend on how much more happens to be finished.
        """
        have = 0
        for taken, tally in enumerate(self.tallies, 1):
            have += measure(tally)
            if have >= need and taken >= self.units.least:
                return Intake(self, taken, self.units.is_whole(taken))
        return Intake(self, len(self.tallies), complete=True)

    def _tally(self, columns: UnitColumns) -> Tally:
        return tally_of(columns, self.sieve.fates(columns))


@dataclass(frozen=True)
class Intake:
    """The first `count` units of a source, which a mix or a scan rests on."""

    supply: Supply
    count: int
    complete: bool  # whether they are all of the source

    @property
    def units(self) -> list[Unit]:
        return self.supply.finished[: self.count]

    @property
    def tally(self) -> Tally:
        return total(self.supply.tallies[: self.count])

    @property
    def local_files(self) -> list[File]:
        """Those whose content decides the units, by name."""
        opened = self.supply.units.opened(None if self.complete else self.count)
        return sorted({f for f in opened if f.repo is None and f.size}, key=lambda f: f.name)

    def joined(self, other: "Intake | None") -> "Intake":
        return max(other or self, self, key=lambda each: (each.count, each.complete))


class Waves:
    """`whole_waves` waits for all of a wave's files, for a cluster where a launch is dear.

    `done` counts the units that each stage has worked on.
    """

    def __init__(
        self, workers: Workers, *, whole_waves: bool = False, delete_downloads: bool = False
    ) -> None:
        self.done = Counter[str]()
        self._workers, self._whole_waves, self._delete = workers, whole_waves, delete_downloads
        self._failed: dict[tuple[str, str], CleanmixError] = {}  # by source and unit
        self._supplies: list[Supply] = []

    def start(self, supplies: Iterable[Supply]) -> None:
        """Start the workers and hash the first local files, while the index is being built."""
        self._supplies += supplies
        modules = ["pipelines._units.blocks", "decontam._scan.index"]
        self._workers.start(modules, partial(_warm_up, self._supplies[0].sieve.stages))
        for supply in self._supplies:
            if supply.units.is_local:
                supply.units.expect(_first_reach(supply.units))

    def cover(self, needs: Mapping[Supply, float], measure: Measure) -> dict[str, Intake]:
        """Work until each source has its need or has run out, and give the units that do it."""
        short = list(needs)
        tokenizing = any(stage.name == TOKENS for each in needs for stage in each.sieve.stages)
        with progress("Scanning and tokenizing units" if tokenizing else "Scanning units") as bar:
            while short := [each for each in short if not each.advance(needs[each], measure)]:
                self._discard_finished()
                self._run_wave({s: self._target(s, needs[s], measure) for s in short}, bar)
        return {supply.name: supply.intake(need, measure) for supply, need in needs.items()}

    def _target(self, supply: Supply, need: float, measure: Measure) -> float:
        """How far into the source this wave should reach."""
        reach = supply.finished[-1].reach if supply.finished else 0
        recent = supply.tallies[-_MOST_BARREN_BLOCKS:]
        is_barren = reach >= _MOST_BARREN_BLOCKS and not any(map(measure, recent))
        if supply.catalog.generated and is_barren:
            raise CleanmixError(
                f"sources.{supply.name}: the generator's last {len(recent)} blocks gave nothing "
                f"to keep. {total(recent).explain()} "
                "A generator must go on giving new, clean texts."
            )
        have = sum(map(measure, supply.tallies))
        growth = min(need / have * _MARGIN, _MOST_GROWTH) if have else 2
        target = math.inf if need == math.inf else reach * growth
        return min(target, reach + AHEAD_BYTES) if self._delete else target

    def _run_wave(self, targets: Mapping[Supply, float], bar: Bar) -> None:
        for supply, target in targets.items():
            first_reach = 0 if supply.finished else _first_reach(supply.units)
            supply.units.expect(max(target, first_reach))
        # By their results, so that a unit which two sources share is worked on once.
        tasks: dict[object, UnitTask] = {}
        certain = set()
        for supply, target in targets.items():
            for number, task in self._unfinished(supply, target, tasks):
                tasks[task.entries] = task
                if _is_certain(supply.units, number, target):
                    certain.add(task.entries)

        def done(task: UnitTask, failure: CleanmixError | None) -> None:
            if failure and task.entries in certain:
                raise failure
            if failure:
                self._failed[task.unit.source, task.unit.key] = failure
            else:
                for kind, key in task.entries:
                    task.cache.trust(kind, key)
                    self.done[kind] += 1
            bar.advance()

        bar.set_total(bar.total + len(tasks))
        self._workers.submit(in_file_order(tasks.values()), done)
        self._workers.wait()

    def _unfinished(
        self, supply: Supply, target: float, busy: Mapping[object, UnitTask]
    ) -> Iterator[tuple[int, UnitTask]]:
        """The source's units up to `target` that need work, waiting for a download only if idle."""
        units, first = supply.units, len(supply.finished)
        for number in count(first):
            patient = self._whole_waves or not busy or units.is_local
            try:
                unit = units.get(number) if patient or units.is_known(number) else None
                if unit is None:
                    return
                if failure := self._failed.get((unit.source, unit.key)):
                    raise failure
                if stages := supply.sieve.columns(unit).missing():
                    if not (patient or supply.catalog.is_fetched(unit)):
                        return
                    supply.catalog.fetch(unit)
                    yield number, UnitTask(unit, stages, supply.sieve.cache)
            except CleanmixError:
                if number == first or _is_certain(units, number, target):
                    raise
                return
            if unit.reach >= target and number + 1 >= units.least:
                return

    def _discard_finished(self) -> None:
        if not self._delete:
            return
        needed = {file for s in self._supplies for file in s.units.needed_after(len(s.finished))}
        for supply in self._supplies:
            for file in set(supply.units.opened()) - needed:
                supply.catalog.files.discard(file)


def in_file_order(tasks: Iterable[UnitTask]) -> list[UnitTask]:
    """A compressed file can only be read forwards."""
    return sorted(tasks, key=lambda task: (task.unit.source, task.unit.file, task.unit.first_row))


def _warm_up(stages: Iterable[Stage]) -> None:
    for stage in stages:
        stage.warm_up()


def _is_certain(units: Units, number: int, target: float) -> bool:
    """Whether the unit is needed however much those before it yield."""
    return number < units.least or target == math.inf


def _first_reach(units: Units) -> int:
    """A low guess at the stored bytes of a fair sample, so that small files arrive side by side."""
    return (units.least - 1) * min(units.smallest_file, BLOCK_BYTES // 4)
