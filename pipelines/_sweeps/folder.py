"""A sweep's folder: the store, which is built as any mix is, sweep.json, and the runs' folders."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from pipelines._errors import CleanmixError, require_readable
from pipelines._mix.earlier import Builds
from pipelines._mix.folder import run_ids
from pipelines._runtime.keys import key_of
from pipelines._runtime.tasks import Workers
from pipelines._sweeps.design import Sweep, SweepDesign, chains_of_sweep, design_sweep
from pipelines._sweeps.supplies import Chains, Supply, guess_supplies, measure_supplies
from shards import ShardError
from shards._disk import write_whole
from shards._manifest import (
    MANIFEST_FILE,
    SWEEP_FILE,
    Manifest,
    read_manifest,
    run_folders,
    write_manifest,
)
from shards._results import RESULTS_FILES, SET_ASIDE, move_results, read_recorded
from shards._runs import new_run

_FORMAT = 1


@dataclass(frozen=True)
class _Stored:
    format: int
    inputs: str  # a hash of what the supplies were measured from
    sweep: Sweep


def load_sweep(folder: Path) -> Sweep:
    return _load(folder).sweep


def open_design(builds: Builds, workers: Workers, name: str, delete_downloads: bool) -> SweepDesign:
    measure = partial(measure_supplies, builds, workers, delete_downloads=delete_downloads)
    design = _design(builds, name, measure)
    if design.faults:
        raise CleanmixError("\n".join(design.faults))
    return design


def likely_design(builds: Builds, name: str) -> SweepDesign:
    """For a plan. Unless the sweep is built, its supplies are estimated from small samples."""
    return _design(builds, name, lambda chains: guess_supplies(builds.workspace, chains.run[-1]))


def _design(builds: Builds, name: str, find: Callable[[Chains], dict[str, Supply]]) -> SweepDesign:
    """From the supplies that the sweep has stored, if they still hold, or else from `find`."""
    recipe, chains = builds.workspace.recipe, chains_of_sweep(builds, name)
    with suppress(CleanmixError):
        if (stored := _load(builds.out / name)).inputs == _inputs(builds, chains):
            supplies = {each.name: each.supply for each in stored.sweep.sources if each.supply}
            design = design_sweep(recipe, chains, supplies)
            if not builds.states(design.chain)[-1].reasons:
                return design
    return design_sweep(recipe, chains, find(chains))


def runs_to_write(out: Path, design: SweepDesign) -> tuple[str, ...]:
    """Why a sweep whose store is up to date has work to do, if it has."""
    folder = out / design.sweep.name
    is_same = run_ids(folder) == {run.build_id for run in _runs(design, read_manifest(folder))}
    return () if is_same else ("its runs have changed",)


def write_runs(builds: Builds, design: SweepDesign, store: Manifest) -> list[Manifest]:
    """Give the store's folder these runs and no others. Those that go are kept, as any build is."""
    folder, runs = builds.out / store.name, _runs(design, store)
    homes = {run.build_id: folder / run.name for run in runs}
    if run_ids(folder) - homes.keys():
        builds.keep(store.name)
    stored = _Stored(_FORMAT, _inputs(builds, design.chains), design.sweep)
    write_whole(folder / SWEEP_FILE, msgspec.json.format(msgspec.json.encode(stored)) + b"\n")
    for run in runs:
        write_manifest(run, folder / run.name)

    aside = builds.out / SET_ASIDE
    for path in [p for each in (*run_folders(folder), aside) for p in each.glob(RESULTS_FILES)]:
        with suppress(ShardError):  # a damaged file stays where it is, and `suggest` names it
            if (home := homes.get(read_recorded(path).build_id, aside)) != path.parent:
                move_results(path, home)
    for gone in set(run_folders(folder)) - set(homes.values()):
        (gone / MANIFEST_FILE).unlink()
        with suppress(OSError):  # it holds a file of the user's
            gone.rmdir()
    return runs


def _runs(design: SweepDesign, store: Manifest) -> list[Manifest]:
    steps, rows = design.sweep.steps, design.sweep.rows
    return [new_run(store, name, steps, rows, [*own.values()]) for name, own in design.runs.items()]


def _load(folder: Path) -> _Stored:
    path = folder / SWEEP_FILE
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=_Stored)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        raise CleanmixError(
            f"{path} is missing or damaged. `datatrove run` writes it again."
        ) from None
    require_readable(path, stored.format, _FORMAT)
    return stored


def _inputs(builds: Builds, chains: Chains) -> str:
    like = builds.states([each.mix for each in chains.like])
    return key_of([state.inputs for state in like], [each.mix for each in chains.run])
