"""The items' distinct words. Two have the same id only if they have the same bytes."""

from typing import NamedTuple

import numpy as np

from decontam._scan import lookup
from decontam._scan.lookup import bucket
from decontam._words.bits import prefetch
from decontam._words.fold import ZERO_END
from decontam._words.native import (
    Array,
    Bits,
    Bytes,
    Frozen,
    Int32s,
    UInt32s,
    frozen,
    i64,
    inlined,
    kernel,
    u64,
)
from decontam._words.split import ODD, last_bytes, word_start

NUMBER_ID = 0  # of the word "0"
UNKNOWN = -1
_USUAL_WORDS = 1 << 16


class Vocabulary(NamedTuple):
    multiplier: int
    slots: Frozen[Int32s]  # ids, with open addressing
    text: Frozen[Bytes]
    ends: Frozen[UInt32s]  # of each id's word


class _Growing(NamedTuple):
    """A vocabulary's arrays, to write to."""

    slots: Int32s
    text: Bytes
    ends: UInt32s


def build_vocabulary(text: Array, ends: Array) -> tuple[Vocabulary, Array]:
    """The vocabulary of these words and of "0", and the id of each."""
    # A table with room for all the words to differ would not stay in the processor's cache.
    ids, room = np.empty(len(ends) + 1, np.int32), min(len(ends) + 1, _USUAL_WORDS)
    while True:
        slots = np.full(2 * room, UNKNOWN, np.int32)
        writable = _Growing(slots, np.zeros(len(text), np.uint8), np.empty(room, np.uint32))
        known = Vocabulary(lookup.MULTIPLIER, *map(frozen, writable))
        if count := _number(known, writable, text, ends, ids):
            used = known.ends[:count]
            return known._replace(text=known.text[: used[-1]], ends=used), ids[1:]
        room *= 4


@kernel
def _number(known: Vocabulary, writable: _Growing, text: Bytes, ends: UInt32s, ids: Int32s) -> int:
    """Give "0" and each word an id. Returns how many differ, or 0 if there is no room for them.

    `known` and `writable` view the same memory. Lookups use the read-only view, as the scan does,
    so that Numba compiles them only once.
    """
    count, out = 0, 8
    for word in range(len(ids)):
        end = i64(ends[word - 1]) if word else ZERO_END
        slot = _slot(known, text, end)
        if known.slots[slot] == UNKNOWN:
            if count == len(known.ends):
                return 0
            for at in range(word_start(text, end) - 1, end):
                writable.text[out] = text[at]
                out += 1
            writable.slots[slot], writable.ends[count] = count, out
            count += 1
        ids[word] = known.slots[slot]
    return count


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
def _slot(known: Vocabulary, text: Array, end: int) -> Bits:
    """The slot that holds the word, or the free one where it belongs."""
    slot, back = bucket(i64(word_hash(text, end)) * known.multiplier, len(known.slots)), 0
    while True:
        found = known.slots[u64(slot)]
        if found == UNKNOWN:
            return u64(slot)
        piece = last_bytes(text, end - back)
        if piece != last_bytes(known.text, i64(known.ends[u64(found)]) - back):
            slot, back = slot + 1 if slot + 1 < len(known.slots) else 0, 0
        elif piece >> u64(56):
            back += 8
        else:
            return u64(slot)


@inlined
def word_id(known: Vocabulary, text: Array, ends: Array, word: int) -> int:
    return i64(known.slots[_slot(known, text, i64(ends[u64(word)]))])


@inlined
def fetch_all(known: Vocabulary) -> None:
    """Load a usual vocabulary in order, which is quicker than waiting for it word by word."""
    for slot in range(0, min(len(known.slots), 2 * _USUAL_WORDS), 16):
        prefetch(known.slots, slot)
        prefetch(known.ends, slot * len(known.ends) // len(known.slots))
        prefetch(known.text, slot * len(known.text) // len(known.slots))


@inlined
def same_ids(first: Array, at: int, second: Array, place: int, size: int) -> bool:
    for word in range(size):
        if first[u64(at + word)] != second[u64(place + word)]:
            break
    else:
        return True
    return False
