"""Grade-school stories with worked answers. A block is about half a megabyte.

Half follow one count through one to four events; the rest are the kinds in `problems`.
"""

from pipelines._generate.problems import PROBLEMS, Problem
from pipelines._generate.words import HOLDERS, THINGS, Dice

_DOCUMENTS = 2048
_LAYOUTS = (
    "Question: {0}\nAnswer: {1} The answer is {2}.",
    "Problem: {0}\nSolution: {1} So the answer is {2}.",
    "{0}\n\n{1}\nAnswer: {2}",
    "Q: {0}\nA: Step by step. {1} That makes the answer {2}.",
)

Event = tuple[str, str, int]  # what happens, its working, and the count after it


def generate(seed: int, block: int) -> list[str]:
    dice = Dice(f"arithmetic {seed} {block}")
    texts = []
    for _ in range(_DOCUMENTS):
        make = dice.pick(PROBLEMS) if dice.number(0, 1) else _story
        texts.append(dice.pick(_LAYOUTS).format(*make(dice)))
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
