"""Turn a source's cached scores into its findings under the `similar` rule. Costs a few sorts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from decontam._similar.findings import BANDS, Examined, Reached, SimilarHit
from pipelines._cache.store import Entry
from pipelines._supply.similar_sample import Portion


def tally_source(
    found: Sequence[tuple[Portion, Entry]], evals: Sequence[str], threshold: float
) -> Examined:
    drawn = _joined([each.stretches["drawn"][entry.arrays["text"]] for each, entry in found])
    sets, items, scores = (
        _joined([entry.arrays[name] for _, entry in found]) for name in ("eval", "item", "score")
    )

    def reached(number: int, level: float) -> tuple[int, ...]:
        chosen = (sets == number) & (scores / 1000 >= level)
        order = np.argsort(drawn[chosen], kind="stable")
        _, firsts = np.unique(items[chosen][order], return_index=True)
        return tuple(drawn[chosen][order][np.sort(firsts)].tolist())

    documents = {
        (each.unit.part, each.unit.file, row)
        for each, _ in found
        for row in each.stretches["row"].tolist()
    }
    return Examined(
        documents=len(documents),
        words=sum(int(each.stretches["words"].sum()) for each, _ in found),
        passages=sum(entry.header["passages"] for _, entry in found),
        reached={
            name: Reached(reached(number, threshold), tuple(reached(number, b) for b in BANDS))
            for number, name in enumerate(evals)
        },
        hits=_closest(found, evals, threshold),
    )


def _closest(
    found: Sequence[tuple[Portion, Entry]], evals: Sequence[str], threshold: float
) -> tuple[SimilarHit, ...]:
    """One hit for each document and item: its best passage, the earliest on a tie."""
    hits = []
    for portion, entry in found:
        pairs, unit = entry.arrays, portion.unit
        close = pairs["score"] / 1000 >= threshold
        stretches = portion.stretches[["row", "gone"]][pairs["text"][close]].tolist()
        columns = (
            pairs[name][close].tolist() for name in ("eval", "item", "start", "end", "score")
        )
        for (row, gone), number, item, start, end, score in zip(stretches, *columns, strict=True):
            where = unit.part, unit.file, row
            hits.append(SimilarHit(*where, evals[number], item, start, end, score / 1000, gone))
    hits.sort(key=lambda hit: (-hit.score, *_identity(hit), hit.start, hit.end))
    best: dict[tuple[int, str, int, str, int], SimilarHit] = {}
    for hit in hits:
        best.setdefault(_identity(hit), hit)
    return tuple(best.values())


def _identity(hit: SimilarHit) -> tuple[int, str, int, str, int]:
    return hit.part, hit.file, hit.row, hit.eval, hit.item


def _joined(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    return np.concatenate([np.empty(0, np.int32), *arrays])
