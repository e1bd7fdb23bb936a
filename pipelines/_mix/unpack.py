"""Take a packed source's rows apart into documents again, and check their masks on the way.

The trace says which part of which document lies where. The masks must say the same.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from decontam._arrays import Ints
from pipelines._mix.trace import read_trace, trace_name
from shards._masks import Masks, unpack_masks
from shards._open import OpenMix

_IDENTITY = ["part", "file", "row", "piece", "epoch"]


@dataclass(frozen=True)
class Parts:
    """The trace's records for some rows of one source."""

    records: pa.Table
    places: Ints  # where each starts in the rows, laid end to end
    sizes: Ints

    def __getitem__(self, column: str) -> Ints:
        return np.asarray(self.records[column])

    def identities(self, among: Ints) -> list[tuple[Any, ...]]:
        """The same for the parts of one document."""
        return [(*own.values(),) for own in self.records.select(_IDENTITY).take(among).to_pylist()]


class Traces:
    """Finds parts by step. Keeps the traces that it has read last."""

    def __init__(self, chain: list[OpenMix]) -> None:
        self._shards = [(mix, n) for mix in chain for n in range(len(mix.served().sources))]
        steps = (len(labels) for mix in chain for labels in mix.served().sources)
        self._edges = list(accumulate(steps, initial=0))
        self._read = functools.lru_cache(16)(_records_of)

    def parts(self, source: str, steps: range) -> Parts:
        """`steps` are of one mix, and some have a row of the source."""
        records, places, done = [], [], 0
        first, last = np.searchsorted(self._edges, [steps.start, steps[-1]], "right") - 1
        for at, (start, stop) in enumerate(pairwise(self._edges[first : last + 2]), first):
            mix, shard = self._shards[at]
            label = [each.name for each in mix.manifest.sources].index(source)
            own = slice(max(steps.start - start, 0), min(steps.stop, stop) - start)
            labels, seq_len = mix.sources[shard], mix.manifest.seq_len
            before, rows = (
                int(np.sum(each == label)) for each in (labels[: own.start], labels[own])
            )
            table, starts = self._read(mix.folder / trace_name(shard), source)
            low, high = starts.searchsorted([before * seq_len, (before + rows) * seq_len])
            positions = starts[low:high] + (done - before) * seq_len
            records += [table[low:high]] if low < high else []
            places.append(positions + positions // seq_len)
            done += rows
        found = pa.concat_tables(records, promote_options="default")
        sizes = np.asarray(found["stop"]) - np.asarray(found["start"])
        return Parts(found, np.concatenate(places), sizes)


def _records_of(path: Path, source: str) -> tuple[pa.Table, Ints]:
    """With where each starts, counted from the source's first row in the shard."""
    table = read_trace(path, [("source", "=", source)])
    starts = np.asarray(table["start"])
    return table, starts - starts[:1].sum()


def mask_faults(
    rows: NDArray[Any], masks: Masks, parts: Parts, eos: int
) -> Iterator[tuple[int, str]]:
    """Each with the number of its row."""
    width, firsts, stops = rows.shape[1], parts.places, parts.places + parts.sizes
    trained, starts = (each.ravel() for each in unpack_masks(masks, width))
    opens, closes = np.zeros((2, rows.size + 1), np.bool_)
    opens[firsts] = closes[stops] = True
    is_padding = np.cumsum(opens.view(np.int8) - closes.view(np.int8), dtype=np.int8)[:-1] == 0
    miscounted = firsts[np.add.reduceat(trained, firsts, dtype=np.int64) != parts["trained"]]
    for places, what in (
        (np.flatnonzero(starts != (opens | closes)[:-1]), "has an edge that its trace lacks"),
        (np.flatnonzero(is_padding & (rows.ravel() != eos)), "has text in its padding"),
        (np.flatnonzero(is_padding & trained), "is trained on its padding"),
        (firsts[trained[firsts]], "is trained on the first token of a document"),
        (miscounted, "is trained on more or fewer tokens than its trace says"),
    ):
        yield from ((row, what) for row in np.unique(places // width).tolist())
