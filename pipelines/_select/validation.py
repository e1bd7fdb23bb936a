"""Choose each source's validation documents, and keep every copy of them out of training.

They are the distinct clean documents with the smallest hashes in the shortest prefix that has
enough. Only the declared sources decide the choice, so it is the same for every mix.
"""

from collections.abc import Collection
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from decontam._for_pipelines import Ints, Mask
from pipelines._errors import CleanmixError
from pipelines._runtime.keys import salt_of
from pipelines._select.fates import HELD_OUT
from pipelines._select.waves import Intake, Supply, Waves
from pipelines._stages.stage import UnitColumns
from pipelines._stages.tokens import TOKENS
from pipelines._units.unit import scramble

_KEPT = attrgetter("kept")
_MOST_GENERATED_COPIES = 1000


@dataclass(frozen=True)
class HeldOut:
    """Some documents of one source."""

    intake: Intake
    hashes: NDArray[np.uint64]
    places: Ints  # for each document, its unit's number and its own in that unit

    def tokens(self) -> NDArray[Any]:
        documents = {}
        for number in np.unique(self.places[:, 0]).tolist():
            columns = self.intake.supply.sieve.columns(self.intake.units[number])[TOKENS]
            edges = np.concatenate([[0], np.cumsum(columns["lengths"])])
            for rank in np.flatnonzero(self.places[:, 0] == number).tolist():
                start, stop = edges[self.places[rank, 1] :][:2]
                documents[rank] = columns["tokens"][start:stop].copy()
        return np.concatenate([documents[rank] for rank in range(len(documents))])


@dataclass(frozen=True)
class ValidationGate:
    fate = HELD_OUT

    hashes: NDArray[np.uint64]  # sorted

    def rejects(self, unit: UnitColumns) -> Mask:
        own = unit[TOKENS]["hashes"]
        is_held: Mask = self.hashes.take(np.searchsorted(self.hashes, own), mode="clip") == own
        return is_held


def hold_out_validation(waves: Waves, supplies: Collection[Supply]) -> dict[str, HeldOut]:
    """The documents of those sources that ask for some. All of `supplies` get the gate."""
    wanted = {
        supply: count
        for supply in sorted(supplies, key=attrgetter("name"))
        if (count := supply.catalog.spec.validation_documents)
    }
    intakes = waves.cover(wanted, _KEPT)
    chosen = {s.name: _choose(waves, intakes[s.name], count) for s, count in wanted.items()}
    if chosen:
        gate = ValidationGate(np.unique(np.concatenate([each.hashes for each in chosen.values()])))
        for supply in supplies:
            supply.add_gate(gate)
    return chosen


def _choose(waves: Waves, intake: Intake, count: int) -> HeldOut:
    supply = intake.supply
    while len((distinct := _distinct(intake)).hashes) < count:
        stuck = supply.catalog.generated and intake.tally.kept > _MOST_GENERATED_COPIES * count
        if intake.complete or stuck:
            raise CleanmixError(
                f"sources.{supply.name}.validation_documents is {count:,}, but the source has only "
                f"{len(distinct.hashes):,} different clean documents. Ask for fewer."
            )
        intake = waves.cover({supply: 2 * intake.tally.kept}, _KEPT)[supply.name]
    salt = salt_of("validation", supply.catalog.seed)
    picks = np.argsort(scramble(distinct.hashes, salt))[:count]
    return HeldOut(intake, distinct.hashes[picks], distinct.places[picks])


def _distinct(intake: Intake) -> HeldOut:
    sieve = intake.supply.sieve
    hashes, places = [np.empty(0, np.uint64)], [np.empty((0, 2), np.int64)]
    for number, columns in enumerate(map(sieve.columns, intake.units)):
        kept = np.flatnonzero(sieve.fates(columns).kept)
        hashes.append(columns[TOKENS]["hashes"][kept])
        places.append(np.column_stack([np.full(len(kept), number), kept]))
    unique, first = np.unique(np.concatenate(hashes), return_index=True)
    return HeldOut(intake, unique, np.concatenate(places)[first])
