"""Cut a folded text into words, and sum their hashes so that any run's hash takes one step.

It costs 16 bytes for a word, and no branch that depends on the word.
"""

from typing import NamedTuple

import numpy as np

from decontam._words.bits import BLOCK, bytes_between, count_bits, load_word, lowest_bit, rotate
from decontam._words.fold import MARGIN, PADDING, Folded
from decontam._words.native import Array, Bits, inlined, kernel, u64
from decontam._words.tables import ALONE, DIGIT, KIND
from decontam._words.utf8 import decode

WORD, NUMBER, CHARACTER = range(3)

ODD = np.uint64(0x9E3779B97F4A7C15)
TURN = 7  # places that a sum rotates for each word
ZERO = np.uint64(1 << 32)  # the edges 0 and 1 of the word "0", as one of `pairs`
_UNROLLED = 8


class Words(NamedTuple):
    text: Array
    edges: Array  # word w is text[edges[2w]:edges[2w + 1]]
    sums: Array  # one more than there are words
    bounds: Array  # the first word of each document, then the number of words


def split(folded: Folded) -> Words:
    # Pages that are never written cost nothing.
    edges = np.empty(len(folded.text), np.uint32)
    bounds = np.empty_like(folded.bounds)
    _find_edges(folded.text, folded.bounds, edges, bounds)
    return summed(folded.text, edges[: 2 * bounds[-1]], bounds)


def summed(text: Array, edges: Array, bounds: Array) -> Words:
    sums = np.empty(len(edges) // 2 + 1, np.uint64)
    _sum_hashes(text, edges, sums)
    return Words(text, edges, sums, bounds)


def pairs(edges: Array) -> Array:
    """A view with one element for each word, to pick or replace whole words."""
    return edges.view(np.uint64)


def classify(words: Words, traits: Array) -> Array:
    """WORD, NUMBER, or CHARACTER for one character of a script that is written without spaces."""
    classes = np.empty(len(words.sums) - 1, np.uint8)
    _classify(words.text, words.edges, traits, classes)
    return classes


def mask_numbers(words: Words, traits: Array) -> Words:
    """The same words, with "0" for each number."""
    edges = words.edges.copy()
    pairs(edges)[classify(words, traits) == NUMBER] = ZERO
    return summed(words.text, edges, words.bounds)


@inlined
def run_hash(sums: Array, first: int, length: int) -> Bits:
    return sums[u64(first + length)] ^ rotate(sums[u64(first)], TURN * length)


def run_hashes(sums: Array, firsts: Array, lengths: Array | int) -> Array:
    """`run_hash` of many runs."""
    turns = np.asarray(TURN * lengths % 64).astype(np.uint64)
    before = sums[firsts]
    return np.asarray(sums[firsts + lengths] ^ (before << turns | before >> (64 - turns) % 64))


@kernel
def _find_edges(text: Array, text_bounds: Array, edges: Array, bounds: Array) -> None:
    count, document, inside = 0, 0, u64(0)
    for at in range(MARGIN, len(text) - PADDING + 1, BLOCK):
        letters = ~bytes_between(text, at, 0, 0)
        changes = letters ^ (letters << u64(1) | inside)
        inside = letters >> u64(BLOCK - 1)
        while document < len(bounds) and text_bounds[u64(document)] < at + BLOCK:
            before = (u64(1) << u64(text_bounds[u64(document)] - at)) - u64(1)
            bounds[u64(document)] = (count + count_bits(changes & before)) >> 1
            document += 1
        out = count
        count += count_bits(changes)
        # Writing a few edges too many is cheaper than a mispredicted end of the loop.
        while out < count:
            for step in range(_UNROLLED):
                edges[u64(out + step)] = at + lowest_bit(changes)
                changes &= changes - u64(1)
            out += _UNROLLED


@kernel
def _sum_hashes(text: Array, edges: Array, sums: Array) -> None:
    """A word's hash is of its size and its first and last 8 bytes: enough to propose a match."""
    total = sums[0] = u64(0)
    for word in range(len(sums) - 1):
        start, end = np.int64(edges[u64(2 * word)]), np.int64(edges[u64(2 * word + 1)])
        size = end - start
        head = load_word(text, start) << u64(64 - 8 * min(size, 8))
        tail = load_word(text, max(end - 8, start)) & u64(-np.int64(size > 8))
        total = rotate(total, TURN) ^ (rotate(head, 8 * size) ^ rotate(tail, 29) ^ u64(size)) * ODD
        sums[u64(word + 1)] = total


@kernel
def _classify(text: Array, edges: Array, traits: Array, classes: Array) -> None:
    for word in range(len(classes)):
        at, end = np.int64(edges[2 * word]), edges[2 * word + 1]
        found = DIGIT
        while at < end and found & DIGIT:
            point, at = decode(text, at)
            found = traits[point]
        classes[word] = NUMBER if found & DIGIT else CHARACTER if found & KIND == ALONE else WORD
