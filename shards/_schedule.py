"""How many rows each source gets in each step, and where in the batch they lie.

Every count, and every running total, is the floor or the ceiling of its exact target. `Targets`
has those, `round_steps` rounds them in turn, and `repair` mends a batch left at the wrong size.
Steps are solved until they repeat (25 for whole percentages at 256 rows) and kept as one bit for
each step and source, which says whether the total is rounded up. So a trillion tokens over 40
sources that never repeat take 19 MB.
"""

import functools
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from shards._errors import ShardError

MAX_ROWS = 2**20
MAX_SOURCES = 2**12
MAX_STEPS = 2**31
_MAX_SOLVED = 2**30  # sources times the steps before the schedule repeats

_BITS = 62
_MASK = 2**_BITS - 1
_INDEX_BITS = 12  # enough to number MAX_SOURCES sources
_CLAIM_BITS = 30  # claims that agree in this many bits tie, and the earlier source wins
_ONE = 2**_CLAIM_BITS
_COMPILE_ABOVE = 100_000  # steps times sources

# Fractions of a row are fixed-point numbers of several limbs, always rounded up. Their error stays
# within the lowest limb, and a true fraction is further than that from 0 and from 1, so every carry
# and every test for zero is exact, whatever the denominators.
Limbs = NDArray[np.int64]  # [limbs, sources], lowest limb first

_BATCH = -1
_Node = tuple[int, int]  # a step, and a source or _BATCH


@dataclass(frozen=True)
class Targets:
    """After t steps a source is owed (rate * t + bend * r * (2 * ramp_steps - r)) / unit rows.

    r is min(t, ramp_steps). That is the sum over steps of shares which start at `ramp_from` and
    have gone (step + 1/2) / ramp_steps of the way to `shares`.
    """

    rate: tuple[int, ...]
    bend: tuple[int, ...]
    unit: int
    ramp_steps: int

    @classmethod
    def of(
        cls, shares: Sequence[Fraction], rows: int, ramp_from: Sequence[Fraction], ramp_steps: int
    ) -> Self:
        rate = [share * rows for share in shares]
        bend = [
            (first - share) * rows / (2 * ramp_steps) if ramp_steps else Fraction(0)
            for first, share in zip(ramp_from, shares, strict=True)
        ]
        unit = math.lcm(*(each.denominator for each in rate + bend))
        return cls(
            rate=tuple(int(each * unit) for each in rate),
            bend=tuple(int(each * unit) for each in bend),
            unit=unit,
            ramp_steps=ramp_steps if any(bend) else 0,
        )

    @property
    def period(self) -> int:
        """Past the ramp, the fractions of the targets repeat after this many steps."""
        return self.unit // math.gcd(self.unit, *self.rate)

    def owed(self, source: int, step: int) -> int:
        """The target after `step` steps, in units."""
        ramped = min(step, self.ramp_steps)
        return self.rate[source] * step + self.bend[source] * ramped * (
            2 * self.ramp_steps - ramped
        )

    def table(self, start: int, stop: int) -> NDArray[Any]:
        """`owed` for steps `start` to `stop` inclusive; Python integers where 64 bits are few."""
        most = max(self.rate) * (stop + 1) + max(map(abs, self.bend)) * self.ramp_steps**2
        dtype = np.int64 if max(most, self.unit) < 2**62 else object
        steps = np.arange(start, stop + 1)[:, None]
        ramped = np.minimum(steps, self.ramp_steps)
        curve = (ramped * (2 * self.ramp_steps - ramped)).astype(dtype)
        owed = steps.astype(dtype) * np.array(self.rate, dtype) + curve * np.array(self.bend, dtype)
        return np.asarray(owed)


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
        known, sources = len(self._ahead), len(self._targets.rate)
        if end * sources > _MAX_SOLVED:
            raise ShardError(
                f"The shares of {sources:,} sources do not repeat within {end:,} steps, and the "
                f"limit for sources times such steps is {_MAX_SOLVED:,}. Give the shares fewer "
                "digits and a round sum, shorten the ramp, or split the mix in two."
            )
        self._ahead = np.pad(self._ahead, ((0, end + 1 - known), (0, 0)))
        for step, missing in round_steps(self._targets, self._ahead, known - 1, end):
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


def round_steps(
    targets: Targets, ahead: NDArray[np.uint8], start: int, stop: int
) -> Iterator[tuple[int, int]]:
    """Fill `ahead[start + 1 : stop + 1]`. Yields (step, rows missing) where a batch is left at the
    wrong size; the caller mends `ahead` before this goes on.

    Of the totals that the last step leaves free, the most urgent are rounded up: those whose debt
    will soon reach a whole row, as in proportionate-fair scheduling. Going by the size of the debt
    needs a repair every few steps when large shares are equal. This needs one only now and then,
    where a ramp passes through whole rows. Long schedules run the same loop compiled by Numba.
    """
    sources = range(len(targets.rate))
    advance = _compiled() if (stop - start) * len(sources) > _COMPILE_ABOVE else _advance
    ramp_end = min(max(start, targets.ramp_steps), stop)
    for step, end, bends in ((start, ramp_end, True), (ramp_end, stop, False)):
        owed = [targets.owed(source, step) for source in sources]
        debt = _limbs(owed, targets.unit)
        rate = _limbs([targets.owed(s, step + 1) - owed[s] for s in sources], targets.unit)
        slope = _limbs([-2 * bend * bends for bend in targets.bend], targets.unit)
        while step < end:
            step, missing = advance(debt, rate, slope, ahead, step, end)
            if missing:
                yield int(step) - 1, int(missing)


def _limbs(numerators: Sequence[int], unit: int) -> Limbs:
    count = 2 + (unit.bit_length() + 1) // _BITS
    fixed = [-(-((each % unit) << (count * _BITS)) // unit) for each in numerators]
    return np.array([[each >> (_BITS * n) & _MASK for each in fixed] for n in range(count)])


@functools.cache
def _compiled() -> Callable[..., tuple[int, int]]:
    try:
        import numba
    except ModuleNotFoundError:  # a training machine may lack it, and opens a sweep's runs
        return _advance
    return numba.njit(cache=True, nogil=True)(_advance)  # type: ignore[no-any-return]


def _advance(
    debt: Limbs, rate: Limbs, slope: Limbs, ahead: NDArray[np.uint8], step: int, stop: int
) -> tuple[int, int]:
    limbs, sources = debt.shape
    carry = np.zeros(sources, np.int64)
    spill = np.zeros(sources, np.int64)
    in_debt = np.zeros(sources, np.int64)
    in_rate = np.zeros(sources, np.int64)
    claim = np.zeros(sources, np.int64)
    up = np.zeros(sources, np.int64)
    for s in range(sources):
        up[s] = ahead[step, s >> 3] >> (s & 7) & 1
    while step < stop:
        for s in range(sources):
            carry[s] = spill[s] = in_debt[s] = in_rate[s] = 0
        for n in range(limbs):
            counts = _MASK if n else 0
            for s in range(sources):
                total = debt[n, s] + rate[n, s] + carry[s]
                debt[n, s], carry[s] = total & _MASK, total >> _BITS
                in_debt[s] |= total & counts
            for s in range(sources):
                in_rate[s] |= rate[n, s] & counts
                total = rate[n, s] + slope[n, s] + spill[s]
                rate[n, s], spill[s] = total & _MASK, total >> _BITS

        fractions = taken = free = 0
        for s in range(sources):
            owed = debt[limbs - 1, s] >> (_BITS - _CLAIM_BITS)
            coming = rate[limbs - 1, s] >> (_BITS - _CLAIM_BITS)
            # Above one half if the debt reaches a row in the next step, and below if not.
            lead, other = (owed, coming) if owed + coming > _ONE else (coming, owed)
            urgency = lead * _ONE // (lead + _ONE - other)
            may_choose = (up[s] == carry[s]) & (in_debt[s] != 0) & (in_rate[s] != 0)
            claim[s] = (urgency << _INDEX_BITS | sources - 1 - s) if may_choose else -1
            up[s] &= 1 - carry[s]
            fractions += owed
            taken += up[s]
            free += may_choose
        # The fractions add up to a whole number: that of the totals which must be rounded up.
        wanted = (fractions + _ONE // 2) // _ONE - taken
        given = min(max(wanted, 0), free)

        # Bisect for the bar that exactly `given` claims reach. Unlike a sort, this vectorizes.
        bar, reach, bit = 0, free, _ONE << _INDEX_BITS
        while reach != given:
            above = 0
            for s in range(sources):
                above += claim[s] >= bar + bit
            if above >= given:
                bar, reach = bar + bit, above
            bit >>= 1

        step += 1
        for s in range(sources):
            up[s] |= claim[s] >= bar
        for first in range(0, sources, 8):
            byte = 0
            for s in range(first, min(first + 8, sources)):
                byte |= up[s] << (s - first)
            ahead[step, first >> 3] = byte
        if given != wanted:
            return step, wanted - given
    return step, 0


def repair(targets: Targets, ahead: NDArray[np.uint8], last: int, sign: int) -> None:
    """Give batch `last` one row more (sign 1) or fewer (-1), keeping every bound and other size.

    The bounds form a flow network with integer capacities, and the exact targets are a flow in it,
    so a chain of swaps with earlier batches always exists (Doerr, Friedrich, Klein and Osbild,
    "Unbiased Matrix Rounding"). The search is breadth first, in Python, because repairs are rare.
    """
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
