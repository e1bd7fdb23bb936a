"""Find shares that build: fit them to what is known, measure what they would strain, and repeat.

A source is measured as a run reads it, so all that a run removes counts, and the run finds the
work in the cache. It is read only as far as the shares need. One whose first units show that it
is far from its cap is left unread.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from pipelines._mix.demand import Demand, demands_of, needs_of
from pipelines._mix.epochs import most_served, stream_needs
from pipelines._mix.sizing.shares import fit_shares
from pipelines._recipe.chain import SizedMix, with_shares
from pipelines._recipe.model import Recipe
from pipelines._runtime.tasks import Workers
from pipelines._streams.fates import IN_TOKENS
from pipelines._streams.past import Past
from pipelines._streams.read import streams_for
from pipelines._streams.stream import Stream
from pipelines._workspace import Workspace

# A source is measured if its estimated supply is less than this many times what the chain needs.
# The first units show few of its duplicates, so under `[[dedup]]` the margin is wider.
_NEAR, _NEAR_WITH_DEDUP = 4, 16
# The other sources of a `[[dedup]]` group can take copies only from what they read. That is at most
# a quarter more than they need, and two of the smallest windows.
_CLAIMED, _WINDOWS_TOKENS = 1.25, 5 * 10**8


@dataclass(frozen=True)
class Fit:
    shares: dict[str, Decimal]
    supplies: dict[str, int]  # the clean tokens of the sources that were read to their ends


def fit_chain(
    workspace: Workspace,
    workers: Workers,
    chain: Sequence[SizedMix],
    past: Past,
    *,
    pilot: bool,
    even: bool,
) -> Fit:
    recipe = workspace.recipe
    asked, present = recipe.shares[chain[-1].name], demands_of(chain)
    likely, counted = likely_supplies(workspace, workers, present), dict[str, int]()
    most: dict[str, int] = {}
    while True:
        shares = fit_shares(present, asked, most, even)
        demands = demands_of([*chain[:-1], with_shares(chain[-1], shares)])
        for name, stream in read_near_caps(
            workspace, workers, demands, likely, past, pilot
        ).items():
            # Under `[[dedup]]` a supply depends on the shares. Keeping the lowest ends the loop.
            counted[name] = likely[name] = min(stream.tokens, counted.get(name, stream.tokens))
            allowed = most_served(demands[-1], name, stream)
            most[name] = min(allowed, most.get(name, allowed))
        if all(need <= most.get(name, math.inf) for name, need in needs_of(demands).items()):
            return Fit(shares, counted)


def likely_supplies(
    workspace: Workspace, workers: Workers, demands: Sequence[Demand]
) -> dict[str, float]:
    """The clean tokens that each source with an end is likely to have, from its first units."""
    finite = {name: 1 for name in needs_of(demands) if not workspace.source(name).generator}
    (streams,) = streams_for(workspace, workers, [finite], IN_TOKENS, spread=False)
    return {name: stream.supply for name, stream in streams.sources.items()}


def read_near_caps(
    workspace: Workspace,
    workers: Workers,
    demands: Sequence[Demand],
    likely: Mapping[str, float],
    past: Past,
    pilot: bool,
) -> dict[str, Stream]:
    """Read the sources near their caps as `run` does. Gives those that ran out."""
    needs = stream_needs(workspace.recipe, demands)
    near = _near(workspace.recipe, {name: float(n) for name, n in needs[-1].items()}, likely)
    needs = [{name: own[name] for name in own if name in near} for own in needs]
    *_, read = streams_for(
        workspace, workers, needs, IN_TOKENS, spread=not pilot, shuffled=True, past=past
    )
    return {
        name: stream for name, stream in read.sources.items() if stream.complete and name in near
    }


def _near(recipe: Recipe, wanted: Mapping[str, float], likely: Mapping[str, float]) -> set[str]:
    """Those that may run out, and with each the others of its group, which may hold its copies."""
    near = set()
    for name in wanted.keys() & likely:
        group = recipe.group_of(name)
        others = (set(group.sources) & wanted.keys()) - {name} if group else set()
        claims = (
            min(_CLAIMED * wanted[other] + _WINDOWS_TOKENS, likely.get(other, math.inf))
            for other in others
        )
        if (_NEAR_WITH_DEDUP if group else _NEAR) * wanted[name] > likely[name] - sum(claims):
            near |= {name, *others}
    return near
