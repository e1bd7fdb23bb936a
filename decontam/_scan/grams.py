"""Find the N-gram rules' matches in a batch of words.

The windows of N words that a document may share with the items mark a span in each form that has
some. Most often the document holds that span as it is, and that is the match. Otherwise its windows
go into an automaton, and the span is walked through that. So a document costs its length plus the
length of the items that it hits.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from decontam._scan.automaton import (
    ROOT,
    Automaton,
    clear,
    extend,
    follow,
    new_automaton,
    shortened,
)
from decontam._scan.bank import Bank
from decontam._scan.grams_build import MASKED, OWNER_STEP, SIGNED, WORDED, GramRules, GramSearch
from decontam._scan.lookup import VALUE
from decontam._scan.result import NO_MATCHES, Matches, collect, joined, record
from decontam._scan.vocabulary import NUMBER_ID, UNKNOWN, Vocabulary, same_ids
from decontam._scan.windows import Found, find_windows, link
from decontam._words.hashes import Reading, mask_numbers
from decontam._words.native import (
    Array,
    Frozen,
    Int32s,
    Int64s,
    bisect,
    i64,
    inlined,
    kernel,
    u64,
)
from decontam._words.signs import NO_SIGNS, signs_in

_SIGN = UNKNOWN - 1  # a sign's code is taken from this, which gives no word's id

# A form's windows lie between `low` and `high` in the bank, and the document has the first from its
# word `start`. `high` is 0 for a form that has none.
_SPAN = np.dtype([(name, np.int32) for name in ("low", "high", "start")])
# For a rule: the item's coverage so far, and what `_covered` gave for the question alone.
_TALLY = np.dtype([("coverage", np.float64), ("covered", np.int64), ("last", np.int64)])


class _Scratch(NamedTuple):
    spans: Annotated[Array, _SPAN]  # for each form
    proposed: Int64s  # the forms that have one
    tallies: Annotated[Array, _TALLY]
    runs: Int64s  # for each word of a walk, the length of the longest match that ends there
    numbers: Int64s  # and how many of the words before it are numbers


def match_grams(
    search: GramSearch, vocabulary: Vocabulary, bank: Bank, reading: Reading, room: int
) -> Array:
    """An item may match twice: with words, and with numbers alone. Raises past `room` matches."""
    n, rules, words = search.windows.size, search.rules, reading.words
    if rules.kind == MASKED:
        words = mask_numbers(words, reading.traits)
    if not len(windows := find_windows(search.windows, words)):
        return NO_MATCHES

    def matches_in(rules: GramRules, windows: Array, ids: Array, signs: Array) -> Array:
        most = 2 * (int(np.minimum(np.diff(windows["start"]), n + 1).sum()) + n + 1)
        automaton = new_automaton(most, vocabulary.multiplier)
        spans, tallies = np.zeros(len(bank.items), _SPAN), np.empty(len(rules.sizes), _TALLY)
        walk = np.zeros((2, search.longest + 1), np.int64)
        scratch = _Scratch(spans, np.empty(len(spans), np.int64), tallies, *walk)
        given = rules, search.windows.places.entries, search.owners, bank, ids, signs, windows
        return collect(lambda *more: _match(*given, automaton, scratch, *more), room)

    ids = link(search.windows, vocabulary, words, windows)
    matches = matches_in(rules, windows, ids, NO_SIGNS)
    if rules.kind != WORDED or not len(numeric := _all_numbers(windows, n, bank.numbers, ids)):
        return matches
    ids, signs = (
        link(search.windows, vocabulary, words, numeric),
        signs_in(reading, numeric["document"]),
    )
    return joined([matches, matches_in(rules._replace(kind=SIGNED), numeric, ids, signs)])


def _all_numbers(windows: Array, n: int, is_number: Array, ids: Array) -> Array:
    for word in range(n):
        if not len(windows := windows.compress(is_number[ids[windows["start"] + word]])):
            break
    return windows


@kernel
def _match(
    rules: GramRules,
    entries: Frozen[Int64s],
    owners: Frozen[Int32s],
    bank: Bank,
    ids: Int32s,
    signs: Int32s,
    windows: Found,
    automaton: Automaton,
    scratch: _Scratch,
    matches: Matches,
    most: int,
) -> int:
    (kind, sizes, places), spans, tallies = rules, scratch.spans, scratch.tallies
    count = first = forms = 0
    for last in range(len(windows)):
        document = i64(windows[last].document)
        if windows[last].chain:
            forms = _propose(windows[last], sizes[0], entries, owners, bank, scratch, forms)
        if last + 1 < len(windows) and windows[last + 1].document == document:
            continue
        is_built, stop = False, windows[last].start + sizes[0]
        for proposal in range(forms):
            item, end, length = bank.items[scratch.proposed[proposal]], 0, 0
            for rule in range(len(sizes)):
                tallies[rule].coverage = 0.0
            # An item's first proposal takes all its forms, and leaves nothing to the others.
            for form in range(bank.forms[item], bank.forms[item + 1]):
                if not spans[form].high:
                    continue
                own_end, own = _copy(kind, sizes, bank, form, ids, stop, scratch)
                if not own:
                    if not is_built:
                        _build(automaton, windows, first, last + 1, sizes[0], ids, signs)
                    is_built = True
                    own_end, own = _walk(kind, sizes, bank, form, automaton, scratch)
                if own > length or (own == length and own_end < end):
                    end, length = own_end, own
                spans[form].high = 0
            for rule in range(len(sizes)):
                if length >= sizes[rule]:
                    where = document, item, places[rule]
                    record(matches, count, where, end - length, length, tallies[rule].coverage)
                    count += 1
        if count > most:
            break
        first, forms = last + 1, 0
    return count


@inlined
def _propose(
    window: Any, n: int, entries: Array, owners: Array, bank: Bank, scratch: _Scratch, count: int
) -> int:
    """Widen the forms' spans to hold the window's chain. Returns how many forms have one."""
    for entry in range(window.low, window.high):
        place = entries[u64(entry)] & VALUE
        form = owners[u64(place // OWNER_STEP)] - 1
        while True:
            form += 1
            if place < bank.pieces[u64(bank.questions[u64(form + 1)])]:
                break
        span: Any = scratch.spans[u64(form)]
        if not span.high:
            scratch.proposed[u64(count)] = form
            count += 1
        if not span.high or place < span.low:
            span.low, span.start = place, window.start
        span.high = max(i64(span.high), place + window.chain + n - 1)
    return count


@inlined
def _copy(
    kind: int, sizes: Array, bank: Bank, form: int, ids: Array, stop: int, scratch: _Scratch
) -> tuple[int, int]:
    """As `_walk`, if the document holds the whole span before its word `stop`. Else no match."""
    span, question, after = scratch.spans[form], bank.questions[form], bank.questions[form + 1]
    low, high, start = i64(span.low), i64(span.high), i64(span.start)
    opening, asked, size = bank.pieces[question], bank.pieces[question + 1], high - low
    # A span that leaves the question is part of one string only if there is one ending.
    is_unfit = (kind == MASKED) | (kind == SIGNED) | (high > asked) & (after > question + 2)
    may_be_numeric = bank.numbers[bank.ids[low]] & bank.numbers[bank.ids[high - 1]] > 0
    is_unfit |= (kind == WORDED) & may_be_numeric
    if is_unfit or start + size > stop or not same_ids(bank.ids, low, ids, start, size):
        return 0, 0
    shortest = len(bank.ids)
    for ending in range(question + 1, after):
        shortest = min(shortest, bank.pieces[ending + 1] - bank.pieces[ending])
    coverage = 1.0 if low == opening < asked <= high else size / (asked - opening + shortest)
    for rule in range(len(sizes)):
        if size >= sizes[rule] and coverage > scratch.tallies[rule].coverage:
            scratch.tallies[rule].coverage = coverage
    return start + size, size


@inlined
def _build(
    automaton: Automaton, windows: Array, first: int, last: int, n: int, ids: Array, signs: Array
) -> None:
    """The automaton of these windows' words, each after its sign if there are signs."""
    size, tokens = n + 1, 1 + (len(signs) > 0)
    for window in range(first + 1, last):
        size += min(windows[window].start - windows[window - 1].start, n + 1)
    clear(automaton, tokens * size)
    state = done = ROOT
    for window in range(first, last):
        start = windows[window].start
        for word in range(max(done, start - 1), start + n):
            # A gap between windows is read as one unknown word, which no item can match.
            found = i64(ids[word]) if word >= start else UNKNOWN
            for is_word in range(2 - tokens, 2):
                token = found if is_word else _SIGN - signs[word]
                state = extend(automaton, state, token, word + 1)
        done = start + n


@inlined
def _walk(
    kind: int, sizes: Array, bank: Bank, form: int, automaton: Automaton, scratch: _Scratch
) -> tuple[int, int]:
    """The end and length of a form's longest match. Raises each rule's coverage to the form's."""
    n, span, runs, numbers = sizes[0], scratch.spans[form], scratch.runs, scratch.numbers
    question, after_question, is_whole = bank.questions[form], (ROOT, 0, 0), False
    asked, best_end, best = bank.pieces[question + 1] - bank.pieces[question], 0, 0
    for piece in range(question, bank.questions[form + 1]):
        state, length, size = after_question
        start, stop = bank.pieces[piece], bank.pieces[piece + 1]
        total, before, run = asked + stop - start, size, 0
        if not length:  # no run goes on from the question
            start, stop = max(start, i64(span.low)), min(stop, i64(span.high))
        for at in range(start, stop):
            word = i64(bank.ids[u64(at)])
            is_number = bank.numbers[u64(word)] > 0
            numbers[u64(size + 1)] = numbers[u64(size)] + is_number
            size += 1
            for is_word in range(kind != SIGNED, 2):
                token = NUMBER_ID if (kind == MASKED) & is_number else word
                if not is_word:  # Unless it is between two numbers, any sign will do.
                    entry = bisect(bank.signs, 0, len(bank.signs), at << 32)
                    token = _SIGN - (bank.signs[entry] & VALUE)
                state, length = follow(automaton, state, length, token)
            most = length - 1 | 1 if kind == SIGNED else length  # a run starts with a word
            if kind == MASKED and length >= n and 2 * (numbers[size] - numbers[size - n]) > n:
                most = n - 1
            if 0 < most < length:
                state, length = shortened(automaton.states, state, most), most
            run = length + 1 >> 1 if kind == SIGNED else length
            if kind == WORDED and numbers[u64(size)] - numbers[u64(size - run)] == run:
                run = 0
            runs[u64(size - 1)], end = run, i64(automaton.states[state].end)
            if run > best or (run == best and end < best_end):
                best_end, best = end, run
        if piece == question:
            is_whole = kind != MASKED and 0 < asked == run
            goes_on = span.high > bank.pieces[piece + 1]
            after_question = (state, length, size) if goes_on else (ROOT, 0, size)
        for rule in range(len(sizes)):
            tally = scratch.tallies[rule]
            so_far = (0, -1) if piece == question else (tally.covered, tally.last)
            covered, last = _covered(runs, before, size, sizes[rule], so_far)
            coverage = 1.0 if is_whole else covered / max(total, 1)
            if piece == question:
                tally.covered, tally.last = covered, last
            elif coverage > tally.coverage:
                tally.coverage = coverage
    return best_end, best


@inlined
def _covered(
    runs: Array, start: int, stop: int, n: int, so_far: tuple[int, int]
) -> tuple[int, int]:
    """How many words lie in matches of n words or more, and the place of the last such word."""
    covered, last = so_far
    for word in range(start, stop):
        run = i64(runs[u64(word)])
        if run >= n:
            covered += min(run, word - last)
            last = word
    return covered, last
