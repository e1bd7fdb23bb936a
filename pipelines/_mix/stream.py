"""Each source's token stream: windows of units, each shuffled as one. Shard bytes depend on this.

The streams of a whole chain are laid out before any writing. The windows are the source's legs, so
a stream does not depend on the mixes. Every document is used once before any is used again. A
window's order takes 32 bytes for each document, and holds no token.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate, cycle, groupby
from operator import attrgetter

import numpy as np
import xxhash

from pipelines._errors import CleanmixError, warn
from pipelines._mix.demand import Demand, needs_of
from pipelines._runtime.cache import Cache
from pipelines._runtime.keys import key_of, salt_of
from pipelines._select.duplicates import Covered, Needs
from pipelines._select.fates import Tally, total
from pipelines._select.supply import Intake, Supply
from pipelines._stages.scan import HITS
from pipelines._stages.tokens import TOKENS
from pipelines._units.line import WINDOW_DOCUMENTS, WINDOW_UNITS, Interval
from pipelines._units.unit import Homes, Unit, scramble, told_apart

# For a generator, a window also holds at most about this many tokens.
WINDOW_TOKENS = 10**9

MAX_EPOCHS = 10_000
ORDER = "shuffled"
IN_TOKENS = attrgetter("tokens")


@dataclass(frozen=True)
class Window:
    epoch: int
    units: Sequence[int]
    interval: Interval  # of the source's line, which says what it takes of those units
    start: int  # where it lies in the stream
    stop: int


@dataclass(frozen=True)
class MixLayout(Covered):
    """A mix with all that it and the mixes before it have read and laid out."""

    demand: Demand
    windows: dict[str, tuple[Window, ...]]

    def shuffles(self, source: str) -> list["Shuffle"]:
        """Of the windows that this mix takes tokens from."""
        return [Shuffle.of(self.intakes[source].supply, each) for each in self._used(source)]

    def units(self, source: str) -> list[Unit]:
        """Those that these windows are shuffled from."""
        numbers = {number for window in self._used(source) for number in window.units}
        return [self.intakes[source].supply.finished[number] for number in sorted(numbers)]

    def files(self, source: str) -> int:
        """How many of the source's files those units lie in."""
        return len({(unit.part, b.file.name) for unit in self.units(source) for b in unit.blocks})

    def _used(self, source: str) -> list[Window]:
        taken = self.demand.stretch(source)
        return [
            w for w in self.windows[source] if max(w.start, taken.start) < min(w.stop, taken.stop)
        ]


@dataclass(frozen=True)
class Member:
    """A unit in a window."""

    part: int
    homes: Homes
    file_number: int
    hits_key: str
    tokens_key: str
    kept: bytes  # a bit for each document


@dataclass(frozen=True)
class Shuffle:
    """The task of putting a window's kept documents in their seeded order."""

    source: str
    seed: int
    window: Window
    members: tuple[Member, ...]
    key: str  # of its order, which names the units' entries in the cache
    # A hash of the window's tokens and of where each document came from. A manifest may hold it,
    # unlike the key, which differs between caches where a source has a user's code.
    contents: str

    @classmethod
    def of(cls, supply: Supply, window: Window) -> "Shuffle":
        members, hashed = [], []
        for unit in (supply.finished[number] for number in window.units):
            columns = supply.sieve.columns(unit)
            kept = supply.kept(columns, window.interval)
            keys, bits = (columns.key(HITS), columns.key(TOKENS)), np.packbits(kept).tobytes()
            members.append(Member(unit.part, unit.homes, unit.file_number, *keys, bits))
            arrays = (columns[HITS].get(name, kept) for name in ("rows", "pieces"))
            sums = map(xxhash.xxh3_128_hexdigest, (*arrays, columns[TOKENS]["hashes"], kept))
            hashed.append((unit.part, unit.homes, unit.file_number, *sums))
        seed = supply.catalog.seed
        contents = key_of(seed, supply.name, window.epoch, window.start, hashed)
        key = key_of(contents, [each.tokens_key for each in members])
        return cls(supply.name, seed, window, tuple(members), key, contents)


@dataclass(frozen=True)
class ShuffleTask:
    shuffle: Shuffle
    cache: Cache
    work: Cache  # where the order goes

    @property
    def label(self) -> str:
        return f"shuffling {self.shuffle.source}"

    def run(self) -> None:
        shuffle, window, columns = self.shuffle, self.shuffle.window, []
        names: list[str] = []
        for number, member in enumerate(shuffle.members):
            lengths = self.cache.load(TOKENS, member.tokens_key).arrays["lengths"]
            kept = np.unpackbits(np.frombuffer(member.kept, np.uint8), count=len(lengths)) == 1
            scanned = self.cache.load(HITS, member.hits_key).arrays
            rows = scanned["rows"][kept]
            pieces = scanned["pieces"][kept] if "pieces" in scanned else np.zeros_like(rows)
            place = shuffle.source, member.part, member.file_number
            ranks = scramble(told_apart(rows, pieces), salt_of(shuffle.seed, window.epoch, *place))
            offsets = (np.cumsum(lengths) - lengths)[kept]
            home = np.full(len(rows), number, np.int32)
            files, rows = member.homes.of(rows)
            files = (files + len(names)).astype(np.int32)
            names += member.homes.files
            columns.append((ranks, home, offsets, lengths[kept], files, rows, pieces))
        ranks, *others = (np.concatenate(column) for column in zip(*columns, strict=True))
        order = np.argsort(ranks, kind="stable")
        home, offsets, lengths, files, rows, pieces = (column[order] for column in others)
        edges = window.start + np.concatenate([[0], np.cumsum(lengths)])
        header = {
            "epoch": window.epoch,
            "tokens": [member.tokens_key for member in shuffle.members],
            "parts": [member.part for member in shuffle.members],
            "files": names,
        }
        arrays = {"units": home, "offsets": offsets, "edges": edges, "files": files, "rows": rows}
        arrays |= {"pieces": pieces} if pieces.any() else {}
        self.work.save(ORDER, shuffle.key, arrays, header)


def tokens_taken(demand: Demand, supplies: Mapping[str, Supply]) -> Needs:
    """How long each stream must be for this mix, or 0 if it takes no row of the source."""
    return {supplies[name]: demand.need(name) if rows else 0 for name, rows in demand.rows.items()}


def tokens_wanted(demands: Sequence[Demand], supplies: Mapping[str, Supply]) -> Needs:
    """A cap under one epoch holds only if that much more is there to be read."""
    return {
        supplies[source]: math.ceil(need / min(_epoch_cap(supplies[source]), Fraction(1)))
        for source, need in needs_of(demands).items()
    }


def lay_out(
    demands: Sequence[Demand],
    supplies: Mapping[str, Supply],
    covered: Sequence[Covered],
    besides: Sequence[Intake],
) -> list[MixLayout]:
    """The supplies must cover `tokens_wanted`. `besides` belongs to every mix's report."""
    if lacks := [lack for s in needs_of(demands) if (lack := _lack(supplies[s], demands))]:
        raise CleanmixError("\n".join(lacks))
    intakes: dict[str, Intake] = {}
    for each in besides:
        intakes[each.supply.name] = each.joined(intakes.get(each.supply.name))
    windows: dict[str, tuple[Window, ...]] = {}
    layouts = []
    for demand, own in zip(demands, covered, strict=True):
        for supply, need in tokens_taken(demand, supplies).items():
            source = supply.name
            intakes[source] = own.intakes[source].joined(intakes.get(source))
            windows[source] = _along_legs(windows.get(source, ()), supply, int(need))
            if not need and demand.mix.shares[source]:
                warn(f"{demand.mix.name} is too short to give {source} even one row.")
        layouts.append(MixLayout(dict(intakes), own.duplicates, demand, dict(windows)))
    return layouts


def epochs_needed(need: int, supply: int) -> float:
    """Rounded up to hundredths, so that it serves as `max_epochs`."""
    return math.ceil(Fraction(100 * need, supply)) / 100


def _epoch_cap(supply: Supply) -> Fraction:
    """A generator has no end, so only its first epoch is ever used."""
    return Fraction(1 if supply.catalog.generated else supply.catalog.spec.max_epochs)


def _lack(supply: Supply, demands: Sequence[Demand]) -> str | None:
    """Why the source cannot serve the whole chain, if it cannot."""
    name, have, max_epochs = supply.name, total(supply.tallies), _epoch_cap(supply)
    need, mix = max((each.need(name), each.mix.name) for each in demands if name in each.rows)
    if not have.tokens:
        return f"sources.{name} has a share in {mix}, but no document to train on. {have.explain()}"
    if need <= min(max_epochs, Fraction(MAX_EPOCHS)) * have.tokens:
        return None
    epochs = epochs_needed(need, have.tokens)
    cap = f"max_epochs is {float(max_epochs):g}"
    remedy = f"set max_epochs = {epochs:.2f} under [sources.{name}]"
    if epochs > MAX_EPOCHS:
        cap, remedy = f"the limit is {MAX_EPOCHS:,}", "give it more data"
    return (
        f"By the end of {mix}, {name} must give {need:,} tokens, but it has {have.tokens:,} "
        f"clean ones. That is {epochs:,.2f} epochs, and {cap}.\n"
        f"Lower its share or the steps, or {remedy}."
    )


def _along_legs(earlier: tuple[Window, ...], supply: Supply, need: int) -> tuple[Window, ...]:
    """A window for each leg, epoch after epoch, as far as this mix or an earlier one needs."""
    need, length, windows = max(need, earlier[-1].stop if earlier else 0), 0, []
    legs = list(zip(supply.units.legs, supply.yields, strict=False))
    for turn, (leg, own) in enumerate(cycle(legs)):
        if length >= need:
            break
        cuts: Iterable[tuple[Sequence[int], int]] = [(leg.units, own.tokens)]
        if supply.catalog.generated:  # its legs were cut before the size of a block was known
            cuts = _balanced(supply.tallies, range(leg.units[0], leg.count))
        for units, tokens in cuts:
            windows.append(Window(turn // len(legs), units, leg.interval, length, length + tokens))
            length += tokens
    return tuple(windows)


def _balanced(tallies: Sequence[Tally], units: range) -> Iterator[tuple[range, int]]:
    """Cut units into the fewest runs that fit a window, and give each with its tokens.

    The runs are of about one size, since a short last one would be poorly shuffled.
    """
    weights = [
        max(
            Fraction(tally.tokens, WINDOW_TOKENS),
            Fraction(tally.kept, WINDOW_DOCUMENTS),
            Fraction(1, WINDOW_UNITS),
        )
        for tally in tallies[units.start : units.stop]
    ]
    *before, whole = accumulate(weights, initial=Fraction(0))
    homes = (weight * math.ceil(whole) // whole for weight in before)
    start = units.start
    for _, members in groupby(homes):
        stop = start + len(list(members))
        yield range(start, stop), sum(map(IN_TOKENS, tallies[start:stop]))
        start = stop
