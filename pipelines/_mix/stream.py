"""Lay out each source's token stream as windows of units, for a whole chain, before any writing.

A mix adds the fewest units that cover its demand, so it never depends on a later mix. Every unit
is used once before any is used again.

Put a window's kept documents in their seeded order. Stores 28 bytes for each, and no token.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate, groupby
from operator import attrgetter

import numpy as np
import xxhash

from pipelines._errors import CleanmixError, warn
from pipelines._mix.demand import Demand, needs_of
from pipelines._runtime.cache import Cache
from pipelines._runtime.keys import key_of, salt_of
from pipelines._select.fates import Read, Sieve, Supply, joined, read_for, total
from pipelines._select.validation import HeldOut
from pipelines._select.waves import Waves
from pipelines._stages.stage import HITS, TOKENS
from pipelines._units.unit import Unit, scramble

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
    needs = needs_of(demands)
    # A generator has no end, so only its first epoch is ever used.
    caps = {
        s: Fraction(1 if recipe.sources[s].generator else recipe.sources[s].max_epochs)
        for s in needs
    }
    control = {recipe.decontam.control: 0} if recipe.decontam.control else {}
    # A cap under one epoch holds only if that much more is there to be read.
    wanted = {s: math.ceil(need / min(caps[s], Fraction(1))) for s, need in needs.items()}
    waves.cover(control | wanted, _TOKENS)
    if lacks := [lack for s in needs if (lack := _lack(waves.supply(s), demands, caps[s]))]:
        raise CleanmixError("\n".join(lacks))
    reads = {source: each.read for source, each in validation.items()}
    for source in control:
        reads[source] = joined(reads.get(source), read_for(waves.supply(source), 0, _TOKENS))
    windows: dict[str, tuple[Window, ...]] = {}
    layouts = []
    for demand in demands:
        for source, rows in demand.rows.items():
            supply, need = waves.supply(source), demand.need(source)
            reads[source] = joined(reads.get(source), read_for(supply, need, _TOKENS))
            windows[source] = _extended(windows.get(source, ()), supply, need if rows else 0)
            if not rows and demand.mix.shares[source]:
                warn(f"{demand.mix.name} is too short to give {source} even one row.")
        layouts.append(Layout(demand, dict(windows), dict(reads)))
    return layouts


def _lack(supply: Supply, demands: Sequence[Demand], max_epochs: Fraction) -> str | None:
    """Why the source cannot serve the whole chain, if it cannot."""
    name, have = supply.name, total(supply.tallies)
    need, mix = max((each.need(name), each.mix.name) for each in demands if name in each.rows)
    if not have.tokens:
        return f"sources.{name} has a share in {mix}, but no document to train on. {have.fates()}"
    if need <= min(max_epochs, Fraction(MAX_EPOCHS)) * have.tokens:
        return None
    epochs = math.ceil(Fraction(100 * need, have.tokens)) / 100
    cap = f"max_epochs is {float(max_epochs):g}"
    remedy = f"set max_epochs = {epochs:.2f} under [sources.{name}]"
    if epochs > MAX_EPOCHS:
        cap, remedy = f"the limit is {MAX_EPOCHS:,}", "give it more data"
    return (
        f"By the end of {mix}, {name} must give {need:,} tokens, but it has {have.tokens:,} "
        f"clean ones. That is {epochs:,.2f} epochs, and {cap}.\n"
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


ORDER = "order"


@dataclass(frozen=True)
class Shuffle:
    source: str
    window: Window
    units: tuple[Unit, ...]
    sieve: Sieve
    seed: int
    key: str  # stands for the window's tokens, in order, and for where each document came from


@dataclass(frozen=True)
class ShuffleTask:
    shuffle: Shuffle
    work: Cache

    @property
    def label(self) -> str:
        return f"shuffling {self.shuffle.source}"

    def run(self) -> None:
        shuffle, stages = self.shuffle, self.shuffle.sieve.stages
        columns = []
        for number, unit in enumerate(shuffle.units):
            kept = shuffle.sieve.masks(unit)[0]
            lengths = stages.load(TOKENS, unit).arrays["lengths"]
            rows = stages.load(HITS, unit).arrays["rows"][kept]
            salt = salt_of(
                shuffle.seed, shuffle.window.epoch, shuffle.source, unit.part, unit.file_number
            )
            offsets = (np.cumsum(lengths) - lengths)[kept]
            home = np.full(len(rows), number, np.int32)
            columns.append((scramble(rows, salt), home, offsets, lengths[kept], rows))
        ranks, *others = (np.concatenate(column) for column in zip(*columns, strict=True))
        order = np.argsort(ranks, kind="stable")
        home, offsets, lengths, rows = (column[order] for column in others)
        edges = shuffle.window.start + np.concatenate([[0], np.cumsum(lengths)])
        header = {
            "epoch": shuffle.window.epoch,
            "tokens": [stages.key(TOKENS, unit) for unit in shuffle.units],
            "parts": [unit.part for unit in shuffle.units],
            "files": [unit.file for unit in shuffle.units],
        }
        arrays = {"units": home, "offsets": offsets, "edges": edges, "rows": rows}
        self.work.save(ORDER, shuffle.key, arrays, header)


def shuffle_of(supply: Supply, window: Window, seed: int) -> Shuffle:
    sieve, units = supply.sieve, tuple(supply.finished[window.units.start : window.units.stop])
    members = [
        (sieve.stages.key(TOKENS, unit), unit.part, unit.file, unit.file_number, _mask(sieve, unit))
        for unit in units
    ]
    key = key_of(seed, supply.name, window.epoch, window.start, members)
    return Shuffle(supply.name, window, units, sieve, seed, key)


def _mask(sieve: Sieve, unit: Unit) -> str:
    return xxhash.xxh3_128_hexdigest(sieve.masks(unit)[0].tobytes())
