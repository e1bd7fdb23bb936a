"""Shares for a chain's last mix that pass no epoch cap, given what each source may give.

A source's rows are the floor or the ceiling of its exact target, so a target of at most the rows
that it has left is safe. Targets are counted in half rows, since a ramp gives each of its two
ends half of its steps. Needs no data.
"""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from fractions import Fraction

from pipelines._errors import CleanmixError
from pipelines._mix.demand import Demand
from pipelines._recipe.chain import SizedMix
from shards._rows import span_length

_DECIMALS = range(2, 7)  # of a percentage


def largest_share(demands: Sequence[Demand], source: str, most: int | None) -> Fraction:
    """In the last mix. `most` is as from `most_tokens`, or None for a source with no end."""
    if most is None:
        return Fraction(1)
    halves = _halves(demands[-1].mix)
    return Fraction(min(max(_halves_left(demands, source, most), 0), halves), halves)


def fit_shares(
    demands: Sequence[Demand], asked: Mapping[str, Decimal], most: Mapping[str, int], even: bool
) -> dict[str, Decimal]:
    """Sources that `most` holds back give what they can, and the others grow to fill the mix."""
    mix = demands[-1].mix
    _require_room_before(demands, most)
    weights = {name: Fraction(1 if even else share) for name, share in asked.items() if share}
    bounds = {name: largest_share(demands, name, most.get(name)) for name in weights}
    if (room := sum(bounds.values(), Fraction())) < 1:
        raise CleanmixError(_no_room(mix, room))
    whole = sum(weights.values())
    if not even and all(weights[name] <= bounds[name] * whole for name in weights):
        return dict(asked)
    exact = filled(weights, bounds)
    if found := percentages(exact, bounds):
        return {name: found.get(name, Decimal(0)) for name in asked}
    # So tight that no percentages do. Shares are divided by their sum, so half rows serve too.
    counts = _rounded(exact, bounds, _halves(mix))
    return {name: Decimal(counts.get(name, 0)) for name in asked}


def percentages(
    shares: Mapping[str, Fraction], bounds: Mapping[str, Fraction]
) -> dict[str, Decimal]:
    """With the fewest decimals that keep every share above 0 and within its bound, if any do."""
    for decimals in _DECIMALS:
        counts = _rounded(shares, bounds, 100 * 10**decimals)
        if counts and all(counts[name] or not share for name, share in shares.items()):
            return {name: Decimal(count) / 10**decimals for name, count in counts.items()}
    return {}


def _halves(mix: SizedMix) -> int:
    """The half rows that the mix's own shares decide."""
    return (2 * mix.steps - mix.ramp_steps) * mix.rows


def _halves_left(demands: Sequence[Demand], source: str, most: int) -> int:
    """Below 0 if the ramp alone takes too much."""
    mix, start = demands[-1].mix, demands[-1].cursors.get(source, 0)
    overlap = span_length(1, mix.seq_len) - mix.seq_len
    rows = max((most - start - overlap) // mix.seq_len, 0)
    return 2 * rows - math.ceil(mix.ramp_from.get(source, 0) * mix.ramp_steps * mix.rows)


def _require_room_before(demands: Sequence[Demand], most: Mapping[str, int]) -> None:
    *earlier, last = demands
    for demand in earlier:
        for source in demand.rows:
            if demand.need(source) > most.get(source, math.inf):
                raise CleanmixError(
                    f"{demand.mix.name} comes before {last.mix.name}, and by its end {source} "
                    f"must give {demand.need(source):,} tokens, of at most {most[source]:,}. "
                    f"Fit {demand.mix.name} first."
                )
    for source, tokens in most.items():
        if _halves_left(demands, source, tokens) < 0:
            raise CleanmixError(
                f"The ramp of {last.mix.name} alone takes {source} past the {tokens:,} tokens that "
                "it may give. Lower ramp_steps, or raise that source's max_epochs."
            )


def _no_room(mix: SizedMix, room: Fraction) -> str:
    rows = math.floor((room * _halves(mix) + mix.ramp_steps * mix.rows) / 2)
    steps = rows // mix.rows
    shorter = f"Set steps = {steps}, add" if steps >= max(mix.ramp_steps, 1) else "Add"
    return (
        f"No shares fit {mix.name}. It takes {mix.steps * mix.rows * mix.seq_len:,} tokens, and "
        f"its sources can supply at most {rows * mix.seq_len:,}. "
        f"{shorter} a source, or raise a max_epochs."
    )


def filled(weights: Mapping[str, Fraction], bounds: Mapping[str, Fraction]) -> dict[str, Fraction]:
    """In proportion to the weights, but for those that reach their bounds."""
    shares, left, weight = {}, Fraction(1), sum(weights.values(), Fraction())
    for name in sorted(weights, key=lambda name: bounds[name] / weights[name]):
        shares[name] = min(bounds[name], left * weights[name] / weight)
        left, weight = left - shares[name], weight - weights[name]
    return {name: shares[name] for name in weights}


def _rounded(
    shares: Mapping[str, Fraction], bounds: Mapping[str, Fraction], whole: int
) -> dict[str, int]:
    """Whole numbers within the bounds that add up to `whole`, or none if there are no such."""
    most = {name: math.floor(bound * whole) for name, bound in bounds.items()}
    if sum(most.values()) < whole:
        return {}
    counts = {name: math.floor(share * whole) for name, share in shares.items()}
    for _ in range(whole - sum(counts.values())):
        below = (name for name in counts if counts[name] < most[name])
        counts[max(below, key=lambda name: shares[name] * whole - counts[name])] += 1
    return counts
