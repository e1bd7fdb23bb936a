"""The tables of the `short` rule.

A pattern is a question with the answer that must follow it, or with none if it is long enough.
All of a question's choices in a row are one more answer to it. Items that ask the same thing
share a pattern.
"""

from typing import NamedTuple

import numpy as np

from decontam._rules import SHORT_ALONE, SHORT_CHARACTER, SHORT_REACH, SHORT_TOGETHER, Rules
from decontam._scan.bank import ItemStrings, spread_out
from decontam._scan.lookup import Filter, Postings, build_filter, build_postings
from decontam._words.native import Array, frozen
from decontam._words.split import CHARACTER, ODD, run_hashes

# If a question and its answer are long enough together, one of them has at least this many words.
TRIGGER = (SHORT_TOGETHER + 1) // 2
LONGEST_CUE = 6
_SPARSE = 64  # bits a key, in the filters that every word meets
_CUE_PLACES = 6  # a cue is chosen among this many first places of a question or an answer


class ShortSearch(NamedTuple):
    rule: int  # its place in `Rules.names`
    # A pattern's cue is a rare run of its words, and its trigger is the cue's first words.
    triggers: Filter
    cues: Filter
    reach: int  # how far before its cue a question may start
    openings: Filter  # each question's first word, first two words, and so on
    answer_sizes: Postings  # from a question
    patterns: Postings  # from a question and an answer
    # For each pattern: the places in the bank and the sizes of its question and its answer.
    question: Array
    question_size: Array
    answer: Array
    answer_size: Array
    item_bounds: Array  # pattern p is that of items[item_bounds[p]:item_bounds[p + 1]]
    items: Array


def build_short(strings: ItemStrings, rules: Rules) -> tuple[ShortSearch, Array]:
    """The search, and the items that it could match without JSON's escapes."""
    spans, owners, in_json = _spans(strings, rules.short_below)
    ids = strings.bank.ids
    numbers: dict[tuple[bytes, bytes], int] = {}
    pattern = np.array(
        [
            numbers.setdefault((ids[q : q + m].tobytes(), ids[a : a + n].tobytes()), len(numbers))
            for q, m, a, n in spans.tolist()
        ],
        np.int64,
    )
    order = np.argsort(pattern, kind="stable")
    item_bounds = np.searchsorted(pattern[order], np.arange(len(numbers) + 1))
    question, question_size, answer, answer_size = map(frozen, spans[order[item_bounds[:-1]]].T)

    sums = strings.words.sums
    asked = run_hashes(sums, question, question_size)
    opening_sizes = spread_out(np.ones_like(question), question_size)
    longer = answer_size > question_size
    side = np.where(longer, answer, question), np.where(longer, answer_size, question_size)
    cue, cue_size = _cues(ids, *side)
    search = ShortSearch(
        rules.names.index("short"),
        build_filter(run_hashes(sums, cue, TRIGGER), _SPARSE),
        build_filter(run_hashes(sums, cue, cue_size), _SPARSE),
        int(question_size.max(initial=0)) + SHORT_REACH + _CUE_PLACES,
        build_filter(run_hashes(sums, np.repeat(question, question_size), opening_sizes)),
        build_postings(asked, answer_size),
        build_postings(asked * ODD ^ run_hashes(sums, answer, answer_size), np.arange(len(asked))),
        question,
        question_size,
        answer,
        answer_size,
        frozen(item_bounds),
        frozen(owners[order]),
    )
    return search, owners[~in_json]


def _spans(strings: ItemStrings, below: int) -> tuple[Array, Array, Array]:
    """For each string and listing that the rule applies to: where its question and answer lie in
    the bank and their sizes, its item, and whether it has JSON's escapes.
    """
    bank, form = strings.bank, strings.listed_form
    sizes, weights = np.diff(bank.pieces), _weights(strings)
    question = np.r_[strings.question, bank.questions[form]]
    ending = np.r_[strings.ending, strings.listing]
    item = np.r_[strings.item, bank.forms.searchsorted(form, "right") - 1]
    right = np.r_[strings.right, np.ones(len(form), np.bool_)]
    # Only a listing's choices count towards its length, since any text may have the labels A to D.
    before = np.r_[0, np.cumsum(weights)]
    listed = before[bank.questions[form + 1]] - before[bank.questions[form] + 1]
    answered = np.r_[weights[strings.ending], listed]

    alone = weights[question] >= SHORT_ALONE
    together = (answered > 0) & (weights[question] + answered >= SHORT_TOGETHER)
    applies = (sizes[question] > 0) & (sizes[question] < below)
    applies &= np.where(alone, ending == question + 1, together & right)
    starts = bank.pieces
    spans = np.c_[starts[question], sizes[question], starts[ending], sizes[ending] * ~alone]
    return spans[applies], item[applies], (strings.original[question] != question)[applies]


def _weights(strings: ItemStrings) -> Array:
    """Each piece's length for the rule's limits. JSON's escapes do not make a piece longer."""
    pieces = strings.bank.pieces[: len(strings.original) + 1]
    characters = np.diff(np.searchsorted(np.flatnonzero(strings.classes == CHARACTER), pieces))
    weights = np.diff(pieces) - (1 - SHORT_CHARACTER) * characters
    return np.asarray(np.minimum(weights, weights[strings.original]))


def _cues(ids: Array, start: Array, size: Array) -> tuple[Array, Array]:
    """The place and size of each run's cue: the part that starts with its rarest words.

    Rarity is counted in the items, since words that they seldom have are rare in text too.
    """
    cue_size = np.minimum(size, LONGEST_CUE)
    shifts = np.minimum(np.arange(_CUE_PLACES), (size - cue_size)[:, None])
    counts = np.bincount(ids).astype(np.float64)
    triggers = ids[(start[:, None] + shifts)[:, :, None] + np.arange(TRIGGER)]
    return start + counts[triggers].prod(axis=2).argmin(axis=1), cue_size
