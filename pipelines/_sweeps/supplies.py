"""How many clean tokens each source of a sweep has. The answer never depends on what is cached.

A source that the full mix could repeat is read to its end, since the runs must repeat it as often.
For any other, the supply only bounds its share, and its first window gives an estimate.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from pipelines._errors import CleanmixError
from pipelines._mix.demand import Demand
from pipelines._mix.earlier import Builds
from pipelines._mix.epochs import most_served, most_tokens, stream_needs
from pipelines._mix.past.history import past_before
from pipelines._recipe.model import Recipe
from pipelines._runtime.tasks import Workers
from pipelines._stages.tokens.checks import check_templates
from pipelines._streams.estimate import estimate
from pipelines._streams.fates import IN_TOKENS
from pipelines._streams.read import Needs, streams_for
from pipelines._streams.stream import Stream, account_of
from pipelines._workspace import Workspace

MOST_ERROR = 2  # an estimate may be this many times too high or too low


@dataclass(frozen=True)
class Chains:
    """What a sweep is measured by: the chain of the full mix, and that of its first run."""

    like: list[Demand]
    run: list[Demand]


@dataclass(frozen=True)
class Supply:
    tokens: int  # in one epoch. For a packed source, in the rows that it fills
    exact: bool
    # Its largest `Demand.need` within its epoch cap: in the full mix, and in a run.
    most: int
    most_in_run: int


def measure_supplies(
    builds: Builds, workers: Workers, chains: Chains, delete_downloads: bool
) -> dict[str, Supply]:
    """A generator has no end, and is left out."""
    workspace, like, run = builds.workspace, chains.like, chains.run
    recipe, full = workspace.recipe, like[-1]
    names = [name for name in run[-1].rows if not recipe.sources[name].generator]
    with workspace.evals.indexing(workers):
        check_templates(workspace.tokens, recipe, names)
    workspace.evals.findings()  # refuses an eval set whose items are mostly unchecked
    read = partial(
        streams_for, workspace, workers, shuffled=True, delete_downloads=delete_downloads
    )

    def streams_in(chain: Sequence[Demand]) -> dict[str, Stream]:
        past = past_before(workspace, builds.out, [each.mix for each in chain])
        firsts = read([dict.fromkeys(names, 1)], IN_TOKENS, past=past)[-1].sources
        repeatable = [
            name
            for name in names
            if recipe.sources[name].max_epochs > 1
            and firsts[name].supply < MOST_ERROR * (full.cursors[name] + full.mix.tokens)
        ]
        if not repeatable:
            return firsts
        whole = read(_to_their_ends(recipe, like, repeatable), IN_TOKENS, past=past)
        return firsts | whole[-1].sources

    at_full_scale = in_run = streams_in(like)
    if run[0].mix.branch != like[0].mix.branch:  # other frozen steps have used up other documents
        in_run = streams_in(run)
    return {
        name: _supply(name, at_full_scale[name], full, _most(name, in_run[name], run[-1]))
        for name in names
    }


def guess_supplies(workspace: Workspace, run: Demand) -> dict[str, Supply]:
    """As a plan estimates them, which is rough, and uses what is cached."""
    supplies, tokens = {}, workspace.tokens
    for name in run.rows:
        guess = estimate(workspace.tables(name, tokens), tokens, [], spread=True, loses_copies=True)
        if guess.supply:
            most = most_tokens(workspace.source(name), guess.supply)
            supplies[name] = Supply(guess.supply, False, most, most)
    return supplies


def _to_their_ends(recipe: Recipe, like: Sequence[Demand], names: Sequence[str]) -> list[Needs]:
    """Under `[[dedup]]` a source loses copies to what `like` reads of the others in its group."""
    grouped = {
        name for group in filter(None, map(recipe.group_of, names)) for name in group.sources
    }
    *before, last = (
        {name: need for name, need in needs.items() if name in grouped}
        for needs in stream_needs(recipe, like)[:-1]
    )
    return [*before, last | dict.fromkeys(names, math.inf)]


def _most(name: str, stream: Stream, demand: Demand) -> int:
    if stream.complete:
        return most_served(demand, name, stream)
    return most_tokens(stream.tables.catalog.spec, stream.supply)


def _supply(name: str, stream: Stream, full: Demand, most_in_run: int) -> Supply:
    source, tokens, most = stream.tables.catalog.spec, stream.supply, _most(name, stream, full)
    if not tokens:
        why = account_of(stream).tally.explain()
        raise CleanmixError(f"sources.{name} has a share, but no document to train on. {why}")
    if source.is_packed:
        tokens = tokens * most // max(most_tokens(source, tokens), 1)
    return Supply(tokens, stream.complete, most, most_in_run)
