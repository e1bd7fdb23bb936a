"""The shares of a sweep's runs: seeded draws around a centre, within each source's largest share.

A draw multiplies each of the centre's shares by a factor from 1/24 to 24. In every eight draws, a
source gets one factor from each eighth of their range, so even a short sweep sees it small and
large. A draw depends on its number and not on how many there are. All arithmetic is exact.
"""

from collections.abc import Mapping
from fractions import Fraction

from pipelines._mix.shares import filled, percentages
from pipelines._runtime.keys import key_of

_STRATA = 8
_MARGIN = Fraction(1, 25)  # of the range, left out at each end


def draw(
    centre: Mapping[str, Fraction], largest: Mapping[str, Fraction], seed: int, number: int
) -> dict[str, Fraction]:
    places = {source: _place(seed, source, number) for source in centre}
    weights = {source: centre[source] * at / (1 - at) for source, at in places.items()}
    # With the same bounds in every draw, many would lie on them, and some would be equal.
    bounds = {
        source: largest[source] * (1 + at) / 2 if largest[source] < 1 else Fraction(1)
        for source, at in places.items()
    }
    if (room := sum(bounds.values(), Fraction())) < 1:
        part = (1 - room) / (sum(largest.values(), Fraction()) - room)
        bounds = {source: low + part * (largest[source] - low) for source, low in bounds.items()}
    exact = filled(weights, bounds)
    rounded = percentages(exact, largest)
    return {source: Fraction(rounded[source]) / 100 for source in exact} if rounded else exact


def _place(seed: int, source: str, number: int) -> Fraction:
    """Between 0 and 1."""
    block, turn = divmod(number, _STRATA)
    keys = [key_of("sweep", seed, source, block, each) for each in range(_STRATA)]
    stratum, within = sorted(keys).index(keys[turn]), Fraction(int(keys[turn][-4:], 16), 16**4)
    return _MARGIN + (1 - 2 * _MARGIN) * (stratum + within) / _STRATA
