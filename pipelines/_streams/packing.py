"""A packed source's stream as rows. Shard bytes depend on this.

Each window is packed by itself, so no row mixes two epochs. How far a stream has been served is
told by the rows that were taken at each length. Packing those again shows which documents are left
for rows of a new length, so no list of them is kept.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from decontam._arrays import Ints, Mask
from decontam._words.native import bisect, rare_kernel
from pipelines._runtime.cache import Cache, Entry
from pipelines._runtime.keys import key_of
from pipelines._stages.tokens import TOKENS
from pipelines._streams.shuffle import (
    DocumentRun,
    KeptDocuments,
    ShuffledWindow,
    copy_tokens,
    spans_of,
)
from pipelines._streams.stream import Stream
from shards._masks import Masks, pack_masks
from shards._pack import Segments, best_fit, fitting, pack
from shards._rows import row_width

Taken = tuple[tuple[int, int], ...]  # each `seq_len` in turn, and the rows that were taken at it

_best_fit = rare_kernel(best_fit)
# The rows of each window that a command has packed, since it asks for them several times.
_counted = WeakKeyDictionary[Cache, dict[tuple[str, Taken, int], int]]()


def taken_after(taken: Taken, seq_len: int, rows: int) -> Taken:
    """Rows of one length go on where the last ones stopped, however many mixes take them."""
    if taken and taken[-1][0] == seq_len:
        return *taken[:-1], (seq_len, taken[-1][1] + rows)
    return (*taken, (seq_len, rows)) if rows else taken


@dataclass(frozen=True)
class PackedWindow:
    """The rows of one length that are taken from a window. Each counts as `seq_len` positions."""

    window: ShuffledWindow
    before: Taken  # from this window
    seq_len: int
    start: int
    stop: int

    @property
    def source(self) -> str:
        return self.window.source

    @property
    def units(self) -> tuple[KeptDocuments, ...]:
        return self.window.units

    @cached_property
    def contents(self) -> str:
        return key_of(self.window.contents, self.before, self.seq_len, self.start)

    def order(self, cache: Cache) -> Entry:
        """As a window's, for each part of a document that lies in a row, and with its `stops`.

        `spans` has what is trained on, and `places` each part's start, in all the units' ids.
        """
        documents = _Documents.of(self.window, cache)
        parts, lengths = documents.packed(self.before, self.seq_len)
        arrays = {name: column[parts.documents] for name, column in documents.order.arrays.items()}
        edges = self.start + parts.rows * self.seq_len + parts.columns
        places, spans = documents.starts[parts.documents] + parts.offsets, documents.spans
        arrays |= {
            "offsets": arrays["offsets"] + parts.offsets,
            "edges": edges,
            "stops": edges + parts.lengths,
            "places": places,
            "spans": spans.ravel(),
            # These go into the trace.
            "offset": parts.offsets,
            "length": lengths[parts.documents],
            "cut": (documents.lengths - lengths)[parts.documents],
            "trained": _trained(spans, places + parts.lengths) - _trained(spans, places + 1),
        }
        return Entry(arrays, documents.order.header)


@dataclass(frozen=True)
class _Documents:
    """A window's, in its order. Positions count through the ids of all its units."""

    order: Entry
    starts: Ints
    lengths: Ints
    spans: Ints  # [n, 2]
    turn_ends: Ints
    skipped: int

    @classmethod
    def of(cls, window: ShuffledWindow, cache: Cache) -> "_Documents":
        firsts, spans, turn_ends = [0], [], []
        for unit in window.units:
            columns = cache.load(TOKENS, unit.tokens_key).arrays
            own_spans, own_ends = spans_of(columns)
            spans.append(own_spans + firsts[-1])
            turn_ends.append(own_ends + firsts[-1])
            firsts.append(firsts[-1] + int(columns["lengths"].sum()))
        order = window.order(cache)
        starts = np.array(firsts)[order.arrays["units"]] + order.arrays["offsets"]
        lengths = np.diff(order.arrays["edges"])
        turns = np.concatenate(spans), np.concatenate(turn_ends)
        return cls(order, starts, lengths, *turns, window.skipped)

    def packed(self, before: Taken, seq_len: int) -> tuple[Segments, Ints]:
        """What the rows `before` leave, and how many tokens of each document are served."""
        served = np.full_like(self.lengths, self.skipped)
        for length, rows in (*before, (seq_len, 0)):
            lengths = fitting(self.starts, self.lengths, self.turn_ends, length)
            parts = pack(lengths, served, length, _best_fit)
            documents, stops = parts.documents, parts.offsets + parts.lengths
            # A further part repeats a token. What was cut off a conversation is not served later.
            goes_on = np.where(stops < lengths[documents], stops - 1, self.lengths[documents])
            count = parts.rows.searchsorted(rows)
            np.maximum.at(served, documents[:count], goes_on[:count])
        return parts, lengths


def _trained(spans: Ints, positions: Ints) -> Ints:
    """How many tokens before each position lie in the spans."""
    totals = np.append(0, np.cumsum(spans[:, 1] - spans[:, 0])).repeat(2)[1:-1]
    return np.array(np.rint(np.interp(positions, spans.ravel(), totals)), np.int64)


@dataclass(frozen=True)
class Packing:
    windows: list[PackedWindow]
    lacking: int  # the rows that the stream did not give
    # How many of the stream's tokens the rows use up. If rows are lacking, an estimate.
    reach: int


def packing_of(stream: Stream, taken: Taken, most: float = math.inf) -> Packing:
    """Takes the rows, as far as they lie within `most` tokens of the stream.

    A part of a window's rows counts as that part of its tokens.
    """
    cache, found, left = stream.tables.cache, list[PackedWindow](), list(taken)
    counted, windows = _counted.setdefault(cache, {}), stream.shuffled()
    window, before = next(windows, None), tuple[tuple[int, int], ...]()
    origin = position = reach = window.start if window else 0
    while left and window and reach <= most:
        seq_len, wanted = left[0]
        if (key := (window.contents, before, seq_len)) not in counted:
            counted[key] = _Documents.of(window, cache).packed(before, seq_len)[0].row_count
        has, tokens = counted[key], window.stop - reach
        rows = min(wanted, has if window.stop <= most else int(most - reach) * has // tokens)
        found.append(PackedWindow(window, before, seq_len, position, position + rows * seq_len))
        position, left[0] = found[-1].stop, (seq_len, wanted - rows)
        reach = window.stop if rows == has else reach + -(-tokens * rows // has)
        if rows == wanted:
            before += ((seq_len, rows),)
            del left[0]
        elif rows == has:
            window, before = next(windows, None), ()
        else:
            break
    if lacks := sum(seq_len * rows for seq_len, rows in left):
        done = position - origin
        reach += math.ceil((reach - origin) * (lacks / done if done else 1)) + 1
    return Packing(found, sum(rows for _, rows in left), reach)


@dataclass(frozen=True)
class PackedNeed:
    """How long a packed source's stream must be shows only as its documents are read."""

    guess: int
    taken: tuple[Taken, ...]  # by each of some mixes
    cap: Fraction = Fraction(1)  # the part of the stream that they may use

    def __float__(self) -> float:
        return float(self.guess)

    def of(self, stream: Stream) -> int:
        return math.ceil(max(packing_of(stream, each).reach for each in self.taken) / self.cap)

    @property
    def longest(self) -> int:
        return max((seq_len for each in self.taken for seq_len, _ in each), default=0)


@dataclass(frozen=True)
class PackedRows:
    """Reads rows from the orders of packed windows. Row 0 begins at position `start`."""

    orders: Sequence[Entry]
    ids_of: Callable[[str], NDArray[Any]]
    start: int
    seq_len: int
    padding: np.generic  # the end marker, in the tokens' type

    def runs(self, start: int, stop: int) -> list[DocumentRun]:
        """The parts of documents that start between these positions."""
        found = ((each, each.arrays["edges"].searchsorted([start, stop])) for each in self.orders)
        return [DocumentRun(each, slice(*ends)) for each, ends in found if ends[0] < ends[1]]

    def read(self, first: int, count: int) -> NDArray[Any]:
        tokens = np.full((count, row_width(self.seq_len)), self.padding)
        for run, places, lengths in self._placed(first, count):
            moves = np.column_stack([run.column("offsets"), places, lengths])
            if copy_tokens(run, self.ids_of, tokens.ravel(), moves) != lengths.sum():
                raise RuntimeError("the units hold fewer tokens than their documents have")
        return tokens

    def masks(self, first: int, count: int) -> Masks:
        width = row_width(self.seq_len)
        trained, starts = np.zeros((2, count * width + 1), np.bool_)
        for run, places, lengths in self._placed(first, count):
            spans = run.order.arrays["spans"]
            _mark(spans, trained, np.column_stack([run.column("places"), places, lengths]))
            starts[places] = starts[places + lengths] = True
        return pack_masks(trained[:-1].reshape(count, width), starts[:-1].reshape(count, width))

    def _placed(self, first: int, count: int) -> list[tuple[DocumentRun, Ints, Ints]]:
        """Each run with where its parts start in these rows, laid end to end, and their lengths."""
        start = self.start + first * self.seq_len
        runs = self.runs(start, start + count * self.seq_len)
        places = (run.starts - start + (run.starts - start) // self.seq_len for run in runs)
        return [(run, own, run.stops - run.starts) for run, own in zip(runs, places, strict=True)]


@rare_kernel
def _mark(spans: Ints, trained: Mask, parts: Ints) -> None:
    """`spans` has each one's start and stop in turn. A part's first token is never a target."""
    for first, place, length in parts:
        at = bisect(spans, 0, len(spans), first + 1) // 2 * 2
        while at < len(spans) and spans[at] < first + length:
            start, stop = max(spans[at] - first, 1), min(spans[at + 1] - first, length)
            own = trained[place + start : place + stop]
            for token in range(len(own)):
                own[token] = True
            at += 2
