"""What becomes of each document: the first gate that rejects it names its fate, or it is kept.

A source's own gates come first. What they reject counts as filtered, like a row that fails
`where`, and is no part of the report. Then come the scan, validation and duplicates. Last, a
document that frozen steps have served is marked so. It counts as kept, since a later epoch has it.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from decontam._arrays import Mask
from pipelines._read.unit import Unit
from pipelines._runtime.keys import salt_of
from pipelines._stages.basics import BASICS, removed_rows
from pipelines._stages.scan import DROPPED, HITS, OverlapGate
from pipelines._stages.stage import Gate, Table
from pipelines._stages.tables import SourceTables
from pipelines._stages.tokens import TOKENS
from pipelines._streams.windows import Window

HELD_OUT, DUPLICATE = "held_out", "duplicates"
SERVED, SERVED_EARLIER, UNSERVED = "served in this epoch", "served earlier", "not yet served"
TOO_LONG = "seq_len"  # a conversation of which no trained turn fits in a row
_KEPT = 255
_STILL_KEPT = {SERVED: 253, SERVED_EARLIER: 254, UNSERVED: _KEPT}
_SAID = {
    "filtered": "fail `where`",
    "empty": "are empty",
    "skipped": "are damaged and skipped",
    DROPPED: "overlap an eval set",
    HELD_OUT: "are held out for validation",
    DUPLICATE: "are duplicates",
    TOO_LONG: "have no trained turn that fits in a row, so raise seq_len",
}


@dataclass(frozen=True)
class Fates:
    """The fate of each document of one unit, in a byte."""

    names: tuple[str, ...]  # of the gates, in their order
    filters: int  # how many of those are the source's own
    rejected_by: NDArray[np.uint8]  # a place in `names`, or one of `_STILL_KEPT`

    @property
    def kept(self) -> Mask:
        return self.rejected_by >= _STILL_KEPT[SERVED]

    @property
    def unserved(self) -> Mask:
        """Kept, and in no frozen step."""
        return np.equal(self.rejected_by, _KEPT)

    @property
    def unfiltered(self) -> Mask:
        return self.rejected_by >= self.filters

    def of(self, name: str) -> Mask:
        number = self.names.index(name) if name in self.names else _STILL_KEPT.get(name, -1)
        return np.equal(self.rejected_by, number)

    def counts(self, among: Mask | bool = True) -> Counter[str]:
        return Counter({name: int((self.of(name) & among).sum()) for name in self.names})

    def filtered(self, name: str, rejected: Mask) -> "Fates":
        """With one more filter, which judges only the documents that are kept so far."""
        if not (rejected := rejected & self.unserved).any():
            return self
        rejected_by = np.where(self.kept, self.rejected_by, self.rejected_by + 1) * ~rejected
        return Fates((name, *self.names), self.filters + 1, rejected_by)

    def merged(self, other: "Fates") -> "Fates":
        """Of a unit that lies in two windows. Each window marks only its own duplicates."""
        names = max(self.names, other.names, key=len)
        return Fates(names, self.filters, np.minimum(self.rejected_by, other.rejected_by))


def fates_of(
    table: Table, count: int, filters: Sequence[Gate], gates: Sequence[Gate] = ()
) -> Fates:
    """For a table of `count` documents."""
    removing = [gate for gate in (*filters, *gates) if gate.fate not in _STILL_KEPT]
    served = [(_STILL_KEPT[gate.fate], gate) for gate in gates if gate.fate in _STILL_KEPT]
    rejected_by = np.full(count, _KEPT, np.uint8)
    for number, gate in reversed([*enumerate(removing), *served]):
        rejected_by[gate.rejects(table)] = number
    return Fates(tuple(gate.fate for gate in removing), len(filters), rejected_by)


def unit_fates(tables: SourceTables, table: Table, gates: Sequence[Gate] = ()) -> Fates:
    """By the source's own gates, then by the scan, and then by `gates`."""
    gates = gates if tables.catalog.spec.audit_only else (OverlapGate(), *gates)
    return fates_of(table, len(table[BASICS]["rows"]), tables.steps[table.unit.part].gates, gates)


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
    served: int = 0  # the tokens of those that frozen steps have served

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


Measure = Callable[[Tally], int]  # what a need is counted in
IN_TOKENS, IN_BYTES, IN_DOCUMENTS = attrgetter("tokens"), attrgetter("bytes"), attrgetter("kept")


def total(tallies: Iterable[Tally]) -> Tally:
    return sum(tallies, Tally())


def tally_of(table: Table, fates: Fates, among: Mask | bool = True) -> Tally:
    """Only the documents `among` these count. Rows that gave no document always do."""
    basics, words, kept = table[BASICS], table[HITS]["words"], fates.kept & among
    lengths = table[TOKENS]["lengths"] if TOKENS in table else np.zeros_like(words)
    removed = fates.counts(among)
    filtered_by = Counter({name: removed.pop(name) for name in fates.names[: fates.filters]})
    edited_out = Counter({step: len(rows) for step, rows in removed_rows(basics).items()})
    return Tally(
        kept=int(kept.sum()),
        removed=removed,
        filtered_by=edited_out + filtered_by,
        lost=Counter(table.entry(BASICS).header),
        extra_pieces=int(np.count_nonzero(basics.get("pieces", 0))),
        words=int(words[fates.unfiltered & among].sum()),
        dropped_words=int(words[fates.of(DROPPED) & among].sum()),
        tokens=int(lengths[kept].sum()),
        bytes=int(basics["bytes"][kept].sum()),
        served=int(lengths[kept & ~fates.unserved].sum()),
    )


@dataclass(frozen=True)
class SelectedUnit:
    unit: Unit
    fates: Fates  # of all its documents
    inside: Mask  # which of them lie in the window
    tally: Tally  # of those

    @property
    def kept(self) -> Mask:
        return self.fates.kept & self.inside


@dataclass(frozen=True)
class Selection:
    """A window, and the fate of each of its documents."""

    window: Window
    units: tuple[SelectedUnit, ...]

    @cached_property
    def tally(self) -> Tally:
        return total(each.tally for each in self.units)

    def adds(self, measure: Measure) -> int:
        """To the length of its stream, before that repeats a document."""
        return measure(self.tally) - self.tally.served


def select(window: Window, tables: SourceTables, gates: Sequence[Gate]) -> Selection:
    """The tables of the window's units must be in the cache. Changes nothing."""
    catalog, units = tables.catalog, []
    for placed in window.units:
        unit, table = placed.unit, tables.of(placed.unit)
        salt = salt_of("place", catalog.seed, catalog.name, unit.part, unit.file_number)
        inside = window.holds(placed, table[BASICS]["rows"], salt)
        fates = unit_fates(tables, table, gates)
        units.append(SelectedUnit(unit, fates, inside, tally_of(table, fates, inside)))
    return Selection(window, tuple(units))
