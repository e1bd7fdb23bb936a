"""Hash a text's words and runs of them, and tell the numbers from the other words.

A word's hash is of its last 8 bytes, which is enough to propose a match. A run's hash rotates each
word's by its place. Several short loops over a chunk of words are quicker than one long loop,
because those that do the arithmetic become vector code.
"""

from typing import NamedTuple

import numpy as np

from decontam._rules import NUMBER_WORDS
from decontam._words.bits import LANES, copy_chosen, count_bits, load_word, rotate32
from decontam._words.fold import ZERO_END, Folded, Folding, TextBatch, fold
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
    u32,
    u64,
)
from decontam._words.split import ODD, own_bytes, word_ends
from decontam._words.tables import ALONE, DIGIT, KIND
from decontam._words.utf8 import decode, step_back

WORD, NUMBER, CHARACTER = range(3)

_TURN = 7  # places that a run's hash rotates for each word
_CHUNK = 512


@inlined
def _word_hash(piece: Bits) -> Bits:
    return u32(piece * ODD >> u64(32))


@inlined
def _slot(hashed: Bits) -> Bits:
    """These bits of their hashes give each number word a slot of its own, and none the first."""
    return hashed >> u32(12) & u32(511)


_PIECES = np.array([int.from_bytes(word.encode()[-8:]) for word in NUMBER_WORDS], np.uint64)
_NUMBER_WORDS = np.zeros(512, np.uint64)
_NUMBER_WORDS[_slot(_word_hash(_PIECES))] = _PIECES
_ZERO_HASH = _word_hash(np.array([ord("0")], np.uint64))


class Words(NamedTuple):
    text: Bytes
    ends: UInt32s
    hashes: UInt32s
    bounds: Int64s  # the first word of each document, then the number of words


class Reading(NamedTuple):
    """A batch of documents at each step on the way to its words."""

    folding: Folding
    documents: TextBatch
    folded: Folded
    words: Words
    without_numbers: Words  # those that are no number words, and do not end in a digit

    @property
    def traits(self) -> Array:
        return self.folding.tables.traits


def read(folding: Folding, documents: TextBatch) -> Reading:
    folded = fold(folding, documents)
    text, (ends, bounds) = folded.text, word_ends(folded, _CHUNK)
    hashes, kept_ends, kept_hashes = (np.empty_like(ends) for _ in range(3))
    scratch = np.empty(_CHUNK, np.uint64), np.empty(_CHUNK, np.uint32)
    count = _hash_words(text, ends, folding.tables.traits, *scratch, hashes, kept_ends, kept_hashes)
    kept_bounds = kept_ends[:count].searchsorted(folded.bounds.astype(np.uint32))
    kept = Words(text, kept_ends[:count], kept_hashes[:count], kept_bounds)
    words = Words(text, ends[: bounds[-1]], hashes[: bounds[-1]], bounds)
    return Reading(folding, documents, folded, words, kept)


@kernel
def _hash_words(
    text: Bytes,
    ends: UInt32s,
    traits: Frozen[UInt32s],
    pieces: UInt64s,
    slots: UInt32s,
    hashes: UInt32s,
    kept_ends: UInt32s,
    kept_hashes: UInt32s,
) -> int:
    """Returns how many words are kept. One that ends in a digit is made to equal the first slot."""
    count = 0
    for first in range(0, len(ends), _CHUNK):
        own_ends, own_hashes, some = ends[first:], hashes[first:], u64(0)
        for group in range(0, _CHUNK, LANES):  # a loop that is short enough to be unrolled
            for word in range(u64(group), u64(group + LANES)):
                pieces[word] = load_word(text, own_ends[word] - 8)
        for word in range(_CHUNK):
            piece = own_bytes(pieces[word])
            hashed = own_hashes[word] = _word_hash(piece)
            is_digit = piece & u64(0xF0) == u64(0x30)
            pieces[word] = u64(0) if is_digit else piece
            slots[word] = u64(0) if is_digit else _slot(hashed)
            some |= u64(_may_end_in_other_digit(piece))
        for word in range(_CHUNK if some else 0):
            if _may_end_in_other_digit(pieces[word]):
                last = decode(text, step_back(text, i64(own_ends[word])))[0]
                if traits[last] & DIGIT:
                    pieces[word] = slots[word] = 0
        for group in range(0, _CHUNK, LANES):
            kept = u64(0)
            for lane in range(LANES):
                word = u64(group + lane)
                kept |= u64(_NUMBER_WORDS[slots[word]] != pieces[word]) << u64(lane)
            copy_chosen(own_ends, group, kept, kept_ends, count)
            copy_chosen(own_hashes, group, kept, kept_hashes, count)
            count += count_bits(kept)
    return count


@inlined
def _may_end_in_other_digit(piece: Bits) -> bool:
    """Outside ASCII. None lies below U+0640, or from U+2000 to U+9FFF, which spares most text."""
    second, third = piece >> u64(8) & u64(0xFF), piece >> u64(16) & u64(0xFF)
    is_spared = (second - u64(0xC0) < u64(0x19)) | (third - u64(0xE2) < u64(8))
    return bool((piece & u64(0x80) != u64(0)) & ~is_spared)


def classify(words: Words, traits: Array) -> Array:
    """WORD, NUMBER, or CHARACTER for one character of a script that is written without spaces."""
    classes = np.empty(len(words.ends), np.uint8)
    _classify(words.text, words.ends, traits, classes)
    return classes


@kernel
def _classify(text: Bytes, ends: UInt32s, traits: Frozen[UInt32s], classes: Bytes) -> None:
    for word in range(len(ends)):
        at, found = i64(ends[word]), DIGIT
        while found & DIGIT and text[at - 1]:
            at = step_back(text, at)
            found = traits[decode(text, at)[0]]
        classes[word] = NUMBER if found & DIGIT else CHARACTER if found & KIND == ALONE else WORD


def mask_numbers(words: Words, traits: Array) -> Words:
    """The same words, with "0" for each number."""
    is_number = classify(words, traits) == NUMBER
    ends = np.where(is_number, np.uint32(ZERO_END), words.ends)
    return words._replace(ends=ends, hashes=np.where(is_number, _ZERO_HASH, words.hashes))


@inlined
def extended(run: Bits, word: Bits) -> Bits:
    """The hash of a run with one more word."""
    return u32(rotate32(run, _TURN) ^ word)


@inlined
def between(shorter: Bits, longer: Bits, length: int) -> Bits:
    """The hash of the `length` words by which one run was extended to another."""
    return u32(longer ^ rotate32(shorter, _TURN * length))


@inlined
def run_hash(hashes: Array, first: int, length: int) -> Bits:
    total = u32(0)
    for word in range(first, first + length):
        total = extended(total, hashes[u64(word)])
    return total


def run_hashes(hashes: Array, firsts: Array, lengths: Array) -> Array:
    """`run_hash` of many runs."""
    runs = np.empty(len(firsts), np.uint32)
    _run_hashes(hashes, np.ascontiguousarray(firsts), np.ascontiguousarray(lengths), runs)
    return runs


@kernel
def _run_hashes(hashes: UInt32s, firsts: Int64s, lengths: Int64s, runs: UInt32s) -> None:
    for run in range(len(firsts)):
        runs[run] = run_hash(hashes, firsts[run], lengths[run])
