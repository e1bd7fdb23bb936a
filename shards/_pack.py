"""Put whole documents into rows, by best fit within runs of about 1,000. Needs only their lengths.

A document that is longer than a row first fills rows of its own, which overlap by one token as
joined rows do, and its last part is packed like a short document. So every token but a document's
first is a target once. A conversation is cut at a turn instead. Shard bytes depend on this.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shards._rows import row_width

Ints = NDArray[np.int64]

RUN_DOCUMENTS = 1000
_OPENER_BITS = 32
_OPENER = 2**_OPENER_BITS - 1


@dataclass(frozen=True)
class Segments:
    """The parts of documents that lie in rows, in the order in which they are served."""

    documents: Ints
    offsets: Ints  # in the document
    lengths: Ints
    rows: Ints
    columns: Ints

    @property
    def row_count(self) -> int:
        return int(self.rows.max(initial=-1)) + 1


def fitting(starts: Ints, lengths: Ints, turn_ends: Ints, seq_len: int) -> Ints:
    """How many tokens of each document are served. Of a conversation, that may be none.

    `turn_ends` has where each trained turn ends, on the scale of `starts`. A text has none.
    """
    ends, width = np.append(0, turn_ends), row_width(seq_len)

    def turns_within(tokens: Ints | int) -> Ints:
        last = ends[turn_ends.searchsorted(starts + tokens, "right")]
        return np.asarray(np.maximum(last - starts, 0))

    return np.where((lengths > width) & (turns_within(lengths) > 0), turns_within(width), lengths)


def best_fit(sizes: Ints, runs: Ints, order: Ints, width: int, openers: Ints, rows: Ints) -> None:
    """Put each document, in `order`, into the fullest row of its run that has room for it.

    A row is known by the document that opened it, and `openers` is given each document's. `rows`
    is working space for the run's rows, sorted, each as its room and its opener in one number.
    """
    count, run = 0, -1
    for document in order:
        if runs[document] != run:
            count, run = 0, runs[document]
        size = sizes[document] << _OPENER_BITS
        at, past = 0, count
        while at < past:
            middle = (at + past) >> 1
            at, past = (middle + 1, past) if rows[middle] < size else (at, middle)
        if at == count:
            rows[at], count = width << _OPENER_BITS | document, count + 1
        row = rows[at] - size
        while at and rows[at - 1] > row:
            rows[at], at = rows[at - 1], at - 1
        rows[at], openers[document] = row, row & _OPENER


def pack(
    lengths: Ints, served: Ints, seq_len: int, fit: Callable[..., None] = best_fit
) -> Segments:
    """Each document goes on from its token `served`. `fit` may be `best_fit`, compiled.

    Rows come in the order of their longest documents, which is as random as that of all documents.
    """
    documents, width = np.flatnonzero(served < lengths), row_width(seq_len)
    count, left = len(documents), (lengths - served)[documents]
    full_rows = np.maximum(left - 2, 0) // seq_len
    last_parts = left - full_rows * seq_len
    # A document of one token takes the room of two, so that none starts in the last column.
    sizes = np.maximum(last_parts, 2)
    runs = np.arange(count) * max(round(count / RUN_DOCUMENTS), 1) // max(count, 1)
    openers, order = np.empty(count, np.int64), np.argsort(runs * width - sizes, kind="stable")
    fit(sizes, runs, order, width, openers, np.empty(2 * RUN_DOCUMENTS, np.int64))

    # A document's full rows come just before the row that has its last part.
    owners = np.repeat(np.arange(count), full_rows + 1)
    numbers = np.arange(len(owners)) - _before(full_rows + 1)[owners]
    is_last = numbers == full_rows[owners]
    places = 2 * openers[owners] + is_last
    order = np.argsort(places, kind="stable")
    owners, numbers, is_last, places = (each[order] for each in (owners, numbers, is_last, places))
    opens_row = ~is_last | (np.diff(places, prepend=-1) != 0)
    rows, tokens = np.cumsum(opens_row) - 1, np.where(is_last, last_parts[owners], width)
    documents, before = documents[owners], _before(tokens)
    offsets = served[documents] + numbers * seq_len
    return Segments(documents, offsets, tokens, rows, before - before[opens_row][rows])


def _before(counts: Ints) -> Ints:
    return np.cumsum(counts) - counts
