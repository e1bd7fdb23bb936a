"""Find a phrase that many items share, such as an instruction, and say how to leave it out.

One document that holds such a phrase is a hit for every one of those items. The phrase is looked
for letter for letter, unlike in the scan, because that is how `remove` takes it.
"""

import json
import os
import random
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from decontam import Item, Rules
from decontam._rules import parse_gram
from pipelines._recipe.model import EvalSet

# A warning needs this many items, or the smaller number if they are half of their set.
_MANY, _SOME = 1000, 100
_SAMPLE = 20  # how many of the items that hold such a phrase a sample should have

_UNSPACED = "\u0e00-\u0eff\u3040-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")
_WORD_OR_SIGN = re.compile(rf"{_WORD.pattern}|.", re.DOTALL)


@dataclass(frozen=True)
class SharedPhrase:
    text: str
    items: int


def phrase_warnings(
    evals: Mapping[str, Sequence[Item]], specs: Mapping[str, EvalSet], rules: Rules
) -> Iterator[str]:
    sizes = [gram.n for gram in map(parse_gram, rules.names) if gram]
    for name, items in evals.items() if sizes else ():
        least = min(_MANY, max(_SOME, len(items) // 2))
        if phrase := commonest_phrase(items, min(sizes), least):
            yield advice(name, phrase, specs[name].remove)


def advice(eval_name: str, phrase: SharedPhrase, removed: Sequence[str]) -> str:
    """`removed` are the set's present markers, which the new line must keep."""
    table = eval_name if re.fullmatch(r"[\w-]+", eval_name, re.ASCII) else _toml(eval_name)
    return (
        f"{phrase.items:,} items of {eval_name} share a phrase, so a document that holds it is a "
        f"hit for each of them. To leave it out, put this line under [evals.{table}] in the "
        f"recipe: remove = {_toml([*removed, phrase.text])}"
    )


def commonest_phrase(items: Sequence[Item], words: int, least: int) -> SharedPhrase | None:
    """The run of `words` words that most items hold, with all that they share around it.

    None if fewer than `least` items hold it. The run is chosen in a seeded sample.
    """
    size = min(len(items), _SAMPLE * (1 + len(items) // max(least, _SOME)))
    sample = random.Random(0).sample(items, size)
    counts = Counter(run for item in sample for run in dict.fromkeys(_runs(item, words)))
    if not counts:
        return None
    run = max(counts, key=counts.__getitem__)
    holders = [held[0] for item in items if (held := [p for p in _pieces(item) if run in p])]
    if len(holders) < least:
        return None
    starts, _, ends = zip(*(each.partition(run) for each in set(holders)), strict=True)
    before = _common_start([_WORD_OR_SIGN.findall(each)[::-1] for each in starts])[::-1]
    after = _common_start([_WORD_OR_SIGN.findall(each) for each in ends])
    return SharedPhrase("".join([*before, run, *after]).strip(), len(holders))


def _pieces(item: Item) -> tuple[str, ...]:
    return (item.question, *item.endings)


def _runs(item: Item, words: int) -> Iterator[str]:
    for piece in _pieces(item):
        found = list(_WORD.finditer(piece))
        for first, last in zip(found, found[words - 1 :], strict=False):
            yield piece[first.start() : last.end()]


def _common_start(lists: list[list[str]]) -> Sequence[str]:
    return os.path.commonprefix(lists)  # noqa: RUF071


def _toml(value: object) -> str:
    """Spaces that a terminal would merge or change are escaped, so that the line can be copied."""
    spelled = json.dumps(value, ensure_ascii=False).replace("  ", " \\u0020")
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in spelled)
