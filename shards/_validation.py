"""A source's validation documents. They are stored end to end, and so give rows of any length.

A packed source's have masks, with a third plane that marks the last token of each trained turn.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shards._masks import Masks, pack_masks, unpack_masks
from shards._pack import Ints, fitting, pack
from shards._rows import cut_rows, follows_end, row_width

VALIDATION_PLANES = 3


@dataclass(frozen=True)
class ValidationDocuments:
    tokens: NDArray[Any]
    masks: Masks | None
    eos: int
    bos: int | None

    @property
    def edges(self) -> Ints:
        """Where each document starts, and where the last one ends."""
        if self.masks is None:
            starts = np.flatnonzero(follows_end(self.tokens, self.eos, self.bos)) + 1
        else:
            starts = np.flatnonzero(unpack_masks(self.masks, len(self.tokens))[1])
        return np.union1d(starts, [0, len(self.tokens)])

    def rows(self, seq_len: int) -> tuple[NDArray[Any], Masks | None]:
        """As training would make them, with their masks if the source is packed. Maybe none."""
        if self.masks is None:
            return cut_rows(self.tokens, seq_len), None
        width = row_width(seq_len)
        is_trained, _, ends_turn = unpack_masks(self.masks, len(self.tokens))
        edges, turn_ends = self.edges, np.flatnonzero(ends_turn) + 1
        lengths = fitting(edges[:-1], np.diff(edges), turn_ends, seq_len)
        parts = pack(lengths, np.zeros_like(lengths), seq_len)
        tokens = np.full((parts.row_count, width), self.eos, self.tokens.dtype)
        trained, starts = np.zeros((2, parts.row_count, width + 1), np.bool_)
        firsts = edges[parts.documents] + parts.offsets
        for row, at, first, size in zip(
            parts.rows, parts.columns, firsts, parts.lengths, strict=True
        ):
            tokens[row, at : at + size] = self.tokens[first : first + size]
            trained[row, at + 1 : at + size] = is_trained[first + 1 : first + size]
            starts[row, [at, at + size]] = True
        return tokens, pack_masks(trained[:, :width], starts[:, :width])
