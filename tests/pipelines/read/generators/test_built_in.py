"""The built-in generators, checked from their text alone."""

import math
import re
from collections import Counter
from fractions import Fraction

import pytest
import xxhash

from pipelines._read.generators import BUILT_IN, find_generator

LAYOUT = re.compile(r"(?:\w+: )?(.*\?)\n+(?:\w+: )?(.*?)\s(?:Answer:|\D*answer\D*) (\d+)\.?")
# What each plot asks for, from the numbers in the question in their order.
PLOTS = {
    "change": lambda many, price, paid: paid - many * price,
    r"more \D+ than": lambda first, by: 2 * first + by,
    r"fewer \D+ than": lambda first, by: 2 * first - by,
    "times as many": lambda first, by: first + first * by,
    "still to go": lambda route, speed, hours: route - speed * hours,
    "its area": lambda length, width: length * width,
    "way around": lambda length, width: 2 * length + 2 * width,
    "left over": lambda total, each: total % each,
    "do not choose": lambda total, top, bottom: total * (1 - top / bottom),
    "% off": lambda price, percent: price * (1 - percent / 100),
    "average": lambda *scores: sum(scores) / len(scores),
    "How many minutes": lambda hours, minutes: 60 * hours + minutes,
    "how many weeks": lambda price, saved, weekly: (price - saved) / weekly,
}
EVENTS = {
    "has|starts with|counts|owns": lambda count, start: start,
    "years old": lambda count, age: count,
    "doubles": lambda count: 2 * count,
    "triples": lambda count: 3 * count,
    "equal piles": lambda count, piles: count / piles,
    "buys|gets|orders|receives|finds|wins|collects": lambda count, *n: count + math.prod(n),
    "sells|donates|gives|hands|sends|loses|drops": lambda count, *n: count - math.prod(n),
}


def block(name, seed=0, number=0):
    return find_generator(name, None).block(seed, number).to_pylist()


def numbers(text):
    return [Fraction(each) for each in re.findall(r"\d+", text)]


def solve(question):
    for plot, answer in PLOTS.items():
        if re.search(plot, question):
            return plot, answer(*numbers(question))
    count = None
    for sentence in question.split(". ")[:-1]:
        [happen] = [EVENTS[verbs] for verbs in EVENTS if re.search(rf"\b({verbs})\b", sentence)]
        count = happen(count, *numbers(sentence))
        assert count >= 2 and count.denominator == 1, question
    return "story", count


@pytest.mark.parametrize(
    ("name", "digest"), [("arithmetic", "3e7b030c994c470d"), ("brackets", "70441e52b95802e4")]
)
def test_the_text_never_changes(name, digest):
    """Other text for the same seed needs a new `algorithm` number, with this one kept."""
    texts = block(name) + block(name, 2**64 - 1, 10**9)
    assert xxhash.xxh3_64_hexdigest("\0".join(texts).encode()) == digest


@pytest.mark.parametrize("name", BUILT_IN)
def test_documents_hardly_repeat_across_blocks_and_seeds(name):
    texts = [*block(name, 1, 11), *block(name, 11, 1), *block(name, 1, 12), *block(name, 2, 11)]
    assert len(set(texts)) >= 0.999 * len(texts)


def test_answers_follow_from_the_question_and_each_step_is_right():
    plots = Counter()
    for text in block("arithmetic", 1) + block("arithmetic", 2):
        question, working, answer = LAYOUT.fullmatch(text).groups()
        plot, right = solve(question)
        plots[plot] += 1
        steps = re.findall(r"(\d+(?: [-+*/] \d+)+) = (\d+)", working)
        assert len(steps) == text.count("="), text
        for expression, result in steps:
            assert eval(expression) == int(result), text
        assert int(answer) == int(steps[-1][1]) == right > 0, text
    assert plots.keys() == {*PLOTS, "story"}


def test_brackets_balance_and_nest_up_to_16_deep():
    deepest, pairs = Counter(), Counter()
    for text in block("brackets", 3):
        stack, depth = [], 0
        for symbol in text:
            if symbol in "([{<":
                stack.append(symbol)
                depth = max(depth, len(stack))
            else:
                pairs[stack.pop() + symbol] += 1
        assert not stack
        deepest[depth] += 1
    assert pairs.keys() == {"()", "[]", "{}", "<>"}
    assert max(pairs.values()) < 1.05 * min(pairs.values())
    assert deepest.keys() == set(range(3, 17))
