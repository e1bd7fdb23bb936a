"""Mend a batch of the wrong size by a chain of swaps with earlier batches.

The bounds on counts and running totals form a flow network with integer capacities, and the exact
targets are a flow in it, so an augmenting path always exists (Doerr, Friedrich, Klein and Osbild,
"Unbiased Matrix Rounding"). The search is breadth first, in Python: repairs are rare.
"""

import functools
from collections import deque
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from shards._targets import Targets

_BATCH = -1
_Node = tuple[int, int]  # a step, and a source or _BATCH


def repair(targets: Targets, ahead: NDArray[np.uint8], last: int, sign: int) -> None:
    """Give batch `last` one row more (sign 1) or fewer (-1), keeping every bound and other size."""
    owed = functools.cache(targets.owed)
    bits = ahead.data

    def is_ahead(source: int, step: int) -> int:
        return bits[step, source >> 3] >> (source & 7) & 1

    def total_may_move(source: int, step: int, by: int) -> bool:
        return is_ahead(source, step) + by in (0, 1) and owed(source, step) % targets.unit != 0

    def count_may_move(source: int, step: int, by: int) -> bool:
        before, after = owed(source, step), owed(source, step + 1)
        count = after // targets.unit - before // targets.unit
        count += is_ahead(source, step + 1) - is_ahead(source, step) + by
        return abs(count * targets.unit - (after - before)) < targets.unit

    def moves(step: int, source: int) -> Iterator[_Node]:
        if source == _BATCH:
            sources = range(len(targets.rate))
            yield from ((step, each) for each in sources if count_may_move(each, step, sign))
            return
        if total_may_move(source, step + 1, sign):
            yield step + 1, source
        if total_may_move(source, step, -sign):
            yield step - 1, source
        if count_may_move(source, step, -sign):
            yield step, _BATCH

    root = node = (last, _BATCH)
    came_from = {root: root}
    queue = deque([root])
    while (node := queue.popleft())[0] <= last:
        for following in moves(*node):
            if following not in came_from:
                came_from[following] = node
                queue.append(following)
    while node != root:
        (step, source), node = node, came_from[node]
        if step != node[0]:
            ahead[max(step, node[0]), source >> 3] ^= 1 << (source & 7)
