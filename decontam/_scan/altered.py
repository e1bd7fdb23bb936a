"""The `altered` rule: its tables, and its matches in a batch of words.

Both sides leave their numbers out. A run of words that a document shares with a probe, which is
the end of a question, says where a copy would start. That passage is then compared with the probe.
Only a run's first place in a document counts, so repeating it costs nothing.
"""

from typing import NamedTuple

import numpy as np

from decontam._arrays import spread_out
from decontam._rules import ALTERED_ALONE, ALTERED_LEAST, ALTERED_RUN, ALTERED_SHARE
from decontam._scan.bank import (
    Bank,
    ItemStrings,
    Vocabulary,
    same_words,
    weights_of,
    word_id,
)
from decontam._scan.lookup import VALUE
from decontam._scan.result import NO_MATCHES, collect, record
from decontam._scan.windows import Windows, build_windows, find_windows, goes_on
from decontam._words.bits import count_bits
from decontam._words.native import Array, bisect, frozen, i64, inlined, kernel, u64
from decontam._words.numbers import without_numbers
from decontam._words.split import Reading, Words, summed

LONGEST_PROBE = 64  # the comparison has a bit for each word


class Probes(NamedTuple):
    rule: int  # its place in `Rules.names`
    ids: Array  # probe p is ids[bounds[p]:bounds[p + 1]]
    bounds: Array
    owners: Array  # for each place in `ids`, its probe
    items: Array
    needed: Array  # how many of its words a passage must have


class AlteredSearch(NamedTuple):
    windows: Windows  # with their places in `probes.ids`
    probes: Probes


def build_altered(strings: ItemStrings, rule: int) -> tuple[AlteredSearch, Array]:
    """The search, and the pieces that it could match."""
    words = strings.reading.words
    kept = without_numbers(words, strings.reading.traits)
    places, sizes = words.ends.searchsorted(kept.ends), np.diff(kept.bounds)
    weights = weights_of(strings.classes[places], kept.bounds)

    # A question that is too short by itself is taken with each of its endings.
    question, ending = strings.question, strings.ending
    alone = weights[question] >= ALTERED_ALONE
    weight = weights[question] + weights[ending] * ~alone
    chosen = ~strings.in_json & np.where(alone, ending == question + 1, weight >= ALTERED_LEAST)
    question, ending, alone, weight = (each[chosen] for each in (question, ending, alone, weight))
    asked, answered = sizes[question], sizes[ending] * ~alone
    least = ALTERED_LEAST * (asked + answered) / weight
    answered = np.minimum(answered, LONGEST_PROBE)
    asked = np.minimum(asked, LONGEST_PROBE - answered)
    starts = np.c_[kept.bounds[question + 1] - asked, kept.bounds[ending + 1] - answered]
    places = places[spread_out(starts.ravel(), np.c_[asked, answered].ravel())]

    size = asked + answered
    bounds, owners = np.r_[0, np.cumsum(size)], np.arange(len(size), dtype=np.int32).repeat(size)
    needed = np.minimum(np.ceil(np.maximum(ALTERED_SHARE * size, least)), size).astype(np.int64)
    left = bounds[1:].repeat(size) - np.arange(len(places))
    sums, firsts = (
        summed(words.text, words.ends[places], bounds).sums,
        np.flatnonzero(left >= ALTERED_RUN),
    )
    arrays = strings.bank.ids[places], bounds, owners, strings.item[chosen], needed
    windows = build_windows(sums, left, firsts, firsts, ALTERED_RUN)
    search = AlteredSearch(windows, Probes(rule, *map(frozen, arrays)))
    return search, np.where(alone, question, ending)


def match_altered(
    search: AlteredSearch, bank: Bank, reading: Reading, known: Array, room: int
) -> Array:
    """`known` has `document << 32 | item` for each pair that another rule has already dropped."""
    kept, probes = without_numbers(reading.words, reading.traits), search.probes
    if not len(runs := find_windows(search.windows, kept)):
        return NO_MATCHES
    known = np.append(np.sort(known), -1)

    def match(matches: Array, most: int) -> int:
        seen, tried = np.zeros((2, len(probes.items)), np.int64)
        tables = probes, search.windows.places.entries, bank.vocabulary
        return _match(*tables, kept, runs, known, seen, tried, matches, most)

    if len(matches := collect(match, room)):
        edges = kept.ends[[matches["word"], matches["word"] + matches["length"] - 1]]
        first, last = reading.words.ends.searchsorted(edges)
        matches["word"], matches["length"] = first, last + 1 - first
    return matches


@kernel
def _match(
    probes: Probes,
    entries: Array,
    vocabulary: Vocabulary,
    words: Words,
    runs: Array,
    known: Array,
    seen: Array,
    tried: Array,
    matches: Array,
    most: int,
) -> int:
    """For each probe, `tried` has the last passage, and `seen` its runs in that document."""
    count, document, are_known = 0, 0, False
    for run in range(len(runs)):
        at, is_new = i64(runs[run, 0]), False
        while words.bounds[document + 1] <= at:
            document += 1
        if are_known and goes_on(entries, runs, run):
            continue
        are_known = True
        for entry in range(runs[run, 1], runs[run, 2] if count <= most else 0):
            probe = probes.owners[entries[entry] & VALUE]
            ids = probes.ids[probes.bounds[probe] : probes.bounds[probe + 1]]
            offset = (entries[entry] & VALUE) - probes.bounds[probe]
            start, pair = at - offset, document << 32 | probes.items[probe]
            is_known = known[bisect(known, 0, len(known) - 1, pair)] == pair
            passage, are_known = (document << 32) + start + LONGEST_PROBE, are_known & is_known
            if is_new and (is_known or tried[probe] == passage):
                continue
            if not same_words(vocabulary, ids, offset, words, at, ALTERED_RUN):
                continue
            earlier = seen[probe] if tried[probe] >> 32 == document else 0
            if not is_new and earlier >> offset & 1:
                are_known = False
                break
            is_tried, tried[probe] = tried[probe] == passage, passage
            is_new, seen[probe] = True, earlier | 1 << offset
            if is_known or is_tried:
                continue
            stop = min(start + len(ids), words.bounds[document + 1])
            start = max(start, words.bounds[document])
            shared = _in_order(ids, vocabulary, words, start, stop)
            if shared >= probes.needed[probe]:
                where = document, pair & VALUE, probes.rule
                record(matches, count, where, start, stop - start, shared / len(ids))
                count += 1
    return count


@inlined
def _in_order(ids: Array, vocabulary: Vocabulary, words: Words, start: int, stop: int) -> int:
    """The length of their longest common subsequence (Crochemore et al., 2001)."""
    unmatched = ~u64(0)
    for word in range(start, stop):
        found, equal = word_id(vocabulary, words.text, words.ends, word), u64(0)
        for place in range(len(ids)):
            equal |= u64(ids[place] == found) << u64(place)
        unmatched = (unmatched + (unmatched & equal)) | (unmatched & ~equal)
    return i64(count_bits(~unmatched))
