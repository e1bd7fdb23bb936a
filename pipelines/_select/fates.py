"""What becomes of each document: the first gate that rejects it names its fate, or it is kept.

A source's own gates come first. What they reject counts as filtered, like a row that fails
`where`, and is no part of the report. The gates that all sources share come after them.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from decontam._for_pipelines import Mask
from pipelines._runtime.cache import Cache
from pipelines._stages.scan import DROPPED, HITS, removed_rows
from pipelines._stages.stage import Gate, Stage, Steps, UnitColumns
from pipelines._stages.texts import TEXTS
from pipelines._stages.tokens import TOKENS
from pipelines._units.unit import Unit

HELD_OUT, DUPLICATE = "held_out", "duplicates"

_SAID = {
    "filtered": "fail `where`",
    "empty": "are empty",
    "skipped": "are damaged and skipped",
    DROPPED: "overlap an eval set",
    HELD_OUT: "are held out for validation",
    DUPLICATE: "are duplicates",
}


@dataclass(frozen=True)
class Fates:
    """Masks over a unit's documents. Each of the `unfiltered` is removed by one fate, or kept."""

    filtered_by: dict[str, Mask]
    unfiltered: Mask
    removed: dict[str, Mask]
    kept: Mask

    def of(self, fate: str) -> Mask:
        return self.removed.get(fate, np.zeros_like(self.kept))

    def among(self, some: Mask) -> "Fates":
        filtered_by, removed = (
            {f: m & some for f, m in own.items()} for own in (self.filtered_by, self.removed)
        )
        return Fates(filtered_by, self.unfiltered & some, removed, self.kept & some)


@dataclass(frozen=True)
class Tally:
    """Where the rows of some units went."""

    kept: int = 0
    removed: Counter[str] = field(default_factory=Counter)  # documents, by fate
    filtered_by: Counter[str] = field(default_factory=Counter)  # by the source's own steps
    lost: Counter[str] = field(default_factory=Counter)  # in reading: filtered, empty or skipped
    extra_pieces: int = 0  # the documents that `split` added
    words: int = 0  # of the documents
    dropped_words: int = 0
    tokens: int = 0  # of the kept documents
    bytes: int = 0  # of their text

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(**{name: own + getattr(other, name) for name, own in vars(self).items()})

    @property
    def documents(self) -> int:
        return self.kept + self.removed.total()

    @property
    def rows(self) -> int:
        return self.documents - self.extra_pieces + self.filtered_by.total() + self.lost.total()

    def explain(self) -> str:
        """For a message about a source that kept no document."""
        counts = self.lost + self.filtered_by + self.removed
        said = (f"{n:,} {_SAID.get(fate, f'are removed by {fate}')}" for fate, n in counts.items())
        return f"Of its {self.rows:,} rows, {', '.join(said)}." if counts else "It has no rows."


def total(tallies: Iterable[Tally]) -> Tally:
    return sum(tallies, Tally())


@dataclass(frozen=True)
class Sieve:
    """The stages and gates of one source."""

    cache: Cache
    stages: tuple[Stage, ...]
    gates: tuple[Gate, ...]
    own: tuple[Steps, ...]  # for each part

    @property
    def all_stages(self) -> tuple[Stage, ...]:
        return (*self.stages, *(stage for own in self.own for stage in own.stages))

    def columns(self, unit: Unit) -> UnitColumns:
        return UnitColumns(unit, self.stages + self.own[unit.part].stages, self.cache)

    def fates(self, columns: UnitColumns) -> Fates:
        left = np.ones(len(columns[HITS]["rows"]), np.bool_)
        filtered_by, left = sift(columns, self.own[columns.unit.part].gates, left)
        return Fates(filtered_by, left, *sift(columns, self.gates, left))


def sift(columns: UnitColumns, gates: Sequence[Gate], left: Mask) -> tuple[dict[str, Mask], Mask]:
    """Of the documents in `left`: those that each fate takes, and those that pass every gate."""
    taken: dict[str, Mask] = {}
    for gate in gates:
        rejected = left & gate.rejects(columns)
        taken[gate.fate] = rejected | taken.get(gate.fate, False)
        left = left & ~rejected
    return taken, left


def tally_of(columns: UnitColumns, fates: Fates) -> Tally:
    scanned = columns[HITS]
    edited_out = Counter({step: len(rows) for step, rows in removed_rows(scanned).items()})
    return Tally(
        kept=int(fates.kept.sum()),
        removed=counts_of(fates.removed),
        filtered_by=edited_out + counts_of(fates.filtered_by),
        lost=Counter(columns.entry(HITS).header),
        extra_pieces=int(np.count_nonzero(scanned.get("pieces", 0))),
        words=int(scanned["words"][fates.unfiltered].sum()),
        dropped_words=int(scanned["words"][fates.of(DROPPED)].sum()),
        tokens=int(columns[TOKENS]["lengths"][fates.kept].sum()) if TOKENS in columns else 0,
        bytes=int(columns[TEXTS]["bytes"][fates.kept].sum()),
    )


def counts_of(masks: dict[str, Mask]) -> Counter[str]:
    return Counter({fate: int(mask.sum()) for fate, mask in masks.items()})
