"""`datatrove run`: build a mix and the mixes before it, doing only what is not done yet."""

from collections.abc import Sequence
from pathlib import Path

from pipelines._cache.keys import key_of
from pipelines._cache.locks import alone_in
from pipelines._commands.run_result import MixResult, RunResult, mix_result
from pipelines._errors import CleanmixError
from pipelines._mix.folders import discard_staging, require_ours, sweep_temporary
from pipelines._mix.freshness import Status, statuses
from pipelines._recipe.chain import SizedMix, chain_of
from pipelines._recipe.checks import require_evals
from pipelines._supply.built import latest_file
from pipelines._supply.origin import save_origin
from pipelines._supply.stages import HITS, TOKENS
from pipelines._supply.waves import Waves
from pipelines._supply.workspace import Workspace, open_workspace, working
from pipelines._workers.pool import open_workers
from pipelines._workers.slurm_options import Slurm


def run(
    mix: str,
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
    """Build `mix` and the mixes before it under `out`.

    `scale` multiplies every mix's steps, for a pilot, and makes the default `out` "out/pilot".
    `locked` refuses to pin anything new. `delete_downloads` deletes raw files once processed.
    """
    workspace = open_workspace(recipe, out or "out", cache, trust_code, locked)
    chain = chain_of(workspace.recipe, mix, scale)
    require_evals(workspace.recipe)
    folder = out_folder(out, scale)
    with (
        alone_in(folder, workspace.cache.folder),
        working(workspace),
        open_workers(workers, workspace.cache.folder / "logs", slurm) as pool,
    ):
        workspace.cache.sweep()
        sweep_temporary(latest_file(folder).parent)
        found = statuses(workspace, chain, folder)
        tokenizer_key = key_of(found[0].inputs["tokenizer"])
        waves = Waves(
            workspace,
            pool,
            tokenizer_key,
            whole_waves=bool(slurm),
            delete_downloads=delete_downloads,
        )
        results = _build(waves, chain, found, folder, pilot=scale not in (None, 1))
    if delete_downloads:
        _delete_downloads(workspace, found[-1])
    return RunResult(tuple(results), waves.done[HITS], waves.done[TOKENS])


def out_folder(out: str | Path | None, scale: float | None) -> Path:
    return Path(out or ("out" if scale is None else "out/pilot"))


def _build(
    waves: Waves, chain: Sequence[SizedMix], found: Sequence[Status], out: Path, pilot: bool
) -> list[MixResult]:
    results = []
    for status in found:
        if status.manifest and not status.reasons:
            discard_staging(status.folder)
            results.append(mix_result(status.manifest, status.folder, built=False))
    if results:
        save_origin(waves.workspace, out, [result.name for result in results])
    if stale := found[len(results) :]:
        from pipelines._mix.build import prepare

        for status in stale:
            require_ours(status.folder)
            if pilot and status.manifest and not status.manifest.details.get("pilot"):
                raise CleanmixError(
                    f"{status.folder} holds a full build, which this pilot would replace. "
                    f"Pass --out {out / 'pilot'}, which shares the cache."
                )
            sweep_temporary(status.folder)
        builder, layouts = prepare(waves, chain, pilot)
        parent = found[len(results) - 1].manifest if results else None
        for status, layout in zip(stale, layouts[len(results) :], strict=True):
            parent, built = builder.build(layout, status, parent)
            save_origin(waves.workspace, out, [parent.name])
            results.append(mix_result(parent, status.folder, built=built))
    return results


def _delete_downloads(workspace: Workspace, status: Status) -> None:
    for name, source in workspace.recipe.sources.items():
        for part in range(len(source.parts)) if f"sources.{name}" in status.inputs else ():
            for file in workspace.part_files(name, part):
                workspace.hub.discard(file)
