"""Round each step's running totals: of those the last step leaves free, the most urgent go up.

Urgent means that the debt will soon reach a whole row, or will go on doing so for many steps, as in
proportionate-fair scheduling. Going by the size of the debt needs a repair every few steps when
large shares are equal; this needs one only now and then, where a ramp passes through whole rows.

The result is one bit for each step and source: whether the total is its target's ceiling. Long
schedules run the same loop compiled, which costs an import of Numba.

Fractions of a row are fixed-point numbers of several limbs, always rounded up. Their error stays
within the lowest limb, and a true fraction is further than that from 0 and from 1, so every carry
and every test for zero is exact, whatever the denominators.
"""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from shards._targets import Targets

_BITS = 62
_MASK = 2**_BITS - 1
_INDEX_BITS = 12  # holds MAX_SOURCES
_CLAIM_BITS = 30  # claims closer than this resolves are ties, which go to the earlier source
_ONE = 2**_CLAIM_BITS
_COMPILE_ABOVE = 100_000  # steps times sources

Limbs = NDArray[np.int64]  # [limbs, sources], lowest limb first


def sweep(
    targets: Targets, ahead: NDArray[np.uint8], start: int, stop: int
) -> Iterator[tuple[int, int]]:
    """Fill `ahead[start + 1 : stop + 1]`. Yields (step, rows missing) where a batch is left at the
    wrong size; the caller mends `ahead` before the sweep goes on."""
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
    import numba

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
