"""The shares of a sweep's runs: seeded draws around a centre, within each source's largest share.

A draw multiplies each of the centre's shares by a factor from 1/24 to 24. In every eight draws, a
source gets one factor from each eighth of their range. That alone would leave a small source small,
so in half of the draws the sources take turns to lead, and to trail. A draw depends on its number
and not on how many there are. All arithmetic is exact.
"""

from collections.abc import Mapping
from fractions import Fraction

from pipelines._mix.sizing.shares import filled, percentages
from pipelines._runtime.keys import key_of

_STRATA = 8
_MARGIN = Fraction(1, 25)  # of the range, left out at each end


def draw(
    centre: Mapping[str, Fraction], largest: Mapping[str, Fraction], seed: int, number: int
) -> dict[str, Fraction]:
    places = {source: _place(seed, source, number) for source in centre}
    names, (lap, turn) = sorted(centre, key=centre.__getitem__), divmod(number, len(centre))
    leader, trailer, led = names[turn], names[turn - 1], Fraction(0)
    if lap % 2 == 0:
        # Of k sources, the leader takes about 2/k of what the others have at the centre.
        taken = (Fraction(3, 2) + places[leader]) / (len(names) + 1)
        led = centre[leader] + taken * (1 - centre[leader])
        places[leader] = 1 - (1 - places[leader]) / 4
        places[trailer] = _MARGIN + places[trailer] / 16
    weights = {source: centre[source] * at / (1 - at) for source, at in places.items()}
    if led:
        weights[leader] = (sum(weights.values()) - weights[leader]) * led / (1 - led)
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
