"""Cut a folded text into words.

Only a word's end is stored. It is read backwards, 8 bytes at a time, up to the zero before it.
So the loops need no branch on its length.
"""

import numpy as np

from decontam._words.bits import (
    BLOCK,
    bytes_between,
    chooses_bytes_quickly,
    count_bits,
    load_word,
    lowest_bit,
    reverse_bytes,
    store_places,
)
from decontam._words.fold import MARGIN, PADDING, ZERO_END, Folded
from decontam._words.native import Array, Bits, Bytes, Int64s, UInt32s, inlined, kernel, u64

ODD = np.uint64(0x9E3779B97F4A7C15)
_UNROLLED = 14  # few blocks of prose have more words
_ONES, _TOPS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)


def word_ends(folded: Folded, multiple: int = 1) -> tuple[Array, Array]:
    """Where each word ends; and the first word of each document, then the number of words.

    The word "0" fills the ends up to a multiple of `multiple`.
    """
    # Room for the most words possible. Memory that is never written to costs nothing.
    ends = np.empty(len(folded.text) // 2 + multiple, np.uint32)
    bounds = np.empty_like(folded.bounds)
    _find_ends(folded.text, folded.bounds, ends, bounds)
    ends = ends[: bounds[-1] + -bounds[-1] % multiple]
    ends[bounds[-1] :] = ZERO_END
    return ends, bounds


@kernel
def _find_ends(text: Bytes, text_bounds: Int64s, ends: UInt32s, bounds: Int64s) -> None:
    count, document, inside = 0, 0, u64(0)
    for at in range(MARGIN, len(text) - PADDING + 1, BLOCK):
        zeros = bytes_between(text, at, 0, 0)
        found = zeros & (~zeros << u64(1) | inside)
        inside = ~zeros >> u64(BLOCK - 1)
        while document < len(bounds) and text_bounds[u64(document)] < at + BLOCK:
            before = (u64(1) << u64(text_bounds[u64(document)] - at)) - u64(1)
            bounds[u64(document)] = count + count_bits(found & before)
            document += 1
        out = count
        count += count_bits(found)
        if chooses_bytes_quickly():
            store_places(found, at, ends, out)
            continue
        # Writing a few ends too many is cheaper than a mispredicted end of the loop.
        while found:
            for step in range(_UNROLLED):
                ends[u64(out + step)] = at + lowest_bit(found)
                found &= found - u64(1)
            out += _UNROLLED


@inlined
def last_bytes(text: Array, end: int) -> Bits:
    """Up to 8 bytes of a word, from `end` backwards. The top byte is zero if it has no more."""
    return own_bytes(load_word(text, end - 8))


@inlined
def own_bytes(loaded: Bits) -> Bits:
    """`last_bytes`, given the 8 bytes before the word's end."""
    piece = reverse_bytes(loaded)
    zeros = (piece - _ONES) & ~piece & _TOPS
    return piece & (zeros ^ (zeros - u64(1)))


@inlined
def word_start(text: Array, end: int) -> int:
    while text[end - 1]:
        end -= 1
    return end
