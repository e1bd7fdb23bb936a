"""`datatrove plan`: what a run would need and do, from listings and one file of each source."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rich.console import RenderableType
from rich.text import Text

from pipelines._built.find import is_pilot, out_folder
from pipelines._commands.tables import cell, files_drawn, new_table, percent, short, size
from pipelines._mix.demand import Demand, demands_of, needs_of
from pipelines._mix.freshness import MixState, check_mixes
from pipelines._mix.frozen import Hold, holds_in
from pipelines._recipe.chain import chain_of, sources_read
from pipelines._recipe.load import require_evals
from pipelines._recipe.model import Recipe
from pipelines._recipe.sharing import UNSTATED, terms_of
from pipelines._runtime.progress import progress
from pipelines._select.estimate import Estimate, estimate
from pipelines._select.sharing import shared_rows
from pipelines._stages.phrases import phrase_warnings
from pipelines._stages.scan import ScanStage
from pipelines._stages.tokens import TokensStage
from pipelines._units.order import MIX, OPEN_BYTES, PILOT, SPREAD
from pipelines._workspace import open_workspace
from shards._for_pipelines import row_width

_MOST_REASONS = 6


@dataclass(frozen=True)
class SourcePlan:
    """One source of a plan. Sizes are in bytes."""

    name: str
    tokens: int  # needed by the whole chain
    supply: int | None  # None for a generator
    exact: bool  # whether `supply` was counted, not estimated
    epochs: float | None
    max_epochs: float
    # The shares of what the run will read that are in the cache.
    scanned: float
    tokenized: float
    download: int
    cache_size: int
    license: str | None
    cached: dict[str, float]  # that share for every stage, by what its work is called
    filtered_by: dict[str, float]  # the share of a sample that each of its own steps removed


@dataclass(frozen=True)
class MixPlan:
    """One mix of a plan. `size` is its shards' bytes."""

    name: str
    steps: int
    tokens: dict[str, int]
    size: int
    reasons: tuple[str, ...]  # why it will be built; none if it is up to date
    licenses: dict[str, list[str]]  # the sources under each
    files: dict[str, tuple[int, int]]  # by source: how many it will likely draw on, of how many


@dataclass(frozen=True)
class PlanResult:
    """What `plan` returns."""

    mixes: tuple[MixPlan, ...]
    sources: tuple[SourcePlan, ...]
    evals: dict[str, int]  # items in each
    disk: int
    warnings: tuple[str, ...]

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        yield _table(self.sources)
        if any(each.supply is not None and not each.exact for each in self.sources):
            yield Text("~ Estimated.", "dim")
        for each in self.sources:
            if shares := [f"{percent(n)} by {step}" for step, n in each.filtered_by.items()]:
                yield cell(f"Removed from a sample of {each.name}: {', '.join(shares)}.")
        yield Text()
        for mix in self.mixes:
            tokens = short(sum(mix.tokens.values()))
            shape = f"{mix.steps:,} steps, {tokens} tokens, {size(mix.size)}"
            yield Text.assemble((mix.name, "bold"), f": {shape}")
            yield cell(f"  {_state(mix.reasons)}")
            if mix.files:
                yield cell(f"  {files_drawn(mix.files)}")
            licenses = (f"{name} ({', '.join(own)})" for name, own in mix.licenses.items())
            yield cell(f"  Licences: {'; '.join(licenses)}")
        evals = ", ".join(f"{name} ({items:,})" for name, items in self.evals.items())
        yield cell(f"Eval items: {evals or 'none'}")
        download, disk = size(sum(each.download for each in self.sources)), size(self.disk)
        yield Text(f"To download: {download}. New on disk, with cache and shards: {disk}.")
        for warning in self.warnings:
            yield Text.assemble(("warning: ", "yellow"), cell(warning))


def _state(reasons: tuple[str, ...]) -> str:
    more = f", and {len(reasons) - _MOST_REASONS:,} more" if len(reasons) > _MOST_REASONS else ""
    return f"Will run: {', '.join(reasons[:_MOST_REASONS])}{more}." if reasons else "Up to date."


def _table(sources: tuple[SourcePlan, ...]) -> RenderableType:
    table = new_table(
        "source", "needs", "supply", "epochs/cap", "download", "cache", "to do", texts=(0, 6)
    )
    table.columns[0].min_width = min(max(len(each.name) for each in sources), 20)
    for each in sources:
        about = "" if each.exact else "~"
        over = each.epochs is not None and each.epochs > each.max_epochs
        epochs = "-" if each.epochs is None else f"{about}{each.epochs:,.2f}/{each.max_epochs:g}"
        table.add_row(
            cell(each.name),
            short(each.tokens),
            "endless" if each.supply is None else f"{about}{short(each.supply)}",
            Text(epochs, "red" if over else ""),
            size(each.download),
            size(each.cache_size),
            _work(each),
        )
    return table


def _work(source: SourcePlan) -> str:
    left = {verb: 1 - share for verb, share in source.cached.items() if share < 1}
    steps = (verb if n == 1 else f"{verb} {max(n, 0.01):.0%}" for verb, n in left.items())
    return ", ".join(steps) or "cached"


def plan(
    mix: str,
    *,
    recipe: str | Path = "sources.toml",
    out: str | Path | None = None,
    cache: str | Path | None = None,
    scale: float | None = None,
    trust_code: bool = False,
) -> PlanResult:
    """Estimate what `run` with the same arguments would need, and say what it would build."""
    workspace = open_workspace(recipe, out or "out", cache, trust_code)
    pinned, chain = workspace.recipe, chain_of(workspace.recipe, mix, scale)
    require_evals(pinned)
    pilot = is_pilot(scale)
    demands = demands_of(chain)
    needs = needs_of(demands)
    validating = any(each.validation_documents for each in pinned.sources.values())
    with workspace.working():
        found = check_mixes(workspace, chain, out_folder(out, scale), pilot)
        tokens, names, guesses = workspace.tokens, sorted(sources_read(pinned, chain)), {}
        width = np.dtype(tokens.encoder.dtype).itemsize
        evals = workspace.evals.read()
        items = {name: len(own) for name, own in evals.items()}
        with progress("Sampling sources", len(names)) as bar:
            for name in names:
                supply = workspace.supply(name, PILOT if pilot else MIX, tokens)
                stretches = [demand.stretch(name) for demand in demands]
                guesses[name] = estimate(supply, tokens, stretches, validating=validating)
                bar.advance()
    sources = [_source_plan(pinned, s, needs.get(s, 0), guesses[s], width) for s in names]
    mixes = []
    for number, (demand, state) in enumerate(zip(demands, found, strict=True)):
        files = {
            s: (guesses[s].files[number], workspace.catalog(s).file_count) for s in demand.rows
        }
        mixes.append(_mix_plan(pinned, demand, state, files, width))
    disk = sum(m.size for m in mixes if m.reasons) + sum(s.download + s.cache_size for s in sources)
    warnings = [
        *_supply_warnings(sources),
        *_share_warnings(demands),
        *_spread_warnings(guesses),
        *_frozen_warnings({} if pilot else holds_in(out_folder(out, scale), pinned), found),
        *dict.fromkeys(shared_rows([workspace.catalog(name) for name in needs])),
        *_license_warnings(mixes),
        *phrase_warnings(evals, pinned.evals, pinned.decontam.rules),
    ]
    if (free := shutil.disk_usage(workspace.cache.folder).free) < disk:
        warnings.append(
            f"The run needs about {size(disk)}, and the cache's disk has {size(free)} free."
        )
    return PlanResult(tuple(mixes), tuple(sources), items, disk, tuple(warnings))


def _source_plan(recipe: Recipe, name: str, need: int, guess: Estimate, width: int) -> SourcePlan:
    return SourcePlan(
        name=name,
        tokens=need,
        supply=guess.supply,
        exact=guess.exact,
        epochs=need / guess.supply if guess.supply else None,
        max_epochs=float(recipe.sources[name].max_epochs),
        scanned=guess.cached[ScanStage.verb],
        tokenized=guess.cached[TokensStage.verb],
        download=guess.download,
        cache_size=guess.new_tokens * width,
        license=", ".join(recipe.sources[name].licenses) or None,
        cached=guess.cached,
        filtered_by=guess.filtered_by,
    )


def _mix_plan(
    recipe: Recipe, demand: Demand, status: MixState, files: dict[str, tuple[int, int]], width: int
) -> MixPlan:
    mix, licenses = demand.mix, dict[str, list[str]]()
    for source in mix.shares:
        for license in recipe.sources[source].licenses or (UNSTATED,):
            licenses.setdefault(license, []).append(source)
    tokens = {source: demand.tokens(source) for source in mix.shares}
    shards = mix.steps * mix.rows * row_width(mix.seq_len) * width
    drawn = {source: counts for source, counts in files.items() if counts[0]}
    return MixPlan(mix.name, mix.steps, tokens, shards, status.reasons, licenses, drawn)


def _supply_warnings(sources: Sequence[SourcePlan]) -> Iterator[str]:
    for each in sources:
        if each.supply == 0:
            yield f"{each.name} gave no document in the sample. Check its `where` and `text`."
        elif each.epochs and each.epochs > each.max_epochs:
            about = "" if each.exact else "about "
            yield (
                f"{each.name} needs {about}{each.epochs:,.2f} epochs, and its "
                f"max_epochs is {each.max_epochs:g}. The run stops if that is so."
            )


def _share_warnings(demands: Sequence[Demand]) -> Iterator[str]:
    for mix in (demand.mix for demand in demands):
        for source, share in mix.shares.items():
            if 0 < (rows := share * mix.rows) < 1:
                yield (
                    f"In {mix.name}, {source} has {percent(float(share))}, too small to be in "
                    f"every batch of {mix.rows:,} rows: one row in {float(1 / rows):,.1f} steps."
                )


def _spread_warnings(guesses: Mapping[str, Estimate]) -> Iterator[str]:
    for name, guess in guesses.items():
        if guess.spread_download is not None:
            yield (
                f"{name} draws on fewer than {SPREAD} files at a time, to keep their download "
                f"under {size(OPEN_BYTES)}. For a fairer sample, set spread = {SPREAD} under "
                f"[sources.{name}]. That downloads {size(guess.spread_download)} instead of "
                f"{size(guess.download)}."
            )


def _frozen_warnings(holds: Mapping[str, Hold], states: Sequence[MixState]) -> Iterator[str]:
    for state in states:
        if state.needs_sources and (hold := holds.get(state.folder.name)):
            yield (
                f"{hold.frozen} is frozen, so the run stops if the batches of "
                f"{state.folder.name} would change."
            )


def _license_warnings(mixes: Sequence[MixPlan]) -> Iterator[str]:
    held = {(name, source) for mix in mixes for name, own in mix.licenses.items() for source in own}
    for license, source in sorted(held):
        if terms := terms_of(license):
            yield f"{source} is under {license}, which is {' and '.join(terms)}."
