"""Find the N-gram rules' matches in a batch of words.

A window is a run of N words, and an anchor is a shorter run inside it. Testing only every few
words for an item's anchor rules out nearly all text. The windows that remain go into an automaton,
and each item that may hold one of them is walked through it once. So a document costs its length
plus the length of the items that it hits.
"""

from typing import NamedTuple

import numpy as np

from decontam._scan.automaton import (
    END,
    LENGTH,
    LINK,
    ROOT,
    Automaton,
    clear,
    extend,
    follow,
    new_automaton,
)
from decontam._scan.bank import NUMBER_ID, UNKNOWN, Bank, word_id
from decontam._scan.grams_build import GramSearch
from decontam._scan.lookup import VALUE, Filter, fetch_ahead, look_up, may_hold, sift
from decontam._scan.result import NO_MATCHES, collect, record
from decontam._words.bits import prefetch
from decontam._words.native import Array, i64, inlined, kernel
from decontam._words.split import Words, run_hash


class _Scratch(NamedTuple):
    automaton: Automaton
    proposed: Array  # the items that may hold one of this document's windows
    is_proposed: Array  # for each item
    runs: Array  # for each word of a string, the length of the longest match that ends there
    numbers: Array  # for each word of a string, how many of the words before it are numbers
    coverage: Array  # for each rule
    asked: Array  # for each rule, what `_covered` gave for the question alone


def match_grams(search: GramSearch, bank: Bank, words: Words, room: int) -> Array:
    """A masked search needs masked `words`. Raises if it finds more than `room` matches."""
    n = int(search.sizes[0])
    anchors = sift(search.anchors, words.sums, search.anchor, search.stride)
    starts = np.empty(len(anchors) * search.stride, np.int32)
    starts = starts[: _find_starts(search.windows, words, n, search.stride, anchors, starts)]
    windows = look_up(search.holders, words.sums, starts, n)
    if not len(windows):
        return NO_MATCHES
    del anchors, starts

    most = int(np.minimum(np.diff(windows[:, 0]), n + 1).sum()) + n + 1
    scratch = _Scratch(
        new_automaton(most, bank.vocabulary.multiplier),
        np.empty(len(bank.forms), np.int32),
        np.zeros(len(bank.forms), np.bool_),
        np.empty(search.longest, np.int64),
        np.zeros(search.longest + 1, np.int64),
        np.empty(len(search.sizes)),
        np.empty((len(search.sizes), 2), np.int64),
    )
    return collect(lambda *more: _match(search, bank, words, windows, scratch, *more), room)


@kernel
def _find_starts(
    windows: Filter, words: Words, n: int, stride: int, anchors: Array, starts: Array
) -> int:
    """Of the windows that contain one of the anchors, list those that some item may hold."""
    count = document = 0
    for place in range(len(anchors)):
        later = anchors[min(place + 4, len(anchors) - 1)]
        for start in range(max(later - stride + 1, 0), min(later + 1, len(words.sums) - n)):
            fetch_ahead(windows, run_hash(words.sums, start, n))
        for start in range(max(anchors[place] - stride + 1, 0), anchors[place] + 1):
            while words.bounds[document + 1] <= start:
                document += 1
            inside = start + n <= words.bounds[document + 1]
            if inside and may_hold(windows, run_hash(words.sums, start, n)):
                starts[count] = start
                count += 1
    return count


@kernel
def _match(
    search: GramSearch,
    bank: Bank,
    words: Words,
    windows: Array,
    scratch: _Scratch,
    matches: Array,
    most: int,
) -> int:
    n = search.sizes[0]
    count = document = first = 0
    while first < len(windows) and count <= most:
        while words.bounds[document + 1] <= windows[first, 0]:
            document += 1
        last, size = first + 1, n + 1
        while last < len(windows) and windows[last, 0] < words.bounds[document + 1]:
            size += min(windows[last, 0] - windows[last - 1, 0], n + 1)
            last += 1
        clear(scratch.automaton, size)
        for place in range(_read(search, bank, words, windows[first:last], scratch)):
            item = i64(scratch.proposed[place])
            scratch.is_proposed[item] = False
            word, length = _measure(search, bank, item, scratch)
            for rule in range(len(search.sizes)):
                if length >= search.sizes[rule]:
                    where = document, item, search.rules[rule]
                    record(matches, count, where, word, length, scratch.coverage[rule])
                    count += 1
        first = last
    return count


@inlined
def _read(search: GramSearch, bank: Bank, words: Words, windows: Array, scratch: _Scratch) -> int:
    """Put one document's windows into the automaton. Returns how many items may hold one."""
    n, states = search.sizes[0], scratch.automaton.states
    state, count, done = ROOT, 0, 0
    for window in range(len(windows)):
        start = i64(windows[window, 0])
        prefetch(search.holders.entries, windows[min(window + 4, len(windows) - 1), 1])
        # A gap between windows is read as one unknown word, which no item can match.
        for word in range(max(done, start - 1), start + n):
            found = word_id(bank.vocabulary, words.text, words.ends, word)
            state = extend(scratch.automaton, state, found if word >= start else UNKNOWN, word + 1)
        done = start + n
        if states[states[state, LINK], LENGTH] >= n:
            continue  # The document has had these n words before.
        for entry in range(windows[window, 1], windows[window, 2]):
            item = search.holders.entries[entry] & VALUE
            if not scratch.is_proposed[item]:
                scratch.is_proposed[item], scratch.proposed[count] = True, item
                count += 1
    return count


@inlined
def _measure(search: GramSearch, bank: Bank, item: int, scratch: _Scratch) -> tuple[int, int]:
    """The first word and length of an item's longest match. Also sets `scratch.coverage`."""
    for rule in range(len(search.sizes)):
        scratch.coverage[rule] = 0.0
    best_end = best = 0
    for form in range(bank.forms[item], bank.forms[item + 1]):
        end, length = _measure_form(search, bank, form, scratch)
        if length > best or (length == best and end < best_end):
            best_end, best = end, length
    return best_end - best, best


@inlined
def _measure_form(search: GramSearch, bank: Bank, form: int, scratch: _Scratch) -> tuple[int, int]:
    """The end and length of a form's longest match. `scratch.coverage` keeps the best so far."""
    n, runs, numbers, asked = search.sizes[0], scratch.runs, scratch.numbers, scratch.asked
    for rule in range(len(search.sizes)):
        asked[rule, 0], asked[rule, 1] = 0, -1
    best_end = best = 0
    after_question = ROOT, 0, 0
    for piece in range(bank.questions[form], bank.questions[form + 1]):
        state, length, size = after_question
        for at in range(bank.pieces[piece], bank.pieces[piece + 1]):
            word, most = i64(bank.ids[at]), size + 1
            if search.masked:
                word = NUMBER_ID if bank.numbers[word] else word
                numbers[size + 1] = numbers[size] + (word == NUMBER_ID)
                if size + 1 >= n and 2 * (numbers[size + 1] - numbers[size + 1 - n]) > n:
                    most = n - 1
            state, length = follow(scratch.automaton, state, length, word, most)
            runs[size] = length
            size += 1
            end = scratch.automaton.states[state, END]
            if length > best or (length == best and end < best_end):
                best_end, best = end, length
        for rule in range(len(search.sizes)):
            so_far = asked[rule, 0], asked[rule, 1]
            covered, last = _covered(runs, after_question[2], size, search.sizes[rule], so_far)
            if piece == bank.questions[form]:
                asked[rule, 0], asked[rule, 1] = covered, last
            else:
                scratch.coverage[rule] = max(scratch.coverage[rule], covered / max(size, 1))
        if piece == bank.questions[form]:
            after_question = state, length, size
    return best_end, best


@inlined
def _covered(
    runs: Array, start: int, stop: int, n: int, so_far: tuple[int, int]
) -> tuple[int, int]:
    """How many words lie in matches of n words or more, and the place of the last such word."""
    covered, last = so_far
    for word in range(start, stop):
        if runs[word] >= n:
            covered += min(runs[word], word - last)
            last = word
    return covered, last
