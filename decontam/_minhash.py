"""MinHash signatures: two texts agree in about as many slots as they share runs of words.

A slot keeps one byte of the smallest hash that any run has under that slot's multiplier. Every run
meets every slot, which vectorizes well and is as exact for 12 words as for a book. Shard bytes
depend on every constant here.
"""

import numpy as np

from decontam._arrays import Mask
from decontam._rules import SLOTS
from decontam._runs import RUN_WORDS, mixed, runs_of
from decontam._scan.batches import Texts
from decontam._words.native import (
    Array,
    Bits,
    Bytes,
    Frozen,
    Int64s,
    Matrix,
    UInt32s,
    UInt64s,
    frozen,
    inlined,
    kernel,
    u64,
)
from decontam._words.split import ODD

_HALF = SLOTS // 2
_AT_ONCE = 4

with np.errstate(over="ignore"):
    _MULTIPLIERS = frozen(
        np.array([mixed(mixed(u64(slot + 1) * ODD)) for slot in range(SLOTS)]).astype("u4") | 1
    )


def sign(texts: Texts) -> tuple[Array, Mask]:
    """The slots of each text, and whether it has the RUN_WORDS words that they need."""
    slots, signed, done = np.empty((len(texts), SLOTS), np.uint8), np.empty(len(texts), bool), 0
    for hashes, bounds, words in runs_of(texts):
        stop = done + len(words)
        _sign(hashes, bounds, _MULTIPLIERS, np.empty(SLOTS, np.uint32), slots[done:stop])
        signed[done:stop], done = words >= RUN_WORDS, stop
    return slots, signed


@kernel
def _sign(
    hashes: UInt64s,
    bounds: Int64s,
    multipliers: Frozen[UInt32s],
    least: UInt32s,
    slots: Matrix[Bytes],
) -> None:
    for document in range(len(bounds) - 1):
        for slot in range(SLOTS):
            least[slot] = 0xFFFFFFFF
        last = bounds[document + 1] - 1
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
