"""MinHash signatures: two texts agree in about as many slots as they share runs of five words.

A slot keeps one byte of the smallest hash that any run has under that slot's multiplier. Every run
meets every slot, which vectorizes well and is as exact for 12 words as for a book. Shard bytes
depend on every constant here.
"""

import numpy as np

from decontam._arrays import Mask
from decontam._rules import SLOTS
from decontam._scan.batches import Texts, batches
from decontam._words.bits import rotate
from decontam._words.fold import build_folding, fold
from decontam._words.native import Array, Bits, frozen, i64, inlined, kernel, u64
from decontam._words.split import ODD, last_bytes, word_ends

RUN_WORDS = 5

_HALF = SLOTS // 2
_TURN = 13  # places that a word's hash is rotated for each word after it in the run
_AT_ONCE = 4


@inlined
def _mixed(value: Bits) -> Bits:
    value = (value ^ value >> u64(32)) * ODD
    return value ^ value >> u64(29)


with np.errstate(over="ignore"):
    _MULTIPLIERS = frozen(
        np.array([_mixed(_mixed(u64(slot + 1) * ODD)) for slot in range(SLOTS)]).astype("u4") | 1
    )


def sign(texts: Texts) -> tuple[Array, Mask]:
    """The slots of each text, and whether it has the RUN_WORDS words that they need."""
    folding = build_folding("unicode")
    slots, signed, done = np.empty((len(texts), SLOTS), np.uint8), np.empty(len(texts), bool), 0
    for documents in batches(texts):
        folded = fold(folding, documents)
        ends, bounds = word_ends(folded)
        hashes, least = np.empty(len(ends), np.uint64), np.empty(SLOTS, np.uint32)
        stop = done + len(bounds) - 1
        _hash_runs(folded.text, ends, hashes)
        _sign(hashes, bounds, _MULTIPLIERS, least, slots[done:stop])
        signed[done:stop], done = np.diff(bounds) >= RUN_WORDS, stop
    return slots, signed


@kernel
def _hash_runs(text: Array, ends: Array, hashes: Array) -> None:
    """Of the run that starts at each word. Unlike the scan's, a word's hash is of all its bytes."""
    for word in range(len(ends)):
        end = i64(ends[word])
        piece = last_bytes(text, end)
        total = _mixed(piece * ODD)
        while piece >> u64(56):
            end -= 8
            piece = last_bytes(text, end)
            total = _mixed((total ^ piece) * ODD)
        hashes[word] = total
    for word in range(len(ends) - RUN_WORDS + 1):
        total = u64(0)
        for later in range(RUN_WORDS):
            total = rotate(total, _TURN) ^ hashes[u64(word + later)]
        hashes[word] = _mixed(total)


@kernel
def _sign(hashes: Array, bounds: Array, multipliers: Array, least: Array, slots: Array) -> None:
    for document in range(len(bounds) - 1):
        for slot in range(SLOTS):
            least[slot] = 0xFFFFFFFF
        last = bounds[document + 1] - RUN_WORDS
        for first in range(bounds[document], last + 1, _AT_ONCE):
            # Near the end the last run is taken again, which changes no minimum.
            a, b = hashes[u64(first)], hashes[u64(min(first + 1, last))]
            c, d = hashes[u64(min(first + 2, last))], hashes[u64(min(first + 3, last))]
            # Each half of the slots sees one half of the hash, so that all 64 bits must collide.
            for half in range(2):
                shift = u64(32 * half)
                for slot in range(u64(_HALF * half), u64(_HALF * half + _HALF)):
                    by = multipliers[slot]
                    one = min(_times(a >> shift, by), _times(b >> shift, by))
                    other = min(_times(c >> shift, by), _times(d >> shift, by))
                    least[slot] = min(least[slot], min(one, other))
        for slot in range(SLOTS):
            slots[document, slot] = u64(least[slot]) * ODD >> u64(56)


@inlined
def _times(value: Bits, multiplier: Bits) -> Bits:
    return np.uint32(np.uint32(value) * multiplier)
