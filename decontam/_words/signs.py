"""The signs between numbers, which must agree too where a match is all numbers."""

import functools
import unicodedata
import zlib

import numpy as np
import pyarrow.compute as pc

from decontam._arrays import marked, slices
from decontam._rules import SAME_SIGNS
from decontam._words.fold import locate
from decontam._words.hashes import NUMBER, Reading, classify
from decontam._words.native import Array

NO_SIGNS = np.zeros(0, np.int32)


def signs_in(reading: Reading, documents: Array) -> Array:
    """For each word, `sign_code` if it is a number after a number in these documents, else 0."""
    words = reading.words
    is_wanted = marked(documents, len(words.bounds) - 1).repeat(np.diff(words.bounds))
    numbers = np.flatnonzero(is_wanted & (classify(words, reading.traits) == NUMBER))
    after, codes = signs_between(reading, numbers, written_ends(reading, numbers))
    signs = np.zeros(len(words.ends), np.int32)
    signs[after] = codes
    return signs


def written_ends(reading: Reading, words: Array) -> Array:
    """The byte of the documents at which each of these rising words ends."""
    return locate(*reading[:3], reading.words.ends[words] - 1)[:, 1]


def signs_between(reading: Reading, numbers: Array, ends: Array) -> tuple[Array, Array]:
    """Those of the numbers that come right after another, and the `sign_code` before each."""
    if not len(pairs := np.flatnonzero(np.diff(numbers) == 1)):
        return pairs, pairs
    # Without the second number's digits, few gaps differ.
    gaps = pc.ascii_rtrim(slices(reading.documents.data, ends).take(pairs), "0123456789")
    gaps = gaps.cast("large_binary").dictionary_encode()
    return numbers[pairs + 1], np.array([*map(sign_code, gaps.dictionary.to_pylist())])[
        gaps.indices
    ]


@functools.lru_cache(1 << 14)
def sign_code(text: bytes) -> int:
    """A number above 0 that stands for the punctuation and the symbols in the text."""
    plain = unicodedata.normalize("NFKC", text.decode(errors="ignore")).translate(SAME_SIGNS)
    signs = "".join(each for each in plain if unicodedata.category(each)[0] in "PS")
    return 1 + (zlib.crc32(signs.encode()) >> 2)
