"""The tables of the `short` rule.

A pattern is a question with the answer that must stand near it, or with none if it is long enough.
All of a question's choices in a row are one more answer to it. Items that ask the same thing
share a pattern.
"""

from typing import NamedTuple

import numpy as np

from decontam._arrays import spread_out
from decontam._rules import SHORT_ALONE, SHORT_BEFORE, SHORT_REACH, SHORT_TOGETHER, Rules
from decontam._scan.bank import ItemStrings
from decontam._scan.lookup import Filter, Postings, build_filter, build_postings
from decontam._words.native import (
    Array,
    Bytes,
    Frozen,
    Int64s,
    frozen,
)
from decontam._words.split import NUMBER, ODD, run_hashes

# If a question and its answer are long enough together, one of them has at least this many words.
TRIGGER = (SHORT_TOGETHER + 1) // 2
LONGEST_CUE = 6
_SPARSE = 64  # bits a key, in the filters that every word meets
_CUE_PLACES = 6  # a cue is chosen among this many first places of a question or an answer
_LAST_WORDS = _CUE_PLACES + LONGEST_CUE - 1  # among which a long answer has a second cue
AHEAD = _LAST_WORDS + SHORT_BEFORE  # how far after its cue a question may start


class Patterns(NamedTuple):
    rule: int  # its place in `Rules.names`
    reach: int  # how far before its cue a question may start
    openings: Filter  # each question's first word, first two words, and so on
    answer_sizes: Postings  # from a question
    numbers: Postings  # from a question and an answer to the pattern
    # Four for each pattern: the place in the bank and the size of its question, then of its answer.
    spans: Frozen[Int64s]
    is_numeric: Frozen[Bytes]  # whether it is all numbers, so that its signs must agree


class ShortSearch(NamedTuple):
    # A pattern's cue is a rare run of its words, and its trigger is the cue's first words.
    triggers: Filter
    cues: Filter
    patterns: Patterns
    item_bounds: Array  # pattern p is that of items[item_bounds[p]:item_bounds[p + 1]]
    items: Array


def build_short(strings: ItemStrings, rules: Rules) -> tuple[ShortSearch, Array]:
    """The search, and the pieces that it could match."""
    spans, owners, matchable = _spans(strings, rules.short_below)
    ids, signs = strings.bank.ids, strings.bank.signs
    before = np.flatnonzero(strings.classes == NUMBER).searchsorted  # how many numbers
    starts, sizes = spans[:, ::2], spans[:, 1::2]
    is_numeric = (before(starts + sizes) - before(starts) == sizes).all(axis=1)
    numbers: dict[tuple[bytes, ...], int] = {}
    keys = (
        (ids[q : q + m].tobytes(), ids[a : a + n].tobytes())
        + ((signs[q + 1 : q + m].tobytes(), signs[a + 1 : a + n].tobytes()) if numeric else ())
        for (q, m, a, n), numeric in zip(spans.tolist(), is_numeric.tolist(), strict=True)
    )
    pattern = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
    order = np.argsort(pattern, kind="stable")
    item_bounds = np.searchsorted(pattern[order], np.arange(len(numbers) + 1))
    chosen = order[item_bounds[:-1]]
    question, question_size, answer, answer_size = spans[chosen].T

    sums = strings.reading.words.sums
    asked = run_hashes(sums, question, question_size)
    opening_sizes = spread_out(np.ones_like(question), question_size)
    patterns = Patterns(
        rules.names.index("short"),
        int(question_size.max(initial=0)) + SHORT_REACH + _CUE_PLACES,
        build_filter(run_hashes(sums, np.repeat(question, question_size), opening_sizes)),
        build_postings(asked, answer_size),
        build_postings(asked * ODD ^ run_hashes(sums, answer, answer_size), np.arange(len(asked))),
        frozen(spans[chosen].ravel()),
        frozen(is_numeric[chosen].view(np.uint8)),
    )
    # A cue lies in the longer side. An answer has one at each end, as it may come first or last.
    longer = answer_size > question_size
    start, size = np.where(longer, answer, question), np.where(longer, answer_size, question_size)
    skipped = np.maximum(size - _LAST_WORDS, 0) * longer
    cue, cue_size = _cues(ids, np.r_[start, start + skipped], np.r_[size, size - skipped])
    search = ShortSearch(
        build_filter(run_hashes(sums, cue, TRIGGER), _SPARSE),
        build_filter(run_hashes(sums, cue, cue_size), _SPARSE),
        patterns,
        frozen(item_bounds),
        frozen(owners[order]),
    )
    return search, matchable


def _spans(strings: ItemStrings, below: int) -> tuple[Array, Array, Array]:
    """For each string and listing that the rule applies to: where its question and answer lie in
    the bank and their sizes, its item, and the piece that it finds.
    """
    bank, form, weights = strings.bank, strings.listed_form, strings.weights
    sizes = np.diff(bank.pieces)
    question = np.r_[strings.question, bank.questions[form]]
    ending: Array = np.r_[strings.ending, strings.listing]
    item = np.r_[strings.item, bank.forms.searchsorted(form, "right") - 1]
    right = np.r_[strings.right, np.ones(len(form), np.bool_)]
    solved = np.r_[strings.solved, np.zeros(len(form), np.bool_)]
    # Only a listing's choices count towards its length, since any text may have the labels A to D.
    before = np.r_[0, np.cumsum(weights)]
    listed = before[bank.questions[form + 1]] - before[bank.questions[form] + 1]
    answered = np.r_[weights[strings.ending], listed]

    alone = weights[question] >= np.where(solved, SHORT_TOGETHER, SHORT_ALONE)
    together = (answered > 0) & (weights[question] + answered >= SHORT_TOGETHER)
    applies = (sizes[question] > 0) & (sizes[question] < below)
    applies &= np.where(alone, ending == question + 1, together & right)
    starts = bank.pieces
    spans = np.c_[starts[question], sizes[question], starts[ending], sizes[ending] * ~alone]
    found: Array = np.where(alone, question, ending)
    return spans[applies], item[applies], found[applies]


def _cues(ids: Array, start: Array, size: Array) -> tuple[Array, Array]:
    """The place and size of each run's cue: the part that starts with its rarest words.

    Rarity is counted in the items, since words that they seldom have are rare in text too.
    """
    cue_size = np.minimum(size, LONGEST_CUE)
    shifts = np.minimum(np.arange(_CUE_PLACES), (size - cue_size)[:, None])
    counts = np.bincount(ids).astype(np.float64)
    triggers = ids[(start[:, None] + shifts)[:, :, None] + np.arange(TRIGGER)]
    return start + counts[triggers].prod(axis=2).argmin(axis=1), cue_size
