"""Find shares that build: fit them to what is known, measure what they would strain, and repeat.

A source is measured as a run reads it, so all that a run removes counts, and the run finds the
work in the cache. It is read only as far as the shares need. One whose first units show that it
is far from its cap is left unread.
"""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import partial

from pipelines._mix.demand import Demand, demands_of, needs_of
from pipelines._mix.earlier import Builds
from pipelines._mix.epochs import most_served, stream_needs
from pipelines._mix.sizing.shares import fit_shares
from pipelines._recipe.chain import SizedMix, with_shares
from pipelines._recipe.model import Recipe
from pipelines._runtime.tasks import Workers
from pipelines._streams.fates import IN_TOKENS
from pipelines._streams.past import Past
from pipelines._streams.read import streams_for

# A source is measured if its estimated supply is less than this many times what the chain needs.
# The first units show few of its duplicates, so under `[[dedup]]` the margin is wider.
_NEAR, _NEAR_WITH_DEDUP = 4, 16
# The other sources of a `[[dedup]]` group can take copies only from what they read. That is at most
# a quarter more than they need, and two of the smallest windows.
_CLAIMED, _WINDOWS_TOKENS = 1.25, 5 * 10**8


class Caps:
    """What the epoch caps allow a chain's last mix, as far as its sources have been measured."""

    def __init__(
        self, builds: Builds, workers: Workers, demands: Sequence[Demand], past: Past
    ) -> None:
        self._recipe = builds.workspace.recipe
        read = partial(streams_for, builds.workspace, workers)
        self._read = partial(read, spread=not builds.pilot, shuffled=True, past=past)
        finite = {name: 1 for name in needs_of(demands) if not self._recipe.sources[name].generator}
        (firsts,) = read([finite], IN_TOKENS, spread=False)
        # The clean tokens that each source with an end is likely to have, from its first units.
        self.likely = {name: stream.supply for name, stream in firsts.sources.items()}
        # Both of the sources that were read to their ends: their clean tokens, and the largest
        # `Demand.need` that the last mix may have.
        self.supplies, self.most = dict[str, int](), dict[str, int]()

    def measure(self, demands: Sequence[Demand]) -> None:
        """Read the sources that these demands take near their caps, as `run` does."""
        needs = stream_needs(self._recipe, demands)
        wanted = {name: float(need) for name, need in needs[-1].items()}
        near = _near(self._recipe, wanted, self.likely | self.supplies)
        *_, read = self._read([{s: own[s] for s in own if s in near} for own in needs], IN_TOKENS)
        for name, stream in read.sources.items():
            if stream.complete and name in near:
                # Under `[[dedup]]` a supply depends on the demands. Keeping the lowest ends a
                # search that would otherwise go to and fro.
                allowed = most_served(demands[-1], name, stream)
                self.supplies[name] = min(stream.tokens, self.supplies.get(name, stream.tokens))
                self.most[name] = min(allowed, self.most.get(name, allowed))


def fitted_shares(
    caps: Caps, chain: Sequence[SizedMix], asked: Mapping[str, Decimal], even: bool
) -> dict[str, Decimal]:
    present = demands_of(chain)
    while True:
        shares = fit_shares(present, asked, caps.most, even)
        caps.measure(demands := demands_of([*chain[:-1], with_shares(chain[-1], shares)]))
        if all(need <= caps.most.get(name, math.inf) for name, need in needs_of(demands).items()):
            return shares


def _near(recipe: Recipe, wanted: Mapping[str, float], likely: Mapping[str, float]) -> set[str]:
    """Those that may run out, and with each the others of its group, which may hold its copies."""
    near = set()
    for name in wanted.keys() & likely.keys():
        group = recipe.group_of(name)
        others = (set(group.sources) & wanted.keys()) - {name} if group else set()
        claims = (
            min(_CLAIMED * wanted[other] + _WINDOWS_TOKENS, likely.get(other, math.inf))
            for other in others
        )
        if (_NEAR_WITH_DEDUP if group else _NEAR) * wanted[name] > likely[name] - sum(claims):
            near |= {name, *others}
    return near
