"""The rules' matches, in words, and how they become a scan's hits, in code points."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from decontam._rules import Rules
from decontam._scan import limits
from decontam._scan.bank import word_hash
from decontam._words.fold import Folded, Folding, TextBatch, locate
from decontam._words.native import Array, i64, inlined, kernel, u64
from decontam._words.split import ODD, Words, word_start

# `item` counts through all eval sets, `rule` is a place in `Rules.names`, and `word` counts
# through the batch.
MATCH = np.dtype(
    [("document", np.int64), ("coverage", np.float64)]
    + [(name, np.int32) for name in ("item", "rule", "word", "length")]
)
NO_MATCHES = np.empty(0, MATCH)
_USUAL = 1 << 16

_HIT = np.dtype([*MATCH.descr, ("start", np.int32), ("end", np.int32), ("phrase", np.uint64)])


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


def place_matches(
    matches: Array, folding: Folding, documents: TextBatch, folded: Folded, words: Words, done: int
) -> Array:
    """The hits of one batch, which follows `done` other documents."""
    first, length = matches["word"].copy(), matches["length"].copy()
    starts, phrases = np.empty(len(matches), np.uint32), np.empty(len(matches), np.uint64)
    _read_runs(words.text, words.ends, first, length, starts, phrases)
    lasts = words.ends[first + length - 1] - 1
    distinct = np.union1d(starts, lasts)
    spans = locate(folding, documents, folded, distinct)

    hits = np.empty(len(matches), _HIT)
    for name in ("item", "rule", "length", "coverage"):
        hits[name] = matches[name]
    hits["document"] = matches["document"] + done
    hits["word"] = first - words.bounds[matches["document"]]
    hits["start"] = spans[distinct.searchsorted(starts), 0]
    hits["end"] = spans[distinct.searchsorted(lasts), 1]
    hits["phrase"] = phrases
    return hits


def gather(
    counts: list[Array],
    found: list[Array],
    sizes: dict[str, int],
    rules: Rules,
    audit_only: Collection[str],
) -> Scan:
    """Join the batches. `sizes` has the number of items in each eval set, sorted by name."""
    words = np.concatenate([np.zeros(0, np.int64), *counts])
    hits = np.concatenate([np.zeros(0, _HIT), *found])
    found.clear()
    ranks = np.array([sorted(rules.names).index(name) for name in rules.names], np.int64)
    key = (hits["document"] * sum(sizes.values()) + hits["item"]) * len(ranks) + ranks[hits["rule"]]
    order = np.argsort(key, kind="stable")
    column = {name: hits[name][order] for name in _HIT.names or ()}
    del hits, key, order

    firsts = np.cumsum([0, *sizes.values()])
    which = firsts.searchsorted(column["item"], "right") - 1
    drops = (column["rule"] < len(rules.drop)) & (column["coverage"] >= rules.min_coverage)
    drops &= np.array([name not in audit_only for name in sizes])[which]
    dropped = np.zeros(len(words), np.bool_)
    dropped[column["document"][drops]] = True
    table = {
        "document": _numbers(column["document"]),
        "eval": _names(list(sizes), which),
        "item": _numbers(column["item"] - firsts[which]),
        "rule": _names(rules.names, column["rule"]),
        **{name: _numbers(column.pop(name)) for name in ("start", "end", "coverage")},
        "dropped": pa.array(drops),
        **{name: _numbers(column.pop(name)) for name in ("word", "length", "phrase")},
    }
    return Scan(words, dropped, pa.Table.from_arrays(list(table.values()), list(table)))


def _numbers(values: Array) -> pa.Array:
    return pa.array(values.astype(np.int64) if values.dtype == np.int32 else values)


def _names(names: Sequence[str], which: Array) -> pa.Array:
    return pa.array(names, pa.string()).take(which)


@kernel
def _read_runs(
    text: Array, ends: Array, first: Array, length: Array, starts: Array, phrases: Array
) -> None:
    """Each run's first byte and hash."""
    start, total = 0, u64(0)
    for hit in range(len(first)):
        if not hit or first[hit] != first[hit - 1] or length[hit] != length[hit - 1]:
            start, total = word_start(text, i64(ends[first[hit]])), u64(0)
            for word in range(first[hit], first[hit] + length[hit]):
                total = (total ^ total >> u64(32) ^ word_hash(text, i64(ends[word]))) * ODD
        starts[hit], phrases[hit] = start, total
