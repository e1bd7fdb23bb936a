"""`[[dedup]]`: the first copy of a document is kept, and the later ones are removed.

The group's validation documents come first, then all of `against`, then what frozen steps have
served. Then come the chain's mixes, in each the group's sources, and in each of those its windows
and units. A mix claims the whole windows that it needs and nothing that was read ahead, so a later
mix never changes an earlier one. A document that another gate removes claims nothing.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from decontam._arrays import Ints, Mask, from_names
from decontam._report.findings import DUPLICATES
from decontam._rules import SLOTS
from pipelines._errors import CleanmixError
from pipelines._read.unit import SourceFile, Unit
from pipelines._recipe.model import Dedup, Recipe, Source
from pipelines._recipe.prepare import CodeStep
from pipelines._runtime.cache import Arrays
from pipelines._runtime.progress import Bar, progress
from pipelines._stages.basics import BASICS, pieces_of
from pipelines._stages.signatures import SIGNATURES
from pipelines._stages.stage import Table
from pipelines._stages.tables import SourceTables
from pipelines._streams.fates import DUPLICATE, Measure, Selection
from pipelines._streams.seen import EXACT, NEAR, Seen
from pipelines._streams.stream import Stream

# The documents that one group may keep. That many take 12 GB of memory, or 6 GB under `exact`.
MOST_DOCUMENTS = {"near": 10**8, "exact": 10**9}
_SURELY_TOO_MANY = 1.25  # times the limit, in an estimate from the first windows
_READ_BEYOND_NEED = 1.25  # about the most, since windows grow by a quarter


@dataclass(frozen=True)
class DuplicateGate:
    fate = DUPLICATE

    documents: Mapping[Unit, Ints]

    def rejects(self, table: Table) -> Mask:
        is_removed = np.zeros(len(table[BASICS]["rows"]), np.bool_)
        is_removed[self.documents.get(table.unit, [])] = True
        return is_removed


@dataclass(frozen=True)
class Duplicates:
    """The claims of all groups."""

    groups: Sequence["Claims"]
    bar: Bar
    _served: dict[Unit, Ints] = field(default_factory=dict)  # the copies among served documents

    @property
    def removed(self) -> tuple[pa.Table, ...]:
        """So far, as tables of `DUPLICATES`."""
        return tuple(table for each in self.groups for table in each.removed)

    def in_order(self, sources: Collection[str]) -> list[str]:
        """Those of a group in the group's order, since an earlier one keeps the copy."""
        grouped = (name for each in self.groups for name in each.group.sources if name in sources)
        return list(dict.fromkeys([*grouped, *sources]))

    def claim_served(self, source: str, served: Iterable[tuple[Table, Mask]]) -> DuplicateGate:
        """Before any window is claimed. Gives a gate for the copies among these."""
        for claims in (each for each in self.groups if source in each.group.sources):
            for table, documents in served:
                copies = claims.judge(table, np.flatnonzero(documents))
                self._served[table.unit] = np.append(self._served.get(table.unit, copies), copies)
        return DuplicateGate(self._served)

    def claim(self, tables: SourceTables, selection: Selection) -> DuplicateGate | None:
        """Remember the window's new documents, and give a gate for the others, if it has any."""
        found = {}
        for claims in (each for each in self.groups if tables.catalog.name in each.group.sources):
            self.bar.set_total(self.bar.total + len(selection.units))
            for each in selection.units:
                new = np.flatnonzero(each.fates.unserved & each.inside)
                copies = claims.judge(tables.of(each.unit), new)
                if len(copies := np.append(copies, self._served.get(each.unit, copies[:0]))):
                    found[each.unit] = copies
                self.bar.advance()
        return DuplicateGate(found) if found else None


@contextmanager
def finding_duplicates(
    recipe: Recipe, firsts: Mapping[str, Stream], needs: Mapping[str, float], measure: Measure
) -> Iterator[Duplicates]:
    """`firsts` has each source's first window, which tells how large its group will be."""

    def likely(names: Sequence[str], margin: float) -> float:
        return sum(_likely_documents(firsts[n], margin * needs[n], measure) for n in names)

    with ExitStack() as stack:
        found = []
        for group in recipe.dedup:
            if not (names := [name for name in group.sources if name in firsts]):
                continue
            if likely(names, 1) > _SURELY_TOO_MANY * MOST_DOCUMENTS[group.rule]:
                raise CleanmixError(too_many(group, likely(names, 1)))
            record = NEAR if group.rule == "near" else EXACT
            keyed = any(_has_keys(recipe.sources[name]) for name in group.sources + group.against)
            folder = firsts[names[0]].tables.cache.folder
            seen = stack.enter_context(closing(Seen(record, folder, keyed=keyed)))
            seen.reserve(int(min(likely(names, _READ_BEYOND_NEED), MOST_DOCUMENTS[group.rule])))
            found.append(Claims(group, seen))
        yield Duplicates(found, stack.enter_context(progress("Looking for duplicates in units")))


def too_many(group: Dedup, documents: float) -> str:
    remedy = "Split the group" + (', use rule = "exact",' if group.rule == "near" else "")
    return (
        f"The [[dedup]] group of {', '.join(group.sources)} would hold about {documents:,.0f} "
        f"documents, and the limit for {group.rule!r} is {MOST_DOCUMENTS[group.rule]:,}. "
        f"{remedy} or leave out a source that has been deduplicated already."
    )


def _likely_documents(first: Stream, need: float, measure: Measure) -> float:
    (selection,), catalog = first.selections, first.tables.catalog
    whole = math.inf if catalog.generated else catalog.size / max(selection.window.reach, 1)
    return selection.tally.kept * min(need / max(measure(selection.tally), 1), whole)


def _has_keys(source: Source) -> bool:
    steps = chain(source.prepare, *(part.prepare for part in source.parts))
    return bool(source.dedup_key) or any(isinstance(step, CodeStep) for step in steps)


def _keyed(table: Table) -> Mask:
    """Which documents have a `dedup_key`."""
    none = np.zeros(len(table[BASICS]["rows"]), np.bool_)
    return table[SIGNATURES].get("keyed", none) if SIGNATURES in table else none


def _hashes(columns: Arrays, kind: str = "") -> NDArray[np.uint64]:
    """Both halves. A table that lacks this kind gives those of its documents."""
    kind = kind if f"{kind}hashes" in columns else ""
    return np.column_stack([columns[f"{kind}hashes"], columns[f"{kind}checks"]])


class Claims:
    """The documents that one group has kept so far."""

    def __init__(self, group: Dedup, seen: Seen) -> None:
        self.group, self._seen = group, seen
        self.removed: list[pa.Table] = []
        self._files: list[SourceFile] = []  # a record names its file by a place in this list

    def keep(self, units: Iterable[tuple[Table, Ints]]) -> None:
        """Remember these documents, whether they are duplicates or not."""
        for table, documents in units:
            self.judge(table, documents, keeps_all=True)

    def judge(self, table: Table, documents: Ints, *, keeps_all: bool = False) -> Ints:
        """Those of these documents that are duplicates. The others are remembered."""
        records, rows = self._records(table, documents), table[BASICS]["rows"][documents]
        # A key is the row's, so its first piece decides for all of them.
        own, firsts = np.arange(len(rows)), np.searchsorted(rows, rows)
        deciders = np.where(_keyed(table)[documents], firsts, own)
        judged, follows = np.unique(deciders, return_inverse=True)
        verdicts = self._seen.add(records[judged], judged=not keeps_all)
        kept, agreement = (each[follows] for each in verdicts)
        if self._seen.count > MOST_DOCUMENTS[self.group.rule]:
            raise CleanmixError(too_many(self.group, self._seen.count))
        if len(copies := np.flatnonzero(agreement)):
            pairs = *self._columns(records["place"][copies]), *self._columns(kept[copies])
            self.removed.append(pa.table([*pairs, agreement[copies] / SLOTS], DUPLICATES.names))
        return documents[copies]

    def _records(self, table: Table, documents: Ints) -> NDArray[Any]:
        unit, basics = table.unit, table[BASICS]
        records = np.zeros(len(documents), self._seen.record)
        texts, keys = _hashes(basics), _hashes(basics, "given_")
        if (keyed := _keyed(table)).any():
            texts[keyed] = _hashes(basics, "row_")[keyed]
            keys[keyed] = _hashes(table[SIGNATURES])[keyed]
        records["text"], records["key"] = texts[documents], keys[documents]
        if self.group.rule == "near":
            records["signed"] = table[SIGNATURES]["signed"][documents]
            records["slots"] = table[SIGNATURES]["slots"].reshape(-1, SLOTS)[documents]
        files, records["place"]["row"] = unit.row_map.of(basics["rows"][documents])
        records["place"]["file"] = len(self._files) + files
        records["place"]["piece"] = pieces_of(basics)[documents]
        self._files += [(unit.source, unit.part, name) for name in unit.row_map.files]
        return records

    def _columns(self, places: NDArray[Any]) -> list[Any]:
        numbers, picks = np.unique(places["file"], return_inverse=True)
        sources, parts, names = zip(*(self._files[each] for each in numbers), strict=True)
        file = from_names(sources, picks), np.array(parts)[picks], from_names(names, picks)
        return [*file, places["row"], places["piece"].astype(np.int64)]
