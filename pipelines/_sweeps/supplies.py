"""How many clean tokens each source of a sweep has. The answer never depends on what is cached.

A source that the full mix could repeat is read to its end, since the runs must repeat it as often.
For any other, the supply only bounds its share, and its first window gives an estimate.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from pipelines._errors import CleanmixError
from pipelines._mix.demand import demands_of
from pipelines._mix.epochs import stream_needs
from pipelines._recipe.chain import SizedMix
from pipelines._runtime.tasks import Workers
from pipelines._stages.tokens.checks import check_templates
from pipelines._streams.fates import IN_TOKENS
from pipelines._streams.read import Needs, streams_for
from pipelines._streams.stream import Stream, account_of
from pipelines._workspace import Workspace

_MOST_ERROR = 2  # an estimate may be this many times too high


@dataclass(frozen=True)
class Supply:
    tokens: int
    exact: bool


def measure_supplies(
    workspace: Workspace, workers: Workers, like: Sequence[SizedMix], delete_downloads: bool
) -> dict[str, Supply]:
    """For the sources of the chain's last mix. A generator has no end, and is left out."""
    recipe, demands, mix = workspace.recipe, demands_of(like), like[-1]
    names = [name for name in mix.shares if mix.shares[name] and not recipe.sources[name].generator]

    def read(needs: Sequence[Needs]) -> dict[str, Supply]:
        *_, streams = streams_for(
            workspace, workers, needs, IN_TOKENS, shuffled=True, delete_downloads=delete_downloads
        )
        return {name: _supply(streams.sources[name]) for name in names if name in streams.sources}

    with workspace.evals.indexing(workers):
        check_templates(workspace.tokens, recipe, names)
    workspace.evals.findings()  # refuses an eval set whose items are mostly unchecked
    supplies = read([dict.fromkeys(names, 1)])
    # What the chain would take of each, if the last mix were made of it alone.
    whole = {name: demands[-1].cursors[name] + mix.tokens + 1 for name in names}
    repeated = {
        name: whole[name]
        for name, supply in supplies.items()
        if recipe.sources[name].max_epochs > 1 and supply.tokens < _MOST_ERROR * whole[name]
    }
    # Under `[[dedup]]` a source loses copies to what the chain reads of the others in its group.
    groups = filter(None, map(recipe.group_of, repeated))
    involved = {*repeated, *(name for group in groups for name in group.sources)}
    needs = [
        {name: need for name, need in own.items() if name in involved}
        for own in stream_needs(recipe, demands)[:-1]
    ]
    if any(name not in supplies or not supplies[name].exact for name in involved) or needs[:-1]:
        supplies |= read([*needs[:-1], needs[-1] | repeated])
    return supplies


def _supply(stream: Stream) -> Supply:
    account = account_of(stream)
    catalog, tally = account.tables.catalog, account.tally
    if not tally.tokens:
        raise CleanmixError(
            f"sources.{catalog.name} has a share, but no document to train on. {tally.explain()}"
        )
    if stream.complete:
        return Supply(stream.tokens, exact=True)
    return Supply(tally.tokens * catalog.size // account.size, exact=False)
