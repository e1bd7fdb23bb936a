"""Shuffle a window's documents, and read a span of a stream's tokens. Both run in the workers.

A window's order takes 32 bytes for each document, and holds no token. Tokens are copied straight
from the units' cached ids. Shard bytes depend on the order.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from decontam._arrays import Ints, Mask
from decontam._words.native import Bytes, Frozen, Int64s, Matrix, frozen, kernel, u64
from pipelines._read.unit import RowMap, document_numbers, scramble
from pipelines._runtime.cache import Arrays, Cache, Entry
from pipelines._runtime.keys import key_of, salt_of
from pipelines._stages.basics import BASICS, pieces_of
from pipelines._stages.stage import Table
from pipelines._stages.tokens import IDS, TOKENS

# Under the usual limit of 65,530 memory maps for a process.
_MOST_MAPS = 16_384


@dataclass(frozen=True)
class KeptDocuments:
    """What one unit gives to a window, in a form that is small to send to a worker."""

    part: int
    file_number: int
    row_map: RowMap
    basics_key: str
    tokens_key: str
    bits: bytes  # one for each of the unit's documents
    tokens: int
    checksums: tuple[str, ...]  # of the columns that say which documents and tokens those are

    @classmethod
    def of(cls, table: Table, kept: Mask) -> Self:
        unit, bits = table.unit, np.packbits(kept)
        columns = table[BASICS]["rows"], pieces_of(table[BASICS]), table[TOKENS]["hashes"], bits
        spans = [table[TOKENS]["spans"]] if "spans" in table[TOKENS] else []
        place = unit.part, unit.file_number, unit.row_map, table.key(BASICS), table.key(TOKENS)
        checksums = tuple(xxhash.xxh3_128_hexdigest(column.data) for column in (*columns, *spans))
        return cls(*place, bytes(bits), int(table[TOKENS]["lengths"][kept].sum()), checksums)


@dataclass(frozen=True)
class ShuffledWindow:
    """A window in one epoch of a stream."""

    source: str
    seed: int
    epoch: int
    start: int  # its first token's place in the stream
    units: tuple[KeptDocuments, ...]
    # Only where a stream goes on after frozen steps. See `Served.resumed`.
    markers: tuple[int, ...] = ()  # tokens of no document, in a window without units
    skipped: int = 0  # the tokens of its one document that packed rows have served

    @property
    def stop(self) -> int:
        return self.start + len(self.markers) + sum(unit.tokens for unit in self.units)

    @functools.cached_property
    def contents(self) -> str:
        """A hash of its tokens, in order, and of where each document came from.

        A manifest may hold it, unlike cache keys, which differ between caches with a user's code.
        """
        units = [(each.part, each.file_number, each.row_map, each.checksums) for each in self.units]
        return key_of(
            self.seed, self.source, self.epoch, self.start, units, self.markers, self.skipped
        )

    def order(self, cache: Cache) -> Entry:
        """For each document in turn: its unit, offset in that unit's ids, file, row and piece.

        `edges` has where each starts in the stream, and where the last one ends.
        """
        if self.markers:
            return Entry({"edges": np.array([self.start])}, {"markers": self.markers})
        columns, files = [], list[str]()
        for number, unit in enumerate(self.units):
            lengths = cache.load(TOKENS, unit.tokens_key).arrays["lengths"]
            kept = np.unpackbits(np.frombuffer(unit.bits, np.uint8), count=len(lengths)) == 1
            basics = cache.load(BASICS, unit.basics_key).arrays
            rows, pieces = basics["rows"][kept], pieces_of(basics)[kept]
            salt = salt_of(self.seed, self.epoch, self.source, unit.part, unit.file_number)
            file_numbers, file_rows = unit.row_map.of(rows)
            columns.append(
                {
                    "ranks": scramble(document_numbers(rows, pieces), salt),
                    "lengths": lengths[kept],
                    "units": np.full(len(rows), number, np.int32),
                    "offsets": (np.cumsum(lengths) - lengths)[kept],
                    "files": (file_numbers + len(files)).astype(np.int32),
                    "rows": file_rows,
                    "pieces": pieces,
                }
            )
            files += unit.row_map.files
        arrays = {
            name: np.concatenate([own.pop(name) for own in columns]) for name in [*columns[0]]
        }
        order = np.argsort(arrays.pop("ranks"), kind="stable")
        arrays = {name: arrays.pop(name)[order] for name in [*arrays]}
        arrays["edges"] = self.start + np.concatenate([[0], np.cumsum(arrays.pop("lengths"))])
        if not arrays["pieces"].any():
            del arrays["pieces"]
        header = {
            "epoch": self.epoch,
            "ids": [unit.tokens_key for unit in self.units],
            "parts": [unit.part for unit in self.units],
            "files": files,
        }
        return Entry(arrays, header)


@dataclass(frozen=True)
class DocumentRun:
    """Consecutive documents of one window's order, or their parts if it is packed."""

    order: Entry
    documents: slice

    def column(self, name: str) -> NDArray[Any]:
        return self.order.arrays[name][self.documents]

    @property
    def starts(self) -> Ints:
        return self.column("edges")

    @property
    def stops(self) -> Ints:
        arrays = self.order.arrays
        return arrays.get("stops", arrays["edges"][1:])[self.documents]


@dataclass(frozen=True)
class TokenReader:
    """Reads a stream's tokens, as far as these windows' orders hold them."""

    orders: Sequence[Entry]
    ids_of: Callable[[str], NDArray[Any]]
    dtype: str

    def runs(self, start: int, stop: int) -> Iterator[DocumentRun]:
        """The documents that have a token between `start` and `stop`."""
        for order in self.orders:
            edges = order.arrays["edges"]
            first = int(np.searchsorted(edges[1:], start, side="right"))
            last = int(np.searchsorted(edges[:-1], stop, side="left"))
            if first < last:
                yield DocumentRun(order, slice(first, last))

    def read(self, start: int, stop: int) -> NDArray[Any]:
        span, copied = np.empty(stop - start, self.dtype), 0
        for order in self.orders:
            for at, token in enumerate(order.header.get("markers", ()), order.arrays["edges"][0]):
                if start <= at < stop:
                    span[at - start], copied = token, copied + 1
        for run in self.runs(start, stop):
            starts, stops = np.maximum(run.starts, start), np.minimum(run.stops, stop)
            offsets = run.column("offsets") + (starts - run.starts)
            moves = np.column_stack([offsets, starts - start, stops - starts])
            copied += copy_tokens(run, self.ids_of, span, moves)
        if copied != len(span):
            raise RuntimeError(f"the windows hold {copied:,} of a span of {len(span):,} tokens")
        return span


def copy_tokens(
    run: DocumentRun, ids_of: Callable[[str], NDArray[Any]], to: NDArray[Any], moves: Ints
) -> int:
    """`moves` has, for each document, an offset in its unit's ids, a place in `to` and a length."""
    by_unit, keys = np.argsort(run.column("units")), run.order.header["ids"]
    units, firsts = np.unique(run.column("units")[by_unit], return_index=True)
    copied, in_bytes = 0, moves[by_unit] * to.itemsize  # so that one kernel serves ids of any width
    for unit, own in zip(units.tolist(), np.split(in_bytes, firsts[1:]), strict=True):
        ids = frozen(ids_of(keys[unit]).astype(to.dtype, copy=False))
        copied += _copy(ids.view(np.uint8), to.view(np.uint8), own)
    return copied // to.itemsize


def spans_of(columns: Arrays) -> tuple[Ints, Ints]:
    """What is trained on in a unit's ids, as [spans, 2], and where the turns with those end."""
    if "spans" not in columns:  # it holds text
        return np.array([[0, columns["lengths"].sum()]]), np.empty(0, np.int64)
    spans = columns["spans"].reshape(-1, 3)
    return spans[:, :2], spans[:, 2]


def mapped_ids(cache: Cache) -> Callable[[str], NDArray[Any]]:
    """Gives a unit's ids by their key. The readers of one shard share it, and so its limit."""
    return functools.lru_cache(_MOST_MAPS)(lambda key: cache.load(IDS, key).arrays[IDS])


@kernel
def _copy(source: Frozen[Bytes], target: Bytes, moves: Matrix[Int64s]) -> int:
    copied = 0
    for move in range(len(moves)):
        offset, place = moves[move, 0], moves[move, 1]
        size = min(moves[move, 2], min(len(source) - offset, len(target) - place))
        for at in range(size):
            target[u64(place + at)] = source[u64(offset + at)]
        copied += size
    return copied
