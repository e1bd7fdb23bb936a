"""Clean copies of scanned files: the same format and columns, without the dropped rows."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pipelines._errors import CleanmixError, warn
from pipelines._recipe.prepare import CodeStep, ReplaceStep
from pipelines._runtime.tasks import Workers, run_tasks
from pipelines._select.fates import DUPLICATE, Fates
from pipelines._select.supply import Intake
from pipelines._stages.scan import HITS, removed_rows
from pipelines._storage.files import File, Stamp
from pipelines._units.formats.reader import Reading
from pipelines._units.prefetch import unchanged
from pipelines._units.unit import Catalog, SourceFile


@dataclass(frozen=True)
class CopyTask:
    file: File
    reading: Reading
    to: Path
    stamp: Stamp | None = None
    dropped: tuple[NDArray[np.int64], ...] = ()

    @property
    def label(self) -> str:
        return f"copying {self.file.name}"

    def run(self) -> None:
        from pipelines._units.blocks import copy_without

        rows = np.sort(np.concatenate([np.empty(0, np.int64), *self.dropped]))
        self.to.parent.mkdir(parents=True, exist_ok=True)
        with unchanged(self.file.path, self.stamp):
            copy_without(self.file.path, self.file.name, self.reading, rows, self.to)


def plan_copies(
    catalogs: Iterable[Catalog], to: Path, *, by_source: bool
) -> dict[SourceFile, CopyTask]:
    """Where each copy will go. Files keep their places below the folder that they share."""
    if to.exists() and not to.is_dir():
        raise CleanmixError(f"--keep needs a folder, and {to} is a file.")
    groups: dict[Path, list[tuple[SourceFile, File, Reading]]] = {}
    for catalog in catalogs:
        name, source = catalog.name, catalog.spec
        if source.generator:
            warn(f"{name} is generated, so it has no file to copy.")
        steps = (step for part in source.parts for step in part.prepare)
        if any(isinstance(step, ReplaceStep | CodeStep) for step in steps):
            warn(
                f"The copies of {name} hold its rows as they are, but it was the prepared text "
                "that was scanned. Prepare them in the same way before you train on them."
            )
        for number in range(len(source.parts)):
            home = to / name.replace("/", "_").lstrip(".") if by_source else to
            home /= f"part-{number}" if len(source.parts) > 1 else ""
            reading = catalog.reading(number)
            own = (((name, number, f.name), f, reading) for f in catalog.listed(number))
            groups.setdefault(home, []).extend(own)
    copies, taken = {}, set()
    for home, group in groups.items():
        paths = [
            Path("/", f.name) if f.repo else Path(os.path.normpath(f.path)) for _, f, _ in group
        ]
        shared = os.path.commonpath([path.parent for path in paths])
        for (place, file, reading), path in zip(group, paths, strict=True):
            target = (home / path.relative_to(shared)).absolute()
            if os.path.lexists(target) or target in taken:
                raise CleanmixError(
                    f"--keep would write over {target}. Name each file once, and use a new folder."
                )
            taken.add(target)
            copies[place] = CopyTask(file, reading, target)
    return copies


def write_copies(
    workers: Workers, copies: Mapping[SourceFile, CopyTask], intakes: Mapping[str, Intake]
) -> None:
    dropped: dict[SourceFile, list[NDArray[np.int64]]] = {}
    for source, intake in intakes.items():
        sieve = intake.supply.sieve
        for unit in intake.units:
            columns, homes = sieve.columns(unit), unit.homes
            rejected = _rejected_rows(columns[HITS]["rows"], sieve.fates(columns))
            edited_out = removed_rows(columns[HITS]).values()
            numbers, rows = homes.of(np.concatenate([rejected, *edited_out]))
            for number in np.unique(numbers).tolist():
                place = source, unit.part, homes.files[number]
                dropped.setdefault(place, []).append(rows[numbers == number])
    tasks = []
    for place, copy in copies.items():
        files = intakes[place[0]].supply.catalog.files
        files.fetch(copy.file)
        stamp = files.stamp(copy.file)
        tasks.append(replace(copy, stamp=stamp, dropped=tuple(dropped.get(place, ()))))
    run_tasks(workers, tasks, "Writing clean copies")


def _rejected_rows(rows: NDArray[np.int64], fates: Fates) -> NDArray[np.int64]:
    """A split row is copied whole or not at all. It stays if only some pieces are duplicates."""
    is_spared = fates.of(DUPLICATE) & np.isin(rows, rows[fates.kept])
    return rows[~(fates.kept | is_spared)]
