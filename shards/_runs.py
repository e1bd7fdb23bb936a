"""The runs of a sweep. A run's folder holds a manifest and no tokens.

The sweep's folder is itself a mix, the store, with one row in each step. A run has its own
schedule, and takes each source's rows from the store in order. When they run out, it starts on them
again. An open run costs ten bytes for each of its rows, and serving a step costs one copy.
"""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from shards._manifest import Manifest
from shards._schedule import Schedule, arrange


def new_run(
    store: Manifest, name: str, steps: int, rows: int, shares: Sequence[Fraction]
) -> Manifest:
    """`shares` has one for each source of the store."""
    counts = Schedule(shares, rows, steps).counts(0, steps)
    sources = (
        replace(source, share=str(share), ramp_from=str(share), rows=total)
        for source, share, total in zip(
            store.sources, shares, counts.sum(axis=0).tolist(), strict=True
        )
    )
    empty = replace(store, shards=(), validation=(), files=(), details={}, store=store.build_id)
    run = replace(empty, name=name, steps=steps, rows=rows, sources=tuple(sources))
    return replace(run, build_id=run_id(run, arrange(counts)))


def sources_of_rows(run: Manifest) -> NDArray[np.uint16]:
    """[steps, rows]"""
    shares = [Fraction(each.share) for each in run.sources]
    return arrange(Schedule(shares, run.rows, run.steps).counts(0, run.steps))


def run_id(run: Manifest, sources: NDArray[np.uint16]) -> str:
    """A hash of all that decides the batches."""
    digest = xxhash.xxh3_128(f"{run.name} {run.store} {run.rows} ".encode())
    digest.update(sources.astype("<u2").tobytes())
    return digest.hexdigest()[:16]


def places_in(stored: NDArray[np.uint16], sources: NDArray[np.uint16]) -> NDArray[np.int64]:
    """The number in the store of each row of a run. Both arrays give the sources of rows."""
    places = np.empty(sources.shape, np.int64)
    for source, count in enumerate(np.bincount(sources.ravel()).tolist()):
        places[sources == source] = np.resize(np.flatnonzero(stored == source), count)
    return places


class Gathered:
    """Stands for one array of a shard, [steps, rows, ...], and copies the part that is indexed."""

    def __init__(self, stored: Sequence["ShardArray"], places: NDArray[np.int64]) -> None:
        self._places = places
        self._stored = [each[:, 0] for each in stored]
        self._starts = np.cumsum([0, *map(len, stored)])

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> NDArray[Any]:
        places, first = self._places[index], self._stored[0]
        if len(self._stored) == 1:
            rows: NDArray[Any] = first.take(places, axis=0)
        else:
            rows = np.empty((*places.shape, *first.shape[1:]), first.dtype)
            shards = self._starts.searchsorted(places, side="right") - 1
            for shard in set(shards.flat):
                is_own = shards == shard
                rows[is_own] = self._stored[shard][places[is_own] - self._starts[shard]]
        rows.flags.writeable = False
        return rows


ShardArray = NDArray[Any] | Gathered
