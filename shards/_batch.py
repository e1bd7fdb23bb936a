"""One step's rows, and the arrays that a model takes. Each of those is computed when asked for."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from shards._errors import ShardError
from shards._streams import follows_end


@dataclass(frozen=True, eq=False)
class Batch:
    """`tokens` is a read-only view of the shard, [rows, seq_len + 1]. `sources` has, for each row,
    an index into `Feed.sources`."""

    tokens: NDArray[np.uint16] | NDArray[np.uint32]
    sources: NDArray[np.int64]
    step: int
    mix: str
    eos: int
    bos: int | None

    @property
    def inputs(self) -> NDArray[np.int64]:
        """[rows, seq_len], a fresh array."""
        return self.tokens[:, :-1].astype(np.int64)

    @property
    def targets(self) -> NDArray[np.int64]:
        """The token after each input: [rows, seq_len], a fresh array."""
        return self.tokens[:, 1:].astype(np.int64)

    @property
    def position_ids(self) -> NDArray[np.int64]:
        """[rows, seq_len]: 0 at the start of each row and of each document."""
        starts = self._starts()
        positions = np.arange(starts.shape[1])
        return positions - np.maximum.accumulate(starts * positions, axis=1)

    @property
    def cu_seqlens(self) -> NDArray[np.int32]:
        """Where each row and document starts in `inputs.ravel()`, and then its length."""
        starts = self._starts()
        return np.append(np.flatnonzero(starts), starts.size).astype(np.int32)

    @property
    def max_seqlen(self) -> int:
        """The longest stretch between two of `cu_seqlens`."""
        return int(np.diff(self.cu_seqlens).max(initial=0))

    def micro_batches(self, rows: int) -> list["Batch"]:
        """Consecutive slices of `rows` rows each. They are equal, so their losses average."""
        if rows < 1 or len(self.tokens) % rows:
            raise ShardError(
                f"{len(self.tokens)} rows do not split into micro-batches of {rows}. "
                f"Choose a size that divides {len(self.tokens)}."
            )
        parts = (slice(first, first + rows) for first in range(0, len(self.tokens), rows))
        return [replace(self, tokens=self.tokens[p], sources=self.sources[p]) for p in parts]

    def _starts(self) -> NDArray[np.bool_]:
        inputs = self.tokens[:, :-1]
        starts = np.ones(inputs.shape, np.bool_)
        starts[:, 1:] = follows_end(inputs, self.eos, self.bos)
        return starts
