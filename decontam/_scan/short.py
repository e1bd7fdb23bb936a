"""Find the `short` rule's matches in a batch of words.

Every word costs one filter test, for the start of a cue: a rare run of words in a question or its
answer. Only the few dozen words before a cue are then tried as the start of a question.
"""

import numpy as np

from decontam._rules import SHORT_REACH
from decontam._scan import limits
from decontam._scan.bank import Bank, same_words, spread_out
from decontam._scan.lookup import VALUE, Filter, entries_of, may_hold, sift
from decontam._scan.result import NO_MATCHES, busiest, collect, record
from decontam._scan.short_build import LONGEST_CUE, TRIGGER, ShortSearch
from decontam._words.native import Array, i64, inlined, kernel
from decontam._words.split import ODD, Words, run_hash


def match_short(search: ShortSearch, bank: Bank, words: Words, room: int) -> Array:
    """Each item's earliest match in each document. Raises if there are more than `room`."""
    triggers = sift(search.triggers, words.sums, TRIGGER, 1)
    cues = triggers[: _keep_cues(search.cues, words.sums, triggers)]
    if not len(cues):
        return NO_MATCHES

    def match(matches: Array, most: int) -> int:
        found_in = np.full(len(search.question), -1, np.int32)
        return _match(search, bank, words, cues, found_in, matches, most)

    matches = collect(match, room)
    return _credit_items(search, matches, room) if len(matches) else NO_MATCHES


@kernel
def _keep_cues(cues: Filter, sums: Array, triggers: Array) -> int:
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
    search: ShortSearch,
    bank: Bank,
    words: Words,
    cues: Array,
    found_in: Array,
    matches: Array,
    most: int,
) -> int:
    """A match's `item` is a pattern here. `found_in` has the last document that held each."""
    count = document = done = 0
    for place in range(len(cues)):
        cue = i64(cues[place])
        while words.bounds[document + 1] <= cue:
            document += 1
        for start in range(max(done, cue - search.reach, words.bounds[document]), cue + 1):
            for size in range(1, words.bounds[document + 1] - start + 1):
                if not may_hold(search.openings, run_hash(words.sums, start, size)):
                    break
                question = document, start, size
                count = _match_answers(search, bank, words, question, found_in, matches, count)
        done = cue + 1
        if count > most:
            break
    return count


@inlined
def _match_answers(
    search: ShortSearch,
    bank: Bank,
    words: Words,
    question: tuple[int, int, int],
    found_in: Array,
    matches: Array,
    count: int,
) -> int:
    document, start, size = question
    asked, after = run_hash(words.sums, start, size), start + size
    first_size, last_size = entries_of(search.answer_sizes, asked)
    for listed in range(first_size, last_size):
        answer_size = search.answer_sizes.entries[listed] & VALUE
        reach = SHORT_REACH if answer_size else 1
        for answer in range(
            after, min(after + reach, words.bounds[document + 1] - answer_size + 1)
        ):
            key = asked * ODD ^ run_hash(words.sums, answer, answer_size)
            first, last = entries_of(search.patterns, key)
            for entry in range(first, last):
                pattern = search.patterns.entries[entry] & VALUE
                if (
                    found_in[pattern] != document
                    and search.question_size[pattern] == size
                    and search.answer_size[pattern] == answer_size
                    and same_words(bank, search.question[pattern], words, start, size)
                    and same_words(bank, search.answer[pattern], words, answer, answer_size)
                ):
                    found_in[pattern] = document
                    where = document, pattern, search.rule
                    record(matches, count, where, start, answer + answer_size - start, 1.0)
                    count += 1
    return count
