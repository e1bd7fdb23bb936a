"""The loop that reads: take a source's windows in turn until they cover a need.

When the next window's tables are not in the cache, the workers make them, in a wave. To keep them
busy, a wave also holds what all sources seem to need, judging by their yield so far, and the files
for that are fetched ahead. Those are only guesses, and change no result: work past a need stays in
the cache, and a unit that fails stops the run only once it is sure to be needed.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from operator import attrgetter

from pipelines._errors import CleanmixError, about
from pipelines._read.bundles import Bundle
from pipelines._read.formats.reader import BLOCK_BYTES
from pipelines._read.prefetch import Files
from pipelines._read.unit import FileBlock
from pipelines._runtime.progress import Bar
from pipelines._runtime.tasks import Workers
from pipelines._runtime.threads import as_they_end
from pipelines._stages.stage import Gate
from pipelines._stages.tables import SourceTables, UnitTask, run_units
from pipelines._storage.files import File
from pipelines._streams.fates import Measure, Selection, select, total
from pipelines._streams.order import FileGroup, Placed, groups_of
from pipelines._streams.stream import Stream
from pipelines._streams.windows import MIN_UNITS, Window, windows

Claim = Callable[[SourceTables, Selection], Gate | None]

# How far a source's downloads may run ahead when they are deleted to save disk.
AHEAD_BYTES = 1 << 30
# A wave aims a little past a need. It aims short of it if it then goes on to a large window's end.
_MARGIN, _MARGIN_IF_SHUFFLED = 1.02, 0.95
_MOST_GROWTH = 16
_MOST_FRUITLESS_BLOCKS = 64


class SourceState:
    """How far one source has been read. `need` is the most that will be asked of it.

    After frozen steps, its stream goes on from `start` with the documents that they did not serve.
    """

    def __init__(
        self,
        tables: SourceTables,
        need: float,
        gates: Sequence[Gate] = (),
        *,
        spread: bool = False,
        shuffled: bool = False,
        start: int = 0,
    ) -> None:
        catalog = tables.catalog
        self.tables, self.catalog, self.need = tables, catalog, need
        self.gates = tuple(gates)
        self.margin = _MARGIN_IF_SHUFFLED if shuffled else _MARGIN
        self.taken: list[Selection] = []  # in the stream
        self.ready: deque[Selection] = deque()  # to be taken next
        self.size = start  # of those taken
        self.expected = start  # of both, as if those that are ready had no duplicates
        self.last: Window | None = None  # the last one that is ready or taken
        self.reach = 0  # the stored bytes before which all tables are known to be cached
        self.open_bundles: list[Bundle] = []
        self._steps = windows(catalog, catalog.units_of, spread=spread, shuffled=shuffled)
        self._ahead: deque[Placed | Window] = deque()
        self._opening: FileGroup | None = None
        parts = range(len(catalog.spec.parts))
        groups = (group for part in parts for group in groups_of(catalog, part, spread=spread))
        self._unfetched = deque(sorted(groups, key=attrgetter("before")))

    @property
    def is_short(self) -> bool:
        return self.last is None or (self.expected < self.need and not self.last.is_last)

    def select_cached(self, measure: Measure) -> None:
        """Make ready the next windows whose tables are all cached, as far as they are needed."""
        while self.is_short and (step := next(self.upcoming(wait=False), None)):
            if isinstance(step, Window):
                self.ready.append(select(step, self.tables, self.gates))
                self.expected += self.ready[-1].adds(measure)
                self.last = step
            elif self.tables.of(step.unit).missing():
                return
            else:
                self.reach = step.reach
            self._ahead.popleft()

    def target(self) -> float:
        """The stored bytes that seem to cover the need."""
        if self.need == math.inf:
            return math.inf
        if self.last is None:  # a low guess at the first window, so that its files come together
            sizes = (bundle.size for group in self._unfetched for bundle in group.bundles)
            return (MIN_UNITS - 1) * min(min(sizes, default=0), BLOCK_BYTES // 4)
        growth = self.margin * (self.need / self.expected if self.expected else 2)
        return self.last.reach * min(growth, _MOST_GROWTH)

    def prefetch(self, reach: float) -> None:
        """Start to cut the files that come before so many stored bytes."""
        while self._unfetched and self._unfetched[0].before * self.catalog.size <= reach:
            self.catalog.start_cutting(self._unfetched.popleft().bundles)

    def upcoming(self, *, wait: bool) -> Iterator[Placed | Window]:
        """What follows `reach`. Without `wait`, only as far as the files are cut by now."""
        for number in count():
            while number == len(self._ahead):
                if not self._advance(wait=wait):
                    return
            yield self._ahead[number]

    def _advance(self, *, wait: bool) -> bool:
        """Go one step further in the source's order, if there is one and its files are cut."""
        if self._opening:
            cuts = self.catalog.start_cutting(self._opening.bundles)
            if not (wait or all(each.done() for each in cuts)):
                return False
            for bundle in self._opening.bundles:
                self.catalog.blocks(bundle)  # so that a failure does not end `_steps`
            self.open_bundles += self._opening.bundles
            self._opening = None
        step = next(self._steps, None)
        if isinstance(step, FileGroup):
            self._opening = step
        elif step:
            self._ahead.append(step)
        return step is not None


class Waves:
    """Reads some sources together."""

    def __init__(
        self,
        workers: Workers,
        sources: Iterable[SourceState],
        measure: Measure,
        bar: Bar,
        *,
        delete_downloads: bool = False,
    ) -> None:
        self._sources = {each.catalog.name: each for each in sources}
        self._workers, self._measure, self._bar = workers, measure, bar
        self._deletes = delete_downloads
        self._failures: dict[tuple[str, str], CleanmixError] = {}  # by source and unit

    def cover(self, name: str, need: float, claim: Claim | None = None) -> Stream:
        """The source's stream, once it covers `need` or has run out. It has at least one window.

        `claim` sees each window that is needed, once, and gives a gate if it has duplicates.
        """
        source = self._sources[name]
        source.need = max(source.need, need)
        while source.size < need and not (source.taken and source.taken[-1].window.is_last):
            selection = self._next_ready(source)
            source.expected -= source.ready.popleft().adds(self._measure)
            if claim and (duplicates := claim(source.tables, selection)):
                selection = select(selection.window, source.tables, (*source.gates, duplicates))
            source.taken.append(selection)
            source.size += selection.adds(self._measure)
            source.expected += selection.adds(self._measure)
            self._require_new_texts(source)
        return Stream(source.tables, tuple(source.taken) or (self._next_ready(source),))

    def _next_ready(self, source: SourceState) -> Selection:
        while not source.ready:
            for each in self._sources.values():
                each.select_cached(self._measure)
            if not source.ready:
                self._run_wave(source)
        return source.ready[0]

    def _run_wave(self, waited_for: SourceState) -> None:
        if self._deletes:
            self._delete_finished_downloads()
        short = {each: each.target() for each in self._sources.values() if each.is_short}
        for source, target in short.items():
            source.prefetch(min(target, self._limit(source)))
        # By the entries that they make, so that a unit which two sources share is read once.
        tasks: dict[object, UnitTask] = {}
        needed = set()
        for source, target in short.items():
            for task, is_needed in self._tasks(source, target):
                tasks.setdefault(task.entries, task)
                needed |= {task.entries} if is_needed else set()
        if not tasks:  # there is nothing to do but wait for a download
            next(waited_for.upcoming(wait=True))

        def done(task: UnitTask, failure: CleanmixError | None) -> None:
            if failure and task.entries in needed:
                raise failure
            if failure:
                self._failures[task.unit.source, task.unit.key] = failure
            self._bar.advance()

        self._bar.set_total(self._bar.total + len(tasks))
        for arrived in self._fetched([*tasks.values()], done):
            run_units(self._workers, arrived, done)

    def _tasks(self, source: SourceState, target: float) -> Iterator[tuple[UnitTask, bool]]:
        """Up to the first window's end past `target`, each with whether it is surely needed."""
        is_needed, limit = True, self._limit(source)
        # Waiting for a download would leave workers idle, but on a cluster a launch costs more.
        wait = self._workers.is_cluster or source.catalog.is_local
        try:
            for step in source.upcoming(wait=wait):
                if isinstance(step, Window):
                    is_needed = target == math.inf
                elif failure := self._failures.get((step.unit.source, step.unit.key)):
                    raise failure
                elif (task := source.tables.task(step.unit)).stages:
                    yield task, is_needed
                if step.reach > limit or (isinstance(step, Window) and step.reach >= target):
                    return
        except CleanmixError:
            if is_needed:
                raise

    def _fetched(
        self, tasks: Sequence[UnitTask], failed: Callable[[UnitTask, CleanmixError], None]
    ) -> Iterator[list[UnitTask]]:
        """Each time, all whose bytes have arrived. The other downloads go on meanwhile."""
        downloads = self._files.downloads.start([task.unit for task in tasks])
        for numbers in [range(len(tasks))] if self._workers.is_cluster else as_they_end(downloads):
            arrived = []
            for number in numbers:
                try:
                    with about(f"sources.{tasks[number].unit.source}"):
                        for download in downloads[number]:
                            download.result()
                    arrived.append(tasks[number])
                except CleanmixError as failure:
                    failed(tasks[number], failure)
            yield arrived

    @property
    def _files(self) -> Files:
        return next(iter(self._sources.values())).catalog.files

    def _limit(self, source: SourceState) -> float:
        return source.reach + AHEAD_BYTES if self._deletes else math.inf

    def _delete_finished_downloads(self) -> None:
        needed: dict[File, list[FileBlock]] = {}
        for source in self._sources.values():
            for bundle in [each for each in source.open_bundles if each.files[0].repo]:
                units = source.catalog.units_of(bundle)
                left = [unit for unit in units if source.tables.of(unit).missing()]
                needed.setdefault(bundle.files[0], []).extend(unit.blocks[0] for unit in left)
                if not left:
                    source.open_bundles.remove(bundle)
        for file, blocks in needed.items():
            self._files.discard(file, blocks)

    def _require_new_texts(self, source: SourceState) -> None:
        """A generator has no end, so one whose texts are all removed would be read for ever."""
        last = source.taken[-_MOST_FRUITLESS_BLOCKS:] if source.catalog.generated else []
        recent = [unit.tally for each in last for unit in each.units][-_MOST_FRUITLESS_BLOCKS:]
        if len(recent) == _MOST_FRUITLESS_BLOCKS and not any(map(self._measure, recent)):
            raise CleanmixError(
                f"sources.{source.catalog.name}: the generator's last {len(recent)} blocks gave "
                f"nothing to keep. {total(recent).explain()} "
                "A generator must go on giving new, clean texts."
            )
