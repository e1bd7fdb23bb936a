"""The numbers among the words: the text without them, and the signs between them."""

import functools
import unicodedata
import zlib
from itertools import pairwise

import numpy as np

from decontam._arrays import marked
from decontam._rules import NUMBER_WORDS, SAME_SIGNS
from decontam._words.bits import rotate
from decontam._words.fold import locate
from decontam._words.native import (
    Array,
    Frozen,
    Int64s,
    UInt32s,
    i64,
    kernel,
    u64,
)
from decontam._words.split import NUMBER, ODD, TURN, Reading, Words, classify
from decontam._words.tables import DIGIT
from decontam._words.utf8 import decode, step_back

NO_SIGNS = np.zeros(0, np.int32)
_UNDO_ODD = np.uint64(pow(int(ODD), -1, 256))

# These bits of their hashes give each number word a slot of its own.
_SLOT_SHIFT, _SLOTS = np.uint64(44), np.uint64(512)
_HASHES = np.array([int.from_bytes(word.encode()[-8:]) for word in NUMBER_WORDS], np.uint64) * ODD
_NUMBER_WORDS = np.zeros(_SLOTS, np.uint64)
_NUMBER_WORDS[(_HASHES >> _SLOT_SHIFT) % _SLOTS] = _HASHES


def without_numbers(words: Words, traits: Array) -> Words:
    """The words that are no number words, and do not end in a digit.

    It overwrites `words.sums`, so that the work stays in the processor's cache.
    """
    ends, bounds = np.empty_like(words.ends), np.empty_like(words.bounds)
    count = _skip_numbers(words, traits, ends, bounds)
    return Words(words.text, ends[:count], words.sums[: count + 1], bounds)


@kernel
def _skip_numbers(words: Words, traits: Frozen[UInt32s], kept: UInt32s, kept_bounds: Int64s) -> int:
    text, ends, sums, bounds = words
    total = before = count = kept_bounds[0] = u64(0)
    for document in range(1, len(bounds)):
        for word in range(u64(bounds[document - 1]), u64(bounds[document])):
            # The word's hash, and from that its last byte, which is quicker than reading the text.
            after = sums[word + u64(1)]
            hashed, before = after ^ rotate(before, TURN), after
            last = i64(hashed * _UNDO_ODD) & 0xFF
            if _NUMBER_WORDS[(hashed >> _SLOT_SHIFT) % _SLOTS] == hashed or 0x30 <= last <= 0x39:
                continue
            if last > 0x7F and traits[decode(text, step_back(text, i64(ends[word])))[0]] & DIGIT:
                continue
            total = sums[count + u64(1)] = rotate(total, TURN) ^ hashed
            kept[count] = ends[word]
            count += u64(1)
        kept_bounds[document] = count
    return i64(count)


def number_ends(reading: Reading, documents: Array) -> tuple[Array, Array]:
    """The words of these documents that are numbers, and the byte at which each ends."""
    words = reading.words
    is_wanted = marked(documents, len(words.bounds) - 1).repeat(np.diff(words.bounds))
    numbers = np.flatnonzero(is_wanted & (classify(words, reading.traits) == NUMBER))
    return numbers, locate(*reading[:3], words.ends[numbers] - 1)[:, 1]


def signs_before(reading: Reading, numbers: Array, ends: Array) -> Array:
    """For each word, `sign_code` if it and the one before it are among these numbers, else 0."""
    signs, data = np.zeros(len(reading.words.ends), np.int32), reading.documents.data.data
    follows = np.diff(numbers) == 1
    gaps = zip(pairwise(ends.tolist()), follows.tolist(), strict=True)
    signs[numbers[1:][follows]] = [sign_code(bytes(data[a:b])) for (a, b), own in gaps if own]
    return signs


@functools.lru_cache(1 << 14)
def sign_code(text: bytes) -> int:
    """A number above 0 that stands for the punctuation and the symbols in the text."""
    plain = unicodedata.normalize("NFKC", text.decode(errors="ignore")).translate(SAME_SIGNS)
    signs = "".join(each for each in plain if unicodedata.category(each)[0] in "PS")
    return 1 + (zlib.crc32(signs.encode()) >> 2)
