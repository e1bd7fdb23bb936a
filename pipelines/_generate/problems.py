"""Arithmetic problems that have a fixed plot. Each picks numbers that come out whole."""

from pipelines._generate import words
from pipelines._generate.words import Dice

Problem = tuple[str, str, int]  # the question, the working and the answer


def _change(dice: Dice) -> Problem:
    name, they, _ = dice.people()
    goods, many, price = dice.pick(words.GOODS), dice.number(2, 9), dice.number(2, 30)
    cost, note = many * price, dice.pick((5, 10, 20, 50))
    paid = (cost // note + 1) * note
    return (
        f"At {dice.pick(words.SHOPS)}, {name} {dice.pick(('buys', 'picks out', 'chooses'))} {many} "
        f"{goods} at ${price} each and pays with ${paid}. How much change does {they} get?",
        f"The {goods} cost {many} * {price} = {cost} dollars. "
        f"The change is {paid} - {cost} = {paid - cost}.",
        paid - cost,
    )


def _comparison(dice: Dice) -> Problem:
    name, _, other = dice.people()
    things, first, by = dice.pick(words.THINGS), dice.amount() + 11, dice.number(2, 11)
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
    vehicle, speed, hours = dice.pick(words.VEHICLES), dice.number(12, 90), dice.number(2, 9)
    done, left = speed * hours, dice.amount()
    return (
        f"On {dice.pick(words.DAYS)} a {vehicle} sets out on a {dice.pick(('trip', 'route'))} of "
        f"{done + left} km. It covers {speed} km each hour for {hours} hours. "
        "How many km are still to go?",
        f"The {vehicle} has covered {speed} * {hours} = {done} km. "
        f"There are {done + left} - {done} = {left} km to go.",
        left,
    )


def _rectangle(dice: Dice) -> Problem:
    plot, width = dice.pick(words.PLOTS), dice.number(2, 30)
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
    name, things, holders = dice.people()[0], dice.pick(words.THINGS), dice.pick(words.HOLDERS)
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
    group, pastime, part = dice.pick(words.GROUPS), dice.pick(words.PASTIMES), dice.number(2, 40)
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
        f"{name} wants some {dice.pick(words.GOODS)} that cost ${price} in all at "
        f"{dice.pick(words.SHOPS)}. Today they are {percent}% off. How much does {they} pay?",
        f"The discount is {price} * {percent} / 100 = {off} dollars. "
        f"{name} pays {price} - {off} = {price - off} dollars.",
        price - off,
    )


def _average(dice: Dice) -> Problem:
    scores = [dice.number(2, 60) for _ in range(dice.number(3, 5))]
    scores[-1] += -sum(scores) % len(scores)
    total, (*first, last) = sum(scores), map(str, scores)
    return (
        f"Playing {dice.pick(words.GAMES)}, {dice.people()[0]} scores {', '.join(first)} and "
        f"{last} points. What is the average score?",
        f"The scores add up to {' + '.join(first)} + {last} = {total}. "
        f"The average is {total} / {len(scores)} = {total // len(scores)}.",
        total // len(scores),
    )


def _time(dice: Dice) -> Problem:
    hours, minutes = dice.number(2, 6), dice.number(2, 59)
    return (
        f"On {dice.pick(words.DAYS)}, {dice.people()[0]} spends {hours} hours and {minutes} "
        f"minutes {dice.pick(words.PASTIMES)}. How many minutes is that?",
        f"The hours are {hours} * 60 = {hours * 60} minutes. "
        f"In all that is {hours * 60} + {minutes} = {hours * 60 + minutes} minutes.",
        hours * 60 + minutes,
    )


def _saving(dice: Dice) -> Problem:
    name, they, _ = dice.people()
    saved, weekly, weeks = dice.amount(), dice.number(2, 25), dice.number(2, 20)
    short = weekly * weeks
    return (
        f"{name} needs ${saved + short} for new {dice.pick(words.GOODS)} and has ${saved}. "
        f"If {they} saves ${weekly} a week, how many weeks will it take?",
        f"{name} still needs {saved + short} - {saved} = {short} dollars. "
        f"That takes {short} / {weekly} = {weeks} weeks.",
        weeks,
    )


PROBLEMS = (
    *(_average, _change, _comparison, _discount, _fraction),
    *(_journey, _rectangle, _remainder, _saving, _time),
)
