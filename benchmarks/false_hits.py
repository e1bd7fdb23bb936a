"""How often each rule hits ordinary text. These are counts, the same on any machine."""

import random
import re
from collections.abc import Sequence
from unittest import mock

import pyarrow.compute as pc

from benchmarks.corpus import ENGLISH
from benchmarks.harness import Bench, Row
from benchmarks.scan import CHOICES, corpus_texts, eval_sets
from decontam import Index, Item, Rules

RULES = ("5-gram", "8-gram", "10-gram", "13-gram", "8-gram-masked", "short", "altered")
_MADE_UP = 5000
_WORD = re.compile(r"[a-zA-Z0-9]+|\w")


def measure(bench: Bench) -> list[Row]:
    evals = eval_sets(bench, CHOICES)
    texts = [text for name in ENGLISH for text in corpus_texts(bench, name)]
    hits = Index(evals, Rules((), RULES)).scan(texts).hits
    rows = [Row("English prose", len(texts), "documents")]
    for rule in RULES:
        documents = hits.filter(pc.field("rule") == rule)["document"].unique()
        rows.append(Row(f"Hit under `{rule}`", len(documents), "documents"))

    del evals["mmlu"]
    for drop in (("13-gram",), ("13-gram", "short")):
        unchecked = sum(len(items) for items in Index(evals, Rules(drop)).unchecked.values())
        share = 100 * unchecked / sum(map(len, evals.values()))
        rows.append(Row(f"ARC and PIQA items unchecked by {' and '.join(drop)}", share, "%"))

    chinese = corpus_texts(bench, "wikipedia_zh")
    rows += _halves("English", corpus_texts(bench, "wikipedia_en")[:1200])  # as many words
    rows += _halves("Chinese", chinese)
    with mock.patch("decontam._scan.bank.CHARACTER_WEIGHT", 1):
        return rows + _halves("Chinese, if a character were a whole word", chinese)


def _halves(language: str, articles: Sequence[str]) -> list[Row]:
    """Make short items of the sentences of half the articles, and look in the other half."""
    rng = random.Random(0)
    shuffled, half = rng.sample(articles, len(articles)), len(articles) // 2
    sentences = [s for article in shuffled[:half] for s in re.split(r"[.。\n]", article)]
    items = []
    for sentence in rng.sample(sentences, len(sentences)):
        words, asked, answered = _WORD.findall(sentence), rng.randint(3, 12), rng.randint(1, 3)
        if len(words) >= asked + answered:
            answer = " ".join(words[asked : asked + answered])
            items.append(Item(" ".join(words[:asked]), answer=answer))
    index = Index({"made": items[:_MADE_UP]}, Rules(("short",), ()))
    hit = len(index.scan(shuffled[half:]).hits["item"].unique())
    return [
        Row(f"{language}: hit by `short`", hit, f"of {_MADE_UP:,} items"),
        Row(f"{language}: unchecked", len(index.unchecked["made"]), f"of {_MADE_UP:,} items"),
    ]
