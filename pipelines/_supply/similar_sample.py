"""Draw the seeded sample of a source that the `similar` rule examines. Reads counts, not text.

Long documents are drawn in stretches, so that one book cannot use up the budget.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pipelines._cache.keys import salt_of
from pipelines._supply.stages import HITS
from pipelines._supply.tallies import Read
from pipelines._supply.unit import Unit, scramble

STRETCH_WORDS = 2000
PORTION_WORDS = 25_000

# A stretch is number `piece` of the `pieces` equal ones in a unit's `document`. `drawn` is the
# words of the sample up to its end.
STRETCH = np.dtype(
    [
        *((name, np.int64) for name in ("document", "piece", "pieces", "row", "words", "drawn")),
        ("gone", np.bool_),
        ("order", np.uint64),
    ]
)


@dataclass(frozen=True)
class Portion:
    """The stretches of one unit that one task examines."""

    unit: Unit
    stretches: NDArray[np.void]

    @property
    def places(self) -> list[tuple[int, int, int]]:
        places: list[tuple[int, int, int]] = self.stretches[
            ["document", "piece", "pieces"]
        ].tolist()
        return places


def draw(read: Read, seed: int, budget: int) -> list[Portion]:
    """At most `budget` words, spread evenly over the fewest units that make a fair sample."""
    units = read.units[: read.supply.prefix(budget, lambda tally: tally.words)]
    if not units:
        return []
    each = [_stretches(read, unit, seed, min(STRETCH_WORDS, budget)) for unit in units]
    stretches = np.concatenate(each)
    order = np.argsort(stretches["order"], kind="stable")
    stretches["drawn"][order] = np.cumsum(stretches["words"][order])
    order = order[stretches["drawn"][order] <= budget]
    owners = np.repeat(np.arange(len(units)), [len(some) for some in each])[order]
    return [
        Portion(unit, some)
        for number, unit in enumerate(units)
        for some in _portions(stretches[order[owners == number]])
    ]


def _stretches(read: Read, unit: Unit, seed: int, size: int) -> NDArray[np.void]:
    sieve = read.supply.sieve
    scanned = sieve.stages.load(HITS, unit).arrays
    counts = np.maximum(1, -(-scanned["words"] // size))
    document = np.repeat(np.arange(len(counts)), counts)
    piece = np.arange(len(document)) - (np.cumsum(counts) - counts)[document]
    words, pieces, rows = scanned["words"][document], counts[document], scanned["rows"][document]
    salt = salt_of("similar", seed, unit.part, unit.file_number)
    made = np.zeros(len(document), STRETCH)
    made["document"], made["piece"], made["pieces"], made["row"] = document, piece, pieces, rows
    made["words"] = words * (piece + 1) // pieces - words * piece // pieces
    made["gone"] = sieve.masks(unit)[1][document]
    made["order"] = scramble(scramble(rows, salt) + piece.astype(np.uint64), salt)
    return made


def _portions(stretches: NDArray[np.void]) -> Iterator[NDArray[np.void]]:
    """Cut in the order drawn, so that a larger budget finds the earlier portions in the cache."""
    numbers = np.cumsum(stretches["words"]) // PORTION_WORDS
    return filter(len, np.split(stretches, np.flatnonzero(np.diff(numbers)) + 1))
