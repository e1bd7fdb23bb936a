"""The tables of the N-gram rules, built with a few passes of NumPy over the items' words.

All plain rules share one search, for their smallest N. A masked rule has a search of its own.
"""

from typing import NamedTuple

import numpy as np

from decontam._rules import Rules, parse_gram
from decontam._scan import limits
from decontam._scan.bank import Bank, Layout, spread_out
from decontam._scan.lookup import Filter, Postings, build_filter, build_postings
from decontam._scan.vocabulary import NUMBER_ID
from decontam._words.native import Array, frozen
from decontam._words.split import NUMBER, ZERO, pairs, run_hashes, summed

_LONGEST_ANCHOR = 8


class GramSearch(NamedTuple):
    masked: int
    sizes: Array  # the N of each rule, rising
    rules: Array  # and its place in `Rules.names`
    ids: Array  # the bank's, with numbers masked if they are
    longest: int  # words in a string
    # Every run of sizes[0] words holds an anchor that starts at a multiple of the stride.
    anchor: int
    stride: int
    anchors: Filter
    holders: Postings  # from a run of sizes[0] words to the items that hold it


def group_rules(rules: Rules) -> list[tuple[bool, dict[int, int]]]:
    """For each search: whether it is masked, and the place in `rules.names` of each N."""
    grams = [(gram, place) for place, name in enumerate(rules.names) if (gram := parse_gram(name))]
    plain = dict(sorted((gram.n, place) for gram, place in grams if not gram.masked))
    masked = [(True, {gram.n: place}) for gram, place in grams if gram.masked]
    return [(False, plain), *masked] if plain else masked


def build_grams(
    layout: Layout, masked: bool, places: dict[int, int]
) -> tuple[GramSearch, dict[int, Array]]:
    """The search, and for each rule's place the items that it could match."""
    bank, n = layout.bank, min(places)
    chosen, owners, left = _strings(layout, n)
    edges, ids = pairs(layout.words.edges)[chosen], bank.ids
    counts = left >= n
    if masked:
        ids = frozen(np.where(layout.classes == NUMBER, np.int32(NUMBER_ID), ids))
        numbers = ids[chosen] == NUMBER_ID
        edges[numbers] = ZERO
        before = np.r_[0, np.cumsum(numbers)]
        counts[: 1 - n] &= 2 * (before[n:] - before[:-n]) <= n
    sums = summed(layout.words.text, edges.view(np.uint32), bank.pieces).sums

    anchor = min(_LONGEST_ANCHOR, (2 * n + 2) // 3)
    anchors = build_filter(run_hashes(sums, np.flatnonzero(left >= anchor), anchor))
    holders = build_postings(run_hashes(sums, np.flatnonzero(counts), n), owners[counts])
    lengths = _sizes(bank)[layout.question] + _sizes(bank)[layout.ending]
    sizes, rules = (frozen(np.array(list(each))) for each in (places, places.values()))
    search = GramSearch(
        int(masked), sizes, rules, ids, int(lengths.max()), anchor, n - anchor + 1, anchors, holders
    )
    return search, {
        place: owners[counts] if masked else layout.item[lengths >= size]
        for size, place in places.items()
    }


def _sizes(bank: Bank) -> Array:
    return np.diff(bank.pieces)


def _strings(layout: Layout, n: int) -> tuple[Array, Array, Array]:
    """The strings of n words or more, end to end. Of an item's later strings, only the end of the
    question is taken, since the first string has the rest.

    For each word: its place in the bank, its item, and the words from it to its string's end.
    """
    pieces, sizes = layout.bank.pieces, _sizes(layout.bank)
    asked = sizes[layout.question]
    asked = np.where(layout.ending == layout.question + 1, asked, np.minimum(asked, n - 1))
    lengths = asked + sizes[layout.ending]
    kept = lengths >= n
    starts = np.c_[pieces[layout.question + 1] - asked, pieces[layout.ending]][kept]
    spans, lengths = np.c_[asked, sizes[layout.ending]][kept], lengths[kept]
    limits.check_index_size(int(lengths.sum()), limits.MAX_ITEM_WORDS, "words")
    owners = np.repeat(layout.item[kept].astype(np.int32), lengths)
    left = np.repeat(np.cumsum(lengths, dtype=np.int32), lengths)
    left -= np.arange(len(left), dtype=np.int32)
    return spread_out(starts.ravel(), spans.ravel()), owners, left
