"""The `altered` rule: its tables, and its matches in a batch of words.

Both sides leave their numbers out. A run of words that a document shares with a probe, which is
the end of a question, says where a copy would start. That passage is then compared with the probe.
Only a run's first place in a document counts, so repeating it costs nothing.
"""

from typing import NamedTuple

import numpy as np

from decontam._arrays import spread_out
from decontam._rules import ALTERED_ALONE, ALTERED_LEAST, ALTERED_RUN, ALTERED_SHARE
from decontam._scan.bank import Bank, ItemStrings, weights_of
from decontam._scan.lookup import VALUE
from decontam._scan.result import NO_MATCHES, Matches, collect, record
from decontam._scan.vocabulary import Vocabulary, same_ids, word_id
from decontam._scan.windows import Found, Spans, Windows, build_windows, link
from decontam._words.bits import count_bits
from decontam._words.hashes import Reading, Words, classify
from decontam._words.native import Array, Frozen, Int32s, Int64s, frozen, i64, inlined, kernel, u64

LONGEST_PROBE = 64  # the comparison has a bit for each word


class AlteredProbes(NamedTuple):
    rule: int  # its place in `Rules.names`
    ids: Frozen[Int32s]  # probe p is ids[bounds[p]:bounds[p + 1]]
    bounds: Frozen[Int64s]
    items: Frozen[Int64s]
    needed: Frozen[Int64s]  # how many of its words a passage must have


class AlteredSearch(NamedTuple):
    windows: Windows  # the place of each is `probe * LONGEST_PROBE + word`
    probes: AlteredProbes


def build_altered(strings: ItemStrings, rule: int) -> tuple[AlteredSearch, Array]:
    """The search, and the pieces that it could match."""
    kept = strings.reading.without_numbers
    sizes = np.diff(kept.bounds)
    weights = weights_of(classify(kept, strings.reading.traits), kept.bounds)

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
    places = np.arange(len(asked)) * LONGEST_PROBE
    spans = Spans(
        starts.ravel(), np.c_[asked, answered].ravel(), np.c_[places, places + asked].ravel()
    )
    windows, _ = build_windows(kept.hashes, spans, ALTERED_RUN)

    size, words = asked + answered, spread_out(spans.starts, spans.sizes)
    needed = np.minimum(np.ceil(np.maximum(ALTERED_SHARE * size, least)), size).astype(np.int64)
    ids = strings.ids[strings.reading.words.ends.searchsorted(kept.ends[words])]
    arrays = ids, np.r_[0, np.cumsum(size)], strings.item[chosen], needed
    search = AlteredSearch(windows, AlteredProbes(rule, *map(frozen, arrays)))
    return search, np.where(alone, question, ending)


def match_altered(
    search: AlteredSearch,
    vocabulary: Vocabulary,
    bank: Bank,
    reading: Reading,
    runs: Array,
    known: Array,
    room: int,
) -> Array:
    """`runs` are the search's windows among the words that are no numbers.

    `known` has `document << 32 | item` for each pair that another rule has already dropped.
    """
    kept, probes = reading.without_numbers, search.probes
    if not len(runs):
        return NO_MATCHES
    ids, known = link(search.windows, vocabulary, kept, runs), np.sort(known)

    def match(matches: Array, most: int) -> int:
        known_in, tried = np.zeros(len(bank.forms), np.int32), np.zeros(len(probes.items), np.int64)
        given = probes, search.windows.places.entries, vocabulary, kept, ids, runs, known
        return _match(*given, known_in, tried, matches, most)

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
    ids: Int32s,
    runs: Found,
    known: Int64s,
    known_in: Int32s,
    tried: Int64s,
    matches: Matches,
    most: int,
) -> int:
    """`known_in` has each item's last known document, from 1, and `tried` each probe's passage."""
    count = pair = 0
    for at in range(len(runs)):
        run = runs[at]
        if not run.chain or count > most:
            continue
        document = i64(run.document)
        while pair < len(known) and known[pair] >> 32 <= document:
            known_in[known[pair] & VALUE] = (known[pair] >> 32) + 1
            pair += 1
        for entry in range(run.low, run.high):
            probe = u64((entries[u64(entry)] & VALUE) // LONGEST_PROBE)
            item, offset = i64(probes.items[probe]), entries[u64(entry)] % LONGEST_PROBE
            start = run.start - offset
            passage = (document << 32) + start + LONGEST_PROBE
            if known_in[u64(item)] == document + 1 or tried[probe] == passage:
                continue
            first = i64(probes.bounds[probe])
            size = probes.bounds[probe + u64(1)] - first
            for word in range(offset, offset + run.chain):
                if same_ids(probes.ids, first + word, ids, start + word, ALTERED_RUN):
                    break
            else:  # Only their hashes agree.
                continue
            tried[probe], stop = passage, min(start + size, words.bounds[document + 1])
            start = max(start, words.bounds[document])
            shared = _in_order(probes.ids[first : first + size], vocabulary, words, start, stop)
            if shared >= probes.needed[probe]:
                where = document, item, probes.rule
                record(matches, count, where, start, stop - start, shared / size)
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
