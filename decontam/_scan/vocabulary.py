"""The distinct words of the items. Two words have the same id only if they have the same bytes."""

from typing import NamedTuple

import numpy as np

from decontam._scan import lookup
from decontam._scan.lookup import bucket
from decontam._words.bits import load_word
from decontam._words.native import Array, Bits, frozen, inlined, kernel, u64
from decontam._words.split import ODD, pairs

NUMBER_ID = 0  # of the word "0"
UNKNOWN = -1


class Vocabulary(NamedTuple):
    multiplier: Bits
    slots: Array  # ids, with open addressing
    text: Array
    bounds: Array  # word i is text[bounds[i]:bounds[i + 1]]


def build_vocabulary(text: Array, edges: Array) -> tuple[Vocabulary, Array]:
    """The vocabulary of these words and of "0", and the id of each."""
    edges = np.concatenate([np.array([0, 1], np.uint32), edges])
    ids = _numbered(text, edges)[1]
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(ids), prepend=-1))
    # The first table had room for every word to be new. This one is small enough to stay cached.
    return _numbered(text, pairs(edges)[firsts].view(np.uint32))[0], ids[1:]


def _numbered(text: Array, edges: Array) -> tuple[Vocabulary, Array]:
    count = len(edges) // 2
    slots = np.full(2 * count, UNKNOWN, np.int32)
    spelled, bounds = np.zeros(len(text), np.uint8), np.zeros(count + 1, np.uint32)
    ids = np.empty(count, np.int32)
    known = Vocabulary(lookup.MULTIPLIER, *map(frozen, (slots, spelled, bounds)))
    _number(known, slots, spelled, bounds, text, edges, ids)
    return known._replace(text=known.text[: int(bounds[-1]) + 8]), ids


@inlined
def _piece(text: Array, at: int, left: int) -> Bits:
    """The next 8 bytes of a word that has `left` more."""
    return load_word(text, at) << u64(64 - 8 * min(left, 8))


@inlined
def word_hash(text: Array, start: int, end: int) -> Bits:
    """Of all the word's bytes. `phrase` is made of these, so it must not change."""
    total = u64(end - start)
    while start < end:
        total = (total ^ _piece(text, start, end - start)) * ODD
        total ^= total >> u64(32)
        start += 8
    return total * ODD ^ total >> u64(29)


@inlined
def _slot(known: Vocabulary, text: Array, edges: Array, word: int) -> int:
    """The slot that holds the word, or the free one where it belongs."""
    start, end = np.int64(edges[2 * word]), np.int64(edges[2 * word + 1])
    slot = bucket(word_hash(text, start, end) * known.multiplier, len(known.slots))
    while known.slots[slot] != UNKNOWN:
        theirs = np.int64(known.bounds[known.slots[slot]])
        if known.bounds[known.slots[slot] + 1] - theirs == end - start:
            at = start
            while _piece(text, at, end - at) == _piece(known.text, theirs + at - start, end - at):
                at += 8
                if at >= end:
                    return slot
        slot = slot + 1 if slot + 1 < len(known.slots) else 0
    return slot


@inlined
def word_id(known: Vocabulary, text: Array, edges: Array, word: int) -> int:
    return int(np.int64(known.slots[_slot(known, text, edges, word)]))


@kernel
def _number(
    known: Vocabulary,
    slots: Array,
    spelled: Array,
    bounds: Array,
    text: Array,
    edges: Array,
    ids: Array,
) -> None:
    """`slots`, `spelled` and `bounds` are the arrays of `known`, writable."""
    count = 0
    for word in range(len(ids)):
        slot = _slot(known, text, edges, word)
        if slots[slot] == UNKNOWN:
            slots[slot] = count
            out = np.int64(bounds[count])
            for at in range(np.int64(edges[2 * word]), np.int64(edges[2 * word + 1])):
                spelled[out] = text[at]
                out += 1
            count += 1
            bounds[count] = out
        ids[word] = slots[slot]
