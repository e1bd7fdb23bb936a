"""Grade-school stories with worked answers. A block is about half a megabyte.

Half follow one count through one to four events. The rest have one of ten fixed plots, each of
which picks numbers that come out whole. The words and the plots are model-written.
"""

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

_DOCUMENTS = 2048
_WORDINGS = (
    "Question: {0}\nAnswer: {1} The answer is {2}.",
    "Problem: {0}\nSolution: {1} So the answer is {2}.",
    "{0}\n\n{1}\nAnswer: {2}",
    "Q: {0}\nA: Step by step. {1} That makes the answer {2}.",
)

Event = tuple[str, str, int]  # what happens, its working, and the count after it
Problem = tuple[str, str, int]  # the question, the working and the answer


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


def generate(seed: int, block: int) -> list[str]:
    dice = Dice(f"arithmetic {seed} {block}")
    texts = []
    for _ in range(_DOCUMENTS):
        make = dice.pick(PROBLEMS) if dice.number(0, 1) else _story
        texts.append(dice.pick(_WORDINGS).format(*make(dice)))
    return texts


def _story(dice: Dice) -> Problem:
    name, they, other = dice.people()
    things, count = dice.pick(THINGS), dice.amount()
    story = [f"{name} {dice.pick(('has', 'starts with', 'counts', 'owns'))} {count} {things}."]
    working: list[str] = []
    if not dice.number(0, 5):  # a number that the solver must learn to leave alone
        story.append(f"{other}, a friend of {name}, is {dice.number(6, 14)} years old.")
    for _ in range(dice.pick((1, 2, 2, 3, 3, 4))):
        happen = _lose if count > 5 and dice.number(0, 1) else _gain
        event, step, count = happen(dice, count, things, other)
        opening = dice.pick(("Then ", "Later ", "Next, ", "After that, ", "")) if working else ""
        who = dice.pick((name, they))
        story.append(f"{opening}{who if opening else who.capitalize()} {event}.")
        working.append(step)
    ending = dice.pick(("now", "in the end", "after all this"))
    story.append(f"How many {things} does {name} have {ending}?")
    return " ".join(story), " ".join(working), count


def _gain(dice: Dice, count: int, things: str, other: str) -> Event:
    kind, more = dice.number(0, 5), dice.amount()
    if kind == 0 and count < 200:
        verb, times = dice.pick((("doubles", 2), ("triples", 3)))
        step = f"The number {verb} to {count} * {times} = {count * times}."
        return f"{verb} that number", step, count * times
    step = ""
    if kind <= 2:
        holders, many, each = dice.pick(HOLDERS), dice.number(2, 9), dice.number(2, 24)
        more = many * each
        event = f"{dice.pick(('buys', 'gets', 'orders'))} {many} {holders} of {each} {things} each"
        step = f"The {holders} hold {many} * {each} = {more} {things}. "
    elif kind == 3:
        event = f"{dice.pick(('gets', 'receives'))} {more} {things} from {other}"
    else:
        event = f"{dice.pick(('finds', 'buys', 'wins', 'collects'))} {more} more"
    lead = dice.pick(("That makes", "Adding them gives", "Now there are"))
    return event, f"{step}{lead} {count} + {more} = {count + more} {things}.", count + more


def _lose(dice: Dice, count: int, things: str, other: str) -> Event:
    kind, parts, fewer = dice.number(0, 5), dice.number(2, 6), dice.number(2, count - 2)
    if kind <= 1 and count % parts == 0 and count > parts:
        event = f"splits the {things} into {parts} equal piles and keeps only one pile"
        return event, f"One pile has {count} / {parts} = {count // parts} {things}.", count // parts
    step = ""
    if kind == 2 and count - 2 >= 2 * parts:
        each = dice.number(2, (count - 2) // parts)
        fewer = each * parts
        event = f"{dice.pick(('sells', 'donates'))} {each} {things} a day for {parts} days"
        step = f"In {parts} days that is {each} * {parts} = {fewer} {things}. "
    elif kind == 3:
        event = f"{dice.pick(('gives', 'hands', 'sends'))} {fewer} {things} to {other}"
    else:
        event = f"{dice.pick(('loses', 'sells', 'donates', 'drops'))} {fewer} of the {things}"
    lead = dice.pick(("That leaves", "Taking them away leaves", "Now there are"))
    return event, f"{step}{lead} {count} - {fewer} = {count - fewer} {things}.", count - fewer


def _change(dice: Dice) -> Problem:
    name, they, _ = dice.people()
    goods, many, price = dice.pick(GOODS), dice.number(2, 9), dice.number(2, 30)
    cost, note = many * price, dice.pick((5, 10, 20, 50))
    paid = (cost // note + 1) * note
    return (
        f"At {dice.pick(SHOPS)}, {name} {dice.pick(('buys', 'picks out', 'chooses'))} {many} "
        f"{goods} at ${price} each and pays with ${paid}. How much change does {they} get?",
        f"The {goods} cost {many} * {price} = {cost} dollars. "
        f"The change is {paid} - {cost} = {paid - cost}.",
        paid - cost,
    )


def _comparison(dice: Dice) -> Problem:
    name, _, other = dice.people()
    things, first, by = dice.pick(THINGS), dice.amount() + 11, dice.number(2, 11)
    relation, sign, second = dice.pick(
        (
            (f"{by} more {things} than", "+", first + by),
            (f"{by} fewer {things} than", "-", first - by),
            (f"{by} times as many {things} as", "*", first * by),
        )
    )
    return (
        f"{name} has {first} {things}. {other} has {relation} {name}. "
        f"How many {things} do they have {dice.pick(('together', 'in all', 'between them'))}?",
        f"{other} has {first} {sign} {by} = {second} {things}. "
        f"Together they have {first} + {second} = {first + second}.",
        first + second,
    )


def _journey(dice: Dice) -> Problem:
    vehicle, speed, hours = dice.pick(VEHICLES), dice.number(12, 90), dice.number(2, 9)
    done, left = speed * hours, dice.amount()
    return (
        f"On {dice.pick(DAYS)} a {vehicle} sets out on a {dice.pick(('trip', 'route'))} of "
        f"{done + left} km. It covers {speed} km each hour for {hours} hours. "
        "How many km are still to go?",
        f"The {vehicle} has covered {speed} * {hours} = {done} km. "
        f"There are {done + left} - {done} = {left} km to go.",
        left,
    )


def _rectangle(dice: Dice) -> Problem:
    plot, width = dice.pick(PLOTS), dice.number(2, 30)
    length = width + dice.number(1, 30)
    shape = f"{dice.people()[0]} measures a rectangular {plot}: {length} m long and {width} m wide."
    if dice.number(0, 1):
        area = length * width
        working = f"Area is length times width: {length} * {width} = {area} square metres."
        return f"{shape} What is its area in square metres?", working, area
    half = length + width
    return (
        f"{shape} How many metres is it all the way around?",
        f"Two sides that meet make {length} + {width} = {half} m. "
        f"All four make 2 * {half} = {2 * half} m.",
        2 * half,
    )


def _remainder(dice: Dice) -> Problem:
    name, things, holders = dice.people()[0], dice.pick(THINGS), dice.pick(HOLDERS)
    each, full = dice.number(4, 15), dice.number(2, 30)
    packed, left = each * full, dice.number(2, each - 1)
    return (
        f"{name} packs {packed + left} {things} into {holders} that hold {each} each, and fills "
        f"as many as possible. How many {things} are left over?",
        f"{full} full {holders} take {full} * {each} = {packed} {things}. "
        f"The other {packed + left} - {packed} = {left} are too few to fill one more.",
        left,
    )


def _fraction(dice: Dice) -> Problem:
    top, bottom = dice.pick(((2, 3), (3, 4), (2, 5), (3, 5), (5, 6), (3, 8), (5, 8), (7, 10)))
    group, pastime, part = dice.pick(GROUPS), dice.pick(PASTIMES), dice.number(2, 40)
    total, some = part * bottom, part * top
    return (
        f"Of {total} {group}, {top}/{bottom} choose {pastime}. How many do not choose {pastime}?",
        f"One of {bottom} equal parts is {total} / {bottom} = {part} {group}, so {top} * {part} = "
        f"{some} choose {pastime}. The rest are {total} - {some} = {total - some}.",
        total - some,
    )


def _discount(dice: Dice) -> Problem:
    name, they, _ = dice.people()
    percent, price = 5 * dice.number(1, 15), 20 * dice.number(1, 30)
    off = price * percent // 100
    return (
        f"{name} wants some {dice.pick(GOODS)} that cost ${price} in all at "
        f"{dice.pick(SHOPS)}. Today they are {percent}% off. How much does {they} pay?",
        f"The discount is {price} * {percent} / 100 = {off} dollars. "
        f"{name} pays {price} - {off} = {price - off} dollars.",
        price - off,
    )


def _average(dice: Dice) -> Problem:
    scores = [dice.number(2, 60) for _ in range(dice.number(3, 5))]
    scores[-1] += -sum(scores) % len(scores)
    total, (*first, last) = sum(scores), map(str, scores)
    return (
        f"Playing {dice.pick(GAMES)}, {dice.people()[0]} scores {', '.join(first)} and "
        f"{last} points. What is the average score?",
        f"The scores add up to {' + '.join(first)} + {last} = {total}. "
        f"The average is {total} / {len(scores)} = {total // len(scores)}.",
        total // len(scores),
    )


def _time(dice: Dice) -> Problem:
    hours, minutes = dice.number(2, 6), dice.number(2, 59)
    return (
        f"On {dice.pick(DAYS)}, {dice.people()[0]} spends {hours} hours and {minutes} "
        f"minutes {dice.pick(PASTIMES)}. How many minutes is that?",
        f"The hours are {hours} * 60 = {hours * 60} minutes. "
        f"In all that is {hours * 60} + {minutes} = {hours * 60 + minutes} minutes.",
        hours * 60 + minutes,
    )


def _saving(dice: Dice) -> Problem:
    name, they, _ = dice.people()
    saved, weekly, weeks = dice.amount(), dice.number(2, 25), dice.number(2, 20)
    short = weekly * weeks
    return (
        f"{name} needs ${saved + short} for new {dice.pick(GOODS)} and has ${saved}. "
        f"If {they} saves ${weekly} a week, how many weeks will it take?",
        f"{name} still needs {saved + short} - {saved} = {short} dollars. "
        f"That takes {short} / {weekly} = {weeks} weeks.",
        weeks,
    )


PROBLEMS = (
    *(_average, _change, _comparison, _discount, _fraction),
    *(_journey, _rectangle, _remainder, _saving, _time),
)
