"""How many rows each source gets in each step, and where in the batch they lie.

Every count, and every running total, is the floor or the ceiling of its exact target. Steps are
solved until they repeat (25 for whole percentages at 256 rows) and kept as one bit for each step
and source, so a trillion tokens over 40 sources that never repeat take 19 MB.
"""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from shards._errors import ShardError
from shards._repair import repair
from shards._sweep import sweep
from shards._targets import Targets

MAX_ROWS = 2**20
MAX_SOURCES = 2**12
MAX_STEPS = 2**31
_MAX_BYTES = 2**30


class Schedule:
    """The rows of one mix. Shares add up to 1. `repairs` counts the chains of swaps it took."""

    def __init__(
        self,
        shares: Sequence[Fraction],
        rows: int,
        steps: int,
        ramp_from: Sequence[Fraction] | None = None,
        ramp_steps: int = 0,
    ) -> None:
        ramp_from = shares if ramp_from is None else ramp_from
        for each in (shares, ramp_from):
            if sum(each) != 1 or min(each) < 0 or len(each) != len(shares):
                raise ShardError("Shares must be one for each source, at least 0, and add up to 1.")
        for what, value, least, most in (
            ("rows", rows, 1, MAX_ROWS),
            ("sources", len(shares), 1, MAX_SOURCES),
            ("steps", steps, 0, MAX_STEPS),
            ("ramp steps", ramp_steps, 0, MAX_STEPS),
        ):
            if not least <= value <= most:
                raise ShardError(f"A mix has {least} to {most:,} {what}, not {value:,}.")
        self.steps = steps
        self.repairs = 0
        self._targets = Targets.of(shares, rows, ramp_from, ramp_steps)
        self._ahead = np.zeros((1, -(-len(shares) // 8)), np.uint8)
        self._loop = self._solve()

    def counts(self, start: int, stop: int) -> NDArray[np.int64]:
        """Rows of each source in each of the steps [start, stop)."""
        return np.diff(self._totals(start, stop), axis=0)

    def totals(self, step: int) -> NDArray[np.int64]:
        """Rows of each source in the steps [0, step)."""
        return self._totals(step, step).ravel()

    def _totals(self, start: int, stop: int) -> NDArray[np.int64]:
        if not 0 <= start <= stop <= self.steps:
            raise IndexError(f"steps {start} to {stop} are not within 0 to {self.steps}")
        start, stop = int(start), int(stop)
        steps = np.arange(start, stop + 1)
        solved = len(self._ahead) - 1
        if stop > solved:
            looped = self._loop + (steps - self._loop) % (solved - self._loop)
            steps = np.where(steps > solved, looped, steps)
        floors = (self._targets.table(start, stop) // self._targets.unit).astype(np.int64)
        ahead = np.unpackbits(self._ahead[steps], 1, floors.shape[1], "little")
        return np.asarray(floors + ahead)

    def _solve(self) -> int:
        """Solve to the end, or to a step that rounds as one whole periods before: returns that."""
        ramp, period = self._targets.ramp_steps, self._targets.period
        periods = 1
        while (end := ramp + periods * period) < self.steps:
            self._extend(end)
            same = (self._ahead[ramp:end:period] == self._ahead[end]).all(axis=1)
            if same.any():
                return ramp + int(same.argmax()) * period
            periods *= 2
        self._extend(self.steps)
        return 0

    def _extend(self, end: int) -> None:
        known, width = self._ahead.shape
        if end * width > _MAX_BYTES:
            raise ShardError(
                f"These shares do not repeat within {_MAX_BYTES // width:,} steps. Give them "
                "fewer digits and a round sum, shorten the ramp, or split the mix in two."
            )
        self._ahead = np.pad(self._ahead, ((0, end + 1 - known), (0, 0)))
        for step, missing in sweep(self._targets, self._ahead, known - 1, end):
            for _ in range(abs(missing)):
                repair(self._targets, self._ahead, step, 1 if missing > 0 else -1)
                self.repairs += 1


def arrange(counts: NDArray[np.integer]) -> NDArray[np.uint16]:
    """The source of each row, [steps, rows], from the counts, [steps, sources].

    Rows sorted by source are dealt out by digit reversal, twos first. Each half, quarter and so on
    of the batch then takes every second, fourth... of them, so it has the floor or the ceiling too.
    """
    steps, sources = counts.shape
    rows = rest = int(counts[0].sum())
    factors, factor = [], 2
    while rest > 1:
        if rest % factor:
            factor = factor + 1 if factor * factor < rest else rest
        else:
            factors.append(factor)
            rest //= factor
    order = np.arange(rows).reshape(factors[::-1]).T.ravel()
    by_source = np.repeat(np.tile(np.arange(sources, dtype=np.uint16), steps), counts.ravel())
    return by_source.reshape(steps, rows).take(order, axis=1)
