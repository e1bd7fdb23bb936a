"""The tables of the N-gram rules, built with a few passes of NumPy over the items' words.

All plain rules share one search, for their smallest N. A masked rule has a search of its own.
"""

from typing import NamedTuple

import numpy as np

from decontam._rules import Rules, parse_gram
from decontam._scan import limits
from decontam._scan.bank import ItemStrings, spread_out
from decontam._scan.lookup import Filter, Postings, build_filter, build_postings
from decontam._words.fold import ZERO_END
from decontam._words.native import Array, frozen
from decontam._words.split import NUMBER, run_hashes, summed

_LONGEST_ANCHOR = 8


class GramSearch(NamedTuple):
    masked: int
    sizes: Array  # the N of each rule, rising
    rules: Array  # and its place in `Rules.names`
    longest: int  # the most words in any string
    # An anchor is a run of `anchor` words. A document is tested for one at every `stride` words,
    # which is often enough that each window of sizes[0] words contains a tested run.
    anchor: int
    stride: int
    anchors: Filter
    windows: Filter  # the runs of sizes[0] words
    holders: Postings  # from a window to the items that hold it


def group_rules(rules: Rules) -> list[tuple[bool, dict[int, int]]]:
    """For each search: whether it is masked, and the place in `rules.names` of each N."""
    grams = [(gram, place) for place, name in enumerate(rules.names) if (gram := parse_gram(name))]
    plain = dict(sorted((gram.n, place) for gram, place in grams if not gram.masked))
    masked = [(True, {gram.n: place}) for gram, place in grams if gram.masked]
    return [(False, plain), *masked] if plain else masked


def build_grams(
    strings: ItemStrings, masked: bool, places: dict[int, int]
) -> tuple[GramSearch, dict[int, Array]]:
    """The search, and for each rule the items that it could match without JSON's escapes."""
    n = min(places)
    anchor = min(_LONGEST_ANCHOR, (n + 3) // 2)
    sums, owners, in_json, left, counts = _words_in_turn(strings, n, masked)
    anchors = build_filter(run_hashes(sums, np.flatnonzero(left >= anchor), anchor))
    windows = run_hashes(sums, np.flatnonzero(counts), n)
    del sums, left  # the next step is the peak of the build's memory

    sizes = np.diff(strings.bank.pieces)
    lengths = sizes[strings.question] + sizes[strings.ending]
    search = GramSearch(
        masked=int(masked),
        sizes=frozen(np.array([*places])),
        rules=frozen(np.array([*places.values()])),
        longest=int(lengths.max()),
        anchor=anchor,
        stride=n - anchor + 1,
        anchors=anchors,
        windows=build_filter(windows),
        holders=build_postings(windows, owners[counts]),
    )
    return search, {
        place: owners[counts & ~in_json]
        if masked
        else strings.item[(lengths >= size) & ~strings.in_json]
        for size, place in places.items()
    }


def _words_in_turn(strings: ItemStrings, n: int, masked: bool) -> tuple[Array, ...]:
    """Five arrays over the words of the strings that are long enough.

    They give a word's running hash, its item, whether its string has JSON's escapes, how many
    words are left in that string, and whether a window that the rule accepts starts at the word.
    """
    chosen, string, left = _long_strings(strings, n)
    ends, counts = strings.words.ends[chosen], left >= n
    if masked:
        numbers = strings.classes[chosen] == NUMBER
        ends[numbers] = ZERO_END
        before = np.r_[0, np.cumsum(numbers)]
        counts[: 1 - n] &= 2 * (before[n:] - before[:-n]) <= n
    del chosen
    sums = summed(strings.words.text, ends, strings.words.bounds).sums
    return sums, strings.item.astype(np.int32)[string], strings.in_json[string], left, counts


def _long_strings(strings: ItemStrings, n: int) -> tuple[Array, Array, Array]:
    """The words of the strings of n words or more, end to end.

    A form's strings share their question, so only the first takes all of it, and the others its
    last n - 1 words. Gives each word's place in the bank, its string, and the words left in that.
    """
    pieces, sizes = strings.bank.pieces, np.diff(strings.bank.pieces)
    asked = sizes[strings.question]
    asked = np.where(strings.ending == strings.question + 1, asked, np.minimum(asked, n - 1))
    lengths = asked + sizes[strings.ending]
    kept = lengths >= n
    starts = np.c_[pieces[strings.question + 1] - asked, pieces[strings.ending]][kept]
    spans, lengths = np.c_[asked, sizes[strings.ending]][kept], lengths[kept]
    limits.check_index_size(int(lengths.sum()), limits.MAX_ITEM_WORDS, "words")
    string = np.repeat(np.flatnonzero(kept).astype(np.int32), lengths)
    left = np.repeat(np.cumsum(lengths, dtype=np.int32), lengths)
    left -= np.arange(len(left), dtype=np.int32)
    return spread_out(starts.ravel(), spans.ravel()), string, left
