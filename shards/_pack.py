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


def best_fit(sizes: Ints, documents: Ints, width: int, openers: Ints) -> None:
    """Fill rows with one run's documents, which are sorted by size. Uses up those two arrays.

    The longest document opens a row, and `openers` is given that one for all in the row. Then comes
    the longer of the one or two that fill the row best. Without looking at pairs, short problems
    leave three times the padding. Of equal pairs the most even wins, which saves the smallest
    documents for the last rows.
    """
    room, opener = 0, 0
    for count in range(len(sizes), 0, -1):
        if room < sizes[0]:
            room, opener, size = width, documents[count - 1], sizes[count - 1]
        else:
            fits = np.searchsorted(sizes[:count], room + 1)
            short = int(np.searchsorted(sizes[:count], room // 2 + 1)) - 1
            best, size = sizes[fits - 1], sizes[fits - 1]
            for long in range(max(short, 1), fits):
                while short >= 0 and sizes[long] + sizes[short] > room:
                    short -= 1
                if short < 0 or best == room:
                    break
                if sizes[long] + sizes[min(short, long - 1)] > best:
                    best, size = sizes[long] + sizes[min(short, long - 1)], sizes[long]
        at = np.searchsorted(sizes[:count], size + 1) - 1
        openers[documents[at]], room = opener, room - size
        for left in (sizes[at:count], documents[at:count]):
            for later in range(len(left) - 1):
                left[later] = left[later + 1]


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
    sizes, openers = np.maximum(last_parts, 2), np.empty(count, np.int64)
    for run in np.array_split(np.arange(count), max(round(count / RUN_DOCUMENTS), 1)):
        by_size = run[np.argsort(sizes[run], kind="stable")]
        fit(sizes[by_size], by_size, width, openers)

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
