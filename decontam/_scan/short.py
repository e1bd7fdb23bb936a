"""Find the `short` rule's matches in a batch of words.

Every word costs one filter test, for the start of a cue: a rare run of words in a question or its
answer. Only the few dozen words around a cue are then tried as the start of a question.
"""

from typing import NamedTuple

import numpy as np

from decontam._arrays import spread_out
from decontam._rules import SHORT_BEFORE, SHORT_REACH
from decontam._scan import limits
from decontam._scan.lookup import VALUE, Filter, entries_of, may_hold, sift
from decontam._scan.result import NO_MATCHES, Matches, busiest, collect, record
from decontam._scan.short_build import (
    AHEAD,
    LONGEST_CUE,
    TRIGGER,
    Patterns,
    ShortSearch,
    pattern_key,
)
from decontam._scan.vocabulary import Vocabulary, word_id
from decontam._words.hashes import Reading, Words, between, extended, run_hash
from decontam._words.native import Array, Bits, Int32s, UInt32s, i64, inlined, kernel, u32, u64
from decontam._words.signs import NO_SIGNS, signs_in


class _Text(NamedTuple):
    words: Words
    signs: Int32s  # before each word, or NO_SIGNS if any will do
    sums: UInt32s  # scratch: the hash of a document's words before each one
    summed: Int32s  # that document. Few have a question, and the others need no sums


def match_short(search: ShortSearch, vocabulary: Vocabulary, reading: Reading, room: int) -> Array:
    """Each item's earliest match in each document. Raises if there are more than `room`."""
    words = reading.words
    if not len(triggers := sift(search.triggers, words.hashes, TRIGGER, 1)):
        return NO_MATCHES

    def matches_with(signs: Array) -> Array:
        def match(matches: Array, most: int) -> int:
            found_in = np.full(len(search.has_signs), -1, np.int32)
            text = _Text(words, signs, sums, np.full(1, -1, np.int32))
            return _match(search.patterns, vocabulary, text, triggers, found_in, matches, most)

        sums = np.empty(len(words.ends) + 1, np.uint32)
        return collect(match, room)

    if not len(matches := matches_with(NO_SIGNS)):
        return NO_MATCHES
    # Signs are slow to read, so only the few documents whose numbers match are read for them.
    if len(numeric := matches["document"][search.has_signs[matches["item"]] > 0]):
        matches = matches_with(signs_in(reading, numeric))
    return _credit_items(search, matches, room)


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
    vocabulary: Vocabulary,
    text: _Text,
    triggers: Int32s,
    found_in: Int32s,
    matches: Matches,
    most: int,
) -> int:
    """A match's `item` is a pattern here. `found_in` has the last document that held each."""
    hashes, bounds = text.words.hashes, text.words.bounds
    count = document = done = end = 0
    for place in range(len(triggers)):
        cue = i64(triggers[place])
        if count > most or not _is_cue(patterns.cues, hashes, cue):
            continue
        if cue >= end:
            while bounds[document + 1] <= cue:
                document += 1
            done, end = bounds[document], bounds[document + 1]
        for start in range(max(done, cue - patterns.reach), cue + AHEAD + 1):
            asked = u32(0)
            for word in range(start, end):
                asked = extended(asked, hashes[u64(word)])
                if not may_hold(patterns.openings, asked):
                    break
                question = document, start, word + 1 - start
                count = _answers(
                    patterns, vocabulary, text, question, asked, found_in, matches, count
                )
        done = cue + AHEAD + 1
    return count


@inlined
def _is_cue(cues: Filter, hashes: Array, start: int) -> bool:
    key, passes = run_hash(hashes, start, TRIGGER - 1), False
    for word in range(start + TRIGGER - 1, min(start + LONGEST_CUE, len(hashes))):
        key = extended(key, hashes[u64(word)])
        passes |= may_hold(cues, key)
    return passes


@inlined
def _answers(
    patterns: Patterns,
    vocabulary: Vocabulary,
    text: _Text,
    question: tuple[int, int, int],
    asked: Bits,
    found_in: Array,
    matches: Array,
    count: int,
) -> int:
    """Record the patterns of which this is the question. `asked` is its hash."""
    (document, start, size), (words, signs, sums, summed) = question, text
    first_size, last_size = entries_of(patterns.answer_sizes, asked)
    if first_size < last_size and summed[0] != document:
        total = sums[words.bounds[document]] = u32(0)
        for word in range(words.bounds[document], words.bounds[document + 1]):
            total = sums[u64(word + 1)] = extended(total, words.hashes[u64(word)])
        summed[0] = document
    for listed in range(first_size, last_size):
        length = patterns.answer_sizes.entries[listed] & VALUE
        # The places after the question come first, and then those before it, the nearest first.
        for step in range(SHORT_REACH + SHORT_BEFORE + 1 if length else 1):
            at = start + size + step if step < SHORT_REACH else start - length + SHORT_REACH - step
            if not words.bounds[document] <= at <= words.bounds[document + 1] - length:
                continue
            answered = between(sums[u64(at)], sums[u64(at + length)], length)
            first, last = entries_of(patterns.numbers, pattern_key(asked, answered))
            for entry in range(first, last):
                pattern = patterns.numbers.entries[entry] & VALUE
                opening, middle = patterns.bounds[2 * pattern], patterns.bounds[2 * pattern + 1]
                fits = (middle - opening == size) & (
                    patterns.bounds[2 * pattern + 2] - middle == length
                )
                if found_in[pattern] == document or not fits:
                    continue
                for place in range(opening, middle + length):
                    word = start + place - opening if place < middle else at + place - middle
                    if patterns.ids[place] != word_id(vocabulary, words.text, words.ends, word):
                        break
                    if len(signs) and 0 != patterns.signs[place] != signs[word]:
                        break
                else:
                    found_in[pattern], word = document, min(start, at)
                    where, end = (document, pattern, patterns.rule), max(start + size, at + length)
                    record(matches, count, where, word, end - word, 1.0)
                    count += 1
    return count
