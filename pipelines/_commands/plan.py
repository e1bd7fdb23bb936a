"""`datatrove plan`: what a run would need and do, from listings and one file of each source."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from decontam._report.text import one_line
from decontam._rules import SLOTS
from pipelines._commands.plan_result import MixPlan, PlanResult, SourcePlan
from pipelines._commands.room import overfull
from pipelines._commands.terminal import percent, toml_table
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
from pipelines._mix.sizing.fit import Caps, fitted_shares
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
from pipelines._workspace import Workspace, open_workspace
from shards._rows import row_bytes

_SIZE_BYTES, _HASH_BYTES = 8, 16
# An estimate still counts duplicates. A plan warns of a source that could not lose this share.
_LIKELY_DUPLICATES = 1 / 3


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
    folder, cache = out_folder(out, scale), workspace.cache.folder
    with workspace.working(), recorded_warnings() as given:
        builds = Builds(workspace, folder, is_pilot(scale))
        with closing(LocalWorkers(1, cache / "logs")) as alone:
            settle_lengths(builds, alone, [mix], exact=False)
        design = likely_design(builds, mix) if is_sweep else None
        chain = design.chain if design else chain_of(workspace.recipe, mix, scale)
        states, demands = builds.states(chain := builds.after_frozen(chain)), demands_of(chain)
        needs, history = needs_of(demands), History.before(folder, chain[0])

        past, refusals = Past(), list[str]()
        with _noting(refusals):
            check_stamps(pinned.path, locked=False)
        with _noting(refusals):
            past = history.past(workspace, chain)[0] if history else past
        names = sorted(sources_read(pinned, chain))
        check_templates(workspace.tokens, pinned, names)
        with recorded_warnings(quietly=True) as stored:
            evals = workspace.evals.findings()
            for warning in _stored_warnings(states):
                warn(warning)
        for name in names:
            if needs.get(name) or pinned.sources[name].validation_documents:
                tables = workspace.tables(name)
                check_text(workspace.tokens, pinned, tables, first_units(tables.catalog))

        shares, counted = None, dict[str, int]()
        if fit or even:
            with alone_in(folder, cache), open_workers(workers, cache / "logs") as pool:
                caps = Caps(builds, pool, demands, past)
                shares = fitted_shares(caps, chain, pinned.shares[mix], even)
                counted = caps.supplies
        guesses, sources = {}, []
        with progress("Sampling sources", len(names)) as bar:
            for name in names:
                guess, shift = _guess(workspace, name, demands, builds.pilot), 0
                if name in counted:
                    guess = replace(guess, supply=counted[name], exact=True)
                if history and guess.supply and (served := past.served.get(name)):
                    listing = states[-1].inputs[f"sources.{name}"].get("listing")
                    shift = history.used_up(name, served, listing, guess.supply) - served.position
                    guess = replace(guess, exact=False)
                guesses[name] = guess
                sources.append(_source_plan(workspace, name, demands, guess, shift))
                bar.advance()

    mixes = []
    for number, (demand, state) in enumerate(zip(demands, states, strict=True)):
        drawn = {source: guesses[source].files[number] for source in demand.rows}
        mixes.append(_mix_plan(workspace, demand, state, drawn))
    shards = sum(each.size for each in mixes if each.reasons)
    cached = sum(each.download + each.cache_size for each in sources)
    if design:  # its last mix only stores the rows, so the runs are shown in its place
        reasons = mixes[-1].reasons or runs_to_write(folder, design)
        mixes[-1] = replace(
            mixes[-1], steps=design.sweep.steps, runs=len(design.runs), reasons=reasons
        )
        largest = {each.name: each.largest_share for each in design.sweep.sources}
        sources = [replace(each, largest_share=largest.get(each.name, 1)) for each in sources]
        demands, refusals = design.chains.run, [*refusals, *design.faults]
    warnings = [
        *_supply_warnings(pinned, mixes, sources, is_fitted=shares is not None),
        *_share_warnings(demands),
        *(each for demand in demands for each in rowless_sources(demand)),
        *(each for name in needs for each in long_documents(pinned, name, guesses[name].sizes)),
        *_dedup_warnings(pinned, {n: guesses[n] for n in [*needs, *pinned.against(needs)]}),
        *_frozen_warnings(builds.frozen.holds, states),
        *shared_rows([workspace.catalog(name) for name in needs]),
        *_license_warnings(mixes),
        *(f"The run needs about {lack}." for lack in overfull([(folder, shards), (cache, cached)])),
    ]
    unsaid = (each for each in stored if each not in given)
    return PlanResult(
        mixes=tuple(mixes),
        sources=tuple(sources),
        evals={name: each.items for name, each in evals.items()},
        evals_line=item_counts(evals),
        disk=shards + cached,
        warnings=one_of_each([*refusals, *unsaid, *map(one_line, warnings)]),
        shares=shares,
        shares_line=f"shares = {toml_table(shares)}" if shares else None,
        frozen={each.manifest.name: each.steps for each in history.mixes} if history else {},
    )


@contextmanager
def _noting(refusals: list[str]) -> Iterator[None]:
    """What a run would refuse does not stop its plan."""
    try:
        yield
    except CleanmixError as error:
        refusals.append(f"The run will refuse. {error}")


def _guess(
    workspace: Workspace, name: str, demands: Sequence[Demand], pilot: bool
) -> SupplyEstimate:
    recipe, tokens, needs = workspace.recipe, workspace.tokens, needs_of(demands)
    group, is_read_whole = recipe.group_of(name), name in recipe.against(needs)
    validating = any(each.validation_documents for each in recipe.sources.values())
    guess = estimate(
        signed(workspace.tables(name, tokens), group),
        tokens,
        [demand.span(name) for demand in demands] + [range(sys.maxsize)] * is_read_whole,
        spread=not pilot,
        loses_copies=validating or group is not None,
    )
    if is_read_whole:  # but only what the mixes take of it is tokenized
        return replace(guess, new_tokens=min(guess.new_tokens, needs.get(name, 0)))
    return guess


def _source_plan(
    workspace: Workspace, name: str, demands: Sequence[Demand], guess: SupplyEstimate, shift: int
) -> SourcePlan:
    """`shift` is as a `Stream`'s, over all epochs."""
    source, need = workspace.source(name), max(needs_of(demands).get(name, 0) + shift, 0)
    most = None if guess.supply is None else most_tokens(source, guess.supply) - shift
    ids = guess.new_tokens * np.dtype(workspace.tokens.encoder.dtype).itemsize
    return SourcePlan(
        name=name,
        tokens=need,
        supply=guess.supply,
        exact=guess.exact,
        epochs=need / guess.supply if guess.supply else None,
        max_epochs=float(source.max_epochs),
        scanned=guess.cached[ScanStage.verb],
        tokenized=guess.cached[TokensStage.verb],
        download=guess.download,
        cache_size=ids + guess.new_documents * _column_bytes(workspace.recipe, name),
        license=", ".join(source.licenses) or None,
        cached=guess.cached,
        filtered_by=guess.filtered_by,
        dropped=guess.dropped,
        largest_share=float(largest_share(demands, name, most)),
    )


def _column_bytes(recipe: Recipe, source: str) -> int:
    """What the cache keeps of each document to tell its copies."""
    group, has_key = recipe.group_of(source), recipe.sources[source].dedup_key is not None
    signature = SLOTS + 1 if group and group.rule == "near" else 0
    return _SIZE_BYTES + _HASH_BYTES * (1 + has_key) + signature


def _mix_plan(
    workspace: Workspace, demand: Demand, state: MixState, drawn: Mapping[str, int]
) -> MixPlan:
    """`drawn` is how many files of each source it will likely draw on."""
    mix, licenses = demand.mix, dict[str, list[str]]()
    for source in mix.shares:
        for license in workspace.source(source).licenses or (UNSTATED,):
            licenses.setdefault(license, []).append(source)
    spec = workspace.recipe.mixes.get(mix.name)
    return MixPlan(
        name=mix.name,
        steps=mix.steps,
        tokens={source: demand.tokens(source) for source in mix.shares},
        size=mix.steps * mix.rows * row_bytes(mix.seq_len, workspace.tokens.encoder.dtype),
        reasons=state.reasons,
        licenses=licenses,
        files={s: (count, workspace.catalog(s).file_count) for s, count in drawn.items() if count},
        is_estimated=bool(spec and spec.tokens == "max" and state.reasons),
    )


def _stored_warnings(states: Sequence[MixState]) -> tuple[str, ...]:
    """A build also holds the warnings of the mixes before it."""
    built = [state.manifest for state in states if state.manifest and not state.reasons]
    return details_of(built[-1]).warnings if built else ()


def _supply_warnings(
    recipe: Recipe, mixes: Sequence[MixPlan], sources: Sequence[SourcePlan], *, is_fitted: bool
) -> Iterator[str]:
    if not mixes[-1].reasons:  # the chain is built, so its sources have been counted and fit
        return
    # A sweep or a mix with `tokens = "max"` ends at a cap, and two estimates need not agree.
    at_caps = (mix for mix in mixes if mix.runs or (mix.is_estimated and mix.steps > 1))
    within_caps = {name for mix in at_caps for name in mix.tokens}
    for each in (source for source in sources if source.name not in within_caps):
        epochs, is_counted = each.epochs or 0, each.exact or is_fitted
        is_near = epochs > each.max_epochs * (1 - _LIKELY_DUPLICATES)
        if each.supply == 0:
            yield f"A sample of {each.name} gave no document. Check `where`, `text` and `prepare`."
        elif each.supply and epochs > each.max_epochs:
            about = "" if each.exact else "about "
            remedy = "" if is_fitted else " `plan --fit` gives shares within the caps."
            yield (
                f"{each.name} needs {about}{epochs_needed(each.tokens, each.supply):,.2f} epochs, "
                f"and its max_epochs is {each.max_epochs:g}. The run stops if that is so.{remedy}"
            )
        elif recipe.group_of(each.name) and is_near and not is_counted:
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
                f"{hold.frozen} is frozen, so the run stops if the batches or validation "
                f"documents of {state.folder.name} would change."
            )


def _license_warnings(mixes: Sequence[MixPlan]) -> Iterator[str]:
    held = {(name, source) for mix in mixes for name, own in mix.licenses.items() for source in own}
    for license, source in sorted(held):
        if terms := terms_of(license):
            yield f"{source} is under {license}, which is {' and '.join(terms)}."
