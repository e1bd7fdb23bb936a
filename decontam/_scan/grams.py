"""Find the N-gram rules' matches in a batch of words.

Anchors rule out nearly all text at a cost of one filter test for several words. What is left
goes into an automaton, and each item that it proposes is walked through that once. So a document
costs its length plus the length of the items that it hits.
"""

from typing import NamedTuple

import numpy as np

from decontam._scan import limits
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
from decontam._scan.bank import Bank
from decontam._scan.grams_build import GramSearch
from decontam._scan.lookup import Postings, entries_of, sift
from decontam._scan.matches import MATCH, record
from decontam._scan.vocabulary import NUMBER_ID, UNKNOWN, word_id
from decontam._words.native import Array, inlined, kernel
from decontam._words.split import Words, run_hash


class _Scratch(NamedTuple):
    proposed: Array  # items, for this document
    is_proposed: Array  # for each item
    # For each word of a string: the longest matched run that ends there, and the numbers before it.
    runs: Array
    numbers: Array
    coverage: Array  # for each rule


def match_grams(search: GramSearch, bank: Bank, words: Words, room: int) -> Array:
    """The matches, unless there are more than `room`. `words` are masked if the search is."""
    n = int(search.sizes[0])
    anchors = sift(search.anchors, words.sums, search.anchor, search.stride)
    starts = np.empty(len(anchors) * search.stride, np.int64)
    starts = starts[: _find_starts(search.holders, words, n, search.stride, anchors, starts)]
    if not len(starts):
        return np.empty(0, MATCH)

    most = int(np.minimum(starts[1:] - starts[:-1], n + 1).sum()) + n + 1
    automaton = new_automaton(most, bank.vocabulary.multiplier)
    items, longest = len(bank.questions), search.longest + 1
    scratch = _Scratch(
        np.empty(items, np.int32),
        np.zeros(items, np.bool_),
        np.empty(longest, np.int64),
        np.zeros(longest, np.int64),
        np.empty(len(search.sizes)),
    )
    matches = np.empty(min(room, 1 << 18), MATCH)
    while (count := _match(search, bank, words, starts, automaton, scratch, matches, room)) > len(
        matches
    ):
        limits.check_hit_count(limits.MAX_HITS - room + count)
        matches = np.empty(count, MATCH)
    return matches[:count]


@kernel
def _find_starts(
    holders: Postings, words: Words, n: int, stride: int, anchors: Array, starts: Array
) -> int:
    """Where, near the anchors, a run of n words starts that some item may hold."""
    count = document = 0
    for place in range(len(anchors)):
        for start in range(max(anchors[place] - stride + 1, 0), anchors[place] + 1):
            while words.bounds[document + 1] <= start:
                document += 1
            if start + n <= words.bounds[document + 1]:
                first, last = entries_of(holders, run_hash(words.sums, start, n))
                starts[count] = start
                count += first < last
    return count


@kernel
def _match(
    search: GramSearch,
    bank: Bank,
    words: Words,
    starts: Array,
    automaton: Automaton,
    scratch: _Scratch,
    matches: Array,
    room: int,
) -> int:
    n = search.sizes[0]
    count = document = first = 0
    while first < len(starts) and count <= room:
        while words.bounds[document + 1] <= starts[first]:
            document += 1
        last, size = first + 1, n + 1
        while last < len(starts) and starts[last] < words.bounds[document + 1]:
            size += min(starts[last] - starts[last - 1], n + 1)
            last += 1
        clear(automaton, size)
        for place in range(_read(search, bank, words, starts[first:last], automaton, scratch)):
            item = np.int64(scratch.proposed[place])
            scratch.is_proposed[item] = False
            word, length = _measure(search, bank, item, automaton, scratch)
            for rule in range(len(search.sizes)):
                if length >= search.sizes[rule]:
                    where = document, item, search.rules[rule]
                    record(matches, count, where, word, length, scratch.coverage[rule])
                    count += 1
        first = last
    return count


@inlined
def _read(
    search: GramSearch,
    bank: Bank,
    words: Words,
    starts: Array,
    automaton: Automaton,
    scratch: _Scratch,
) -> int:
    """Put one document's runs into the automaton, and count the items that they propose."""
    n, states = search.sizes[0], automaton.states
    state, count, done = ROOT, 0, 0
    for place in range(len(starts)):
        start = starts[place]
        # A gap between runs is read as one unknown word, which no item can match.
        for word in range(max(done, start - 1), start + n):
            found = word_id(bank.vocabulary, words.text, words.edges, word)
            state = extend(automaton, state, found if word >= start else UNKNOWN, word + 1)
        done = start + n
        if states[states[state, LINK], LENGTH] >= n:
            continue  # The document has had this run before.
        first, last = entries_of(search.holders, run_hash(words.sums, start, n))
        for entry in range(first, last):
            item = scratch.proposed[count] = search.holders.values[entry]
            count += not scratch.is_proposed[item]
            scratch.is_proposed[item] = True
    return count


@inlined
def _measure(
    search: GramSearch, bank: Bank, item: int, automaton: Automaton, scratch: _Scratch
) -> tuple[int, int]:
    """The first word and length of an item's longest run. Leaves each rule's coverage."""
    n, runs, numbers = search.sizes[0], scratch.runs, scratch.numbers
    for rule in range(len(search.sizes)):
        scratch.coverage[rule] = 0.0
    best_end = best = 0
    after_question = ROOT, 0, 0
    for piece in range(bank.questions[item], bank.questions[item + 1]):
        state, length, size = after_question
        for at in range(bank.pieces[piece], bank.pieces[piece + 1]):
            word, most = np.int64(search.ids[at]), size + 1
            if search.masked:
                numbers[size + 1] = numbers[size] + (word == NUMBER_ID)
                if size + 1 >= n and 2 * (numbers[size + 1] - numbers[size + 1 - n]) > n:
                    most = n - 1
            state, length = follow(automaton, state, length, word, most)
            runs[size] = length
            size += 1
            end = automaton.states[state, END]
            if length > best or (length == best and end < best_end):
                best_end, best = end, length
        if piece == bank.questions[item]:
            after_question = state, length, size
        elif best >= n:
            for rule in range(len(search.sizes)):
                share = _covered(runs[:size], search.sizes[rule]) / max(size, 1)
                scratch.coverage[rule] = max(scratch.coverage[rule], share)
    return best_end - best, best


@inlined
def _covered(runs: Array, n: int) -> int:
    covered, last = 0, -1
    for word in range(len(runs)):
        if runs[word] >= n:
            covered += min(runs[word], word - last)
            last = word
    return covered
