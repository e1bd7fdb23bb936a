"""The tables of the N-gram rules.

All plain rules share one search, for their smallest N. A masked rule has a search of its own.
"""

from typing import NamedTuple

import numpy as np

from decontam._rules import Rules, parse_gram
from decontam._scan import limits
from decontam._scan.bank import ItemStrings
from decontam._scan.windows import Spans, Windows, build_windows
from decontam._words.hashes import NUMBER, mask_numbers
from decontam._words.native import Array, Frozen, Int32s, Int64s, frozen

# Which shared runs a search takes. PLAIN takes all, and MASKED reads every number as one word.
# WORDED takes those that hold more than numbers, and leaves the rest to a SIGNED search, in which
# the signs between numbers must agree too.
PLAIN, MASKED, WORDED, SIGNED = range(4)

OWNER_STEP = 16


class GramRules(NamedTuple):
    kind: int
    sizes: Frozen[Int64s]  # the N of each rule, rising
    places: Frozen[Int64s]  # and its place in `Rules.names`


class GramSearch(NamedTuple):
    rules: GramRules
    longest: int  # the most words in any string
    windows: Windows  # of the smallest N, with their places in the bank
    owners: Frozen[Int32s]  # the form of one place in every OWNER_STEP of the bank


def group_rules(rules: Rules) -> list[tuple[int, dict[int, int]]]:
    """For each search: its kind, and the place in `rules.names` of each N."""
    grams = [(gram, place) for place, name in enumerate(rules.names) if (gram := parse_gram(name))]
    plain = dict(sorted((gram.n, place) for gram, place in grams if not gram.masked))
    masked = [(MASKED, {gram.n: place}) for gram, place in grams if gram.masked]
    return [(PLAIN if rules.words == "simple" else WORDED, plain), *masked] if plain else masked


def build_grams(
    strings: ItemStrings, kind: int, rules: dict[int, int]
) -> tuple[GramSearch, dict[int, Array]]:
    """The search, and for each rule the pieces that it could match."""
    n, bank, words = min(rules), strings.bank, strings.reading.words
    spans, pieces = _long_strings(strings, n)
    if kind == MASKED:
        hashes = mask_numbers(words, strings.reading.traits).hashes
        windows, has_window = build_windows(hashes, spans, n, strings.classes == NUMBER)
    else:
        windows, has_window = build_windows(words.hashes, spans, n)
    sizes = np.diff(bank.pieces)
    lengths = sizes[strings.question] + sizes[strings.ending]
    steps = np.diff(-(-bank.pieces[bank.questions] // OWNER_STEP))
    search = GramSearch(
        GramRules(kind, frozen(np.array([*rules])), frozen(np.array([*rules.values()]))),
        int(lengths.max()),
        windows,
        frozen(np.arange(len(steps), dtype=np.int32).repeat(steps)),
    )
    if kind == MASKED:
        return search, {rules[n]: pieces[has_window]}
    return search, {
        rule: np.r_[np.flatnonzero(sizes >= size), strings.ending[lengths >= size]]
        for size, rule in rules.items()
    }


def _long_strings(strings: ItemStrings, n: int) -> tuple[Spans, Array]:
    """The strings of n words or more, and the piece that each span is of.

    A form's strings share their question, so only the first takes all of it, and the others its
    last n - 1 words.
    """
    pieces, sizes = strings.bank.pieces, np.diff(strings.bank.pieces)
    asked = sizes[strings.question]
    asked = np.where(strings.ending == strings.question + 1, asked, np.minimum(asked, n - 1))
    kept = asked + sizes[strings.ending] >= n
    starts = np.c_[pieces[strings.question + 1] - asked, pieces[strings.ending]][kept].ravel()
    spans = Spans(starts, np.c_[asked, sizes[strings.ending]][kept].ravel(), starts)
    limits.check_index_size(int(spans.sizes.sum()), limits.MAX_ITEM_WORDS, "words")
    return spans, np.c_[strings.question, strings.ending][kept].ravel()
