"""The rules' matches, in words, and how they become a scan's hits, in code points."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from decontam._arrays import changes, distinct, slices
from decontam._rules import Rules
from decontam._scan import limits
from decontam._scan.bank import word_hash
from decontam._scan.batches import Version
from decontam._words.fold import TextBatch, locate
from decontam._words.native import (
    Array,
    Bytes,
    Int32s,
    UInt32s,
    UInt64s,
    i64,
    inlined,
    kernel,
    u64,
)
from decontam._words.split import ODD, Reading, word_start

# `item` counts through all eval sets, `rule` is a place in `Rules.names`, and `word` counts
# through the batch.
MATCH = np.dtype(
    [("document", np.int64), ("coverage", np.float64)]
    + [(name, np.int32) for name in ("item", "rule", "word", "length")]
)
Matches = Annotated[Array, MATCH]
NO_MATCHES = np.empty(0, MATCH)
_USUAL = 1 << 16

Hits = dict[str, Array]  # by column
_NO_HITS = {name: NO_MATCHES[name] for name in MATCH.names or ()}
_NO_HITS |= {name: np.zeros(0, np.int32) for name in ("start", "end")}
_NO_HITS["phrase"] = np.zeros(0, np.uint64)


@inlined
def record(
    matches: Array, at: int, where: tuple[int, int, int], word: int, length: int, coverage: float
) -> None:
    """Write a match if it fits. If not, `collect` sees that by the count, and runs again."""
    if at < len(matches):
        match = matches[at]
        match["document"], match["item"], match["rule"] = where
        match["word"], match["length"], match["coverage"] = word, length, coverage


def collect(match: Callable[[Array, int], int], room: int) -> Array:
    """Run `match(array, limit)`, which fills the array and returns how many matches it found.

    If they did not all fit, it runs again with a larger array.
    """
    matches, count = NO_MATCHES, _USUAL
    while count > len(matches):
        matches = np.empty(count, MATCH)
        count = match(matches, room)
        if count > room:
            raise limits.TooManyHitsError(busiest(matches["document"][:count]))
    return matches[:count]


def busiest(documents: Array, weights: Array | None = None) -> int:
    return int(np.bincount(documents, weights).argmax())


@dataclass(frozen=True, eq=False)
class Scan:
    """For each document, its number of `words` and whether it is `dropped`.

    `hits` has a row for each document, item and rule, sorted by document, eval, item and rule:
    `start` and `end` in code points, `coverage`, whether this hit `dropped` the document, and the
    matched run's first `word`, its `length` in words and a hash of them, `phrase`.
    """

    words: Array
    dropped: Array
    hits: pa.Table


def drops(rule: Array, coverage: Array, rules: Rules) -> Array:
    return np.asarray((rule < len(rules.drop)) & (coverage >= rules.min_coverage))


def place_matches(matches: Array, version: Version, reading: Reading) -> Hits:
    """The hits of one batch."""
    words = reading.words
    # Items that share a phrase match the same run, which is then placed only once.
    opens = changes(matches["word"], matches["length"])
    document, first, length = (matches[name][opens] for name in ("document", "word", "length"))
    starts, phrases = np.empty(len(first), np.uint32), np.empty(len(first), np.uint64)
    _read_runs(words.text, words.ends, first, length, starts, phrases)
    lasts = words.ends[first + length - 1] - 1
    places = np.union1d(starts, lasts)
    spans = locate(*reading[:3], places)
    start, end = spans[places.searchsorted(starts), 0], spans[places.searchsorted(lasts), 1]
    if version.stripped:
        start, end = version.stripped.as_written(start, end)
    start, end = _in_code_points(version.written, document, np.stack([start, end]))
    runs = {
        "document": version.numbers[document],
        "start": start,
        "end": end,
        "word": (first - words.bounds[document]).astype(np.int32),
        "length": length,
        "phrase": phrases,
    }
    counts = np.diff(np.flatnonzero(opens), append=len(matches))
    hits = {name: column.repeat(counts) for name, column in runs.items()}
    return hits | {name: matches[name].copy() for name in ("item", "rule", "coverage")}


def _in_code_points(documents: TextBatch, document: Array, places: Array) -> Array:
    """Turn bytes of the batch into code points of their documents."""
    places = np.vstack([documents.bounds[document], places])
    edges = distinct(places.ravel())
    counts = np.r_[0, np.cumsum(pc.utf8_length(slices(documents.data, edges)))]
    counts = counts[edges.searchsorted(places)]
    return np.asarray(counts[1:] - counts[0], np.int32)


def gather(
    counts: list[Array],
    found: list[Hits],
    sizes: dict[str, int],
    rules: Rules,
    audit_only: Collection[str],
) -> Scan:
    """Join the batches. `sizes` has the number of items in each eval set, sorted by name."""
    words = np.concatenate([np.zeros(0, np.int64), *counts])
    column = {
        name: np.concatenate([none, *(hits.pop(name) for hits in found)])
        for name, none in _NO_HITS.items()
    }
    ranks = np.array([sorted(rules.names).index(name) for name in rules.names], np.int64)
    key = column["document"] * sum(sizes.values()) + column["item"]
    order = _best_of_each(key * len(ranks) + ranks[column["rule"]], column)
    for name, values in column.items():
        column[name] = values[order]
    del key, order

    firsts = np.cumsum([0, *sizes.values()])
    which = firsts.searchsorted(column["item"], "right") - 1
    dropping = drops(column["rule"], column["coverage"], rules)
    dropping &= np.array([name not in audit_only for name in sizes])[which]
    dropped = np.zeros(len(words), np.bool_)
    dropped[column["document"][dropping]] = True
    table = {
        "document": _numbers(column["document"]),
        "eval": _names(list(sizes), which),
        "item": _numbers(column["item"] - firsts[which]),
        "rule": _names(rules.names, column["rule"]),
        **{name: _numbers(column.pop(name)) for name in ("start", "end", "coverage")},
        "dropped": pa.array(dropping),
        **{name: _numbers(column.pop(name)) for name in ("word", "length", "phrase")},
    }
    return Scan(words, dropped, pa.Table.from_arrays(list(table.values()), list(table)))


def _best_of_each(key: Array, hits: Hits) -> Array:
    """For each key in turn, the hit with the most coverage, then the longest, then the earliest."""
    order = np.argsort(key, kind="stable")
    is_first = changes(key[order])
    has_rivals = ~(is_first & np.append(is_first[1:], True))
    rivals = order[has_rivals]
    start, word, length, coverage = (
        hits[n][rivals] for n in ("start", "word", "length", "coverage")
    )
    order[has_rivals] = rivals[np.lexsort((-word, start, -length, -coverage, key[rivals]))]
    return order[is_first]


def _numbers(values: Array) -> pa.Array:
    return pa.array(values.astype(np.int64) if values.dtype == np.int32 else values)


def _names(names: Sequence[str], which: Array) -> pa.Array:
    return pa.array(names, pa.string()).take(which)


@kernel
def _read_runs(
    text: Bytes, ends: UInt32s, first: Int32s, length: Int32s, starts: UInt32s, phrases: UInt64s
) -> None:
    """Each run's first byte and hash."""
    for run in range(len(first)):
        total = u64(0)
        for word in range(first[run], first[run] + length[run]):
            total = (total ^ total >> u64(32) ^ word_hash(text, i64(ends[word]))) * ODD
        starts[run], phrases[run] = word_start(text, i64(ends[first[run]])), total
