"""Clean copies: a source without its dropped rows, or an eval set without its touched ones.

A copy has the format and all the columns of its file.
"""

import filecmp
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from decontam._arrays import Mask
from pipelines._errors import CleanmixError, warn
from pipelines._read.blocks import copy_without, cut
from pipelines._read.catalog import Catalog
from pipelines._read.formats.opening import open_file
from pipelines._read.unit import SourceFile
from pipelines._recipe.prepare import CodeStep, ReplaceStep
from pipelines._recipe.read_options import ReadOptions, eval_fields
from pipelines._recipe.templates import WHOLE_ROW
from pipelines._runtime.keys import key_of
from pipelines._runtime.tasks import Workers, run_tasks
from pipelines._stages.basics import BASICS, removed_rows
from pipelines._stages.scan import Evals, ScanStage, open_index
from pipelines._storage.files import File, Stamp, unchanged
from pipelines._streams.fates import DUPLICATE, Fates
from pipelines._streams.stream import Account
from shards._disk import whole, whole_folder, write_whole


@dataclass(frozen=True)
class CopyTask:
    file: File
    reading: ReadOptions
    to: Path
    scan: ScanStage | None  # None if hits drop nothing from this source
    stamp: Stamp | None = None
    dropped: tuple[NDArray[np.int64], ...] = ()

    @property
    def label(self) -> str:
        return f"copying {self.file.name}"

    def run(self) -> None:
        rows = np.sort(np.concatenate([np.empty(0, np.int64), *self.dropped]))
        with unchanged(self.file.path, self.stamp):
            self._check_outside_records()
            copy_without(self.file.path, self.file.name, self.reading, rows, self.to)

    def _check_outside_records(self) -> None:
        """What surrounds the `records` is in no row, so it is found in a copy that has no rows."""
        path, name, options = self.file.path, self.file.name, self.reading
        if not (options.records and self.scan and self.scan.index_key and self.file.size):
            return
        count = sum(block.rows for block in cut(path, name, self.reading))
        copy_without(path, name, self.reading, np.arange(count), self.to)
        outermost = "[*]" if options.format_of(name).layout == "json" else None
        index = open_index(self.scan.cache, self.scan.index_key)
        with open_file(self.to, name, [WHOLE_ROW], replace(options, records=outermost)) as reader:
            for rows in reader.preview():
                hits = index.scan(["\n".join(map(str, rows.column(WHOLE_ROW)))]).hits.to_pylist()
                if hit := next((each for each in hits if each["dropped"]), None):
                    raise CleanmixError(
                        f"{name} holds item {hit['item']} of {hit['eval']} outside "
                        f"{options.records}, where a copy cannot leave it out. Delete it from the "
                        "file, or scan the rows that hold it, with an outer list as `records`."
                    )


@contextmanager
def staged_copies(
    catalogs: Iterable[Catalog], scan: ScanStage, to: Path, note: Path, *, by_source: bool
) -> Iterator[dict[SourceFile, CopyTask]]:
    """The copies to write. They appear in `to` when the block ends, and replace no file.

    A command may be killed just after that. So the file `note` says which copies were made last,
    and the same command then accepts them, if they are byte for byte what it would write.
    """
    if to.exists() and not to.is_dir():
        raise CleanmixError(f"--keep needs a folder, and {to} is a file.")
    with whole_folder(to) as staging:
        copies = _plan(catalogs, scan, staging, by_source=by_source)
        names = [copy.to.relative_to(staging) for copy in copies.values()]
        made = key_of(os.path.relpath(to, note), scan.key, [*map(str, names)]).encode()
        if not (note.exists() and note.read_bytes() == made):
            _require_free(to, names, "--keep")
        yield copies
        _accept_equal(to, staging, names, "--keep")
        write_whole(note, made)


def write_clean_sets(evals: Evals, touched: Mapping[str, Mask], to: Path) -> None:
    """A folder for each eval set. Its items are numbered through its files, in the listed order."""
    with whole_folder(to) as staging:
        names = []
        for name, spec in evals.specs.items():
            files, rest = evals.listed(name), touched[name]
            for file, path in zip(files, _below_shared(files), strict=True):
                if (target := _folder_name(name) / path) in names:
                    raise CleanmixError(f"Two eval sets would be in {to / target}. Rename {name}.")
                names.append(target)
                reading = evals.files.fetch(file), file.name, eval_fields(spec)
                with open_file(*reading, evals.files.options(spec)) as reader:
                    own, rest = np.split(rest, [sum(rows.count for rows in reader.preview())])
                    with whole(staging / target) as out:
                        reader.copy(np.flatnonzero(own), out)
        _accept_equal(to, staging, names, "--clean-sets")


def _accept_equal(to: Path, staging: Path, names: Sequence[Path], option: str) -> None:
    """A file that is there already may stay, if it has the bytes of its new copy."""
    for name in names:
        if (to / name).is_file() and filecmp.cmp(to / name, staging / name, shallow=False):
            (staging / name).unlink()
    _require_free(to, [name for name in names if (staging / name).exists()], option)


def _require_free(to: Path, names: Iterable[Path], option: str) -> None:
    for name in names:
        if os.path.lexists(to / name):
            raise CleanmixError(f"{option} would write over {to / name}. Use a new folder.")


def _plan(
    catalogs: Iterable[Catalog], scan: ScanStage, to: Path, *, by_source: bool
) -> dict[SourceFile, CopyTask]:
    """Where each copy will go."""
    groups: dict[Path, list[tuple[SourceFile, CopyTask]]] = {}
    for catalog in catalogs:
        name, source = catalog.name, catalog.spec
        if source.generator:
            warn(f"{name} is generated, so it has no file to copy.")
        steps = (step for part in source.parts for step in part.prepare)
        if any(isinstance(step, ReplaceStep | CodeStep) for step in steps):
            warn(
                f"The copies of {name} hold its rows as they are, without the changes that "
                "`prepare` makes. Prepare them in the same way before you train on them."
            )
        for number in range(len(source.parts)):
            home = to / _folder_name(name) if by_source else to
            home /= f"part-{number}" if len(source.parts) > 1 else ""
            reading, own_scan = catalog.options[number], None if source.audit_only else scan
            for file in catalog.listed(number):
                copy = CopyTask(file, reading, home, own_scan)
                groups.setdefault(home, []).append(((name, number, file.name), copy))
    copies, taken = {}, set()
    for home, group in groups.items():
        paths = _below_shared([copy.file for _, copy in group])
        for (place, copy), path in zip(group, paths, strict=True):
            if (target := home / path) in taken:
                twice = copy.file.name
                raise CleanmixError(f"--keep would copy {twice} twice. Name each file once.")
            taken.add(target)
            copies[place] = replace(copy, to=target)
    return copies


def _folder_name(name: str) -> str:
    return name.replace("/", "_").lstrip(".")


def _below_shared(files: Sequence[File]) -> list[Path]:
    """Copies keep their places below the folder that their files share."""
    paths = [Path("/", f.name) if f.repo else Path(os.path.normpath(f.path)) for f in files]
    shared = os.path.commonpath([path.parent for path in paths])
    return [path.relative_to(shared) for path in paths]


def write_copies(
    workers: Workers, copies: Mapping[SourceFile, CopyTask], accounts: Mapping[str, Account]
) -> None:
    dropped: dict[SourceFile, list[NDArray[np.int64]]] = {}
    for source, account in accounts.items():
        for table, fates in account:
            unit, row_map = table.unit, table.unit.row_map
            rejected = _rejected_rows(table[BASICS]["rows"], fates)
            edited_out = removed_rows(table[BASICS]).values()
            numbers, rows = row_map.of(np.concatenate([rejected, *edited_out]))
            for number in np.unique(numbers).tolist():
                place = source, unit.part, row_map.files[number]
                dropped.setdefault(place, []).append(rows[numbers == number])
    tasks = []
    for place, copy in copies.items():
        files = accounts[place[0]].tables.catalog.files
        files.fetch(copy.file)
        stamp = files.stamp(copy.file)
        tasks.append(replace(copy, stamp=stamp, dropped=tuple(dropped.get(place, ()))))
    run_tasks(workers, tasks, "Writing clean copies")


def _rejected_rows(rows: NDArray[np.int64], fates: Fates) -> NDArray[np.int64]:
    """A split row is copied whole or not at all. It stays if only some pieces are duplicates."""
    is_spared = fates.of(DUPLICATE) & np.isin(rows, rows[fates.kept])
    return rows[~(fates.kept | is_spared)]
