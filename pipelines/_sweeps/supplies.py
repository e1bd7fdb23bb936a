"""How many clean tokens each source of a sweep has. The answer never depends on what is cached.

A source that the full mix could repeat is read to its end, since the runs must repeat it as often.
For any other, the supply only bounds its share, and its first window gives an estimate.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pipelines._errors import CleanmixError
from pipelines._mix.demand import Demand
from pipelines._mix.epochs import most_served, most_tokens, stream_needs
from pipelines._mix.history import History
from pipelines._recipe.model import Source
from pipelines._runtime.tasks import Workers
from pipelines._stages.tokens.checks import check_templates
from pipelines._streams.estimate import estimate
from pipelines._streams.fates import IN_TOKENS
from pipelines._streams.past import Past
from pipelines._streams.read import Needs, streams_for
from pipelines._streams.stream import Stream, account_of
from pipelines._workspace import Workspace

_MOST_ERROR = 2  # an estimate may be this many times too high


@dataclass(frozen=True)
class Supply:
    tokens: int  # in one epoch. For a packed source, in the rows that it fills
    exact: bool
    # Its largest `Demand.need` within its epoch cap: in the full mix, and in a run.
    most: int
    most_in_run: int

    @classmethod
    def estimated(cls, source: Source, tokens: int) -> "Supply":
        return cls(tokens, False, most_tokens(source, tokens), most_tokens(source, tokens))


def measure_supplies(
    workspace: Workspace,
    workers: Workers,
    like: Sequence[Demand],
    run: Demand,
    history: History | None,
    delete_downloads: bool,
) -> dict[str, Supply]:
    """`like` is the chain of the full mix. A generator has no end, and is left out."""
    recipe, full = workspace.recipe, like[-1]
    names = [name for name in run.rows if not recipe.sources[name].generator]

    def read(needs: Sequence[Needs]) -> dict[str, Supply]:
        *_, streams = streams_for(
            workspace,
            workers,
            needs,
            IN_TOKENS,
            shuffled=True,
            past=past,
            delete_downloads=delete_downloads,
        )
        found = (name for name in names if name in streams.sources)
        return {name: _supply(name, streams.sources[name], full, run) for name in found}

    with workspace.evals.indexing(workers):
        check_templates(workspace.tokens, recipe, names)
    workspace.evals.findings()  # refuses an eval set whose items are mostly unchecked
    past = history.past(workspace, [each.mix for each in like])[0] if history else Past()
    supplies = read([dict.fromkeys(names, 1)])
    whole = {
        name: math.inf
        for name, supply in supplies.items()
        if recipe.sources[name].max_epochs > 1
        and supply.tokens < _MOST_ERROR * (full.cursors[name] + full.mix.tokens)
    }
    # Under `[[dedup]]` a source loses copies to what the chain reads of the others in its group.
    groups = filter(None, map(recipe.group_of, whole))
    grouped = {name for group in groups for name in group.sources}
    *before, last = (
        {name: need for name, need in needs.items() if name in grouped}
        for needs in stream_needs(recipe, like)[:-1]
    )
    if grouped or not all(supplies[name].exact for name in whole):
        supplies |= read([*before, last | whole])
    return supplies


def guess_supplies(workspace: Workspace, run: Demand) -> dict[str, Supply]:
    """As a plan estimates them, which is rough, and uses what is cached."""
    supplies, tokens = {}, workspace.tokens
    for name in run.rows:
        guess = estimate(workspace.tables(name, tokens), tokens, [], spread=True, loses_copies=True)
        if guess.supply:
            supplies[name] = Supply.estimated(workspace.source(name), guess.supply)
    return supplies


def _supply(name: str, stream: Stream, full: Demand, run: Demand) -> Supply:
    account, source = account_of(stream), stream.tables.catalog.spec
    if not (tokens := account.tally.tokens):
        why = account.tally.explain()
        raise CleanmixError(f"sources.{name} has a share, but no document to train on. {why}")
    if not stream.complete:
        return Supply.estimated(source, tokens * stream.tables.catalog.size // account.size)
    most, tokens = most_served(full, name, stream), stream.tokens
    in_rows = tokens * most // max(most_tokens(source, tokens), 1) if source.is_packed else tokens
    return Supply(in_rows, True, most, most_served(run, name, stream))
