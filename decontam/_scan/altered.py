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
from decontam._scan.result import NO_MATCHES, Matches, collect, record
from decontam._scan.windows import Windows, build_windows, find_windows
from decontam._words.bits import count_bits
from decontam._words.native import (
    Array,
    Frozen,
    Int32s,
    Int64s,
    Matrix,
    frozen,
    i64,
    inlined,
    kernel,
    u64,
)
from decontam._words.numbers import without_numbers
from decontam._words.split import Reading, Words, summed

LONGEST_PROBE = 64  # the comparison has a bit for each word


class AlteredProbes(NamedTuple):
    rule: int  # its place in `Rules.names`
    ids: Frozen[Int32s]  # probe p is ids[bounds[p]:bounds[p + 1]]
    bounds: Frozen[Int64s]
    owners: Frozen[Int32s]  # for each place in `ids`, its probe
    items: Frozen[Int64s]
    needed: Frozen[Int64s]  # how many of its words a passage must have


class AlteredSearch(NamedTuple):
    windows: Windows  # with their places in `probes.ids`
    probes: AlteredProbes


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
    search = AlteredSearch(windows, AlteredProbes(rule, *map(frozen, arrays)))
    return search, np.where(alone, question, ending)


def match_altered(
    search: AlteredSearch, bank: Bank, reading: Reading, known: Array, room: int
) -> Array:
    """`known` has `document << 32 | item` for each pair that another rule has already dropped."""
    kept, probes = without_numbers(reading.words, reading.traits), search.probes
    if not len(runs := find_windows(search.windows, kept)):
        return NO_MATCHES
    known = np.sort(known)

    def match(matches: Array, most: int) -> int:
        seen, tried = np.zeros((2, len(probes.items)), np.int64)
        known_in = np.zeros(len(bank.forms), np.int32)
        tables = probes, search.windows.places.entries, bank.vocabulary
        return _match(*tables, kept, runs, known, known_in, seen, tried, matches, most)

    if len(matches := collect(match, room)):
        edges = kept.ends[[matches["word"], matches["word"] + matches["length"] - 1]]
        first, last = reading.words.ends.searchsorted(edges)
        matches["word"], matches["length"] = first, last + 1 - first
    return matches


@kernel
def _match(
    probes: AlteredProbes,
    entries: Frozen[Int64s],
    vocabulary: Vocabulary,
    words: Words,
    runs: Matrix[Int32s],
    known: Int64s,
    known_in: Int32s,
    seen: Int64s,
    tried: Int64s,
    matches: Matches,
    most: int,
) -> int:
    """For each probe, `tried` has the last passage, and `seen` its runs in that document.

    For each item, `known_in` has the last document that is known for it, counted from 1.
    """
    count = document = pair = 0
    for run in range(len(runs)):
        at, is_new = i64(runs[run, 0]), False
        while words.bounds[document + 1] <= at:
            document += 1
        while pair < len(known) and known[pair] >> 32 <= document:
            known_in[known[pair] & VALUE] = (known[pair] >> 32) + 1
            pair += 1
        for entry in range(runs[run, 1], runs[run, 2] if count <= most else 0):
            place = i64(entries[u64(entry)]) & VALUE
            probe = u64(probes.owners[u64(place)])
            item = i64(probes.items[probe])
            is_known = known_in[u64(item)] == document + 1
            if is_new and is_known:
                continue
            offset = place - probes.bounds[probe]
            start = at - offset
            passage = (document << 32) + start + LONGEST_PROBE
            if is_new and tried[probe] == passage:
                continue
            if not same_words(vocabulary, probes.ids, place, words, at, ALTERED_RUN):
                continue
            earlier = seen[probe] if tried[probe] >> 32 == document else 0
            if not is_new and earlier >> offset & 1:
                break
            is_tried, tried[probe] = tried[probe] == passage, passage
            is_new, seen[probe] = True, earlier | 1 << offset
            if is_known or is_tried:
                continue
            ids = probes.ids[place - offset : probes.bounds[probe + u64(1)]]
            stop = min(start + len(ids), words.bounds[document + 1])
            start = max(start, words.bounds[document])
            shared = _in_order(ids, vocabulary, words, start, stop)
            if shared >= probes.needed[probe]:
                where = document, item, probes.rule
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
