"""Choose each source's validation documents, and keep every copy of them out of training.

They are the distinct clean documents with the smallest hashes in the shortest prefix that has
enough. That prefix is read one file at a time, whatever the mixes read, so only the declared
sources decide the choice. The hash is of the text, so that any tokenizer gets the same documents.
A split row is chosen by its whole text, and counts once.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from decontam._for_pipelines import Ints, Mask
from pipelines._errors import CleanmixError
from pipelines._runtime.keys import salt_of
from pipelines._select.fates import HELD_OUT
from pipelines._select.supply import Intake, Supply
from pipelines._select.waves import Waves
from pipelines._stages.scan import HITS
from pipelines._stages.stage import UnitColumns
from pipelines._stages.texts import TEXTS
from pipelines._stages.tokens import TOKENS
from pipelines._units.order import GLANCE, Units
from pipelines._units.unit import scramble

_KEPT = attrgetter("kept")
_MOST_GENERATED_COPIES = 1000


@dataclass(frozen=True)
class HeldOut:
    """Some documents of one source."""

    intake: Intake
    places: Ints  # for each document, its unit's number and its own in that unit

    def column(self, stage: str, name: str) -> NDArray[Any]:
        """A value for each document."""
        return np.array([unit[stage][name][at] for unit, at in self._documents()])

    def hashes(self, stage: str) -> list[int]:
        return [own[at] for unit, at in self._documents() for own in _hashes(unit, stage)]

    def tokens(self) -> NDArray[Any]:
        edges: dict[UnitColumns, Ints] = {}
        documents = []
        for unit, at in self._documents():
            if unit not in edges:
                edges[unit] = np.concatenate([[0], np.cumsum(unit[TOKENS]["lengths"])])
            documents.append(unit[TOKENS]["tokens"][edges[unit][at] : edges[unit][at + 1]])
        return np.concatenate(documents)

    def by_unit(self) -> Iterator[tuple[UnitColumns, Ints]]:
        for number, unit in enumerate(self.intake.units):
            own = self.places[self.places[:, 0] == number, 1]
            yield self.intake.supply.sieve.columns(unit), np.sort(own)

    def _documents(self) -> list[tuple[UnitColumns, int]]:
        units = [*map(self.intake.supply.sieve.columns, self.intake.units)]
        return [(units[number], at) for number, at in self.places.tolist()]


@dataclass(frozen=True)
class ValidationGate:
    """A copy has the same text, or the same tokens."""

    fate = HELD_OUT

    hashes: dict[str, NDArray[np.uint64]]  # sorted, by the stage that gives them

    def rejects(self, unit: UnitColumns) -> Mask:
        is_held = np.zeros(len(unit[TEXTS]["hashes"]), np.bool_)
        for stage, held in self.hashes.items():
            for own in _hashes(unit, stage):
                is_held |= held.take(np.searchsorted(held, own), mode="clip") == own
        return is_held


def hold_out_validation(waves: Waves, supplies: Collection[Supply]) -> dict[str, HeldOut]:
    """The documents of those sources that ask for some. All of `supplies` get the gate."""
    wanted = {
        _prefix(supply): count
        for supply in sorted(supplies, key=attrgetter("name"))
        if (count := supply.catalog.spec.validation_documents)
    }
    if not wanted:
        return {}
    intakes = waves.cover(wanted, _KEPT)
    chosen = {s.name: _choose(waves, intakes[s.name], count) for s, count in wanted.items()}
    stages = {stage.name for stage in next(iter(wanted)).sieve.stages} & {TEXTS, TOKENS}
    gate = ValidationGate(
        {
            stage: np.unique(np.concatenate([e.hashes(stage) for e in chosen.values()]))
            for stage in stages
        }
    )
    for supply in {*supplies, *wanted}:
        supply.add_gate(gate)
    return {
        name: replace(each, intake=each.intake.supply.first_legs(each.intake.legs))
        for name, each in chosen.items()
    }


def _hashes(unit: UnitColumns, stage: str) -> list[NDArray[np.uint64]]:
    """Of each document, and of its whole row if the unit has pieces."""
    return [unit[stage][name] for name in ("hashes", "wholes") if name in unit[stage]]


def _prefix(supply: Supply) -> Supply:
    """The same source in the order that validation documents are chosen from."""
    if supply.units.purpose == GLANCE:
        return supply
    return Supply(Units(supply.catalog, GLANCE), supply.sieve)


def _choose(waves: Waves, intake: Intake, count: int) -> HeldOut:
    supply = intake.supply
    while len((distinct := _distinct(intake))[0]) < count:
        stuck = supply.catalog.generated and intake.tally.kept > _MOST_GENERATED_COPIES * count
        if intake.complete or stuck:
            raise CleanmixError(
                f"sources.{supply.name}.validation_documents is {count:,}, but the source has only "
                f"{len(distinct[0]):,} different clean documents. Ask for fewer."
            )
        intake = waves.cover({supply: 2 * intake.tally.kept}, _KEPT)[supply.name]
    hashes, places = distinct
    picks = np.argsort(scramble(hashes, salt_of("validation", supply.catalog.seed)))[:count]
    return HeldOut(intake, _with_later_pieces(intake, places[picks]))


def _with_later_pieces(intake: Intake, firsts: Ints) -> Ints:
    sieve, places = intake.supply.sieve, []
    units = [(own[HITS]["rows"], sieve.fates(own).kept) for own in map(sieve.columns, intake.units)]
    for number, first in firsts.tolist():
        rows, kept = units[number]
        stop = np.searchsorted(rows, rows[first], side="right")
        places += [(number, at) for at in range(first, stop) if kept[at]]
    return np.array(places, np.int64)


def _distinct(intake: Intake) -> tuple[NDArray[np.uint64], Ints]:
    """The different hashes, and the place of each one's first document."""
    supply = intake.supply
    hashes, places = [np.empty(0, np.uint64)], [np.empty((0, 2), np.int64)]
    for number, columns in enumerate(map(supply.sieve.columns, intake.units)):
        kept = np.flatnonzero(supply.kept(columns, intake.interval))
        hashes.append(columns[TEXTS].get("wholes", columns[TEXTS]["hashes"])[kept])
        places.append(np.column_stack([np.full(len(kept), number), kept]))
    unique, first = np.unique(np.concatenate(hashes), return_index=True)
    return unique, np.concatenate(places)[first]
