"""The rules' matches, in words, and how they become a scan's hits, in code points."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
import pyarrow as pa

from decontam._arrays import changes, distinct, from_names, marked
from decontam._rules import Rules
from decontam._scan import limits
from decontam._scan.batches import Version
from decontam._scan.vocabulary import word_hash
from decontam._words.fold import TextBatch, locate
from decontam._words.hashes import Reading
from decontam._words.native import (
    Array,
    Bytes,
    Int64s,
    UInt32s,
    UInt64s,
    i64,
    inlined,
    kernel,
    u64,
)
from decontam._words.split import ODD, word_start
from decontam._words.utf8 import count_points

# `item` counts through all eval sets, `rule` is a place in `Rules.names`, and `word` counts
# through the batch.
MATCH = np.dtype(
    [("document", np.int64), ("coverage", np.float64)]
    + [(name, np.int32) for name in ("item", "rule", "word", "length")]
)
Matches = Annotated[Array, MATCH]
NO_MATCHES = np.empty(0, MATCH)
_USUAL = 120_000  # just under the 4 MiB from which NumPy asks for huge pages, which are slow to get

Columns = dict[str, Array]


class BatchHits(NamedTuple):
    """Hits by column. Items that share a phrase match the same run, which is held only once."""

    runs: Columns
    hits: Columns


_NOTHING = BatchHits(
    {name: np.zeros(0, np.int64) for name in ("document", "start", "end", "word", "length")}
    | {"phrase": np.zeros(0, np.uint64)},
    {name: NO_MATCHES[name] for name in ("item", "rule", "coverage")}
    | {"run": np.zeros(0, np.int64)},
)


@inlined
def record(
    matches: Array, at: int, where: tuple[int, int, int], word: int, length: int, coverage: float
) -> None:
    """Write a match if it fits. If not, `collect` sees that by the count, and runs again."""
    if at < len(matches):
        match = matches[at]
        match.document, match.item, match.rule = where
        match.word, match.length, match.coverage = word, length, coverage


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


def joined(parts: list[Array]) -> Array:
    """As plain numbers, since NumPy would copy matches field by field."""
    parts = [each for each in parts if len(each)] or [NO_MATCHES]
    if len(parts) == 1:
        return parts[0]
    return np.concatenate([each.view(np.int64) for each in parts]).view(MATCH)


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


def place_matches(matches: Array, version: Version, reading: Reading) -> BatchHits:
    """The hits of one batch."""
    words = reading.words
    run_of = matches["word"].astype(np.int64) << 32 | matches["length"]
    first, length = np.divmod(known := distinct(run_of), 1 << 32)
    document = words.bounds.searchsorted(first, "right") - 1
    starts, phrases = np.empty(len(first), np.uint32), np.empty(len(first), np.uint64)
    _read_runs(words.text, words.ends, first, length, starts, phrases)
    lasts = words.ends[first + length - 1] - 1
    places = distinct(np.concatenate([starts, lasts]))
    spans = locate(*reading[:3], places)
    start, end = spans[places.searchsorted(starts), 0], spans[places.searchsorted(lasts), 1]
    for step in reversed(version.steps):
        start, end = step.as_written(start, end)
    start, end = _in_code_points(version.written, document, np.stack([start, end]))
    runs = {
        "document": version.numbers[document],
        "start": start,
        "end": end,
        "word": first - words.bounds[document],
        "length": length,
        "phrase": phrases,
    }
    hits = {name: matches[name].copy() for name in ("item", "rule", "coverage")}
    return BatchHits(runs, hits | {"run": known.searchsorted(run_of)})


def _in_code_points(documents: TextBatch, document: Array, places: Array) -> Array:
    """Turn bytes of the batch into code points of their documents."""
    places = np.vstack([documents.bounds[document], places])
    edges = distinct(places.ravel())
    counts = np.empty_like(edges)
    count_points(documents.data, edges, counts)
    counts = counts[edges.searchsorted(places)]
    return np.asarray(counts[1:] - counts[0])


def gather(
    counts: list[Array],
    found: list[BatchHits],
    sizes: dict[str, int],
    rules: Rules,
    audit_only: Collection[str],
) -> Scan:
    """Join the batches. `sizes` has the number of items in each eval set, sorted by name.

    The hits' `eval` and `rule` are dictionaries, whose numbers sort as their names do.
    """
    words, before = np.concatenate([np.zeros(0, np.int64), *counts]), 0
    for each in found:
        each.hits["run"] = each.hits["run"] + before
        before += len(each.runs["document"])
    runs = _concatenated([each.runs for each in found], _NOTHING.runs)
    hits = _concatenated([each.hits for each in found], _NOTHING.hits)
    ranks = np.array([sorted(rules.names).index(name) for name in rules.names], np.int64)
    key = (runs["document"] * sum(sizes.values())).take(hits["run"])
    key += hits["item"]
    key *= len(ranks)
    key += ranks.take(hits["rule"])
    order = _best_of_each(key, runs, hits)
    item, rule, coverage, run = (hits.pop(name).take(order) for name in _NOTHING.hits)
    del key, order

    document = runs["document"].take(run)
    firsts = np.cumsum([0, *sizes.values()])
    which = np.arange(len(sizes)).repeat([*sizes.values()]).take(item)
    dropping = drops(rule, coverage, rules)
    dropping &= np.array([name not in audit_only for name in sizes]).take(which)
    table = {
        "document": document,
        "eval": from_names([*sizes], which),
        "item": item - firsts.take(which),
        "rule": from_names(sorted(rules.names), ranks.take(rule)),
        **{name: runs[name].take(run) for name in ("start", "end")},
        "coverage": coverage,
        "dropped": dropping,
        **{name: runs[name].take(run) for name in ("word", "length", "phrase")},
    }
    hits_table = pa.Table.from_arrays(list(table.values()), list(table))
    return Scan(words, marked(document[dropping], len(words)), hits_table)


def _concatenated(parts: list[Columns], nothing: Columns) -> Columns:
    """It empties the parts as it goes, so that only one column is held twice."""
    return {
        name: np.concatenate([none, *(each.pop(name) for each in parts)])
        for name, none in nothing.items()
    }


def _best_of_each(key: Array, runs: Columns, hits: Columns) -> Array:
    """For each key in turn, the hit with the most coverage, then the longest, then the earliest."""
    order = np.argsort(key, kind="stable")
    is_first = changes(key.take(order))
    has_rivals = ~(is_first & np.append(is_first[1:], True))
    rivals = order[has_rivals]
    run = {name: own[hits["run"][rivals]] for name, own in runs.items()}
    coverage = hits["coverage"][rivals]
    ranking = run["end"], -run["word"], run["start"], -run["length"], -coverage, key[rivals]
    order[has_rivals] = rivals[np.lexsort(ranking)]
    return order[is_first]


@kernel
def _read_runs(
    text: Bytes, ends: UInt32s, first: Int64s, length: Int64s, starts: UInt32s, phrases: UInt64s
) -> None:
    """Each run's first byte and hash."""
    for run in range(len(first)):
        total = u64(0)
        for word in range(first[run], first[run] + length[run]):
            total = (total ^ total >> u64(32) ^ word_hash(text, i64(ends[word]))) * ODD
        starts[run], phrases[run] = word_start(text, i64(ends[first[run]])), total
