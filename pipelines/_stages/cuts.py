"""Find the matches that run on into the next document, across a cut of `split` or a line end.

The text around the cuts is scanned again, joined. A match there that runs across a cut becomes a
hit of each document that it touches. That at most doubles the text to scan.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from decontam import Scan
from decontam._arrays import Ints, Mask, changes, from_texts, marked, spread_out
from pipelines._read.documents import REACH, Documents, Lines, before_in_row

# As `scan_within`: `eval` and `rule` are dictionaries, whose numbers sort as their names do.
Scanner = Callable[[pa.LargeStringArray], Scan]

_SPANS_AT_ONCE = 256


@dataclass(frozen=True)
class _Joined:
    """The documents as one text. All places are in code points."""

    text: str
    starts: Ints
    ends: Ints
    cuts: Ints  # across which a match is followed
    breaks: Ints  # across which it is not


def scan_pieces(documents: Documents, scanner: Scanner) -> Scan:
    """In the hits, `start`, `end` and `word` count from the start of the row."""
    scan, rows = scanner(documents.text), documents.rows
    if not len(rows):
        return scan
    joined, words = _joined(documents), before_in_row(scan.words, rows)
    row_starts = joined.starts[rows.searchsorted(rows)]
    row_ends = joined.ends[rows.searchsorted(rows, "right") - 1]
    own = np.asarray(scan.hits["document"])
    tables = [moved(scan.hits, own, (joined.starts - row_starts)[own], words[own])]
    for hits, start, end in _across(joined, scanner):
        first = joined.ends.searchsorted(start, "right")
        counts = joined.starts.searchsorted(end) - first
        each, touched = np.arange(len(hits)).repeat(counts), spread_out(first, counts)
        opening = np.maximum(start[each], row_starts[touched])
        columns = {
            "document": touched,
            "start": opening - row_starts[touched],
            "end": np.minimum(end[each], row_ends[touched]) - row_starts[touched],
            "word": _words_before(opening, joined, words, scanner),
        }
        tables.append(_with_columns(hits.take(each), columns))
    hits = best_of_each(pa.concat_tables(tables)) if len(tables) > 1 else tables[0]
    dropped = marked(np.asarray(hits["document"])[np.asarray(hits["dropped"])], len(rows))
    return Scan(scan.words, dropped, hits)


def _joined(documents: Documents) -> _Joined:
    lines, opens_row = documents.lines or Lines("", "", ()), changes(documents.rows)
    gaps = pa.array(["", "\n"], pa.large_string())
    texts = pc.binary_join_element_wise(gaps.take(opens_row * 1), documents.text, gaps[0])
    ends = len(lines.before) + np.cumsum(documents.characters + opens_row)
    starts = ends - documents.characters
    text = "".join([lines.before, *texts.to_pylist(), lines.after])
    files = np.searchsorted(lines.file_starts, documents.rows, "right")
    is_break = changes(files) if documents.lines else opens_row
    is_break[0] = not lines.before
    cuts = np.r_[starts[~is_break], ends[-1:] if lines.after else ends[:0]]
    return _Joined(text, starts, ends, cuts, np.r_[0, starts[is_break], len(text)])


def _across(joined: _Joined, scanner: Scanner) -> Iterator[tuple[pa.Table, Ints, Ints]]:
    """The hits that run across a cut, with their starts and ends in the joined text."""
    cuts = joined.cuts

    def has_cut(start: Ints, end: Ints) -> Mask:
        return np.asarray(cuts.searchsorted(start, "right") < cuts.searchsorted(end))

    # Cuts that lie close together share a span.
    after = joined.breaks.searchsorted(cuts)
    opens = changes(after, cuts // (2 * REACH))
    lows = np.maximum(cuts - REACH, joined.breaks[after - 1])[opens]
    highs = np.minimum(cuts + REACH, joined.breaks[after])[np.roll(opens, -1)]
    waiting = np.c_[lows, highs]
    while len(waiting):
        spans, waiting = np.split(waiting, [_SPANS_AT_ONCE])
        hits = scanner(from_texts(joined.text[low:high] for low, high in spans.tolist())).hits
        number, drops = np.asarray(hits["document"]), np.asarray(hits["dropped"])
        start, end = (np.asarray(hits[name]) + spans[number, 0] for name in ("start", "end"))
        if (crosses := has_cut(start, end)).any():
            yield hits.filter(crosses), start[crosses], end[crosses]
        # A scan gives one hit for each item and rule, which can hide another. So what lies between
        # the hits is scanned again. Those that drop go first, so that no other can break one up.
        chosen = drops | ~marked(number[drops], len(spans))[number]
        rest = np.array([*_between(spans, np.c_[number, start, end][chosen])]).reshape(-1, 2)
        waiting = np.r_[waiting, rest[has_cut(*rest.T)].astype(np.int64)]


def _between(spans: Ints, hits: Ints) -> Iterator[tuple[int, int]]:
    """What is left of each span that has hits. A hit is its span's number, start and end."""
    for number, own in groupby(sorted(hits[changes(*hits.T)].tolist()), itemgetter(0)):
        low, high = spans[number]
        for _, start, end in own:
            yield low, start
            low = max(low, end)
        yield low, high


def _words_before(places: Ints, joined: _Joined, words: Ints, scanner: Scanner) -> Ints:
    """In each place's row. `words` has those before each document."""
    places, which = np.unique(places, return_inverse=True)
    own = joined.ends.searchsorted(places, "right")
    openings = (joined.text[a:b] for a, b in zip(joined.starts[own], places, strict=True))
    return np.asarray(words[own] + scanner(from_texts(openings)).words)[which]


def moved(hits: pa.Table, documents: Ints, characters: Ints, words: Ints) -> pa.Table:
    shifts = {"start": characters, "end": characters, "word": words}
    columns = {name: np.asarray(hits[name]) + shift for name, shift in shifts.items()}
    return _with_columns(hits, columns | {"document": documents})


def _with_columns(hits: pa.Table, columns: dict[str, Ints]) -> pa.Table:
    for name, column in columns.items():
        hits = hits.set_column(hits.schema.get_field_index(name), name, pa.array(column))
    return hits


def best_of_each(hits: pa.Table) -> pa.Table:
    """One hit for each document, item and rule, as a scan gives, and in a scan's order."""
    evals, rules = (hits[name].combine_chunks().indices for name in ("eval", "rule"))
    same = [*map(np.asarray, (rules, hits["item"], evals, hits["document"]))]
    best = [-np.asarray(hits[name], np.float64) for name in ("length", "coverage", "dropped")]
    order = np.lexsort([*best, *same])
    return hits.take(order[changes(*(each[order] for each in same))])
