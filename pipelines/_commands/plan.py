"""`datatrove plan`: what a run would need and do, from listings and one file of each source."""

import math
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path

import numpy as np
from rich.console import RenderableType
from rich.text import Text

from decontam._report.text import one_line, plain
from decontam._rules import SLOTS
from pipelines._commands.room import overfull
from pipelines._commands.terminal import (
    cell,
    files_drawn,
    new_table,
    percent,
    short,
    size,
    to_paste,
    toml_table,
)
from pipelines._errors import CleanmixError, recorded_warnings, warn
from pipelines._findings.shared_rows import shared_rows
from pipelines._folders import is_pilot, out_folder
from pipelines._lock.lock import check_stamps
from pipelines._mix.advice import long_documents, one_of_each, rowless_sources
from pipelines._mix.demand import Demand, demands_of, needs_of
from pipelines._mix.details import details_of
from pipelines._mix.earlier import Builds
from pipelines._mix.epochs import epochs_needed, most_tokens
from pipelines._mix.freshness import MixState
from pipelines._mix.frozen import Hold
from pipelines._mix.past.history import History
from pipelines._mix.sizing.fit import fit_chain
from pipelines._mix.sizing.longest import settle_lengths
from pipelines._mix.sizing.shares import largest_share
from pipelines._recipe.chain import chain_of, sources_read
from pipelines._recipe.load import require_evals, require_trained_groups
from pipelines._recipe.model import Recipe
from pipelines._recipe.sharing import UNSTATED, terms_of
from pipelines._runtime.locks import alone_in
from pipelines._runtime.progress import progress
from pipelines._runtime.workers import LocalWorkers, open_workers
from pipelines._stages.scan import ScanStage
from pipelines._stages.tokens import TokensStage
from pipelines._stages.tokens.checks import check_templates, check_text
from pipelines._stages.unchecked import item_counts
from pipelines._streams.duplicates import MOST_DOCUMENTS, too_many
from pipelines._streams.estimate import SupplyEstimate, estimate
from pipelines._streams.openings import signed
from pipelines._streams.order import first_units
from pipelines._streams.past import Past
from pipelines._sweeps.folder import likely_design, runs_to_write
from pipelines._workspace import open_workspace
from shards._rows import row_width

_MOST_REASONS = 6
_SIZE_BYTES, _HASH_BYTES = 8, 16
# A line to paste follows a line break, or is a key of the recipe after a colon.
_BEFORE_A_LINE = re.compile(r"\n|(?<=:) (?=\w+ = \[.*\]$)")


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
    largest_share: float = 1.0  # that its epoch cap allows in the last mix
    dropped: tuple[float, float] | None = None  # shares of the documents and words scanned so far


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
    is_estimated: bool = False  # its length, with `tokens = "max"`
    runs: int = 0  # for a sweep. `steps` are then each run's, and `tokens` those that it stores


@dataclass(frozen=True)
class PlanResult:
    """What `plan` returns."""

    mixes: tuple[MixPlan, ...]
    sources: tuple[SourcePlan, ...]
    evals: dict[str, int]  # items in each
    evals_line: str  # those counts, with the items that are unchecked
    disk: int
    warnings: tuple[str, ...]
    # With `fit`: shares for the last mix that pass no epoch cap, and those as a line of TOML.
    shares: dict[str, Decimal] | None = None
    shares_line: str | None = None
    # The steps that are served of each frozen mix which an earlier recipe built.
    frozen: dict[str, int] = field(default_factory=dict)

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        yield _table(self.sources)
        if any(each.supply is not None and not each.exact for each in self.sources):
            yield Text("~ Estimated.", "dim")
        for each in self.sources:
            if shares := [f"{percent(n)} by {step}" for step, n in each.filtered_by.items()]:
                yield cell(f"Removed from a sample of {each.name}: {', '.join(shares)}.")
            if each.dropped:
                said = "{} of the documents, {} of the words".format(*map(percent, each.dropped))
                yield cell(f"Dropped from {each.name} so far: {said}.")
        yield Text()
        for name, steps in self.frozen.items():
            yield Text.assemble(
                (name, "bold"), f": frozen. {steps:,} steps are taken as they stand."
            )
        for mix in self.mixes:
            tokens = short(sum(mix.tokens.values()))
            length = f"{'~' * mix.is_estimated}{mix.steps:,} steps"
            shape = f"{mix.runs:,} runs of {length}, which share" if mix.runs else f"{length},"
            yield Text.assemble((mix.name, "bold"), f": {shape} {tokens} tokens, {size(mix.size)}")
            yield cell(f"  {_outlook(mix.reasons)}")
            if mix.files:
                yield cell(f"  {files_drawn(mix.files)}")
            licenses = (f"{name} ({', '.join(own)})" for name, own in mix.licenses.items())
            yield cell(f"  Licences: {'; '.join(licenses)}")
        yield cell(self.evals_line)
        download, disk = size(sum(each.download for each in self.sources)), size(self.disk)
        yield Text(f"To download: {download}. New on disk, with cache and shards: {disk}.")
        for warning in self.warnings:
            said, *lines = _BEFORE_A_LINE.split(plain(warning))
            yield Text.assemble(("warning: ", "yellow"), said)
            yield from map(to_paste, lines)
        if self.shares_line:
            yield Text()
            yield cell(f"With these shares, {self.mixes[-1].name} passes no epoch cap:")
            yield to_paste(self.shares_line)


def _outlook(reasons: tuple[str, ...]) -> str:
    more = f", and {len(reasons) - _MOST_REASONS:,} more" if len(reasons) > _MOST_REASONS else ""
    return f"Will run: {', '.join(reasons[:_MOST_REASONS])}{more}." if reasons else "Up to date."


def _table(sources: tuple[SourcePlan, ...]) -> RenderableType:
    figures = "needs", "supply", "epochs/cap", "max\nshare", "download", "cache"
    table = new_table("source", *figures, "to do", texts=(0, 7))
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
            _largest(each),
            size(each.download),
            size(each.cache_size),
            _work(each),
        )
    return table


def _largest(source: SourcePlan) -> str:
    """Rounded down, so that the figure itself is within the cap."""
    if source.largest_share == 1:
        return "100%"
    return f"{'' if source.exact else '~'}{math.floor(source.largest_share * 10**4) / 100:.2f}%"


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
    fit: bool = False,
    even: bool = False,
    workers: int | None = None,
) -> PlanResult:
    """Estimate what `run` with the same arguments would need, and say what it would build.

    `fit` also finds shares for `mix` that pass no epoch cap: the nearest to its own, or with `even`
    the most equal. For that, `workers` scan and tokenize the sources that are near their caps.
    """
    workspace = open_workspace(recipe, out or "out", cache, trust_code)
    pinned = workspace.recipe
    is_sweep = mix in pinned.sweeps and not (fit or even or is_pilot(scale))
    chain_of(pinned.with_runs() if is_sweep else pinned, mix, scale)  # refuses what is wrong
    require_evals(pinned)
    require_trained_groups(pinned)
    pilot, folder = is_pilot(scale), out_folder(out, scale)
    validating = any(each.validation_documents for each in pinned.sources.values())
    with workspace.working(), recorded_warnings() as given:
        builds = Builds(workspace, folder, pilot)
        with closing(LocalWorkers(1, workspace.cache.folder / "logs")) as alone:
            settle_lengths(workspace, alone, builds, [mix], exact=False)
        design = likely_design(workspace, builds, mix) if is_sweep else None
        chain = design.chain if design else chain_of(workspace.recipe, mix, scale)
        chain = builds.after_frozen(chain)
        builds.frozen.require_sources(chain)
        found, demands = builds.states(chain), demands_of(chain)
        needs, history = needs_of(demands), History.before(folder, chain[0])
        past, refusals = Past(), [*_stamp_warnings(pinned)]
        try:
            past = history.past(workspace, chain)[0] if history else past
        except CleanmixError as error:
            refusals.append(f"The run will refuse. {error}")
        tokens, names, guesses = workspace.tokens, sorted(sources_read(pinned, chain)), {}
        check_templates(tokens, pinned, names)
        width = np.dtype(tokens.encoder.dtype).itemsize
        with recorded_warnings(quietly=True) as stored:
            evals = workspace.evals.findings()
            for warning in _stored_warnings(found):
                warn(warning)
        for name in names:
            if needs.get(name) or pinned.sources[name].validation_documents:
                tables = workspace.tables(name)
                check_text(tokens, pinned, tables, first_units(tables.catalog))
        fitted, cache = None, workspace.cache.folder
        if fit or even:
            with alone_in(folder, cache), open_workers(workers, cache / "logs") as pool:
                fitted = fit_chain(workspace, pool, chain, past, pilot=pilot, even=even)
        against = pinned.against(needs)
        with progress("Sampling sources", len(names)) as bar:
            for name in names:
                spans = [demand.span(name) for demand in demands]
                spans += [range(sys.maxsize)] if name in against else []
                loses_copies = validating or pinned.group_of(name) is not None
                guesses[name] = estimate(
                    signed(workspace.tables(name, tokens), pinned.group_of(name)),
                    tokens,
                    spans,
                    spread=not pilot,
                    loses_copies=loses_copies,
                )
                if name in against:  # of which only what the mixes take is tokenized
                    tokenized = min(guesses[name].new_tokens, needs.get(name, 0))
                    guesses[name] = replace(guesses[name], new_tokens=tokenized)
                if fitted and name in fitted.supplies:
                    guesses[name] = replace(guesses[name], supply=fitted.supplies[name], exact=True)
                bar.advance()
    sources = []
    for name in names:
        shift, supply = 0, guesses[name].supply
        if history and supply and (served := past.served.get(name)):
            listing = found[-1].inputs[f"sources.{name}"].get("listing")
            shift = history.used_up(name, served, listing, supply) - served.position
            guesses[name] = replace(guesses[name], exact=False)
        sources.append(_source_plan(pinned, name, demands, guesses[name], shift, width))
    mixes = []
    for number, (demand, state) in enumerate(zip(demands, found, strict=True)):
        files = {
            s: (guesses[s].files[number], workspace.catalog(s).file_count) for s in demand.rows
        }
        mixes.append(_mix_plan(pinned, demand, state, files, width))
    shards = sum(each.size for each in mixes if each.reasons)
    if design:  # its last mix only stores the rows, so the runs are shown in its place
        reasons = mixes[-1].reasons or runs_to_write(folder, design)
        mixes[-1] = replace(
            mixes[-1], steps=design.sweep.steps, runs=len(design.runs), reasons=reasons
        )
        largest = {each.name: each.largest_share for each in design.sweep.sources}
        sources = [replace(each, largest_share=largest.get(each.name, 1)) for each in sources]
        demands, refusals = design.chains.run, [*refusals, *design.faults]
    cached = sum(each.download + each.cache_size for each in sources)
    lacks = overfull([(folder, shards), (cache, cached)])
    # A sweep or a mix with `tokens = "max"` ends at a cap, and two estimates need not agree.
    within_caps = {
        name
        for each in mixes
        if each.runs or (each.is_estimated and each.steps > 1)
        for name in each.tokens
    }
    warnings = [
        *_supply_warnings(
            pinned,
            [each for each in sources if each.name not in within_caps],
            is_fitted=fitted is not None,
        ),
        *_share_warnings(demands),
        *(each for demand in demands for each in rowless_sources(demand)),
        *(each for name in needs for each in long_documents(pinned, name, guesses[name].sizes)),
        *_dedup_warnings(pinned, {name: guesses[name] for name in [*needs, *against]}),
        *_frozen_warnings(builds.frozen.holds, found),
        *shared_rows([workspace.catalog(name) for name in needs]),
        *_license_warnings(mixes),
        *(f"The run needs about {lack}." for lack in lacks),
    ]
    unsaid = (each for each in stored if each not in given)
    warnings = [*refusals, *unsaid, *map(one_line, warnings)]
    result = PlanResult(
        mixes=tuple(mixes),
        sources=tuple(sources),
        evals={name: each.items for name, each in evals.items()},
        evals_line=item_counts(evals),
        disk=shards + cached,
        warnings=one_of_each(warnings),
        frozen={each.manifest.name: each.steps for each in history.mixes} if history else {},
    )
    return (
        replace(result, shares=fitted.shares, shares_line=f"shares = {toml_table(fitted.shares)}")
        if fitted
        else result
    )


def _source_plan(
    recipe: Recipe,
    name: str,
    demands: Sequence[Demand],
    guess: SupplyEstimate,
    shift: int,
    width: int,
) -> SourcePlan:
    """`shift` is as a `Stream`'s, over all epochs."""
    need = max(needs_of(demands).get(name, 0) + shift, 0)
    most = None if guess.supply is None else most_tokens(recipe.sources[name], guess.supply) - shift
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
        cache_size=guess.new_tokens * width + guess.new_documents * _column_bytes(recipe, name),
        license=", ".join(recipe.sources[name].licenses) or None,
        cached=guess.cached,
        filtered_by=guess.filtered_by,
        dropped=guess.dropped,
        largest_share=float(largest_share(demands, name, most)),
    )


def _column_bytes(recipe: Recipe, source: str) -> int:
    """What the cache keeps of each document to tell its copies."""
    group, has_key = recipe.group_of(source), recipe.sources[source].dedup_key is not None
    return (
        _SIZE_BYTES
        + _HASH_BYTES * (1 + has_key)
        + (SLOTS + 1 if group and group.rule == "near" else 0)
    )


def _mix_plan(
    recipe: Recipe, demand: Demand, state: MixState, files: dict[str, tuple[int, int]], width: int
) -> MixPlan:
    mix, licenses = demand.mix, dict[str, list[str]]()
    for source in mix.shares:
        for license in recipe.sources[source].licenses or (UNSTATED,):
            licenses.setdefault(license, []).append(source)
    tokens = {source: demand.tokens(source) for source in mix.shares}
    shards = mix.steps * mix.rows * row_width(mix.seq_len) * width
    drawn = {source: counts for source, counts in files.items() if counts[0]}
    is_estimated = (
        mix.name in recipe.mixes and recipe.mixes[mix.name].tokens == "max" and bool(state.reasons)
    )
    return MixPlan(
        mix.name, mix.steps, tokens, shards, state.reasons, licenses, drawn, is_estimated
    )


def _stamp_warnings(recipe: Recipe) -> Iterator[str]:
    try:
        check_stamps(recipe.path, locked=False)
    except CleanmixError as error:
        yield f"The run will refuse. {error}"


def _stored_warnings(states: Sequence[MixState]) -> tuple[str, ...]:
    """A build also holds the warnings of the mixes before it."""
    built = [state.manifest for state in states if state.manifest and not state.reasons]
    return details_of(built[-1]).warnings if built else ()


def _supply_warnings(
    recipe: Recipe, sources: Sequence[SourcePlan], *, is_fitted: bool
) -> Iterator[str]:
    for each in sources:
        epochs, is_counted = each.epochs or 0, each.exact or is_fitted
        if each.supply == 0:
            yield f"A sample of {each.name} gave no document. Check `where`, `text` and `prepare`."
        elif each.supply and epochs > each.max_epochs:
            about = "" if each.exact else "about "
            remedy = "" if is_fitted else " `plan --fit` gives shares within the caps."
            yield (
                f"{each.name} needs {about}{epochs_needed(each.tokens, each.supply):,.2f} epochs, "
                f"and its max_epochs is {each.max_epochs:g}. The run stops if that is so.{remedy}"
            )
        elif recipe.group_of(each.name) and not is_counted and epochs > each.max_epochs / 2:
            yield (
                f"{each.name} needs about {each.epochs:,.2f} epochs before its duplicates are "
                f"removed, and its max_epochs is {each.max_epochs:g}. `plan --fit` counts them."
            )


def _share_warnings(demands: Sequence[Demand]) -> Iterator[str]:
    for mix in (demand.mix for demand in demands):
        for source, share in mix.shares.items():
            if 0 < (rows := share * mix.rows) < 1:
                yield (
                    f"In {mix.name}, {source} has {percent(float(share))}, too small to be in "
                    f"every batch of {mix.rows:,} rows: one row in {float(1 / rows):,.1f} steps."
                )


def _dedup_warnings(recipe: Recipe, guesses: Mapping[str, SupplyEstimate]) -> Iterator[str]:
    for group in recipe.dedup:
        names = guesses.keys() & {*group.sources, *group.against}
        documents = sum(guesses[name].documents for name in names)
        if documents > MOST_DOCUMENTS[group.rule]:
            yield too_many(group, documents)


def _frozen_warnings(holds: Mapping[str, Hold], states: Sequence[MixState]) -> Iterator[str]:
    for state in states:
        if state.reasons and (hold := holds.get(state.folder.name)):
            yield (
                f"{hold.frozen} is frozen, so the run stops if the batches of "
                f"{state.folder.name} would change."
            )


def _license_warnings(mixes: Sequence[MixPlan]) -> Iterator[str]:
    held = {(name, source) for mix in mixes for name, own in mix.licenses.items() for source in own}
    for license, source in sorted(held):
        if terms := terms_of(license):
            yield f"{source} is under {license}, which is {' and '.join(terms)}."
