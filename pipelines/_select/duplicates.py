"""`[[dedup]]`: the first copy of a document is kept, and the later ones are removed.

Copies are met in this order: the chain's mixes, the group's sources, and the source's own legs and
units. A mix claims the whole legs that it opens and nothing that was read ahead, so a later mix
never changes an earlier one. A document that another gate removes claims nothing.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from decontam._for_pipelines import DUPLICATES, SLOTS, Ints, Mask, from_names, from_numbers
from pipelines._errors import CleanmixError
from pipelines._recipe.model import Dedup
from pipelines._runtime.progress import progress
from pipelines._select.fates import DUPLICATE, total
from pipelines._select.supply import Intake, Measure, Supply
from pipelines._select.validation import HeldOut
from pipelines._select.waves import Waves
from pipelines._stages.scan import HITS
from pipelines._stages.signatures import SIGNATURES
from pipelines._stages.stage import UnitColumns
from pipelines._stages.texts import TEXTS
from pipelines._units.unit import SourceFile

# The documents that one group may keep. That many take 12 GB of memory, or 6 GB under `exact`.
MOST_DOCUMENTS = {"near": 10**8, "exact": 10**9}
_SURELY_TOO_MANY = 1.25  # times the limit, in an estimate from the first window

Needs = Mapping[Supply, float]


@dataclass(frozen=True)
class Covered:
    """What was read and removed up to the end of one turn."""

    intakes: dict[str, Intake]
    duplicates: tuple[pa.Table, ...]  # of `DUPLICATES`


def cover_distinct(
    waves: Waves,
    turns: Sequence[Needs],
    measure: Measure,
    groups: Sequence[Dedup],
    validation: Mapping[str, HeldOut],
) -> list[Covered]:
    """As `Waves.cover` for each turn, such as a mix, with sources reading on for what they lose.

    A source of which a turn needs nothing claims nothing in it.
    """
    most: dict[Supply, float] = {}
    for supply, need in (each for turn in turns for each in turn.items()):
        most[supply] = max(need, most.get(supply, 0))
    grouped = [(group, own) for group in groups if (own := _members(group, most))]
    if grouped:
        waves.cover(dict.fromkeys(most, 0), measure)
    for group, supplies in grouped:
        likely = sum(_likely_documents(each, most[each], measure) for each in supplies)
        if likely > _SURELY_TOO_MANY * MOST_DOCUMENTS[group.rule]:
            raise CleanmixError(too_many(group, likely))
    waves.cover(most, measure)
    covered = []
    with ExitStack() as stack:
        claims = [stack.enter_context(closing(_Claims(*each, validation))) for each in grouped]
        for turn in turns:
            for each in claims:
                each.cover(waves, turn, measure)
            intakes = {supply.name: supply.intake(need, measure) for supply, need in turn.items()}
            covered.append(Covered(intakes, tuple(table for own in claims for table in own.found)))
    return covered


def too_many(group: Dedup, documents: float) -> str:
    remedy = "Split the group" + (', use rule = "exact",' if group.rule == "near" else "")
    return (
        f"The [[dedup]] group of {', '.join(group.sources)} would hold about {documents:,.0f} "
        f"documents, and the limit for {group.rule!r} is {MOST_DOCUMENTS[group.rule]:,}. "
        f"{remedy} or leave out a source that has been deduplicated already."
    )


def _members(group: Dedup, supplies: Iterable[Supply]) -> list[Supply]:
    by_name = {each.name: each for each in supplies}
    return [by_name[name] for name in group.sources if name in by_name]


def _likely_documents(supply: Supply, need: float, measure: Measure) -> float:
    read = total(supply.tallies)
    whole = (supply.units.size or math.inf) / max(supply.reach, 1)
    return read.kept * min(need / max(measure(read), 1), whole) if read.kept else 0


def _has_key(columns: UnitColumns) -> bool:
    return SIGNATURES in columns and "keyed" in columns[SIGNATURES]


class _Gate:
    fate = DUPLICATE

    def __init__(self) -> None:
        self.removed: dict[object, Ints] = {}  # the documents of each unit

    def rejects(self, unit: UnitColumns) -> Mask:
        is_removed = np.zeros(len(unit[HITS]["rows"]), np.bool_)
        is_removed[self.removed.get((unit.unit.source, unit.unit.identity), [])] = True
        return is_removed

    def add(self, unit: UnitColumns, documents: Ints) -> None:
        key = unit.unit.source, unit.unit.identity
        self.removed[key] = np.concatenate([self.removed.get(key, documents[:0]), documents])


class _Claims:
    """The documents that one group has kept so far."""

    def __init__(
        self, group: Dedup, supplies: list[Supply], validation: Mapping[str, HeldOut]
    ) -> None:
        from pipelines._select.seen import EXACT, NEAR, Seen

        self._group, self._gate = group, _Gate()
        self._legs = dict.fromkeys(supplies, 0)  # how many each source has claimed
        self._files: list[SourceFile] = []  # a record names its file by a place in this list
        self._numbers: dict[SourceFile, int] = {}
        self._seen = Seen(NEAR if group.rule == "near" else EXACT, supplies[0].sieve.cache.folder)
        self.found: list[pa.Table] = []
        read = sum(tally.kept for each in supplies for tally in each.tallies)
        self._seen.reserve(min(read, MOST_DOCUMENTS[group.rule]))
        for held in (validation[name] for name in group.sources if name in validation):
            for columns, documents in held.by_unit():
                self._seen.add(self._records(columns, documents), judged=False)
        for supply in supplies:
            supply.add_gate(self._gate, changed=())

    def close(self) -> None:
        self._seen.close()

    def cover(self, waves: Waves, needs: Needs, measure: Measure) -> None:
        for supply in (each for each in self._legs if needs.get(each)):
            # Removing only lowers the yield, so every leg that is needed now will stay needed.
            while True:
                legs = waves.cover({supply: needs[supply]}, measure)[supply.name].legs
                if legs <= self._legs[supply]:
                    break
                self._claim(supply, range(self._legs[supply], legs))
                self._legs[supply] = legs

    def _claim(self, supply: Supply, numbers: range) -> None:
        legs, changed = [supply.units.legs[number] for number in numbers], set()
        with progress(f"Matching {supply.name}", sum(len(leg.units) for leg in legs)) as bar:
            for leg in legs:
                for number in leg.units:
                    columns = supply.sieve.columns(supply.finished[number])
                    if self._judge(columns, np.flatnonzero(supply.kept(columns, leg.interval))):
                        changed.add(number)
                    bar.advance()
        supply.recount(changed)

    def _judge(self, columns: UnitColumns, documents: Ints) -> bool:
        """Whether any of them was a duplicate."""
        records = self._records(columns, documents)
        deciders = np.arange(len(documents))
        if _has_key(columns):  # a key is the row's, so its first piece decides for all of them
            rows, keyed = columns[HITS]["rows"][documents], columns[SIGNATURES]["keyed"][documents]
            deciders = np.where(keyed, np.searchsorted(rows, rows), deciders)
        judged, follows = np.unique(deciders, return_inverse=True)
        kept, agreement = (each[follows] for each in self._seen.add(records[judged]))
        if self._seen.count > MOST_DOCUMENTS[self._group.rule]:
            raise CleanmixError(too_many(self._group, self._seen.count))
        if len(copies := np.flatnonzero(agreement)):
            self._gate.add(columns, documents[copies])
            pair = records["place"][copies], kept[copies]
            self.found.append(self._table(*pair, agreement[copies] / SLOTS))
        return bool(len(copies))

    def _records(self, columns: UnitColumns, documents: Ints) -> NDArray[Any]:
        unit, scanned, homes = columns.unit, columns[HITS], columns.unit.homes
        records = np.zeros(len(documents), self._seen.record)
        hashed = columns[SIGNATURES if _has_key(columns) else TEXTS]
        records["hash"], records["check"] = hashed["hashes"][documents], hashed["checks"][documents]
        if self._group.rule == "near":
            records["signed"] = columns[SIGNATURES]["signed"][documents]
            records["slots"] = columns[SIGNATURES]["slots"].reshape(-1, SLOTS)[documents]
        numbers = np.array([self._number((unit.source, unit.part, name)) for name in homes.files])
        files, records["place"]["row"] = homes.of(scanned["rows"][documents])
        records["place"]["file"] = numbers[files]
        if "pieces" in scanned:
            records["place"]["piece"] = scanned["pieces"][documents]
        return records

    def _number(self, file: SourceFile) -> int:
        if file not in self._numbers:
            self._numbers[file] = len(self._files)
            self._files.append(file)
        return self._numbers[file]

    def _table(
        self, removed: NDArray[Any], kept: NDArray[Any], agreement: NDArray[Any]
    ) -> pa.Table:
        columns = []
        for places in (removed, kept):
            numbers, picks = np.unique(places["file"], return_inverse=True)
            files = [self._files[number] for number in numbers.tolist()]
            columns += [
                from_names([source for source, _, _ in files], picks),
                from_numbers(np.array([part for _, part, _ in files], np.int64)[picks]),
                from_names([name for _, _, name in files], picks),
                from_numbers(places["row"]),
                from_numbers(places["piece"].astype(np.int64)),
            ]
        return pa.Table.from_arrays([*columns, from_numbers(agreement)], names=DUPLICATES.names)
