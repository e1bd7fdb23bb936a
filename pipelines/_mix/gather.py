"""Copy a span of a source's stream out of its cached units. Compiled, since documents are many."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from decontam._for_pipelines import kernel
from pipelines._runtime.cache import Cache, Entry
from pipelines._stages.tokens import TOKENS

# Under the usual limit of 65,530 memory maps for a process.
_MOST_MAPS = 16_384


@dataclass(frozen=True)
class Run:
    """Consecutive documents of one shuffled window."""

    order: Entry
    documents: slice

    def column(self, name: str) -> NDArray[Any]:
        return self.order.arrays[name][self.documents]

    @property
    def starts(self) -> NDArray[np.int64]:
        return self.column("edges")

    @property
    def stops(self) -> NDArray[np.int64]:
        return self.order.arrays["edges"][1:][self.documents]


@dataclass(frozen=True)
class Stream:
    """A source's tokens, as far as these shuffled windows hold them."""

    orders: Sequence[Entry]
    tokens_of: Callable[[str], NDArray[Any]]
    dtype: str

    def runs(self, start: int, stop: int) -> Iterator[Run]:
        """The documents that have a token in the span."""
        for order in self.orders:
            edges = order.arrays["edges"]
            first = int(np.searchsorted(edges[1:], start, side="right"))
            last = int(np.searchsorted(edges[:-1], stop, side="left"))
            if first < last:
                yield Run(order, slice(first, last))

    def read(self, start: int, stop: int) -> NDArray[Any]:
        span, copied = np.empty(stop - start, self.dtype), 0
        for run in self.runs(start, stop):
            starts, stops = np.maximum(run.starts, start), np.minimum(run.stops, stop)
            offsets = run.column("offsets") + (starts - run.starts)
            moves = np.column_stack([offsets, starts - start, stops - starts])
            by_unit = np.argsort(run.column("units"))
            units, firsts = np.unique(run.column("units")[by_unit], return_index=True)
            for unit, own in zip(units.tolist(), np.split(moves[by_unit], firsts[1:]), strict=True):
                copied += _copy(self.tokens_of(run.order.header["tokens"][unit]), span, own)
        if copied != len(span):
            raise RuntimeError(f"the windows hold {copied:,} of a span of {len(span):,} tokens")
        return span


def token_maps(cache: Cache) -> Callable[[str], NDArray[Any]]:
    """Gives a unit's tokens by their key. The streams of one shard share it, and so its limit."""
    return functools.lru_cache(_MOST_MAPS)(lambda key: cache.load(TOKENS, key).arrays["tokens"])


@kernel
def _copy(tokens: NDArray[Any], span: NDArray[Any], moves: NDArray[np.int64]) -> int:
    copied = 0
    for offset, place, length in moves:
        source, target = tokens[offset : offset + length], span[place : place + length]
        for at in range(min(len(source), len(target))):
            target[at] = source[at]
        copied += min(len(source), len(target))
    return copied
