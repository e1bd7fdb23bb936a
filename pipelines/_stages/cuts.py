"""Find the matches that `split` has cut in two, which a scan of the pieces alone would miss.

The text around each cut is scanned as a document of its own. A match there that runs across the
cut becomes a hit of each piece that it touches. That adds at most 8 KiB of scanning for a cut.
"""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from decontam import Scan
from decontam._arrays import Ints, from_texts, to_ints
from pipelines._read.documents import Documents, before_in_row, bytes_of, edges_of

Scanner = Callable[[pa.LargeStringArray], Scan]

# On each side of a cut, as many bytes are taken as the piece there has, within these bounds.
_LEAST_REACH, _MOST_REACH = 512, 4096
_CUTS_AT_ONCE = 2048
_SAME_HIT = ("document", "eval", "item", "rule")


def scan_pieces(documents: Documents, scanner: Scanner) -> Scan:
    """In the hits, `start`, `end` and `word` count from the start of the row."""
    scan, rows = scanner(documents.text), documents.rows
    sizes = documents.characters
    starts, words = before_in_row(sizes, rows), before_in_row(scan.words, rows)
    own = np.asarray(scan.hits["document"])
    tables = [moved(scan.hits, own, starts[own], words[own])]
    cuts, ends = np.flatnonzero(rows[1:] == rows[:-1]) + 1, np.cumsum(sizes)
    for first in range(0, len(cuts), _CUTS_AT_ONCE):
        for hits in _across(documents, cuts[first : first + _CUTS_AT_ONCE], scanner):
            after, start, end = (np.asarray(hits[name]) for name in ("document", "start", "end"))
            low = np.searchsorted(ends, ends[after - 1] + start, side="right")
            counts = np.searchsorted(ends, ends[after - 1] + end) + 1 - low
            each = np.repeat(np.arange(len(hits)), counts)
            touched = low[each] + np.arange(len(each)) - np.searchsorted(each, each)
            repeated, after = hits.take(pa.array(each)), after[each]
            tables.append(moved(repeated, touched, starts[after], words[after]))
    hits = best_of_each(pa.concat_tables(tables)) if len(tables) > 1 else tables[0]
    dropped = np.zeros(len(rows), np.bool_)
    dropped[np.asarray(hits["document"])[np.asarray(hits["dropped"])]] = True
    return Scan(scan.words, dropped, hits)


def _across(documents: Documents, cuts: Ints, scanner: Scanner) -> Iterator[pa.Table]:
    """Hits that count from their cut, with the piece that follows it as their `document`."""
    lefts, rights = _sides(documents, cuts)
    while len(cuts):
        hits = scanner(from_texts(map(str.__add__, lefts, rights))).hits
        number = np.asarray(hits["document"])
        cut_at = np.array(list(map(len, lefts)))[number]
        start, end = (np.asarray(hits[name]) - cut_at for name in ("start", "end"))
        if (crosses := (start < 0) & (end > 0)).any():
            sides, side = np.unique(number[crosses], return_inverse=True)
            words = scanner(from_texts(lefts[each] for each in sides)).words[side]
            found = hits.filter(pa.array(crosses))
            yield moved(found, cuts[number[crosses]], -cut_at[crosses], -words)
        # A scan gives one hit for each item and rule, so a hit beside the cut can hide one across
        # it. What lies between such hits and the cut is therefore scanned again.
        low, high = np.full(len(cuts), -_MOST_REACH), np.full(len(cuts), _MOST_REACH)
        np.maximum.at(low, number[end <= 0], end[end <= 0])
        np.minimum.at(high, number[start >= 0], start[start >= 0])
        again = np.unique(number[~crosses])
        again = again[(low[again] < 0) & (high[again] > 0)]
        lefts, rights = [lefts[n][low[n] :] for n in again], [rights[n][: high[n]] for n in again]
        cuts = cuts[again]


def _sides(documents: Documents, cuts: Ints) -> tuple[list[str], list[str]]:
    edges, data, rows = edges_of(documents.text), bytes_of(documents.text), documents.rows
    reach, at = np.clip(np.diff(edges), _LEAST_REACH, _MOST_REACH), edges[cuts]
    starts = np.maximum(at - reach[cuts - 1], edges[np.searchsorted(rows, rows[cuts])])
    stops = np.minimum(at + reach[cuts], edges[np.searchsorted(rows, rows[cuts], side="right")])

    def texts(starts: Ints, stops: Ints) -> list[str]:
        # The far end may fall inside a character.
        return [str(data[a:b], "utf-8", "ignore") for a, b in zip(starts, stops, strict=True)]

    return texts(starts, at), texts(at, stops)


def moved(hits: pa.Table, documents: Ints, characters: Ints, words: Ints) -> pa.Table:
    shifts = {"start": characters, "end": characters, "word": words}
    columns = {name: np.asarray(hits[name]) + shift for name, shift in shifts.items()}
    for name, column in (columns | {"document": documents}).items():
        hits = hits.set_column(hits.schema.get_field_index(name), name, pa.array(column))
    return hits


def best_of_each(hits: pa.Table) -> pa.Table:
    """One hit for each document, item and rule, as a scan gives, and in a scan's order."""
    best_first = [(name, "descending") for name in ("dropped", "coverage", "length")]
    hits = hits.sort_by([*((name, "ascending") for name in _SAME_HIT), *best_first])
    is_first = np.arange(len(hits)) == 0
    for name in _SAME_HIT:
        codes = to_ints(hits[name].combine_chunks().dictionary_encode().indices)
        is_first[1:] |= codes[1:] != codes[:-1]
    return hits.filter(pa.array(is_first))
