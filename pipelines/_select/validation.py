"""Choose each source's validation documents, from the declared sources alone.

They are the distinct clean documents with the smallest hashes in the shortest prefix that has
enough. Every copy of one is then held out of training, under any source.
"""

from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipelines._errors import CleanmixError
from pipelines._runtime.keys import salt_of
from pipelines._select.fates import Read
from pipelines._select.waves import Waves
from pipelines._stages.stage import TOKENS
from pipelines._units.unit import scramble

_KEPT = attrgetter("kept")
_MOST_GENERATED_COPIES = 1000


@dataclass(frozen=True)
class HeldOut:
    read: Read
    hashes: NDArray[np.uint64]
    places: NDArray[np.int64]  # for each document, its unit's number and its own in that unit

    def tokens(self) -> NDArray[Any]:
        pieces = {}
        for number in np.unique(self.places[:, 0]).tolist():
            arrays = self.read.supply.sieve.stages.load(TOKENS, self.read.units[number]).arrays
            ends = np.cumsum(arrays["lengths"])
            for rank in np.flatnonzero(self.places[:, 0] == number).tolist():
                document = self.places[rank, 1]
                start = ends[document] - arrays["lengths"][document]
                pieces[rank] = arrays["tokens"][start : ends[document]].copy()
        return np.concatenate([pieces[rank] for rank in range(len(pieces))])


def hold_out_validation(waves: Waves) -> dict[str, HeldOut]:
    sources = sorted(waves.workspace.recipe.sources.items())
    wanted = {
        name: each.validation_documents for name, each in sources if each.validation_documents
    }
    reads = waves.cover(wanted, _KEPT)
    chosen = {name: _choose(waves, reads[name], count) for name, count in wanted.items()}
    if chosen:
        waves.hold_out(np.concatenate([each.hashes for each in chosen.values()]))
    return chosen


def _choose(waves: Waves, read: Read, count: int) -> HeldOut:
    name = read.supply.name
    while len((distinct := _distinct(read)).hashes) < count:
        stuck = read.supply.units.generated and read.tally.kept > _MOST_GENERATED_COPIES * count
        if read.complete or stuck:
            raise CleanmixError(
                f"sources.{name}.validation_documents is {count:,}, but the source has only "
                f"{len(distinct.hashes):,} different clean documents. Ask for fewer."
            )
        read = waves.cover({name: 2 * read.tally.kept}, _KEPT)[name]
    salt = salt_of("validation", waves.workspace.recipe.seed)
    picks = np.argsort(scramble(distinct.hashes, salt))[:count]
    return HeldOut(read, distinct.hashes[picks], distinct.places[picks])


def _distinct(read: Read) -> HeldOut:
    sieve = read.supply.sieve
    hashes, places = [np.empty(0, np.uint64)], [np.empty((0, 2), np.int64)]
    for number, unit in enumerate(read.units):
        kept = np.flatnonzero(sieve.masks(unit)[0])
        hashes.append(sieve.stages.load(TOKENS, unit).arrays["hashes"][kept])
        places.append(np.column_stack([np.full(len(kept), number), kept]))
    unique, first = np.unique(np.concatenate(hashes), return_index=True)
    return HeldOut(read, unique, np.concatenate(places)[first])
