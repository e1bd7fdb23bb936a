"""`datatrove run`: build a mix and the mixes before it, doing only what is not done yet.

`run_many` and `_build` are the whole flow, from a recipe to the folders that a trainer opens.
"""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from pathlib import Path

from rich.console import RenderableType
from rich.text import Text

from pipelines._built.code_reads import save_reads
from pipelines._built.find import is_pilot, latest_file, main_out, out_folder
from pipelines._built.origin import tokenizer_pin
from pipelines._built.reports import sweep_report
from pipelines._commands.room import require_room
from pipelines._commands.tables import cell, files_drawn, new_table, percent, size
from pipelines._errors import CleanmixError, recorded_warnings, warn
from pipelines._lock.lock import check_stamps
from pipelines._mix.advice import mix_advice
from pipelines._mix.build import Builder
from pipelines._mix.demand import demands_of, needs_of
from pipelines._mix.details import SourceSummary, details_of, summarize
from pipelines._mix.earlier import Builds, Kept, disk_held
from pipelines._mix.folder import discard_staging, require_ours, sweep_temporary
from pipelines._mix.freshness import MixState, check_mixes
from pipelines._mix.frozen import Hold, holds_in, require_same_batches, require_same_shapes
from pipelines._mix.ids import confirm_ids
from pipelines._mix.stored_warnings import source_warnings
from pipelines._mix.stream import IN_TOKENS, lay_out, tokens_taken, tokens_wanted
from pipelines._recipe.chain import SizedMix, chains_of, sources_read
from pipelines._recipe.load import require_evals
from pipelines._runtime.locks import alone_in
from pipelines._runtime.slurm import Slurm
from pipelines._runtime.tasks import Workers
from pipelines._runtime.workers import open_workers
from pipelines._select.duplicates import cover_distinct
from pipelines._select.fates import DUPLICATE
from pipelines._select.findings import gather_findings
from pipelines._select.shared_rows import shared_rows
from pipelines._select.supply import Intake
from pipelines._select.validation import hold_out_validation
from pipelines._select.waves import Waves
from pipelines._stages.scan import HITS
from pipelines._stages.tokens import TOKENS
from pipelines._stages.tokens.checks import check_templates, check_text
from pipelines._stages.unchecked import item_counts
from pipelines._units.order import MIX, PILOT
from pipelines._workspace import Workspace, open_workspace
from shards._for_pipelines import Manifest, kept_folders


@dataclass(frozen=True)
class MixResult:
    """One mix of a run."""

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
    """What `run` returns. Printed with rich, it is the closing table."""

    mixes: tuple[MixResult, ...]
    # Units worked on in this run. The others came from the cache.
    scanned: int
    tokenized: int
    stale: tuple[str, ...] = ()  # later mixes that must be run again, as this run replaced theirs
    kept: tuple[Kept, ...] = ()  # where the builds that this run replaced are
    kept_bytes: int = 0  # the disk that all kept builds hold, of earlier runs too
    eval_items: str = ""  # how many each eval set has, and how many of them are unchecked

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        for mix in self.mixes:
            tokens = mix.steps * mix.rows * mix.seq_len
            shape = f"{mix.steps:,} steps of {mix.rows:,} × {mix.seq_len:,} = {tokens:,} tokens"
            state = "built in" if mix.built else "up to date in"
            yield Text.assemble((mix.name, "bold"), f": {shape}, {state} ", cell(mix.folder))
            yield from _closing_table(mix.sources)
            yield Text()
        if any(s.epochs is not None and not s.complete for m in self.mixes for s in m.sources):
            yield Text("~ Estimated: only as much of the source was read as the mix needs.", "dim")
        out = self.mixes[-1].folder.parent
        flag = "" if out == Path("out") else f" --out {shlex.quote(str(out))}"
        yield cell(self.eval_items)
        for each in self.kept:
            yield cell(f"Kept as they were, in {each.folder}: {', '.join(each.mixes)}.")
        if self.stale:
            yield cell(f"Built after a replaced mix, so to be run again: {', '.join(self.stale)}.")
        if self.kept or self.kept_bytes:
            held = size(self.kept_bytes)
            yield cell(f"Kept builds hold {held}. To delete them: datatrove clean --earlier{flag}")
        yield cell(f"Next: decontam report{flag}")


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
    return run_many(
        [mix],
        recipe=recipe,
        out=out,
        cache=cache,
        workers=workers,
        scale=scale,
        slurm=slurm,
        locked=locked,
        trust_code=trust_code,
        delete_downloads=delete_downloads,
    )


def run_many(
    mixes: Sequence[str],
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
    """As `run` for each of `mixes` in turn. An earlier mix that they share is built once."""
    if isinstance(mixes, str) or not mixes:
        raise CleanmixError(f"run_many was given {mixes!r}. Give a list of one or more mixes.")
    folder, pilot = out_folder(out, scale), is_pilot(scale)
    if main_out(folder) != folder:
        raise CleanmixError(f"{folder} holds kept builds. Run with --out {main_out(folder)}.")
    with ExitStack() as stack:
        stack.enter_context(recorded_warnings())  # so that each is given once
        check_stamps(Path(recipe), locked=locked)
        workspace = open_workspace(recipe, out or "out", cache, trust_code, locked)
        chains = chains_of(workspace.recipe, mixes, scale)
        require_evals(workspace.recipe)
        stack.enter_context(alone_in(folder, workspace.cache.folder))
        stack.enter_context(workspace.working())
        pool = stack.enter_context(open_workers(workers, workspace.cache.folder / "logs", slurm))
        workspace.cache.sweep()
        sweep_temporary(latest_file(folder).parent)
        sweep_report(folder)

        # Refuse what can be told from the folders alone, for every chain, before any work.
        holds = {} if pilot else holds_in(folder, workspace.recipe)
        up_to_date: dict[str, MixState] = {}
        found = [check_mixes(workspace, chain, folder, pilot, up_to_date) for chain in chains]
        for chain, states in zip(chains, found, strict=True):
            for state in (each for each in states if each.reasons):
                _require_replaceable(state, pilot)
            require_same_shapes(holds, chain, states)
        require_room(workspace, chains, folder)

        builds = Builds(workspace, folder)
        waves = Waves(pool, whole_waves=bool(slurm), delete_downloads=delete_downloads)
        results: dict[str, MixResult] = {}
        for chain, states in zip(chains, found, strict=True):
            if builds.has_changed:
                states = check_mixes(workspace, chain, folder, pilot, up_to_date)
            states = builds.bring_back(chain, states, holds)
            for manifest, built in _build(
                workspace, pool, waves, builds, chain, states, holds, pilot
            ):
                results.setdefault(manifest.name, _mix_result(manifest, folder, built))
            for warning in details_of(manifest).warnings:
                warn(warning)
        builds.tidy()
        if delete_downloads:
            _delete_downloads(workspace, [mix for chain in chains for mix in chain])
        return RunResult(
            mixes=tuple(results.values()),
            scanned=waves.done[HITS],
            tokenized=waves.done[TOKENS],
            stale=tuple(sorted(builds.stale)),
            kept=tuple(Kept.at(each) for each in dict.fromkeys(builds.kept) if each.exists()),
            kept_bytes=disk_held(kept_folders(folder)),
            eval_items=details_of(manifest).eval_items,
        )


def _build(
    workspace: Workspace,
    workers: Workers,
    waves: Waves,
    builds: Builds,
    chain: Sequence[SizedMix],
    states: Sequence[MixState],
    holds: Mapping[str, Hold],
    pilot: bool,
) -> Iterator[tuple[Manifest, bool]]:
    """Each mix's manifest once its folder is in place, and whether its shards are new."""
    recipe, digests, similar = workspace.recipe, workspace.files.digests, workspace.similar
    tokenizer = tokenizer_pin(workspace.tokenizer, workspace.tokenizer_identity)

    parent, done = None, list(takewhile(lambda state: not state.reasons, states))
    for state in done:
        parent = state.manifest
        assert parent is not None
        # An earlier chain of this run may have had the mix. The last one becomes the latest.
        if parent.name not in builds.noted or state is states[-1]:
            discard_staging(state.folder)
            builds.note_origin(parent.name)
            yield parent, False
    if len(done) == len(states):
        return

    # What each mix takes from each source. All that can be found wrong without reading comes first.
    demands = demands_of(chain)
    if similar:
        similar.check()
    for warning in shared_rows([workspace.catalog(name) for name in needs_of(demands)]):
        warn(warning)
    names, purpose = sources_read(recipe, chain), PILOT if pilot else MIX
    supplies = {name: workspace.supply(name, purpose, workspace.tokens) for name in names}
    check = partial(check_templates, workspace.tokens, recipe, names)
    waves.start(supplies.values(), workspace.evals, meanwhile=check)
    with recorded_warnings() as warnings:
        evals = workspace.evals.findings()

    # Read, scan and tokenize until every source covers the chain. This is where the hours go.
    validation = hold_out_validation(waves, supplies.values())
    besides = [each.intake for each in validation.values()]
    first_windows = {supplies[name]: 0 for name, need in needs_of(demands).items() if need}
    _check_text(workspace, [*besides, *waves.cover(first_windows, IN_TOKENS).values()])
    if control := recipe.decontam.control:  # it needs only a fair sample
        besides += waves.cover({supplies[control]: 0}, IN_TOKENS).values()
    turns = [tokens_taken(demand, supplies) for demand in demands]
    covered = cover_distinct(waves, turns, IN_TOKENS, recipe.dedup, validation)
    read = waves.cover(tokens_wanted(demands, supplies), IN_TOKENS)
    _check_text(workspace, [read[supply.name] for supply in first_windows])

    # Lay out each source's stream, and write each mix from its stretch of them.
    layouts = lay_out(demands, supplies, covered, besides)
    builder = Builder(workers, workspace.cache, digests, workspace.tokens, validation)
    for number, (state, layout) in enumerate(zip(states, layouts, strict=True)):
        warnings += mix_advice(recipe, layout)
        if number < len(done):
            continue
        waves.done[TOKENS] += confirm_ids(workers, workspace.tokens, layout, validation.values())
        draft = builder.draft(layout, state, parent)
        require_same_batches(holds, state, draft.manifest)
        findings = gather_findings(
            recipe,
            layout,
            evals,
            similar.run(workers, layout.intakes) if similar else None,
            build_id=draft.manifest.build_id,
            mix=draft.manifest.name,
            tokenizer=tokenizer,
        )
        of_sources = source_warnings(recipe, layout.windows, layout.intakes, findings)
        details = details_of(draft.manifest)
        details = replace(
            details,
            inputs=state.inputs,
            pilot=pilot,
            local_files=_unchanged_local_files(layout.intakes),
            summary=summarize(layout, details.part_tokens),
            eval_items=item_counts(evals),
            warnings=tuple(dict.fromkeys([*warnings, *of_sources])),
        )
        code = workspace.code(sources_read(recipe, chain[: number + 1]))
        save_reads(state.folder, draft.manifest.build_id, code)
        parent = draft.finish(findings, details)
        builds.put(draft.staging, parent)
        yield parent, draft.has_new_shards


def _check_text(workspace: Workspace, intakes: Sequence[Intake]) -> None:
    for each in intakes:
        catalog = each.supply.catalog
        check_text(workspace.tokens, workspace.recipe, workspace.cache, catalog, each.units)


def _require_replaceable(state: MixState, pilot: bool) -> None:
    require_ours(state.folder)
    if pilot and state.manifest and not details_of(state.manifest).pilot:
        raise CleanmixError(
            f"{state.folder} holds a full build, which this pilot would replace. "
            f"Pass --out {state.folder.with_name('pilot')}, which shares the cache."
        )


def _unchanged_local_files(intakes: Mapping[str, Intake]) -> dict[str, dict[str, str]]:
    """The hash of each, by source and name. Raises if one was edited during the run."""
    return {
        source: {f.name: each.supply.catalog.files.confirmed_version(f) for f in each.local_files}
        for source, each in intakes.items()
    }


def _delete_downloads(workspace: Workspace, chain: Sequence[SizedMix]) -> None:
    for name in sources_read(workspace.recipe, chain):
        for listing in workspace.catalog(name).listings():
            for file in listing:
                workspace.hub.discard(file)


def _mix_result(manifest: Manifest, out: Path, built: bool) -> MixResult:
    shape = manifest.steps, manifest.rows, manifest.seq_len
    sources = details_of(manifest).summary
    return MixResult(manifest.name, out / manifest.name, manifest.build_id, built, *shape, sources)


def _closing_table(sources: Sequence[SourceSummary]) -> Iterator[RenderableType]:
    table = new_table("source", "read", "dropped", "tokens", "asked", "got", "epochs", "left over")
    for source in sources:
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
    yield table
    if drawn := {each.name: (each.files, each.files_listed) for each in sources if each.files}:
        yield cell(files_drawn(drawn))
    if words := [
        f"{each.name} {each.dropped_words:,} ({percent(each.dropped_words / each.words)})"
        for each in sources
        if each.dropped_words
    ]:
        yield cell(f"Words dropped: {', '.join(words)}.")
    if pieces := [f"{each.name} {each.extra_pieces:,}" for each in sources if each.extra_pieces]:
        yield cell(f"Documents added by split: {', '.join(pieces)}.")
    for source in sources:
        if removed := [
            f"{count:,} {'as' if step == DUPLICATE else 'by'} {step}"
            for step, count in source.removed.items()
            if count
        ]:
            yield cell(f"Also removed from {source.name}: {', '.join(removed)}.")
