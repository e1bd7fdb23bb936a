"""Lay out each source's token stream as windows of units, for a whole chain, before any writing.

A mix adds the fewest units that cover its demand, so it never depends on a later mix. Every unit
is used once before any is used again.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate, groupby
from operator import attrgetter

from pipelines._errors import CleanmixError, warn
from pipelines._mix.demand import Demand, needs_of
from pipelines._mix.validation import HeldOut
from pipelines._supply.tallies import Read, Supply, joined, read_for, total
from pipelines._supply.waves import Waves

# What is shuffled as one. These bound a worker's memory, and shard bytes depend on them.
WINDOW_TOKENS = 10**9
WINDOW_DOCUMENTS = 8 * 10**6
WINDOW_UNITS = 4096
MAX_EPOCHS = 10_000

_TOKENS = attrgetter("tokens")


@dataclass(frozen=True)
class Window:
    epoch: int
    units: range
    start: int  # where it lies in the stream
    stop: int


@dataclass(frozen=True)
class Layout:
    """A mix with all that it and the mixes before it have read and laid out."""

    demand: Demand
    windows: dict[str, tuple[Window, ...]]
    reads: dict[str, Read]


def lay_out(
    waves: Waves, demands: Sequence[Demand], validation: Mapping[str, HeldOut]
) -> list[Layout]:
    recipe = waves.workspace.recipe
    # A cap under one epoch holds only if that much more is there to be read.
    needs = {
        source: math.ceil(need / min(Fraction(recipe.sources[source].max_epochs), Fraction(1)))
        for source, need in needs_of(demands).items()
    }
    control = {recipe.decontam.control: 0} if recipe.decontam.control else {}
    waves.cover(control | needs, _TOKENS)
    reads = {source: each.read for source, each in validation.items()}
    for source in control:
        reads[source] = joined(reads.get(source), read_for(waves.supply(source), 0, _TOKENS))
    windows: dict[str, tuple[Window, ...]] = {}
    layouts = []
    for demand in demands:
        for source, rows in demand.rows.items():
            supply, need = waves.supply(source), demand.need(source)
            _check_supply(supply, demand, Fraction(recipe.sources[source].max_epochs))
            reads[source] = joined(reads.get(source), read_for(supply, need, _TOKENS))
            windows[source] = _extended(windows.get(source, ()), supply, need if rows else 0)
            if not rows and demand.mix.shares[source]:
                warn(f"{demand.mix.name} is too short to give {source} even one row.")
        layouts.append(Layout(demand, dict(windows), dict(reads)))
    return layouts


def _check_supply(supply: Supply, demand: Demand, max_epochs: Fraction) -> None:
    name, have, need = supply.name, total(supply.tallies), demand.need(supply.name)
    if not have.tokens:
        raise CleanmixError(
            f"sources.{name} has a share in {demand.mix.name}, but no document to train on. "
            + have.fates()
        )
    if need > min(max_epochs, Fraction(MAX_EPOCHS)) * have.tokens:
        epochs = math.ceil(Fraction(100 * need, have.tokens)) / 100
        remedy = f"set max_epochs = {epochs:g} under [sources.{name}]"
        cap = f"max_epochs is {float(max_epochs):g}"
        if epochs > MAX_EPOCHS:
            remedy, cap = "give it more data", f"the limit is {MAX_EPOCHS:,}"
        raise CleanmixError(
            f"By the end of {demand.mix.name}, {name} must give {need:,} tokens, but it has "
            f"{have.tokens:,} clean ones. That is {epochs:,.2f} epochs, and {cap}.\n"
            f"Lower its share or the steps, or {remedy}."
        )


def _extended(earlier: tuple[Window, ...], supply: Supply, need: int) -> tuple[Window, ...]:
    windows = list(earlier)
    epoch, taken, length = (
        (earlier[-1].epoch, earlier[-1].units.stop, earlier[-1].stop) if earlier else (0, 0, 0)
    )
    while length < need:
        this_epoch = sum(map(_TOKENS, supply.tallies[:taken]))
        stop = supply.prefix(need - length + this_epoch, _TOKENS)
        for units in _balanced(supply, range(taken, stop)):
            tokens = sum(supply.tallies[number].tokens for number in units)
            windows.append(Window(epoch, units, length, length + tokens))
            length += tokens
        epoch, taken = epoch + 1, 0
    return tuple(windows)


def _balanced(supply: Supply, units: range) -> Iterator[range]:
    """Windows of about equal weight, so that the last is not a poorly shuffled scrap."""
    weights = [
        max(
            Fraction(t.tokens, WINDOW_TOKENS),
            Fraction(t.kept, WINDOW_DOCUMENTS),
            Fraction(1, WINDOW_UNITS),
        )
        for t in supply.tallies[units.start : units.stop]
    ]
    *before, whole = accumulate(weights, initial=Fraction(0))
    homes = (weight * math.ceil(whole) // whole for weight in before)
    start = units.start
    for _, members in groupby(homes):
        stop = start + len(list(members))
        yield range(start, stop)
        start = stop
