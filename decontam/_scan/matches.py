"""What the rules find in one batch, in words, before it is turned into hits."""

from collections.abc import Callable

import numpy as np

from decontam._scan import limits
from decontam._words.native import Array, inlined

# `item` counts through all eval sets, `rule` is a place in `Rules.names`, and `word` counts
# through the batch.
MATCH = np.dtype(
    [("document", np.int64), ("coverage", np.float64)]
    + [(name, np.int32) for name in ("item", "rule", "word", "length")]
)
NO_MATCHES = np.empty(0, MATCH)
_USUAL = 1 << 16


@inlined
def record(
    matches: Array, at: int, where: tuple[int, int, int], word: int, length: int, coverage: float
) -> None:
    """Past the end nothing is written: the caller sees the count, and comes back with more room."""
    if at < len(matches):
        match = matches[at]
        match["document"], match["item"], match["rule"] = where
        match["word"], match["length"], match["coverage"] = word, length, coverage


def collect(match: Callable[[Array, int], int], earlier: int) -> Array:
    """Run a kernel that takes an array to fill and a count to give up at, and returns its count."""
    matches, count = NO_MATCHES, _USUAL
    while count > len(matches):
        matches = np.empty(count, MATCH)
        count = match(matches, limits.MAX_HITS - earlier)
        limits.check_hit_count(earlier + count)
    return matches[:count]
