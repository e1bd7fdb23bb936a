"""Cut a folded text into words, and sum their hashes so that any run's hash takes one step.

Only a word's end is stored. It is read backwards, 8 bytes at a time, up to the zero before it.
A word then takes 12 bytes of memory, and the loops need no branch on its length.
"""

from typing import NamedTuple

import numpy as np

from decontam._words.bits import (
    BLOCK,
    bytes_between,
    count_bits,
    load_word,
    lowest_bit,
    reverse_bytes,
    rotate,
)
from decontam._words.fold import MARGIN, PADDING, ZERO_END, Folded, Folding, TextBatch, fold
from decontam._words.native import (
    Array,
    Bits,
    Bytes,
    Frozen,
    Int64s,
    UInt32s,
    UInt64s,
    i64,
    inlined,
    kernel,
    u64,
)
from decontam._words.tables import ALONE, DIGIT, KIND
from decontam._words.utf8 import decode, step_back

WORD, NUMBER, CHARACTER = range(3)

ODD = np.uint64(0x9E3779B97F4A7C15)
TURN = 7  # places that a sum rotates for each word
_UNROLLED = 14  # few blocks of prose have more words
_ONES, _TOPS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)


class Words(NamedTuple):
    text: Bytes
    ends: UInt32s
    sums: UInt64s  # one more than there are words
    bounds: Int64s  # the first word of each document, then the number of words


class Reading(NamedTuple):
    """A batch of documents at each step on the way to its words."""

    folding: Folding
    documents: TextBatch
    folded: Folded
    words: Words

    @property
    def traits(self) -> Array:
        return self.folding.tables.traits


def read(folding: Folding, documents: TextBatch) -> Reading:
    folded = fold(folding, documents)
    return Reading(folding, documents, folded, split(folded))


def split(folded: Folded) -> Words:
    return summed(folded.text, *word_ends(folded))


def word_ends(folded: Folded) -> tuple[Array, Array]:
    """The `ends` and `bounds` of its words."""
    # Room for the most words possible. Memory that is never written to costs nothing.
    ends = np.empty(len(folded.text) // 2, np.uint32)
    bounds = np.empty_like(folded.bounds)
    _find_ends(folded.text, folded.bounds, ends, bounds)
    return ends[: bounds[-1]], bounds


def summed(text: Array, ends: Array, bounds: Array) -> Words:
    sums = np.empty(len(ends) + 1, np.uint64)
    _sum_hashes(text, ends, sums)
    return Words(text, ends, sums, bounds)


def classify(words: Words, traits: Array) -> Array:
    """WORD, NUMBER, or CHARACTER for one character of a script that is written without spaces."""
    classes = np.empty(len(words.ends), np.uint8)
    _classify(words.text, words.ends, traits, classes)
    return classes


def mask_numbers(words: Words, traits: Array) -> Words:
    """The same words, with "0" for each number."""
    ends = np.where(classify(words, traits) == NUMBER, np.uint32(ZERO_END), words.ends)
    return summed(words.text, ends, words.bounds)


@inlined
def last_bytes(text: Array, end: int) -> Bits:
    """Up to 8 bytes of a word, from `end` backwards. The top byte is zero if it has no more."""
    piece = reverse_bytes(load_word(text, end - 8))
    zeros = (piece - _ONES) & ~piece & _TOPS
    return piece & (zeros ^ (zeros - u64(1)))


@inlined
def word_start(text: Array, end: int) -> int:
    while text[end - 1]:
        end -= 1
    return end


@inlined
def run_hash(sums: Array, first: int, length: int) -> Bits:
    return sums[u64(first + length)] ^ rotate(sums[u64(first)], TURN * length)


def run_hashes(sums: Array, firsts: Array, lengths: Array | int) -> Array:
    """`run_hash` of many runs."""
    hashes, sizes = np.empty(len(firsts), np.uint64), np.array(lengths, np.int64, ndmin=1)
    _run_hashes(sums, np.ascontiguousarray(firsts), sizes, hashes)
    return hashes


@kernel
def _run_hashes(sums: UInt64s, firsts: Int64s, lengths: Int64s, hashes: UInt64s) -> None:
    for run in range(len(firsts)):
        hashes[run] = run_hash(sums, firsts[run], lengths[min(run, len(lengths) - 1)])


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
        # Writing a few ends too many is cheaper than a mispredicted end of the loop.
        while found:
            for step in range(_UNROLLED):
                ends[u64(out + step)] = at + lowest_bit(found)
                found &= found - u64(1)
            out += _UNROLLED


@kernel
def _sum_hashes(text: Bytes, ends: UInt32s, sums: UInt64s) -> None:
    """A word's hash is of its last 8 bytes, which is enough to propose a match."""
    total = sums[0] = u64(0)
    for word in range(len(ends)):
        total = rotate(total, TURN) ^ last_bytes(text, i64(ends[word])) * ODD
        sums[u64(word + 1)] = total


@kernel
def _classify(text: Bytes, ends: UInt32s, traits: Frozen[UInt32s], classes: Bytes) -> None:
    for word in range(len(ends)):
        at, found = i64(ends[word]), DIGIT
        while found & DIGIT and text[at - 1]:
            at = step_back(text, at)
            found = traits[decode(text, at)[0]]
        classes[word] = NUMBER if found & DIGIT else CHARACTER if found & KIND == ALONE else WORD
