"""The first stage: pick the runs of sentences that are worth embedding, by the terms they share.

A run is a candidate when its terms, weighted by rarity, have a cosine of `_FLOOR` with an item's.
The best candidates that do not overlap are the passages. This passes over most ordinary text,
and it finds where a reworded item begins and ends, which fixed windows cannot.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from decontam._similar.sentences import Sentences, terms_of
from decontam._words.native import Array, kernel

_FLOOR = 0.25
_MOST_SENTENCES = 24

# The part of a rewording that shares the most terms is seldom all of it. So a run must have half
# its item's length, ranks lower until it is somewhat longer, and gains if it is whole paragraphs.
_SHORTEST = 0.5
_FULL = 1.3
_WHOLE_GAIN = 1.25
_LONGEST = 3  # times the longest item


class Lexicon:
    """Which items of one eval set hold each term."""

    def __init__(self, probes: Sequence[str]) -> None:
        holders: dict[str, list[int]] = {}
        for item, probe in enumerate(probes):
            for term in dict.fromkeys(terms_of(probe)):
                holders.setdefault(term, []).append(item)
        # The last place stands for every term that no item holds.
        counts = np.array([*map(len, holders.values()), 0], np.int64)
        self._places = {term: place for place, term in enumerate(holders)}
        self._bounds = np.concatenate(([0], counts.cumsum()))
        self._items = np.array([item for items in holders.values() for item in items], np.int64)
        self._weights = np.log1p(len(probes) / np.maximum(counts, 1))
        totals = np.bincount(self._items, np.repeat(self._weights, counts), len(probes))
        self._scales = 1 / np.sqrt(np.maximum(totals, 1e-9))
        self._lengths = np.array([len(probe) for probe in probes], np.int64)

    def passages(self, sentences: Sentences) -> list[tuple[int, int, int]]:
        """The text, start and end of each passage, in that order. They do not overlap."""
        unknown = len(self._places)
        places = np.array([self._places.get(t, unknown) for t in sentences.vocabulary], np.int64)
        text, start, end = sentences.text, sentences.start, sentences.end
        ranks, items = np.zeros((len(text), _MOST_SENTENCES), np.float32), len(self._lengths)
        _rank_runs(
            ranks,
            _LONGEST * int(self._lengths.max()),
            (text, start, end, np.append(sentences.opens, True)),
            (sentences.terms, sentences.bounds, places),
            (self._bounds, self._items, self._weights, self._scales, self._lengths),
            (np.zeros(items), np.empty(items, np.int64), np.full(len(places), -1)),
        )
        return [(int(text[a]), int(start[a]), int(end[b])) for a, b in sorted(_best_apart(ranks))]


def _best_apart(ranks: NDArray[np.float32]) -> list[tuple[int, int]]:
    firsts, more = np.nonzero(ranks)
    order = np.argsort(-ranks[firsts, more], kind="stable")
    taken, runs = bytearray(len(ranks)), []
    for first, last in zip(firsts[order].tolist(), (firsts + more)[order].tolist(), strict=True):
        if taken.find(1, first, last + 1) < 0:
            taken[first : last + 1] = b"\1" * (last + 1 - first)
            runs.append((first, last))
    return runs


@kernel
def _rank_runs(
    ranks: Array, reach: int, spans: Any, words: Any, lexicon: Any, scratch: Any
) -> None:
    """ranks[a, k] is for the sentences from a to a + k, and stays 0 unless they are a candidate."""
    text, start, end, opens = spans
    terms, term_bounds, places = words
    bounds, items, weights, scales, lengths = lexicon
    shared, touched, counted_for = scratch
    for first in range(len(text)):
        count, total, most = 0, 0.0, 0.0
        for last in range(first, min(first + _MOST_SENTENCES, len(text))):
            length = end[last] - start[first]
            if text[last] != text[first] or (last > first and length > reach):
                break
            for term in terms[term_bounds[last] : term_bounds[last + 1]]:
                if counted_for[term] == first:
                    continue
                counted_for[term], place = first, places[term]
                total += weights[place]
                for item in items[bounds[place] : bounds[place + 1]]:
                    if shared[item] == 0:
                        touched[count] = item
                        count += 1
                    shared[item] += weights[place] * scales[item]
                    most = max(most, shared[item])
            norm, best = np.sqrt(total), 0.0
            if count == 0 or most < _FLOOR * norm:
                continue
            for item in touched[:count]:
                if shared[item] >= _FLOOR * norm and length >= _SHORTEST * lengths[item]:
                    fullness = min(1.0, length / (_FULL * lengths[item]))
                    best = max(best, shared[item] / norm * np.sqrt(fullness))
            gain = _WHOLE_GAIN if opens[first] and opens[last + 1] else 1.0
            ranks[first, last - first] = best * gain
        for item in touched[:count]:
            shared[item] = 0
