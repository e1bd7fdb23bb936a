"""Take a packed source's rows apart into documents again, and check their masks.

The trace says which part of which document lies where. The masks must say the same.
"""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from decontam._arrays import Ints
from pipelines._mix.rows import SourceRows
from shards._masks import Masks, joined_masks, unpack_masks

_IDENTITY = ["part", "file", "row", "piece", "epoch"]


@dataclass(frozen=True)
class Parts:
    """Some rows of one source, and the trace's records for them."""

    rows: NDArray[Any]
    records: pa.Table
    places: Ints  # where each part starts in the rows, laid end to end

    def __getitem__(self, column: str) -> Ints:
        return np.asarray(self.records[column])

    @functools.cached_property
    def sizes(self) -> Ints:
        return self["stop"] - self["start"]

    def ids(self, among: Ints) -> list[NDArray[Any]]:
        flat, places = self.rows.ravel(), self.places[among]
        return [flat[a:b] for a, b in zip(places, places + self.sizes[among], strict=True)]

    def identities(self, among: Ints) -> list[tuple[Any, ...]]:
        """They are the same for the parts of one document."""
        return [(*own.values(),) for own in self.records.select(_IDENTITY).take(among).to_pylist()]


def parts_of(rows: SourceRows, records: pa.Table) -> Parts:
    """`records` are the source's in the whole shard."""
    starts = np.asarray(records["start"]) - rows.start
    own = slice(*starts.searchsorted([0, rows.stop - rows.start]))
    return Parts(rows.tokens(), records[own], starts[own] + starts[own] // rows.seq_len)


def rests_in(records: pa.Table) -> Ints:
    """The places in its stream where joined rows go on with what packed ones had begun."""
    if "offset" not in records.column_names:
        return np.empty(0, np.int64)
    return np.asarray(records.filter(records["offset"].is_valid())["start"])


def documents_in(parts: Parts, later: Iterable[Parts]) -> tuple[Ints, list[NDArray[Any]]]:
    """The documents that start in these rows: each one's first part, and its ids.

    `later` is read only as long as one of them is unfinished.
    """
    firsts = np.flatnonzero(parts["offset"] == 0)
    lengths, found = parts["length"][firsts], [[ids] for ids in parts.ids(firsts)]
    long = np.flatnonzero(parts.sizes[firsts] < lengths)
    unfinished = dict(zip(parts.identities(firsts[long]), long.tolist(), strict=True))
    for each in chain([parts], later):
        further = np.flatnonzero(each["offset"])
        stops = (each["offset"] + each.sizes)[further]
        for identity, ids, stop in zip(
            each.identities(further), each.ids(further), stops, strict=True
        ):
            if (at := unfinished.pop(identity, None)) is not None:
                found[at].append(ids[1:])
                unfinished |= {identity: at} if stop < lengths[at] else {}
        if not unfinished:
            break
    return firsts, [own[0] if len(own) == 1 else np.concatenate(own) for own in found]


def mask_faults(parts: Parts, masks: Masks, eos: int) -> Iterator[tuple[int, str]]:
    """Each with the number of its row."""
    rows, firsts = parts.rows, parts.places
    trained, starts = (each.ravel() for each in unpack_masks(masks, rows.shape[1]))
    opens, closes = np.zeros((2, rows.size + 1), np.int8)
    opens[firsts] = closes[firsts + parts.sizes] = 1
    is_padding = np.cumsum(opens - closes, dtype=np.int8)[:-1] == 0
    miscounted = firsts[np.add.reduceat(trained, firsts, dtype=np.int64) != parts["trained"]]
    for places, what in (
        (np.flatnonzero(starts != (opens | closes)[:-1]), "has other edges than its documents"),
        (np.flatnonzero(is_padding & (rows.ravel() != eos)), "has text in its padding"),
        (np.flatnonzero(is_padding & trained), "is trained on its padding"),
        (firsts[trained[firsts]], "is trained on the first token of a document"),
        (miscounted, "is trained on more or fewer tokens than its documents have targets"),
    ):
        yield from ((row, what) for row in np.unique(places // rows.shape[1]).tolist())


def joined_faults(
    rows: NDArray[Any], masks: Masks, eos: int, bos: int | None
) -> Iterator[tuple[int, str]]:
    """As `mask_faults`, for a joined source beside a packed one."""
    differs = (masks != joined_masks(rows, eos, bos)).any(axis=(1, 2))
    return (
        (row, "has masks that its tokens do not give") for row in np.flatnonzero(differs).tolist()
    )
