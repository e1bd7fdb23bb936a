"""Scan and tokenize in waves until each source covers its need, and read little more than that.

Each wave is sized from the yield so far. It takes the files that have arrived, and the downloads
go on beside it. A wave may overshoot, so a damaged unit stops the run only once it is sure to be
needed: otherwise the verdict would depend on what happened to be cached.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial
from itertools import count

import numpy as np
from numpy.typing import NDArray

from pipelines._errors import CleanmixError
from pipelines._runtime.progress import Bar, progress
from pipelines._runtime.tasks import Workers
from pipelines._select.fates import Measure, Read, Sieve, Supply, read_for
from pipelines._stages.scan import index_key
from pipelines._stages.stage import HITS, TOKENS, Stages, UnitTask, warm_up
from pipelines._stages.tokens.locate import TokenizerFiles, locate_tokenizer
from pipelines._units.formats.reader import BLOCK_BYTES
from pipelines._units.order import Units
from pipelines._units.unit import Unit
from pipelines._workspace import Workspace

_MARGIN = 1.02
_MOST_GROWTH = 16
_MOST_BARREN_BLOCKS = 64
# How far a source's downloads may run ahead when they are deleted to save disk.
AHEAD_BYTES = 1 << 30


class Waves:
    def __init__(
        self,
        workspace: Workspace,
        workers: Workers,
        tokenizer_key: str | None,
        *,
        whole_waves: bool = False,
        delete_downloads: bool = False,
    ) -> None:
        """`whole_waves` waits for all of a wave's files, for a cluster where a launch is dear."""
        self.workspace, self.workers = workspace, workers
        self.stages = Stages(workspace.cache, index_key(workspace), tokenizer_key)
        self.done = {HITS: 0, TOKENS: 0}
        self._whole_waves, self._delete = whole_waves, delete_downloads
        self._held = np.empty(0, np.uint64)
        self._damaged: dict[str, CleanmixError] = {}
        self._supplies: dict[str, Supply] = {}

    def start(self, sources: Iterable[str]) -> None:
        """Start the workers and hash the first local files, while the index is being built."""
        tokenizer = self.tokenizer if TOKENS in self.stages.kinds else None
        modules = ["pipelines._units.documents", "decontam._scan.index"]
        self.workers.start(modules, partial(warm_up, tokenizer))
        for supply in map(self.supply, sources):
            if supply.units.is_local:
                supply.units.expect(_first_reach(supply))

    def supply(self, source: str) -> Supply:
        if source not in self._supplies:
            self._supplies[source] = Supply(Units(self.workspace, source), self._sieve(source))
        return self._supplies[source]

    def hold_out(self, hashes: NDArray[np.uint64]) -> None:
        self._held = np.unique(hashes)
        for source, supply in self._supplies.items():
            supply.use(self._sieve(source))

    def cover(self, needs: Mapping[str, float], measure: Measure) -> dict[str, Read]:
        """Work until each source has its need or has run out, and give the prefix that does it."""
        short = [self.supply(source) for source in needs]
        with progress(
            "Scanning and tokenizing units" if TOKENS in self.stages.kinds else "Scanning units"
        ) as bar:
            while short := [each for each in short if not each.advance(needs[each.name], measure)]:
                self._discard_finished()
                self._run_wave({s: self._target(s, needs[s.name], measure) for s in short}, bar)
        return {name: read_for(self.supply(name), need, measure) for name, need in needs.items()}

    @cached_property
    def tokenizer(self) -> TokenizerFiles:
        workspace = self.workspace
        return locate_tokenizer(workspace.tokenizer(), workspace.recipe.folder, workspace.hub)

    def _sieve(self, source: str) -> Sieve:
        return Sieve(self.stages, self.workspace.source(source).audit_only, self._held)

    def _target(self, supply: Supply, need: float, measure: Measure) -> float:
        """How far into the source this wave should reach."""
        reach = supply.finished[-1].reach if supply.finished else 0
        recent = supply.tallies[-_MOST_BARREN_BLOCKS:]
        if (
            supply.units.generated
            and reach >= _MOST_BARREN_BLOCKS
            and not any(map(measure, recent))
        ):
            raise CleanmixError(
                f"sources.{supply.name}: the generator's last {len(recent)} blocks gave nothing "
                f"to keep ({sum(t.dropped for t in recent):,} documents were dropped). "
                "A generator must go on giving new, clean texts."
            )
        have = sum(map(measure, supply.tallies))
        growth = min(need / have * _MARGIN, _MOST_GROWTH) if have else 2
        target = math.inf if need == math.inf else reach * growth
        return min(target, reach + AHEAD_BYTES) if self._delete else target

    def _run_wave(self, targets: Mapping[Supply, float], bar: Bar) -> None:
        for supply, target in targets.items():
            supply.units.expect(target if supply.finished else max(target, _first_reach(supply)))
        tasks: dict[str, UnitTask] = {}
        certain = set()
        for supply, target in targets.items():
            for number, unit in self._unfinished(supply, target, tasks):
                kinds = self.stages.missing(unit)
                tokenizer = self.tokenizer if TOKENS in kinds else None
                tasks[unit.key] = UnitTask(supply.name, unit, kinds, self.stages, tokenizer)
                if _is_certain(supply.units, number, target):
                    certain.add(unit.key)

        def done(task: UnitTask, damage: CleanmixError | None) -> None:
            if damage and task.unit.key in certain:
                raise damage
            if damage:
                self._damaged[task.unit.key] = damage
            else:
                for kind in task.kinds:
                    self.stages.cache.trust(kind, self.stages.key(kind, task.unit))
                    self.done[kind] += 1
            bar.advance()

        bar.set_total(bar.total + len(tasks))
        # In file order, because a compressed file can only be read forwards.
        ordered = sorted(tasks.values(), key=lambda t: (t.source, t.unit.file, t.unit.first_row))
        self.workers.submit(ordered, done)
        self.workers.wait()

    def _unfinished(
        self, supply: Supply, target: float, busy: Mapping[str, UnitTask]
    ) -> Iterator[tuple[int, Unit]]:
        """The source's units up to `target` that need work, waiting for a download only if idle."""
        units, first = supply.units, len(supply.finished)
        for number in count(first):
            patient = self._whole_waves or not busy or units.is_local
            try:
                unit = units.get(number) if patient or units.is_known(number) else None
                if unit is None:
                    return
                if unit.key in self._damaged:
                    raise self._damaged[unit.key]
                if self.stages.missing(unit):
                    if not (patient or units.is_fetched(unit)):
                        return
                    units.fetch(unit)
                    yield number, unit
            except CleanmixError:
                if number == first or _is_certain(units, number, target):
                    raise
                return
            if unit.reach >= target and number + 1 >= units.least:
                return

    def _discard_finished(self) -> None:
        if not self._delete:
            return
        supplies = self._supplies.values()
        needed = {file for s in supplies for file in s.units.needed_after(len(s.finished))}
        for supply in supplies:
            for file in set(supply.units.opened()) - needed:
                self.workspace.files.discard(file)


def _is_certain(units: Units, number: int, target: float) -> bool:
    """Whether the unit is needed however much those before it yield."""
    return number < units.least or target == math.inf


def _first_reach(supply: Supply) -> int:
    """A low guess at the stored bytes of a fair sample, so that small files arrive side by side."""
    return (supply.units.least - 1) * min(supply.units.smallest_file, BLOCK_BYTES // 4)
