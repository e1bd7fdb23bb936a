"""Normalise documents into words with zero bytes between them, and map places back to the text.

Plain ASCII goes 64 bytes at a time, other characters through a table, and what the table cannot
hold (marks that combine, Σ, long expansions, the higher planes) cluster by cluster.
"""

import functools
from typing import NamedTuple

import numpy as np

from decontam._words.bits import (
    BLOCK,
    bytes_between,
    copy_lowered,
    count_bits,
    lowest_bit,
    store_word,
)
from decontam._words.clusters import NO_ROOM, fold_cluster
from decontam._words.native import (
    Array,
    Bits,
    Bytes,
    Frozen,
    Int32s,
    Int64s,
    Matrix,
    UInt64s,
    frozen,
    i64,
    inlined,
    kernel,
    u64,
)
from decontam._words.tables import ATTACHES, CAPITAL_SIGMA, Tables, build_tables
from decontam._words.utf8 import LAST_BASIC, basic_point, decode, step_back

# A folded text starts with zeros, and among them the word "0", which masked numbers point to.
MARGIN, ZERO_END = 16, 8
PADDING = 2 * BLOCK
# An entry of `Folding.quick` holds up to 7 folded bytes and, in its top byte, how many. That byte
# is HARD for a character that the table cannot fold.
_SIZE_SHIFT = 56
HARD = 0xFF
_BLOCK_ROOM = 8 * BLOCK
# With more bytes than this that are not plain ASCII, a whole block goes through the table.
_DENSE = 12


class Folding(NamedTuple):
    tables: Tables
    quick: Frozen[UInt64s]  # for each code point up to LAST_BASIC


class TextBatch(NamedTuple):
    data: Bytes  # valid UTF-8, then PADDING bytes: zeros, or later documents
    bounds: Int64s  # document d is data[bounds[d]:bounds[d + 1]]


class Folded(NamedTuple):
    text: Bytes  # MARGIN, the documents with a zero after each, then PADDING zeros
    bounds: Int64s
    points: Int32s  # scratch that is large enough for each of their clusters


def padded(data: Array, bounds: Array) -> TextBatch:
    copy = np.empty(bounds[-1] - bounds[0] + PADDING, np.uint8)
    copy[:-PADDING] = data[bounds[0] : bounds[-1]]
    copy[-PADDING:] = 0
    return TextBatch(copy, (bounds - bounds[0]).astype(np.int64))


@functools.cache
def build_folding(mode: str) -> Folding:
    tables = build_tables(mode)
    basic = np.r_[0:0xD800, 0xE000:LAST_BASIC]
    data = basic.astype(np.int32).tobytes().decode("utf-32-le").encode()
    bounds = np.r_[0, np.cumsum(1 + (basic >= 0x80) + (basic >= 0x800))]
    quick = np.full(LAST_BASIC + 1, HARD << _SIZE_SHIFT, np.uint64)
    folded = fold(Folding(tables, frozen(quick)), padded(np.frombuffer(data, np.uint8), bounds))

    sizes = np.diff(folded.bounds) - 1
    entries = np.lib.stride_tricks.sliding_window_view(folded.text, 8)[folded.bounds[:-1]]
    easy = (sizes < 8) & (tables.traits[basic] & ATTACHES == 0)
    if tables.simple:
        easy[CAPITAL_SIGMA] = False
    entries[:, 7] = np.where(easy, sizes, HARD)
    quick[basic] = entries.view(np.uint64).ravel()
    return Folding(tables, frozen(quick))


def fold(folding: Folding, documents: TextBatch) -> Folded:
    bounds = np.empty_like(documents.bounds)
    room, cluster = 2 * len(documents.data) + len(bounds) + 2 * _BLOCK_ROOM, 1 << 12
    while True:
        text, points = np.empty(room, np.uint8), np.empty(cluster, np.int32)
        if _fold(folding, documents.data, documents.bounds, points, text, bounds):
            break
        room, cluster = 2 * room, max(2 * cluster, len(documents.data))
    text[:MARGIN] = text[bounds[-1] : bounds[-1] + PADDING] = 0
    text[ZERO_END - 1] = ord("0")
    return Folded(text[: bounds[-1] + PADDING], bounds, points)


@inlined
def unplain_bytes(simple: int, data: Array, at: int) -> Bits:
    """A bit for each byte of a block that `copy_lowered` cannot fold, such as one outside ASCII."""
    if not simple:
        return bytes_between(data, at, 0x80, 0xFF) | bytes_between(data, at, 0x27, 0x27)
    letters = bytes_between(data, at, 0x41, 0x5A) | bytes_between(data, at, 0x61, 0x7A)
    spaces = bytes_between(data, at, 0x20, 0x20) | bytes_between(data, at, 0x09, 0x0D)
    return ~(letters | spaces | bytes_between(data, at, 0x30, 0x39))


@kernel
def _fold(
    folding: Folding, data: Bytes, bounds: Int64s, points: Int32s, text: Bytes, text_bounds: Int64s
) -> bool:
    """False if `text` or `points` is too small."""
    tables, quick = folding
    out = text_bounds[0] = MARGIN
    for document in range(len(bounds) - 1):
        start = at = bounds[document]
        end = bounds[document + 1]
        while at < end:
            if out + 2 * _BLOCK_ROOM > len(text):
                return False
            unplain = unplain_bytes(tables.simple, data, at)
            copy_lowered(data, at, text, out)
            if not unplain and at + BLOCK <= end:
                at, out = at + BLOCK, out + BLOCK
                continue
            plain = min(lowest_bit(unplain), end - at)
            at, out = at + plain, out + plain
            if at == end:
                break
            if count_bits(unplain) > _DENSE:
                at, out, hard = _fold_block(
                    quick, data, at, min(BLOCK, end - at), points, text, out
                )
            else:
                entry = quick[basic_point(data, at)]
                hard = width_of(entry) == HARD
                if not hard:
                    store_word(text, out, entry)
                    at, out = decode(data, at)[1], out + width_of(entry)
            if hard:
                # A mark is folded together with the character before it, so undo that one. It came
                # from the table: a hard character would have been folded with this mark already.
                if at > start and tables.traits[decode(data, at)[0]] & ATTACHES:
                    at = step_back(data, at)
                    out -= width_of(quick[basic_point(data, at)])
                at, out = fold_cluster(tables, data, start, at, end, points, text, out)
                if out == NO_ROOM:
                    return False
        if out + PADDING >= len(text):
            return False
        text[out] = 0
        out = text_bounds[document + 1] = out + 1
    return True


@inlined
def _fold_block(
    quick: Array, data: Array, at: int, size: int, points: Array, text: Array, out: int
) -> tuple[int, int, bool]:
    """Fold the characters that start in the next `size` bytes, but stop at a hard one."""
    for place in range(BLOCK):
        points[place] = basic_point(data, at + place)
    # All the characters' starts are found at once, so that the processor can work on several.
    starts = ~bytes_between(data, at, 0x80, 0xBF) & ~u64(0) >> u64(BLOCK - size)
    while starts:
        entry = quick[u64(points[u64(lowest_bit(starts))])]
        if width_of(entry) == HARD:
            return at + lowest_bit(starts), out, True
        store_word(text, out, entry)
        out += width_of(entry)
        starts &= starts - u64(1)
    return at + size + lowest_bit(~bytes_between(data, at + size, 0x80, 0xBF)), out, False


@inlined
def width_of(entry: Bits) -> int:
    return i64(entry >> u64(_SIZE_SHIFT))


def locate(folding: Folding, documents: TextBatch, folded: Folded, places: Array) -> Array:
    """For each of the rising `places`, the first byte and the end of the cluster that gave it.

    Folding keeps no offsets, since few documents have a hit. Those that do are walked again here.
    """
    spans = np.empty((len(places), 2), np.int64)
    spare = np.empty_like(folded.text)
    _locate(folding, documents, folded, places.astype(np.int64), spare, spans)
    return spans


@kernel
def _locate(
    folding: Folding,
    documents: TextBatch,
    folded: Folded,
    places: Int64s,
    spare: Bytes,
    spans: Matrix[Int64s],
) -> None:
    tables, quick = folding
    data, bounds = documents
    done, points = 0, folded.points
    for document in range(len(bounds) - 1):
        start = at = bounds[document]
        end, out = bounds[document + 1], folded.bounds[document]
        while done < len(places) and places[done] < folded.bounds[document + 1]:
            # Skip plain ASCII, except its last byte, because a mark may attach to that.
            plain = min(lowest_bit(unplain_bytes(tables.simple, data, at)) - 1, places[done] - out)
            if plain > 0:
                at, out = at + plain, out + plain
                if plain == BLOCK - 1:
                    continue
            width = width_of(quick[basic_point(data, at)])
            following = decode(data, at)[1]
            if width == HARD or tables.traits[decode(data, following)[0]] & ATTACHES:
                following, out = fold_cluster(tables, data, start, at, end, points, spare, out)
            else:
                out += width
            while done < len(places) and places[done] < out:
                spans[done, 0], spans[done, 1] = at, following
                done += 1
            at = following
