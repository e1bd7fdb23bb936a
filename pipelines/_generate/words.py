"""The words of the arithmetic stories (model-written), and the dice that choose among them."""

import random
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def _list(words: str) -> tuple[str, ...]:
    return tuple(word.replace("_", " ") for word in words.split())


_SHE = _list("""Ada Amara Anika Beatriz Chloe Dalia Elena Esi Farah Freya Greta Hana Ines Isla Jia
    Keiko Leila Lucia Maya Mei Nadia Noor Olga Priya Rosa Sana Tara Uma Vera Wanda Yara Zoe""")
_HE = _list("""Aaron Amir Bruno Carlos Chen Dev Diego Emeka Felix Goran Hugo Ivan Jamal Jonas Kenji
    Kofi Leo Luca Malik Mateo Nikhil Omar Pablo Quinn Ravi Sami Theo Tomas Victor Wei Yusuf Zane""")
PEOPLE = (*((name, "she") for name in _SHE), *((name, "he") for name in _HE))
THINGS = _list("""acorns apples badges balloons beads blocks bolts bookmarks buttons candles cards
    carrots cherries chestnuts coins comics cookies crayons cups eggs envelopes erasers feathers
    figs lemons limes magnets marbles muffins nails notebooks oranges paper_clips peaches pears
    pebbles pencils pine_cones plums postcards ribbons rolls seeds shells stamps stickers
    tickets tiles tomatoes toy_cars tulips walnuts whistles""")
HOLDERS = _list("bags baskets bins bowls boxes cartons crates jars packs sacks tins trays tubs")
GOODS = _list("""backpacks books brushes caps calendars flowerpots games hats kites lamps maps mugs
    pillows plants plates posters puzzles scarves shirts towels umbrellas vases""")
SHOPS = _list("""the_market the_fair the_corner_shop a_yard_sale the_school_store the_mall
    the_museum_shop a_street_stall""")
PLOTS = _list("courtyard field garden hall lawn meadow orchard patio playground stage terrace yard")
VEHICLES = _list("boat bus car ferry lorry motorbike taxi tractor train tram truck van")
GROUPS = _list("campers children dancers guests hikers players runners singers students visitors")
PASTIMES = _list("cooking dancing drawing gardening painting reading sewing skating swimming")
GAMES = _list("bowling cards darts dominoes marbles pinball quoits skittles")
DAYS = _list("Monday Tuesday Wednesday Thursday Friday Saturday Sunday")


class Dice:
    """Built on `random()` alone, the one method whose sequence Python promises to keep."""

    def __init__(self, seed: str) -> None:
        source = random.Random()
        source.seed(seed, version=2)
        self._random = source.random

    def number(self, low: int, high: int) -> int:
        return low + int(self._random() * (high - low + 1))

    def pick(self, options: Sequence[T]) -> T:
        return options[int(self._random() * len(options))]

    def amount(self) -> int:
        """A number of one to three digits, more often small."""
        return self.number(2, self.pick((9, 20, 50, 99, 400)))

    def people(self) -> tuple[str, str, str]:
        """A name, its pronoun, and another name."""
        first = self.number(0, len(PEOPLE) - 1)
        return *PEOPLE[first], PEOPLE[first - self.number(1, len(PEOPLE) - 1)][0]
