"""What the rules find in one batch, in words, before it is turned into hits."""

import numpy as np

from decontam._words.native import Array, inlined

# `item` counts through all eval sets, `rule` is a place in `Rules.names`, and `word` counts
# through the batch.
MATCH = np.dtype(
    [(name, np.int64) for name in ("document", "item", "rule", "word", "length")]
    + [("coverage", np.float64)]
)


@inlined
def record(
    matches: Array, at: int, where: tuple[int, int, int], word: int, length: int, coverage: float
) -> None:
    """Past the end nothing is written: the caller sees the count, and comes back with more room."""
    if at < len(matches):
        match = matches[at]
        match["document"], match["item"], match["rule"] = where
        match["word"], match["length"], match["coverage"] = word, length, coverage
