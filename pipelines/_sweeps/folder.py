"""A sweep's folder: the store, which is built as any mix is, sweep.json, and the runs' folders."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from pipelines._errors import CleanmixError, require_readable
from pipelines._mix.earlier import Builds
from pipelines._mix.folder import run_ids
from pipelines._mix.freshness import check_mixes
from pipelines._runtime.keys import key_of
from pipelines._runtime.tasks import Workers
from pipelines._sweeps.design import Chains, Sweep, SweepDesign, design_sweep
from pipelines._sweeps.supplies import measure_supplies
from pipelines._workspace import Workspace
from shards import ShardError
from shards._disk import write_whole
from shards._manifest import MANIFEST_FILE, RUNS, SWEEP_FILE, Manifest, write_manifest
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


def open_design(
    workspace: Workspace, workers: Workers, out: Path, name: str, delete_downloads: bool
) -> SweepDesign:
    chains = Chains.of(workspace.recipe, name)
    if design := stored_design(workspace, out, chains):
        return design
    supplies = measure_supplies(workspace, workers, chains.like, chains.run[-1], delete_downloads)
    return design_sweep(workspace.recipe, chains, supplies)


def stored_design(workspace: Workspace, out: Path, chains: Chains) -> SweepDesign | None:
    """From the supplies that the sweep has stored, if they still hold."""
    with suppress(CleanmixError):
        stored = _load(out / chains.run[-1].mix.name)
        if stored.inputs == _inputs(workspace, out, chains):
            supplies = {each.name: each.supply for each in stored.sweep.sources if each.supply}
            design = design_sweep(workspace.recipe, chains, supplies)
            if not check_mixes(workspace, design.chain, out, False)[-1].reasons:
                return design
    return None


def write_runs(
    workspace: Workspace, builds: Builds, design: SweepDesign, store: Manifest
) -> list[Manifest]:
    """Give the store's folder these runs and no others. Those that go are kept, as any build is."""
    sweep, folder = design.sweep, builds.out / store.name
    runs = [
        new_run(store, name, sweep.steps, sweep.rows, list(shares.values()))
        for name, shares in design.runs.items()
    ]
    homes, before = {run.build_id: folder / run.name for run in runs}, run_ids(folder)
    if before - homes.keys():
        builds.keep(store.name)
    stored = _Stored(_FORMAT, _inputs(workspace, builds.out, design.chains), sweep)
    write_whole(folder / SWEEP_FILE, msgspec.json.format(msgspec.json.encode(stored)) + b"\n")
    for run in (each for each in runs if each.build_id not in before):
        write_manifest(run, folder / run.name)

    aside = builds.out / SET_ASIDE
    for path in (*folder.glob(f"{RUNS}/{RESULTS_FILES}"), *aside.glob(RESULTS_FILES)):
        with suppress(ShardError):  # a damaged file stays where it is, and `suggest` names it
            if (home := homes.get(read_recorded(path).build_id, aside)) != path.parent:
                move_results(path, home)
    for gone in set(folder.glob(f"{RUNS}/")) - set(homes.values()):
        if (gone / MANIFEST_FILE).exists():
            (gone / MANIFEST_FILE).unlink()
        with suppress(OSError):  # it holds a file of the user's
            gone.rmdir()
    return runs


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


def _inputs(workspace: Workspace, out: Path, chains: Chains) -> str:
    like = check_mixes(workspace, [each.mix for each in chains.like], out, False)
    return key_of([state.inputs for state in like], [each.mix for each in chains.run])
