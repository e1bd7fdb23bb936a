"""The tables of the `short` rule.

A pattern is a question with the answer that must stand near it, or with none if it is long enough.
All of a question's choices in a row are one more answer to it. Items that ask the same thing
share a pattern.
"""

from string import ascii_uppercase
from typing import NamedTuple

import numpy as np

from decontam._arrays import slices, spread_out, to_ints
from decontam._rules import SHORT_ALONE, SHORT_BEFORE, SHORT_REACH, SHORT_TOGETHER, Rules
from decontam._scan.bank import BARE, LETTERED, NUMBERED, ItemStrings
from decontam._scan.lookup import VALUE, Filter, Postings, build_filter, build_postings
from decontam._words.hashes import NUMBER, run_hashes
from decontam._words.native import Array, Bits, Frozen, Int32s, Int64s, frozen, inlined, u32

# If a question and its answer are long enough together, one of them has at least this many words.
TRIGGER = (SHORT_TOGETHER + 1) // 2
LONGEST_CUE = 6
_SPARSE = 0.05  # the share of bits that are set, in the filters that every word meets
_CUE_PLACES = 6  # a cue is chosen among this many first places of a question or an answer
_LAST_WORDS = _CUE_PLACES + LONGEST_CUE - 1  # among which a long answer has a second cue
AHEAD = _LAST_WORDS + SHORT_BEFORE  # how far after its cue a question may start


class Patterns(NamedTuple):
    rule: int  # its place in `Rules.names`
    reach: int  # how far before its cue a question may start
    cues: Filter  # a pattern's cue is a rare run of its words
    openings: Filter  # each question's first word, first two words, and so on
    answer_sizes: Postings  # from a question
    numbers: Postings  # from `pattern_key` to the pattern
    # Pattern p has its question from bounds[2p], and its answer from bounds[2p + 1].
    bounds: Frozen[Int64s]
    ids: Frozen[Int32s]
    signs: Frozen[Int32s]  # that must stand before each word, or 0 if any will do


class ShortSearch(NamedTuple):
    triggers: Filter  # the cues' first words
    patterns: Patterns
    has_signs: Array  # for each pattern
    item_bounds: Array  # pattern p is that of items[item_bounds[p]:item_bounds[p + 1]]
    items: Array


@inlined
def pattern_key(question: Bits, answer: Bits) -> Bits:
    return u32(question * u32(0x9E3779B1) ^ answer)


def build_short(strings: ItemStrings, rules: Rules) -> tuple[ShortSearch, Array]:
    """The search, and the pieces that it could match."""
    single, alone, listed = _applying(strings, rules.short_below)
    string, pieces, firsts = _pieces(strings, single, alone, listed)
    words = strings.reading.words
    sizes = np.diff(words.bounds)[pieces]
    places, edges = spread_out(words.bounds[pieces], sizes), np.r_[0, np.cumsum(sizes)]
    starts = edges[firsts]
    bounds = np.r_[np.c_[starts[:-1], edges[firsts[:-1] + 1]].ravel(), edges[-1]]
    ids, hashes = strings.ids[places], words.hashes[places]
    signed = strings.bank.signs[strings.bank.signs.searchsorted(places << 32)]
    signs = np.where(signed >> 32 == places, signed & VALUE, 0).astype(np.int32)
    signs[edges[:-1][sizes > 0]] = 0
    # Signs count in a pattern that is all numbers. But any sign may part two choices of a listing.
    is_worded = np.logical_or.reduceat(strings.classes[places] != NUMBER, starts[:-1])
    is_listing = np.arange(len(string)) >= len(single)
    signs[np.c_[is_worded, is_worded | is_listing].ravel().repeat(np.diff(bounds))] = 0

    spelled = np.c_[ids, signs]
    spelled[starts[:-1], 1] = np.diff(bounds)[::2]
    same = to_ints(slices(spelled.view(np.uint8).ravel(), 8 * starts).dictionary_encode().indices)
    chosen = np.unique(same, return_index=True)[1]  # the first of equal patterns stands for all
    order = np.argsort(chosen[same], kind="stable")

    question, answer, end = (bounds[2 * chosen + step] for step in range(3))
    question_size, answer_size = answer - question, end - answer
    asked, answered = (
        run_hashes(hashes, question, question_size),
        run_hashes(hashes, answer, answer_size),
    )
    opening_sizes = spread_out(np.ones_like(question), question_size)
    # A cue lies in the longer side. An answer has one at each end, as it may come first or last.
    longer = answer_size > question_size
    start, size = np.where(longer, answer, question), np.where(longer, answer_size, question_size)
    skipped = np.maximum(size - _LAST_WORDS, 0) * longer
    counts = np.bincount(strings.ids)[ids]
    cue, cue_size = _cues(counts, np.r_[start, start + skipped], np.r_[size, size - skipped])
    patterns = Patterns(
        rules.names.index("short"),
        int(question_size.max(initial=0)) + SHORT_REACH + _CUE_PLACES,
        build_filter(run_hashes(hashes, cue, cue_size), _SPARSE),
        build_filter(run_hashes(hashes, np.repeat(question, question_size), opening_sizes)),
        build_postings(asked, answer_size),
        build_postings(pattern_key(asked, answered), chosen),
        *map(frozen, (bounds, ids, signs)),
    )
    search = ShortSearch(
        build_filter(run_hashes(hashes, cue, np.full_like(cue, TRIGGER)), _SPARSE),
        patterns,
        frozen(np.maximum.reduceat(signs, starts[:-1])),
        frozen(chosen[same[order]].searchsorted(np.arange(len(starts)))),
        frozen(strings.item[string[order]]),
    )
    return search, np.where(alone, strings.question[single], strings.ending[single])


def longest_match(search: ShortSearch) -> int:
    """In words, with those that may lie between a question and its answer."""
    return int(np.diff(search.patterns.bounds[::2]).max(initial=0)) + SHORT_REACH


def _applying(strings: ItemStrings, below: int) -> tuple[Array, Array, Array]:
    """The strings that are a pattern, whether the question alone is that, and the first string of
    each question whose listings of choices are patterns too.
    """
    question, ending, weights = strings.question, strings.ending, strings.weights
    size, asked = np.diff(strings.bank.pieces)[question], weights[question]
    alone = asked >= np.where(strings.solved, SHORT_TOGETHER, SHORT_ALONE)
    is_short, is_first = (size > 0) & (size < below), ending == question + 1

    def is_enough(answered: Array) -> Array:
        return np.asarray(~alone & (answered > 0) & (asked + answered >= SHORT_TOGETHER))

    single = is_short & (alone & is_first | strings.right & is_enough(weights[ending]))
    # Only a listing's choices count towards its length, since any text may have the labels A to D.
    before = np.r_[0, np.cumsum(weights)]
    choices = before[question + 1 + strings.endings] - before[question + 1]
    listed = is_short & is_first & (strings.endings > 1) & is_enough(choices)
    return np.flatnonzero(single), alone[single], np.flatnonzero(listed)


def _pieces(
    strings: ItemStrings, single: Array, alone: Array, listed: Array
) -> tuple[Array, Array, Array]:
    """Each pattern's string, the patterns' pieces, and where each pattern starts among those.

    The choices are listed bare, numbered and lettered. The question takes the first label's place,
    since anything may stand between it and its answer.
    """
    spans = zip(strings.ending[listed].tolist(), strings.endings[listed].tolist(), strict=True)
    shown = np.array([_shown(strings.texts[at : at + size]) for at, size in spans], np.int64)
    few = shown <= len(ascii_uppercase)
    groups = single, listed, listed, listed[few]
    layout = np.repeat([BARE, BARE, NUMBERED, LETTERED], [*map(len, groups)])
    string, counts = np.concatenate(groups), np.r_[np.ones_like(single), shown, shown, shown[few]]
    own, choice = string.repeat(counts), spread_out(np.zeros_like(counts), counts)
    label = np.where(choice, strings.labels[layout.repeat(counts), choice], strings.question[own])
    answer = strings.ending[own] + choice
    answer[np.flatnonzero(alone)] = strings.labels[BARE, 0]
    return string, np.c_[label, answer].ravel(), np.r_[0, 2 * np.cumsum(counts)]


def _shown(choices: list[str]) -> int:
    """Empty choices at the end are left out, because they only fill a table's unused columns."""
    while len(choices) > 1 and not choices[-1].strip():
        choices.pop()
    return len(choices)


def _cues(counts: Array, start: Array, size: Array) -> tuple[Array, Array]:
    """The place and size of each run's cue: the part that starts with its rarest words.

    `counts` says how often the items have each word. What is rare there is rare in text too.
    """
    cue_size = np.minimum(size, LONGEST_CUE)
    shifts = np.minimum(np.arange(_CUE_PLACES), (size - cue_size)[:, None])
    rarity = np.ones(shifts.shape)
    for word in range(TRIGGER):
        rarity *= counts[start[:, None] + shifts + word]
    return start + rarity.argmin(axis=1), cue_size
