"""`datatrove run`: build a mix and the mixes before it, doing only what is not done yet.

What `run` returns, and the closing table that shows it.
"""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from rich.console import RenderableType
from rich.text import Text

from pipelines._built.find import latest_file
from pipelines._built.origin import save_origin
from pipelines._built.reports import sweep_report
from pipelines._commands.tables import cell, new_table, percent
from pipelines._errors import CleanmixError
from pipelines._mix.folder import discard_staging, require_ours, sweep_temporary
from pipelines._mix.freshness import Status, statuses
from pipelines._mix.summary import SourceSummary
from pipelines._recipe.chain import SizedMix, chain_of
from pipelines._recipe.load import require_evals
from pipelines._runtime.keys import key_of
from pipelines._runtime.locks import alone_in
from pipelines._runtime.slurm import Slurm
from pipelines._runtime.workers import open_workers
from pipelines._select.waves import Waves
from pipelines._stages.stage import HITS, TOKENS
from pipelines._workspace import Workspace, open_workspace, working
from shards._for_pipelines import Manifest


@dataclass(frozen=True)
class MixResult:
    name: str
    folder: Path
    build_id: str
    built: bool  # False if its shards were already right
    steps: int
    rows: int
    seq_len: int
    sources: tuple[SourceSummary, ...]


@dataclass(frozen=True)
class RunResult:
    mixes: tuple[MixResult, ...]
    # Units worked on in this run. The others came from the cache.
    scanned: int
    tokenized: int

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        for mix in self.mixes:
            tokens = mix.steps * mix.rows * mix.seq_len
            shape = f"{mix.steps:,} steps of {mix.rows:,} × {mix.seq_len:,} = {tokens:,} tokens"
            state = "built in" if mix.built else "up to date in"
            yield Text.assemble((mix.name, "bold"), f": {shape}, {state} ", cell(mix.folder))
            yield _table(mix)
            yield Text()
        if any(s.epochs is not None and not s.complete for m in self.mixes for s in m.sources):
            yield Text("~ Estimated: only as much of the source was read as the mix needs.", "dim")
        out = self.mixes[-1].folder.parent
        flag = "" if out == Path("out") else f" --out {shlex.quote(str(out))}"
        yield cell(f"Next: decontam report{flag}")


def mix_result(manifest: Manifest, folder: Path, *, built: bool) -> MixResult:
    sources = msgspec.convert(manifest.details["summary"], tuple[SourceSummary, ...])
    shape = manifest.steps, manifest.rows, manifest.seq_len
    return MixResult(manifest.name, folder, manifest.build_id, built, *shape, sources)


def _table(mix: MixResult) -> RenderableType:
    table = new_table("source", "read", "dropped", "tokens", "asked", "got", "epochs", "left over")
    for source in mix.sources:
        about = "" if source.complete else "~"
        table.add_row(
            cell(source.name),
            *(f"{count:,}" for count in (source.documents, source.dropped, source.tokens)),
            percent(source.share_asked),
            percent(source.share_got),
            "-" if source.epochs is None else f"{about}{source.epochs:,.2f}",
            f"{source.remainder:,}",
        )
        for number, part in enumerate(source.parts if len(source.parts) > 1 else ()):
            table.add_row(f"  part {number}", "", "", f"{part.tokens:,}", style="dim")
    return table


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
        sweep_report(folder)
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
