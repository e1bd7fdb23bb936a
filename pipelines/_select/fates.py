"""What a source has supplied so far: for each finished unit, in order, where its rows went."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipelines._stages.stage import HITS, TOKENS, Stages
from pipelines._units.order import Units
from pipelines._units.unit import Unit


class Tally(NamedTuple):
    kept: int = 0
    dropped: int = 0
    held_out: int = 0
    filtered: int = 0
    empty: int = 0
    skipped: int = 0
    words: int = 0
    tokens: int = 0  # of the kept documents

    @property
    def documents(self) -> int:
        return self.kept + self.dropped + self.held_out

    @property
    def rows(self) -> int:
        return self.documents + self.filtered + self.empty + self.skipped

    def fates(self) -> str:
        """Where the rows went, for a message about a source that kept none."""
        fates = {
            "fail `where`": self.filtered,
            "are empty": self.empty,
            "are damaged and skipped": self.skipped,
            "overlap an eval set": self.dropped,
            "are held out for validation": self.held_out,
        }
        told = ", ".join(f"{count:,} {fate}" for fate, count in fates.items() if count)
        return f"Of its {self.rows:,} rows, {told}." if told else "It has no rows."


Measure = Callable[[Tally], int]


def total(tallies: Iterable[Tally]) -> Tally:
    return Tally(*map(sum, zip(*tallies, strict=True)))


@dataclass(frozen=True)
class Sieve:
    """Which of a unit's documents a source keeps."""

    stages: Stages
    audit_only: bool
    held: NDArray[np.uint64]  # the sorted hashes of all validation documents

    def masks(self, unit: Unit) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """The documents that are kept, and those that are dropped. The rest are held out."""
        dropped = self.stages.load(HITS, unit).arrays["dropped"] & (not self.audit_only)
        if not len(self.held):
            return ~dropped, dropped
        hashes = self.stages.load(TOKENS, unit).arrays["hashes"]
        nearest = self.held.take(np.searchsorted(self.held, hashes), mode="clip")
        return ~dropped & (nearest != hashes), dropped

    def tally(self, unit: Unit) -> Tally:
        kept, dropped = self.masks(unit)
        scanned = self.stages.load(HITS, unit)
        tokens = 0
        if self.stages.tokenizer_key:
            tokens = int(self.stages.load(TOKENS, unit).arrays["lengths"][kept].sum())
        counts = int(kept.sum()), int(dropped.sum()), int((~kept & ~dropped).sum())
        words = int(scanned.arrays["words"].sum())
        return Tally(*counts, **scanned.header, words=words, tokens=tokens)


class Supply:
    """The longest prefix of a source's units that is both finished and wanted."""

    def __init__(self, units: Units, sieve: Sieve) -> None:
        self.name, self.units, self.sieve = units.source, units, sieve
        self.finished: list[Unit] = []
        self.tallies: list[Tally] = []

    def use(self, sieve: Sieve) -> None:
        self.sieve = sieve
        self.tallies = [sieve.tally(unit) for unit in self.finished]

    def advance(self, need: float, measure: Measure) -> bool:
        """Take in units from the cache until they cover `need`. False if work comes first."""
        have = sum(map(measure, self.tallies))
        while have < need or len(self.finished) < self.units.least:
            if not self.units.is_known(len(self.finished)):
                return False
            unit = self.units.get(len(self.finished))
            if unit is None:
                break
            if self.sieve.stages.missing(unit):
                return False
            self.finished.append(unit)
            self.tallies.append(self.sieve.tally(unit))
            have += measure(self.tallies[-1])
        return True

    def prefix(self, need: float, measure: Measure) -> int:
        """The fewest units that cover `need` and make a fair sample, or else all there are.

        It does not depend on how much more happens to be finished.
        """
        have = 0
        for count, tally in enumerate(self.tallies, 1):
            have += measure(tally)
            if have >= need and count >= self.units.least:
                return count
        return len(self.tallies)


@dataclass(frozen=True)
class Read:
    """The prefix of a source that a mix or a scan rests on. Later units are no part of it."""

    supply: Supply
    count: int
    complete: bool

    @property
    def units(self) -> list[Unit]:
        return self.supply.finished[: self.count]

    @property
    def tally(self) -> Tally:
        return total(self.supply.tallies[: self.count])


def read_for(supply: Supply, need: float, measure: Measure) -> Read:
    count = supply.prefix(need, measure)
    ran_out = count < supply.units.least or sum(map(measure, supply.tallies[:count])) < need
    return Read(supply, count, ran_out or supply.units.is_whole(count))


def joined(first: Read | None, second: Read) -> Read:
    return max(first or second, second, key=lambda read: (read.count, read.complete))
