"""How many copies of eval items the default rules drop, in the forms in which copies appear.

These are counts, the same on any machine. HumanEval is included if the data folder has
`evals/humaneval_test.jsonl.gz`.
"""

import html
import random
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Sequence

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from benchmarks.harness import Bench, Row
from benchmarks.scan import CHOICES, eval_sets
from decontam import Index, Item

_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
_SMALL += "fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NAMES = ("Zelda", "Quentin", "Orla", "Bram", "Yusuf", "Ines")


def spelled(number: int) -> str:
    for size, name in ((10**6, "million"), (1000, "thousand"), (100, "hundred")):
        if number >= size:
            rest = f" and {spelled(number % size)}" if number % size else ""
            return f"{spelled(number // size)} {name}{rest}"
    if number < 20:
        return _SMALL.split()[number]
    return _TENS.split()[number // 10 - 2] + (f"-{spelled(number % 10)}" if number % 10 else "")


def other_numbers(text: str) -> str:
    return re.sub(r"\d+", lambda number: str(int(number[0]) + 7), text)


def spelled_out(text: str) -> str:
    return re.sub(r"\d+(,\d{3})*", lambda number: spelled(int(number[0].replace(",", ""))), text)


def line_numbers(text: str) -> str:
    lines = (line for each in text.split("\n") for line in textwrap.wrap(each, 50))
    return "\n".join(f"{number} {line}" for number, line in enumerate(lines, 1))


def other_names(texts: Sequence[str]) -> list[str]:
    """A name is a word that these texts hardly ever write in lower case."""
    counts, rng = Counter(re.findall(r"\w+", " ".join(texts))), random.Random(0)
    names = {word: rng.choice(_NAMES) for word in counts if counts[word.lower()] < 2}
    return [re.sub(r"\b[A-Z][a-z]+\b", lambda w: names.get(w[0], w[0]), text) for text in texts]


def plain(item: Item) -> str:
    return "\n".join([item.question, *map("{}. {}".format, "ABCDE", item.choices)])


def as_list(item: Item) -> str:
    choices = "".join(f'<li class="choice">{html.escape(each)}</li>' for each in item.choices)
    return f"<p>{html.escape(item.question)}</p><ol>{choices}</ol>"


def as_form(item: Item) -> str:
    field = '<label><input type="radio" name="q" value="{}"><span>{}</span></label>'
    choices = "".join(map(field.format, range(9), map(html.escape, item.choices)))
    return f"<form><legend>{html.escape(item.question)}</legend>{choices}</form>"


def with_entities(item: Item) -> str:
    return re.sub(r"[^A-Za-z0-9\n]", lambda each: f"&#{ord(each[0])};", plain(item))


def highlighted(item: Item) -> str:
    return str(highlight(plain(item), PythonLexer(), HtmlFormatter()))


def hyphenated(item: Item) -> str:
    return re.sub(r"\b([a-z]{3})([a-z]{4})", "\\1-\n\\2", plain(item))


_MARKED_UP: dict[str, Callable[[Item], str]] = {
    "as an HTML list": as_list,
    "as an HTML form": as_form,
    "with entities": with_entities,
    "highlighted": highlighted,
    "highlighted, in a feed": lambda item: html.escape(highlighted(item)),
    "hyphenated": hyphenated,
    "hyphenated, with lines joined": lambda item: hyphenated(item).replace("\n", " "),
    "hyphenated, in HTML": lambda item: html.escape(hyphenated(item)).replace("\n", "<br>"),
}


def measure(bench: Bench) -> list[Row]:
    has_code = (bench.data / "evals" / "humaneval_test.jsonl.gz").exists()
    evals = eval_sets(
        bench, CHOICES | {"gsm8k": "test"} | ({"humaneval": "test"} if has_code else {})
    )
    index = Index(evals)

    def row(what: str, texts: Sequence[str], at_least: int) -> Row:
        return Row(what, 100 * index.scan(texts).dropped.mean(), "%", at_least)

    questions = [item.question for item in evals.pop("gsm8k")]
    changed = [*map(other_numbers, questions)]
    cards = [f"{item.choices[int(item.answer or 0)]}\n{item.question}" for item in evals["piqa"]]
    return [
        row("gsm8k with other numbers", changed, 97),
        row("gsm8k with numbers spelled out", [*map(spelled_out, questions)], 97),
        row("gsm8k with line numbers", [*map(line_numbers, questions)], 97),
        row("gsm8k with other numbers and names", other_names(changed), 90),
        row("piqa with the answer first", cards, 95),
        *(
            row(f"{name} {how}", [*map(disguise, items)], 97)
            for name, items in evals.items()
            for how, disguise in _MARKED_UP.items()
        ),
    ]
