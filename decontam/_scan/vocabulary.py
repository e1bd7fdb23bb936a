"""The distinct words of the items. Two words have the same id only if they have the same bytes."""

from typing import NamedTuple

import numpy as np

from decontam._scan import lookup
from decontam._scan.lookup import bucket
from decontam._words.fold import ZERO_END
from decontam._words.native import Array, Bits, frozen, i64, inlined, kernel, u64
from decontam._words.split import ODD, last_bytes, word_start

NUMBER_ID = 0  # of the word "0"
UNKNOWN = -1


class Vocabulary(NamedTuple):
    multiplier: Bits
    slots: Array  # ids, with open addressing
    text: Array
    ends: Array  # of each id's word


def build_vocabulary(text: Array, ends: Array) -> tuple[Vocabulary, Array]:
    """The vocabulary of these words and of "0", and the id of each."""
    ends = np.concatenate([[np.uint32(ZERO_END)], ends])
    ids = _numbered(text, ends)[1]
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(ids), prepend=np.int32(-1)))
    # The first table had room for every word to be new. This one is small enough to stay cached.
    return _numbered(text, ends[firsts])[0], ids[1:]


def _numbered(text: Array, ends: Array) -> tuple[Vocabulary, Array]:
    slots = np.full(2 * len(ends), UNKNOWN, np.int32)
    writable = Vocabulary(lookup.MULTIPLIER, slots, np.zeros_like(text), np.zeros_like(ends))
    known = Vocabulary(lookup.MULTIPLIER, *map(frozen, writable[1:]))
    ids = np.empty(len(ends), np.int32)
    size = _number(known, writable, text, ends, ids)
    return known._replace(text=known.text[:size]), ids


@inlined
def word_hash(text: Array, end: int) -> Bits:
    """A hash of the whole word. Stored `phrase` ids are made from it, so it must not change."""
    total = u64(0)
    while True:
        piece = last_bytes(text, end)
        total = (total ^ piece) * ODD
        total ^= total >> u64(32)
        if not piece >> u64(56):
            return total
        end -= 8


@inlined
def _slot(known: Vocabulary, text: Array, end: int) -> int:
    """The slot that holds the word, or the free one where it belongs."""
    slot = bucket(word_hash(text, end) * known.multiplier, len(known.slots))
    while known.slots[slot] != UNKNOWN:
        ours, theirs = end, i64(known.ends[known.slots[slot]])
        while last_bytes(text, ours) == last_bytes(known.text, theirs):
            if not last_bytes(text, ours) >> u64(56):
                return slot
            ours, theirs = ours - 8, theirs - 8
        slot = slot + 1 if slot + 1 < len(known.slots) else 0
    return slot


@inlined
def word_id(known: Vocabulary, text: Array, ends: Array, word: int) -> int:
    return i64(known.slots[_slot(known, text, i64(ends[word]))])


@kernel
def _number(known: Vocabulary, writable: Vocabulary, text: Array, ends: Array, ids: Array) -> int:
    """Add the words to `known` through its `writable` twin. Returns the size of its text."""
    count, out = 0, 8
    for word in range(len(ids)):
        end = i64(ends[word])
        slot = _slot(known, text, end)
        if known.slots[slot] == UNKNOWN:
            for at in range(word_start(text, end) - 1, end):
                writable.text[out] = text[at]
                out += 1
            writable.slots[slot], writable.ends[count] = count, out
            count += 1
        ids[word] = known.slots[slot]
    return out
