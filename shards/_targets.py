"""The rows that each source is owed after any number of steps, as exact integer ratios."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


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
