"""Find the `short` rule's matches in a batch of words.

Every word costs one filter test, for the start of a cue: a rare run of words in a question or its
answer. Only the few dozen words around a cue are then tried as the start of a question.
"""

import numpy as np

from decontam._arrays import spread_out
from decontam._rules import SHORT_BEFORE, SHORT_REACH
from decontam._scan import limits
from decontam._scan.bank import Bank, same_words
from decontam._scan.lookup import VALUE, Filter, entries_of, may_hold, sift
from decontam._scan.result import NO_MATCHES, Matches, busiest, collect, record
from decontam._scan.short_build import AHEAD, LONGEST_CUE, TRIGGER, Patterns, ShortSearch
from decontam._words.native import (
    Array,
    Int32s,
    UInt64s,
    i64,
    inlined,
    kernel,
)
from decontam._words.numbers import NO_SIGNS, number_ends, signs_before
from decontam._words.split import ODD, Reading, Words, run_hash


def match_short(search: ShortSearch, bank: Bank, reading: Reading, room: int) -> Array:
    """Each item's earliest match in each document. Raises if there are more than `room`."""
    words, patterns = reading.words, search.patterns
    triggers = sift(search.triggers, words.sums, TRIGGER, 1)
    cues = triggers[: _keep_cues(search.cues, words.sums, triggers)]
    if not len(cues):
        return NO_MATCHES

    def matches_with(signs: Array) -> Array:
        def match(matches: Array, most: int) -> int:
            found_in = np.full(len(patterns.is_numeric), -1, np.int32)
            return _match(patterns, bank, words, signs, cues, found_in, matches, most)

        return collect(match, room)

    # Signs are slow to read, so only the few documents whose numbers match are read for them.
    matches = matches_with(NO_SIGNS)
    if len(numeric := matches["document"][patterns.is_numeric[matches["item"]] > 0]):
        matches = matches_with(signs_before(reading, *number_ends(reading, numeric)))
    return _credit_items(search, matches, room) if len(matches) else NO_MATCHES


@kernel
def _keep_cues(cues: Filter, sums: UInt64s, triggers: Int32s) -> int:
    count = 0
    for place in range(len(triggers)):
        start = i64(triggers[place])
        for size in range(TRIGGER, min(LONGEST_CUE + 1, len(sums) - start)):
            if may_hold(cues, run_hash(sums, start, size)):
                triggers[count] = start
                count += 1
                break
    return count


def _credit_items(search: ShortSearch, matches: Array, room: int) -> Array:
    """Turn matches of patterns into matches of their items, keeping the earliest in a document."""
    firsts = search.item_bounds[matches["item"]]
    counts = search.item_bounds[matches["item"] + 1] - firsts
    if counts.sum() > room:
        raise limits.TooManyHitsError(busiest(matches["document"], counts))
    matches = np.repeat(matches, counts)
    matches["item"] = search.items[spread_out(firsts, counts)]
    pair = matches["document"] << 32 | matches["item"]
    order = np.lexsort((matches["length"], matches["word"], pair))
    return np.asarray(matches[order[np.diff(pair[order], prepend=-1) != 0]])


@kernel
def _match(
    patterns: Patterns,
    bank: Bank,
    words: Words,
    signs: Int32s,
    cues: Int32s,
    found_in: Int32s,
    matches: Matches,
    most: int,
) -> int:
    """A match's `item` is a pattern here. `found_in` has the last document that held each."""
    count = document = done = 0
    for place in range(len(cues)):
        cue = i64(cues[place])
        while words.bounds[document + 1] <= cue:
            document += 1
        end = words.bounds[document + 1]
        for start in range(
            max(done, cue - patterns.reach, words.bounds[document]), cue + AHEAD + 1
        ):
            for size in range(1, end - start + 1):
                if not may_hold(patterns.openings, run_hash(words.sums, start, size)):
                    break
                question = document, start, size
                count = _answers(patterns, bank, words, signs, question, found_in, matches, count)
        done = min(cue + AHEAD + 1, end)
        if count > most:
            break
    return count


@inlined
def _answers(
    patterns: Patterns,
    bank: Bank,
    words: Words,
    signs: Array,
    question: tuple[int, int, int],
    found_in: Array,
    matches: Array,
    count: int,
) -> int:
    """Record the patterns of which this is the question."""
    document, start, size = question
    asked, known = run_hash(words.sums, start, size), bank.vocabulary
    first_size, last_size = entries_of(patterns.answer_sizes, asked)
    for listed in range(first_size, last_size):
        length = patterns.answer_sizes.entries[listed] & VALUE
        # The places after the question come first, and then those before it, the nearest first.
        for step in range(SHORT_REACH + SHORT_BEFORE + 1 if length else 1):
            at = start + size + step if step < SHORT_REACH else start - length + SHORT_REACH - step
            if not words.bounds[document] <= at <= words.bounds[document + 1] - length:
                continue
            key = asked * ODD ^ run_hash(words.sums, at, length)
            first, last = entries_of(patterns.numbers, key)
            for entry in range(first, last):
                pattern = patterns.numbers.entries[entry] & VALUE
                spans = patterns.spans[4 * pattern :]
                agrees = found_in[pattern] != document and spans[1] == size and spans[3] == length
                for place, word, run in ((spans[0], start, size), (spans[2], at, length)):
                    agrees = agrees and same_words(known, bank.ids, place, words, word, run)
                    if agrees and patterns.is_numeric[pattern] and len(signs):
                        agrees = _same_signs(bank.signs[place : place + run], signs[word:])
                if agrees:
                    found_in[pattern], word = document, min(start, at)
                    where, end = (document, pattern, patterns.rule), max(start + size, at + length)
                    record(matches, count, where, word, end - word, 1.0)
                    count += 1
    return count


@inlined
def _same_signs(wanted: Array, found: Array) -> bool:
    """Between the words. Where none is wanted, any will do."""
    word = 1
    while word < len(wanted) and (wanted[word] == found[word] or not wanted[word]):
        word += 1
    return word >= len(wanted)
