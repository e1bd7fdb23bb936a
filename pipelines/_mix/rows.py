"""A finished chain's rows by source: where they lie in the shards, and in the source's stream."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from decontam._arrays import Ints
from pipelines._mix.trace import trace_name
from shards._open import OpenMix


@dataclass(frozen=True)
class ShardSteps:
    """Some consecutive steps of one shard."""

    mix: OpenMix
    shard: int
    within: slice
    first: int  # the number of the first one in the chain

    @property
    def labels(self) -> NDArray[np.uint16]:
        return self.mix.sources[self.shard][self.within]

    @property
    def tokens(self) -> NDArray[Any]:
        return self.mix.tokens[self.shard][self.within]

    @property
    def trace(self) -> Path:
        return self.mix.folder / trace_name(self.shard)


@dataclass(frozen=True)
class SourceRows:
    """One source's rows in some steps. There may be none."""

    steps: ShardSteps
    source: str
    start: int  # in the source's stream

    @property
    def seq_len(self) -> int:
        return self.steps.mix.manifest.seq_len

    @property
    def stop(self) -> int:
        return self.start + len(self.places) * self.seq_len

    @property
    def is_packed(self) -> bool:
        return any(s.packed for s in self.steps.mix.manifest.sources if s.name == self.source)

    @cached_property
    def places(self) -> Ints:
        """For each: which of the steps it is in, and its row in that batch."""
        labels = {share.name: label for label, share in enumerate(self.steps.mix.manifest.sources)}
        return np.argwhere(self.steps.labels == labels.get(self.source, -1))

    def tokens(self, rows: int | slice = slice(None)) -> NDArray[Any]:
        return np.asarray(self.steps.tokens[*self.places[rows].T])

    def masks(self) -> NDArray[Any]:
        masks = self.steps.mix.masks[self.steps.shard][self.steps.within]
        return np.asarray(masks[*self.places.T])


def served_in(mixes: Iterable[OpenMix], most_tokens: int | None = None) -> Iterator[ShardSteps]:
    """The steps that these mixes serve: those of each shard, in runs of at most so many tokens."""
    first = 0
    for mix in (each.served() for each in mixes):
        a_step = mix.manifest.rows * mix.manifest.seq_len
        for shard, labels in enumerate(mix.sources):
            most = max(most_tokens // a_step, 1) if most_tokens else len(labels)
            for start in range(0, len(labels), most):
                yield ShardSteps(mix, shard, slice(start, start + most), first + start)
            first += len(labels)


def with_spans(served: Iterable[ShardSteps]) -> Iterator[tuple[ShardSteps, dict[str, range]]]:
    """Each with what it takes of the stream of each source that has a row in it."""
    for steps in served:
        shares, seq_len = steps.mix.manifest.sources, steps.mix.manifest.seq_len
        if not (steps.shard or steps.within.start):
            cursors = np.array([share.cursor for share in shares])
        tokens = np.bincount(steps.labels.ravel(), minlength=len(shares)) * seq_len
        starts, cursors = cursors, cursors + tokens
        yield steps, {shares[n].name: range(starts[n], cursors[n]) for n in np.flatnonzero(tokens)}
