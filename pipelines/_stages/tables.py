"""A source's tables, and the task that makes one: read a unit once, and run the missing stages."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from decontam import DecontamError
from pipelines._errors import CleanmixError, about
from pipelines._read.catalog import Catalog
from pipelines._read.documents import Documents, RowError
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

    @property
    def stages(self) -> tuple[Stage, ...]:
        return (*self.shared, *(stage for own in self.steps for stage in own.stages))

    def of(self, unit: Unit) -> Table:
        return Table(unit, self.shared + self.steps[unit.part].stages, self.cache)

    def computed(self, unit: Unit, stages: Sequence[Stage]) -> Table:
        """With these stages alone, which are run here and now if they are not cached."""
        table = Table(unit, stages, self.cache)
        if missing := table.missing():
            self.catalog.fetch(unit)
            if failure := UnitTask(unit, missing, self.cache).run():
                raise failure
        return table


@dataclass(frozen=True)
class UnitTask:
    unit: Unit
    stages: tuple[Stage, ...]
    cache: Cache
    # Keep the text in this worker, because the next task is likely to be of the same unit.
    keeps_text: bool = False

    @property
    def entries(self) -> tuple[tuple[str, str], ...]:
        return tuple(entry for stage in self.stages for entry in stage.entries(self.unit))

    def run(self) -> CleanmixError | None:
        """Returns a failure instead of raising it, as the unit may turn out not to be needed."""
        try:
            documents = _last_read.pop(self.unit.key, None) or self.unit.read()
            _last_read.clear()
            if self.keeps_text:
                _last_read[self.unit.key] = documents
            for stage in self.stages:
                entry, key = self._run(stage, documents), stage.entry_key(self.unit)
                columns = dict(entry.arrays)
                if stage.bulk:
                    self.cache.save(stage.bulk, key, {stage.bulk: columns.pop(stage.bulk)}, {})
                self.cache.save(stage.name, key, columns, entry.header)
        except CleanmixError as failure:
            return failure
        return None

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


_last_read: dict[str, Documents] = {}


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
