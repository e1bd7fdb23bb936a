"""Find shares that build: fit them to what is known, measure what they would strain, and repeat.

A source is measured as a run reads it, so all that a run removes counts, and the run finds the
work in the cache. It is read only as far as the shares need. One that a glance shows to be far
from its cap is left unread.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from pipelines._mix.demand import Demand, demands_of, needs_of
from pipelines._mix.shares import fit_shares, most_tokens
from pipelines._mix.stream import IN_TOKENS, tokens_taken, tokens_wanted
from pipelines._recipe.chain import SizedMix, with_shares
from pipelines._recipe.model import Recipe
from pipelines._select.duplicates import Needs, cover_distinct
from pipelines._select.fates import total
from pipelines._select.supply import Supply
from pipelines._select.validation import hold_out_validation
from pipelines._select.waves import Waves
from pipelines._units.order import GLANCE, Purpose

# A source is measured if its estimated supply is less than this many times what the chain needs.
# The first units show few of its duplicates, so under `[[dedup]]` the margin is wider.
_NEAR, _NEAR_WITH_DEDUP = 4, 16
# A source claims a quarter more than it needs at most, and two smallest windows.
_CLAIMED, _WINDOWS_TOKENS = 1.25, 5 * 10**8


@dataclass(frozen=True)
class Fit:
    shares: dict[str, Decimal]
    supplies: dict[str, int]  # the clean tokens of the sources that were read to their ends


def fit_chain(
    recipe: Recipe,
    chain: Sequence[SizedMix],
    supplies_for: Callable[[Purpose], dict[str, Supply]],
    purpose: Purpose,
    waves: Waves,
    even: bool,
) -> Fit:
    """`supplies_for` gives every source that the chain reads, each time with nothing read yet."""
    asked, present = recipe.shares[chain[-1].name], demands_of(chain)
    likely, counted = _glance(recipe, waves, supplies_for(GLANCE), present), dict[str, int]()
    most: dict[str, int] = {}
    while True:
        shares = fit_shares(present, asked, most, even)
        demands = demands_of([*chain[:-1], with_shares(chain[-1], shares)])
        for name, tokens in _measure(recipe, waves, supplies_for(purpose), demands, likely).items():
            # Under `[[dedup]]` a supply depends on the shares. Keeping the lowest ends the loop.
            counted[name] = likely[name] = min(tokens, counted.get(name, tokens))
            most[name] = most_tokens(recipe.sources[name], counted[name])
        if all(need <= most.get(name, math.inf) for name, need in needs_of(demands).items()):
            return Fit(shares, counted)


def _glance(
    recipe: Recipe, waves: Waves, supplies: Mapping[str, Supply], demands: Sequence[Demand]
) -> dict[str, float]:
    """The clean tokens that each source with an end is likely to have, from its first units."""
    validation = hold_out_validation(waves, supplies.values())
    finite = [supplies[name] for name in needs_of(demands) if not supplies[name].catalog.generated]
    cover_distinct(waves, [dict.fromkeys(finite, 1)], IN_TOKENS, recipe.dedup, validation)
    return {s.name: total(s.tallies).tokens * (s.units.size or 0) / (s.reach or 1) for s in finite}


def _measure(
    recipe: Recipe,
    waves: Waves,
    supplies: Mapping[str, Supply],
    demands: Sequence[Demand],
    likely: Mapping[str, float],
) -> dict[str, int]:
    """Read the sources near their caps as `run` does. Gives the tokens of those that ran out."""
    wanted = tokens_wanted(demands, supplies)
    near = _near(recipe, {each.name: need for each, need in wanted.items()}, likely)

    def of_near(needs: Needs) -> Needs:
        return {each: need for each, need in needs.items() if each.name in near}

    validation = hold_out_validation(waves, supplies.values())
    turns = [of_near(tokens_taken(demand, supplies)) for demand in demands]
    cover_distinct(waves, turns, IN_TOKENS, recipe.dedup, validation)
    intakes = waves.cover(of_near(wanted), IN_TOKENS)
    return {name: total(own.supply.tallies).tokens for name, own in intakes.items() if own.complete}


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
