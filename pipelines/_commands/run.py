"""`datatrove run`: build a mix and the mixes before it, doing only what is not done yet.

This opens the recipe and refuses what it can before any work. `_mix/chain.py` does the work.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipelines._built.reports import delete_unfinished_report
from pipelines._commands.room import require_room
from pipelines._commands.run_result import MixResult, RunResult, SweepResult
from pipelines._errors import CleanmixError, recorded_warnings, warn
from pipelines._folders import is_pilot, latest_file, main_out, out_folder
from pipelines._lock.lock import LOCK_FILE, check_stamps, record_frozen
from pipelines._mix.chain import build_chain
from pipelines._mix.details import details_of
from pipelines._mix.earlier import Builds, Kept, disk_held
from pipelines._mix.folder import delete_temporary
from pipelines._mix.frozen import frozen_ids
from pipelines._mix.sizing.longest import settle_lengths
from pipelines._recipe.chain import chains_of, sources_read
from pipelines._recipe.load import require_evals, require_trained_groups
from pipelines._runtime.locks import alone_in
from pipelines._runtime.progress import note
from pipelines._runtime.slurm import Slurm
from pipelines._runtime.workers import open_workers
from pipelines._stages.scan import HITS
from pipelines._stages.tokens import TOKENS
from pipelines._sweeps.folder import open_design, write_runs
from pipelines._workspace import open_workspace
from shards._kept import kept_folders
from shards._manifest import read_chain


def run(
    mix: str | Sequence[str],
    *,
    recipe: str | Path = "sources.toml",
    out: str | Path | None = None,
    cache: str | Path | None = None,
    workers: int | None = None,
    scale: float | None = None,
    slurm: Slurm | None = None,
    locked: bool = False,
    trust_code: bool = False,
    delete_downloads: bool = False,
) -> RunResult:
    """Build `mix` and the mixes before it under `out`. Several mixes are built in turn.

    The name of a sweep builds its runs.

    `scale` multiplies every mix's steps, for a pilot, and makes the default `out` "out/pilot".
    `locked` refuses to pin anything new. `delete_downloads` deletes raw files once processed.
    """
    if not (mixes := [mix] if isinstance(mix, str) else mix):
        raise CleanmixError("No mix was given. Give a list of one or more mixes.")
    folder, pilot = out_folder(out, scale), is_pilot(scale)
    if main_out(folder) != folder:
        raise CleanmixError(f"{folder} holds kept builds. Run with --out {main_out(folder)}.")
    with ExitStack() as stack:
        stack.enter_context(recorded_warnings())  # so that each is given once
        check_stamps(Path(recipe), locked=locked)
        workspace = open_workspace(recipe, out or "out", cache, trust_code, locked)
        sweeps = [name for name in mixes if name in workspace.recipe.sweeps]
        if sweeps and pilot:
            raise CleanmixError(f"{sweeps[0]} is a sweep. For a pilot, shorten its runs instead.")
        plain = [name for name in mixes if name not in sweeps]
        chains_of(workspace.recipe, plain, scale)  # refuses a wrong name or scale
        require_evals(workspace.recipe)
        require_trained_groups(workspace.recipe)
        stack.enter_context(alone_in(folder, workspace.cache.folder))
        stack.enter_context(workspace.working())
        pool = stack.enter_context(open_workers(workers, workspace.cache.folder / "logs", slurm))
        workspace.cache.delete_unfinished()
        delete_temporary(latest_file(folder).parent)
        delete_unfinished_report(folder)

        builds, results = Builds(workspace, folder, pilot), dict[str, MixResult]()
        settle_lengths(builds, pool, mixes, exact=not pilot)
        chains = chains_of(workspace.recipe, plain, scale)
        designs = {n: open_design(builds, pool, n, delete_downloads) for n in sweeps}
        chains += [each.chain for each in designs.values()]
        to_build = [builds.after_frozen(chain) for chain in chains]
        for chain in to_build:
            builds.require_replaceable(chain)
        require_room(workspace, to_build, folder)

        swept = []
        for chain in map(builds.after_frozen, chains):  # again, as each may change the folder
            for _, manifest in read_chain(folder / chain[0].branch.mix) if chain[0].branch else ():
                result = replace(MixResult.of(manifest, folder, False), frozen=True)
                results.setdefault(manifest.name, result)
            for manifest, built in build_chain(builds, pool, chain, delete_downloads):
                if design := designs.get(manifest.name):
                    runs = write_runs(builds, design, manifest)
                    swept.append(SweepResult.of(design.sweep, runs, folder, built))
                else:
                    results.setdefault(manifest.name, MixResult.of(manifest, folder, built))
            for warning in details_of(manifest).warnings:
                warn(warning)
        builds.tidy()
        workspace.files.stop()  # or a download that no mix needed could outlast its deletion
        if not (pilot or locked) and record_frozen(
            Path(recipe), frozen_ids(folder, workspace.recipe)
        ):
            note(f"Wrote the frozen builds' ids to {LOCK_FILE}. Commit it beside the recipe.")
        read = sources_read(workspace.recipe, [mix for chain in to_build for mix in chain])
        for name in read if delete_downloads else ():
            for file in (each for own in workspace.catalog(name).listings() for each in own):
                workspace.hub.discard(file)
        return RunResult(
            mixes=tuple(results.values()),
            scanned=workspace.cache.made[HITS],
            tokenized=workspace.cache.made[TOKENS],
            stale=tuple(sorted(builds.stale)),
            kept=tuple(Kept.at(each) for each in dict.fromkeys(builds.kept) if each.exists()),
            kept_bytes=disk_held(kept_folders(folder)),
            eval_items=details_of(manifest).eval_items,
            sweeps=tuple(swept),
        )


def run_many(mixes: Sequence[str], **options: Any) -> RunResult:
    """As `run`, with its options. An earlier mix that these share is built once."""
    return run(mixes, **options)
