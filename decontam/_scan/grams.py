"""Find the N-gram rules' matches in a batch of words.

The windows of N words that a document may share with some item go into an automaton, and the part
of each item that may hold one of them is walked through it once. So a document costs its length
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
    shortened,
)
from decontam._scan.bank import NUMBER_ID, UNKNOWN, Bank, Vocabulary, word_id
from decontam._scan.grams_build import MASKED, SIGNED, WORDED, GramSearch
from decontam._scan.lookup import VALUE
from decontam._scan.result import NO_MATCHES, Matches, collect, record
from decontam._scan.windows import find_windows, goes_on
from decontam._words.native import (
    Array,
    Floats,
    Frozen,
    Int32s,
    Int64s,
    Matrix,
    i64,
    inlined,
    kernel,
)
from decontam._words.numbers import NO_SIGNS, number_ends, signs_before
from decontam._words.split import NUMBER, Reading, Words, classify, mask_numbers

_SIGN = UNKNOWN - 1  # a sign's code is taken from this, which gives no word's id
_LOW, _HIGH = range(2)


class _Walk(NamedTuple):
    """Scratch for the walk of one item."""

    runs: Int64s  # for each word, the length of the longest match that ends there
    numbers: Int64s  # for each word, how many of the words before it are numbers
    coverage: Floats  # for each rule
    asked: Matrix[Int64s]  # for each rule, what `_covered` gave for the question alone


def match_grams(search: GramSearch, bank: Bank, reading: Reading, room: int) -> Array:
    """An item may match twice: with words, and with numbers alone. Raises past `room` matches."""
    n, words = int(search.sizes[0]), reading.words
    if search.kind == MASKED:
        words = mask_numbers(words, reading.traits)
    if not len(windows := find_windows(search.windows, words)):
        return NO_MATCHES

    def matches_in(windows: Array, kind: int, signs: Array) -> Array:
        most = 2 * (int(np.minimum(np.diff(windows[:, 0]), n + 1).sum()) + n + 1)
        automaton, rules = new_automaton(most, bank.vocabulary.multiplier), len(search.sizes)
        spans, proposed = np.zeros((len(bank.forms), 2), np.int32), np.empty_like(bank.forms)
        runs, numbers = np.zeros((2, search.longest + 1), np.int64)
        walk = _Walk(runs, numbers, np.empty(rules), np.empty((rules, 2), np.int64))
        tables = (
            kind,
            search.sizes,
            search.rules,
            search.windows.places.entries,
            search.owners,
            bank,
        )
        scratch = automaton, spans, proposed, walk
        return collect(lambda *more: _match(*tables, words, signs, windows, *scratch, *more), room)

    matches = matches_in(windows, search.kind, NO_SIGNS)
    if search.kind == WORDED and len(numeric := _all_numbers(windows, n, reading)):
        documents = words.bounds.searchsorted(numeric[:, 0], "right") - 1
        signs = signs_before(reading, *number_ends(reading, documents))
        return np.concatenate([matches, matches_in(numeric, SIGNED, signs)])
    return matches


def _all_numbers(windows: Array, n: int, reading: Reading) -> Array:
    for word in range(n):
        some = reading.words._replace(ends=reading.words.ends[windows[:, 0] + word])
        if not len(windows := windows[classify(some, reading.traits) == NUMBER]):
            break
    return windows


@kernel
def _match(
    kind: int,
    sizes: Frozen[Int64s],
    rules: Frozen[Int64s],
    entries: Frozen[Int64s],
    owners: Frozen[Int32s],
    bank: Bank,
    words: Words,
    signs: Int32s,
    windows: Matrix[Int32s],
    automaton: Automaton,
    spans: Matrix[Int32s],
    proposed: Int64s,
    walk: _Walk,
    matches: Matches,
    most: int,
) -> int:
    """`spans` has the part of the bank in which each proposed item may hold a window."""
    n, tokens = sizes[0], 1 + (kind == SIGNED)
    count = document = first = 0
    while first < len(windows) and count <= most:
        while words.bounds[document + 1] <= windows[first, 0]:
            document += 1
        last, size = first + 1, n + 1
        while last < len(windows) and windows[last, 0] < words.bounds[document + 1]:
            size += min(windows[last, 0] - windows[last - 1, 0], n + 1)
            last += 1
        clear(automaton, tokens * size)
        state, done, items, waiting = ROOT, 0, 0, 0
        for window in range(first, last + 1):
            is_new = window < last
            if is_new:
                start = i64(windows[window, 0])
                state = _read(
                    automaton, state, bank.vocabulary, words, signs, done, start, start + n
                )
                done = start + n
                is_new = automaton.states[automaton.states[state, LINK], LENGTH] <= tokens * (n - 1)
            if waiting and not (is_new and goes_on(entries, windows, window)):
                own = entries[windows[window - 1, 1] : windows[window - 1, 2]]
                items, waiting = _propose(own, owners, waiting - 1, n, spans, proposed, items), 0
            waiting += is_new
        walked, end, length = bank.ids[:0], 0, 0
        for item in proposed[:items]:
            low, high, spans[item, _HIGH] = i64(spans[item, _LOW]), i64(spans[item, _HIGH]), 0
            # Items that share a phrase match alike, if only their question holds a window.
            form = bank.forms[item]
            is_simple = kind != SIGNED and bank.forms[item + 1] == form + 1
            is_simple &= high <= bank.pieces[bank.questions[form] + 1]
            is_repeat = is_simple and _equal(walked, bank.ids[low:high])
            walked = bank.ids[low : high if is_simple else low]
            found = _measure(
                kind, sizes, bank, item, low, 0 if is_repeat else high, automaton, walk
            )
            end, length = (end, length) if is_repeat else found
            for rule in range(len(sizes)):
                if length >= sizes[rule]:
                    where = document, item, rules[rule]
                    record(matches, count, where, end - length, length, walk.coverage[rule])
                    count += 1
        first = last
    return count


@inlined
def _propose(
    entries: Array,
    owners: Array,
    before: int,
    after: int,
    spans: Array,
    proposed: Array,
    count: int,
) -> int:
    """Widen the items' spans to the words around these places. Returns how many are proposed."""
    for entry in entries:
        place = entry & VALUE
        item = owners[place]
        if not spans[item, _HIGH]:
            spans[item, _LOW], proposed[count] = place, item
            count += 1
        spans[item, _LOW] = min(spans[item, _LOW], place - before)
        spans[item, _HIGH] = max(spans[item, _HIGH], place + after)
    return count


@inlined
def _equal(first: Array, second: Array) -> bool:
    differs = len(first) - len(second)
    for at in range(0 if differs else len(first)):
        differs |= first[at] ^ second[at]
    return not differs


@inlined
def _read(
    automaton: Automaton,
    state: int,
    known: Vocabulary,
    words: Words,
    signs: Array,
    done: int,
    start: int,
    stop: int,
) -> int:
    """Add a window's words after `done` to the automaton, each after its sign if it has signs."""
    for word in range(max(done, start - 1), stop):
        # A gap between windows is read as one unknown word, which no item can match.
        found = word_id(known, words.text, words.ends, word) if word >= start else UNKNOWN
        for is_word in range(0 if len(signs) else 1, 2):
            state = extend(automaton, state, found if is_word else _SIGN - signs[word], word + 1)
    return state


@inlined
def _measure(
    kind: int,
    sizes: Array,
    bank: Bank,
    item: int,
    low: int,
    high: int,
    automaton: Automaton,
    walk: _Walk,
) -> tuple[int, int]:
    """The end and length of an item's longest match, and `walk.coverage`.

    If `high` is 0, the question is taken to be covered as the last one was.
    """
    n, (runs, numbers, coverage, asked) = sizes[0], walk
    for rule in range(len(sizes)):
        coverage[rule] = 0.0
    best_end = best = 0
    for form in range(bank.forms[item], bank.forms[item + 1]):
        question, after_question = bank.questions[form], (ROOT, 0, 0)
        for piece in range(question, bank.questions[form + 1]):
            state, length, size = after_question
            start, stop = bank.pieces[piece], bank.pieces[piece + 1]
            total = stop - start + bank.pieces[question + 1] - bank.pieces[question]
            if not length:  # no run goes on from the question
                start, stop = max(start, low), min(stop, high)
            for at in range(start, stop):
                word = i64(bank.ids[at])
                numbers[size + 1] = numbers[size] + bank.numbers[word]
                size += 1
                word = NUMBER_ID if kind == MASKED and bank.numbers[word] else word
                for is_word in range(0 if kind == SIGNED else 1, 2):
                    token = word if is_word else _SIGN - bank.signs[at]
                    state, length = follow(automaton, state, length, token)
                most = length - 1 | 1 if kind == SIGNED else length  # a run starts with a word
                if kind == MASKED and length >= n and 2 * (numbers[size] - numbers[size - n]) > n:
                    most = n - 1
                if 0 < most < length:
                    state, length = shortened(automaton.states, state, most), most
                run = length + 1 >> 1 if kind == SIGNED else length
                if kind == WORDED and numbers[size] - numbers[size - run] == run:
                    run = 0
                runs[size - 1], end = run, automaton.states[state, END]
                if run > best or (run == best and end < best_end):
                    best_end, best = end, run
            for rule in range(len(sizes)):
                so_far = (0, -1) if piece == question and high else (asked[rule, 0], asked[rule, 1])
                covered, last = _covered(runs, after_question[2], size, sizes[rule], so_far)
                if piece == question:
                    asked[rule, 0], asked[rule, 1] = covered, last
                else:
                    coverage[rule] = max(coverage[rule], covered / max(total, 1))
            if piece == question:
                goes_on = high > bank.pieces[piece + 1]
                after_question = (state, length, size) if goes_on else (ROOT, 0, size)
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
