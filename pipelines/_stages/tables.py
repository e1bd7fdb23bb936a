"""A source's tables, and the task that makes one: read a unit once, and run the missing stages."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from decontam import DecontamError
from pipelines._errors import CleanmixError, about
from pipelines._read.catalog import Catalog
from pipelines._read.documents import Documents, RowError
from pipelines._read.prefetch import Files
from pipelines._read.unit import Unit
from pipelines._runtime.cache import Cache, Entry
from pipelines._runtime.tasks import Workers
from pipelines._stages.stage import Stage, Steps, Table, WholeUnitError

# Each worker that reads a compressed file starts at its beginning. So where the workers are many,
# one takes several of the file's units.
_FEW_WORKERS, _UNITS_A_PASS = 4, 8


@dataclass(frozen=True)
class SourceTables:
    """Which columns a source's units have, and where they are kept."""

    catalog: Catalog
    shared: tuple[Stage, ...]
    steps: tuple[Steps, ...]  # for each part. A generator counts as one
    cache: Cache
    keeps_text: bool = False  # see `UnitTask`

    @property
    def stages(self) -> tuple[Stage, ...]:
        return (*self.shared, *(stage for own in self.steps for stage in own.stages))

    def of(self, unit: Unit) -> Table:
        return Table(unit, self.shared + self.steps[unit.part].stages, self.cache)

    def task(self, unit: Unit, stages: Sequence[Stage] = ()) -> "UnitTask":
        """For what the cache lacks of these stages, or else of the unit's own. That may be none."""
        table = Table(unit, stages, self.cache) if stages else self.of(unit)
        return UnitTask(unit, table.missing(), self.cache, self.keeps_text)

    def computed(self, unit: Unit, stages: Sequence[Stage]) -> Table:
        """With these stages alone, which are run here and now if they are not cached."""
        if (task := self.task(unit, stages)).stages:
            self.catalog.fetch(unit)
            if failure := task.run():
                raise failure
        return Table(unit, stages, self.cache)


@dataclass(frozen=True)
class UnitTask:
    unit: Unit
    stages: tuple[Stage, ...]
    cache: Cache
    # Whether to keep the documents on disk, since a later task will need them.
    keeps_text: bool = False

    @property
    def entries(self) -> tuple[tuple[str, str], ...]:
        return tuple(entry for stage in self.stages for entry in stage.entries(self.unit))

    def run(self) -> CleanmixError | None:
        """Returns a failure instead of raising it, as the unit may turn out not to be needed."""
        try:
            documents = self._documents()
            for stage in self.stages:
                entry, key = self._run(stage, documents), stage.entry_key(self.unit)
                columns = dict(entry.arrays)
                if stage.bulk:
                    self.cache.save(stage.bulk, key, {stage.bulk: columns.pop(stage.bulk)}, {})
                self.cache.save(stage.name, key, columns, entry.header)
        except CleanmixError as failure:
            return failure
        return None

    def _documents(self) -> Documents:
        is_last_use = not self.keeps_text
        documents: Documents | None = self.cache.kept(self.unit.key, is_last_use=is_last_use)
        if documents is None:
            documents = self.unit.read()
            if self.keeps_text:
                self.cache.keep(self.unit.key, documents)
        return documents

    def _run(self, stage: Stage, documents: Documents) -> Entry:
        try:
            return stage.run(documents)
        except RowError:
            with about(f"sources.{self.unit.source}"), self.unit.naming_rows():
                raise
        except (CleanmixError, DecontamError) as error:
            if stage.takes_any_slice and _failure(stage, documents[:0]):
                raise CleanmixError(str(error)) from None  # no document is to blame
            *_, (culprits, cause) = _narrowed(stage, documents, error)
            place = f"sources.{self.unit.source}: {self.unit.place(culprits)}"
            raise CleanmixError(f"{place}: {cause}") from None


@dataclass(frozen=True)
class _Pass:
    """Units of one file, which one worker takes in turn."""

    tasks: tuple[UnitTask, ...]

    @property
    def label(self) -> str:
        unit = self.tasks[0].unit
        return f"{unit.source}: {unit.file} from row {unit.first_row:,}"

    def run(self) -> list[CleanmixError | None]:
        return [task.run() for task in self.tasks]


def run_units(
    workers: Workers,
    tasks: Iterable[UnitTask],
    done: Callable[[UnitTask, CleanmixError | None], None],
) -> None:
    """Call `done` as each ends, with its failure if it has one."""

    def ended(own: _Pass, failures: Sequence[CleanmixError | None]) -> None:
        for task, failure in zip(own.tasks, failures, strict=True):
            for kind, key in () if failure else task.entries:
                task.cache.note_made(kind, key)
            done(task, failure)

    workers.submit(list(_passes(tasks, workers.count)), ended)
    workers.wait()


def make_tables(
    workers: Workers,
    files: Files,
    tasks: Iterable[UnitTask],
    ended: Callable[[UnitTask], object] = lambda _: None,
) -> None:
    """Download what the tasks need, and run those that have work. Raises the first failure."""

    def done(task: UnitTask, failure: CleanmixError | None) -> None:
        if failure:
            raise failure
        ended(task)

    tasks = [task for task in tasks if task.stages]
    for task, downloads in zip(tasks, files.downloads.start([t.unit for t in tasks]), strict=True):
        with about(f"sources.{task.unit.source}"):
            for download in downloads:
                download.result()
    run_units(workers, tasks, done)


def _passes(tasks: Iterable[UnitTask], workers: int) -> Iterator[_Pass]:
    """In the order of their rows, because a compressed file can only be read forwards."""
    ordered = sorted(
        tasks, key=lambda task: (task.unit.source, task.unit.file, task.unit.first_row)
    )
    for _, same in groupby(ordered, lambda task: (task.unit.source, task.unit.file)):
        own = tuple(same)
        size = _UNITS_A_PASS if workers > _FEW_WORKERS and own[0].unit.is_compressed else 1
        yield from (_Pass(own[first : first + size]) for first in range(0, len(own), size))


def _narrowed(
    stage: Stage, documents: Documents, error: Exception
) -> Iterator[tuple[Documents, Exception]]:
    """Ever smaller runs of documents on which the stage fails, each with its error."""
    yield documents, error
    is_traceable = stage.takes_any_slice and not isinstance(error, WholeUnitError)
    if is_traceable and (middle := len(documents.rows) // 2):
        for half in (documents[:middle], documents[middle:]):
            if cause := _failure(stage, half):
                yield from _narrowed(stage, half, cause)
                return


def _failure(stage: Stage, documents: Documents) -> Exception | None:
    try:
        stage.run(documents)
    except (CleanmixError, DecontamError) as error:
        return error
    return None
