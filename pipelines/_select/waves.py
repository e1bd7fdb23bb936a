"""Run the stages in waves until each source covers its need, and read little more than that.

Each wave is sized from the yield so far. It takes the files that have arrived, and the downloads
go on beside it. A wave may overshoot, so a unit that fails stops the run only once it is sure to
be needed: otherwise the outcome would depend on what happened to be cached.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, groupby

from pipelines._errors import CleanmixError
from pipelines._runtime.progress import Bar, progress
from pipelines._runtime.tasks import READING_MODULES, Warm, Workers
from pipelines._select.fates import total
from pipelines._select.supply import Intake, Measure, Supply
from pipelines._stages.scan import INDEX, Evals, IndexTask, load_kernels
from pipelines._stages.stage import Stage, UnitTask
from pipelines._stages.tokens import TOKENS

# A wave aims a little past its need, or short of it if it then goes on to a window's end.
_MARGIN, _WINDOW_MARGIN = 1.02, 0.95
_MOST_GROWTH = 16
_MOST_BARREN_BLOCKS = 64
# How far a source's downloads may run ahead when they are deleted to save disk.
AHEAD_BYTES = 1 << 30
# Each worker that reads a compressed file starts at its beginning. So where they are many, one
# takes several of its units.
_FEW_WORKERS, _UNITS_A_PASS = 4, 8


@dataclass(frozen=True)
class Errand:
    """Units of one file that one worker takes in turn."""

    tasks: tuple[UnitTask, ...]

    @property
    def label(self) -> str:
        return self.tasks[0].label

    def run(self) -> list[CleanmixError | None]:
        return [task.run() for task in self.tasks]


class Waves:
    """`whole_waves` waits for all of a wave's files, for a cluster where a launch is dear.

    `done` counts the units that each stage has worked on.
    """

    def __init__(
        self, workers: Workers, *, whole_waves: bool = False, delete_downloads: bool = False
    ) -> None:
        self.done = Counter[str]()
        self._workers, self._whole_waves, self._delete = workers, whole_waves, delete_downloads
        self._ahead = AHEAD_BYTES if delete_downloads else math.inf
        self._failed: dict[tuple[str, str], CleanmixError] = {}  # by source and unit
        self._supplies: list[Supply] = []

    def start(
        self, supplies: Iterable[Supply], evals: Evals, meanwhile: Warm = lambda: None
    ) -> None:
        """Beside `meanwhile`, workers start, one builds the index, and local files are hashed."""
        self._supplies += supplies
        stages = self._supplies[0].sieve.stages
        self._workers.start(READING_MODULES)
        task = None
        if evals.lacks_index() and not self._whole_waves:
            self._workers.warm(partial(load_kernels, evals.rules.words))
            task = evals.index_task()
        with progress(IndexTask.label, int(bool(task))) as bar:
            self._workers.submit([task] if task else [], lambda *_: bar.advance())
            self._workers.warm(partial(_warm_up, stages))
            for supply in self._supplies:
                if supply.units.is_local:
                    supply.units.expect(supply.units.sure_reach(0))
            meanwhile()
            self._workers.wait()
        if task:
            task.cache.trust(INDEX, task.key)
        evals.build_index()  # for a cluster, where it is not worth a job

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
        reach, recent = supply.reach, supply.tallies[-_MOST_BARREN_BLOCKS:]
        is_barren = reach >= _MOST_BARREN_BLOCKS and not any(map(measure, recent))
        if supply.catalog.generated and is_barren:
            raise CleanmixError(
                f"sources.{supply.name}: the generator's last {len(recent)} blocks gave nothing "
                f"to keep. {total(recent).explain()} "
                "A generator must go on giving new, clean texts."
            )
        have = sum(map(measure, supply.tallies))
        in_windows = supply.units.purpose.in_windows
        margin, blind = (_WINDOW_MARGIN, 1) if in_windows else (_MARGIN, 2)
        growth = min(need / have * margin, _MOST_GROWTH) if have else blind
        target = math.inf if need == math.inf else reach * growth
        return min(target, reach + self._ahead)

    def _run_wave(self, targets: Mapping[Supply, float], bar: Bar) -> None:
        for supply, target in targets.items():
            sure = supply.units.sure_reach(len(supply.yields))
            supply.units.expect(max(target, min(sure, supply.reach + self._ahead)))
        # By their results, so that a unit which two sources share is worked on once.
        tasks: dict[object, UnitTask] = {}
        certain = set()
        for supply, target in targets.items():
            for number, task in self._unfinished(supply, target, tasks):
                tasks[task.entries] = task
                if _is_certain(supply, number, target):
                    certain.add(task.entries)

        def done(errand: Errand, failures: Sequence[CleanmixError | None]) -> None:
            for task, failure in zip(errand.tasks, failures, strict=True):
                if failure and task.entries in certain:
                    raise failure
                if failure:
                    self._failed[task.unit.source, task.unit.key] = failure
                for kind, key in () if failure else task.entries:
                    task.cache.trust(kind, key)
                    self.done[kind] += 1
                bar.advance()

        bar.set_total(bar.total + len(tasks))
        self._workers.submit(list(_errands(tasks.values(), self._workers.count)), done)
        self._workers.wait()

    def _unfinished(
        self, supply: Supply, target: float, busy: Mapping[object, UnitTask]
    ) -> Iterator[tuple[int, UnitTask]]:
        """The source's units up to `target` that need work, waiting for a download only if idle."""
        units, first, reach = supply.units, len(supply.finished), supply.reach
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
                if number == first or _is_certain(supply, number, target):
                    raise
                return
            is_far_ahead = unit.reach > reach + self._ahead
            if unit.reach >= target and (is_far_ahead or units.ends_leg(number)):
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


def _errands(tasks: Iterable[UnitTask], workers: int) -> Iterator[Errand]:
    for (_, file), same in groupby(in_file_order(tasks), lambda t: (t.unit.source, t.unit.file)):
        own = tuple(same)
        packed = any(b.reading.format_of(file).compression for b in own[0].unit.blocks[:1])
        is_dear = workers > _FEW_WORKERS and packed
        size = _UNITS_A_PASS if is_dear else 1
        yield from (Errand(own[at : at + size]) for at in range(0, len(own), size))


def _is_certain(supply: Supply, number: int, target: float) -> bool:
    """Whether the unit is needed however much those before it yield: it is of the next leg."""
    later = supply.units.legs[len(supply.yields) : len(supply.yields) + 1]
    return target == math.inf or all(number < leg.count for leg in later)
