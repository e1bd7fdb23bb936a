"""The runs of five words by which two texts are compared. Shard bytes depend on all of this.

Words are those of the scan, so case and punctuation do not count. An operator is a word too, with
the brackets beside it, so that `(a + b) * c` differs from `a - b * c`. A hyphen between two letters
is no operator.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from decontam._arrays import Ints
from decontam._scan.batches import Texts, batches
from decontam._words.bits import BLOCK, bytes_between, load_word, lowest_bit, rotate, store_word
from decontam._words.fold import PADDING, TextBatch, build_folding, fold
from decontam._words.native import (
    Array,
    Bits,
    Bytes,
    Frozen,
    Int32s,
    Int64s,
    UInt32s,
    UInt64s,
    frozen,
    i64,
    inlined,
    kernel,
    u64,
)
from decontam._words.split import ODD, last_bytes, word_ends
from decontam._words.utf8 import LAST_BASIC, basic_point, decode, step_back

RUN_WORDS = 5

_TURN = 13  # places that a word's hash is rotated for each word after it in the run
_FULL_PIECE = np.uint64(1 << 56)  # the least that `last_bytes` gives for 8 bytes of a word
_OPERATORS = "%&*+-/<=>^|~¬±×÷" + "".join(map(chr, range(0x2200, 0x2300)))
_BESIDE_OPERATORS = " !()[]{}"
_SPACE, _HYPHEN, _ZERO, _A = b" -0a"
_MOST_GROWTH = 5  # of a text that is one operator


class Runs(NamedTuple):
    """Of some texts in turn. One of fewer than RUN_WORDS words has a single, shorter run."""

    hashes: Array
    bounds: Ints  # the first run of each text, then the number of runs
    words: Ints  # of each text


def runs_of(texts: Texts) -> Iterator[Runs]:
    for batch in batches(texts):
        folded = fold(build_folding("unicode"), _with_operators_spelled(batch))
        ends, word_bounds = word_ends(folded)
        words = np.diff(word_bounds)
        bounds = np.append(0, np.cumsum(np.maximum(words - RUN_WORDS + 1, words > 0)))
        word_hashes, hashes = np.empty(len(ends), np.uint64), np.empty(bounds[-1], np.uint64)
        _hash_words(folded.text, ends, np.empty_like(ends), word_hashes)
        _hash_runs(word_hashes, word_bounds, bounds, hashes)
        yield Runs(hashes, bounds, words)


@inlined
def mixed(value: Bits) -> Bits:
    value = (value ^ value >> u64(32)) * ODD
    return value ^ value >> u64(29)


@kernel
def _hash_words(text: Bytes, ends: UInt32s, long_words: UInt32s, hashes: UInt64s) -> None:
    """Unlike the scan's, a word's hash is of all its bytes."""
    # Long words come too irregularly for a branch, so they are listed, and finished afterwards.
    count = 0
    for word in range(len(ends)):
        piece = last_bytes(text, i64(ends[word]))
        hashes[word], long_words[u64(count)] = mixed(piece * ODD), word
        count += piece >= _FULL_PIECE
    for at in range(count):
        own = long_words[at]
        end, piece = i64(ends[own]), _FULL_PIECE
        while piece >= _FULL_PIECE:
            end -= 8
            piece = last_bytes(text, end)
            hashes[own] = mixed((hashes[own] ^ piece) * ODD)


@kernel
def _hash_runs(words: UInt64s, word_bounds: Int64s, bounds: Int64s, hashes: UInt64s) -> None:
    for text in range(len(bounds) - 1):
        first, out = word_bounds[text], bounds[text]
        count = word_bounds[text + 1] - first
        if 0 < count < RUN_WORDS:
            hashes[out] = _run_hash(words, first, count)
        for run in range(count - RUN_WORDS + 1):
            hashes[u64(out + run)] = _run_hash(words, first + run, RUN_WORDS)


@inlined
def _run_hash(words: Array, first: int, count: int) -> Bits:
    total = u64(0)
    for later in range(count):
        total = rotate(total, _TURN) ^ words[u64(first + later)]
    return mixed(total)


def _signs() -> Array:
    """For each character: an operator's code point, or minus that of a bracket or a space, or 0."""
    signs = np.zeros(LAST_BASIC + 1, np.int32)
    for characters, sign in ((_OPERATORS, 1), (_BESIDE_OPERATORS, -1)):
        points = np.array([*map(ord, characters)])
        signs[points] = sign * points
    signs[0xFF01:0xFF5F], signs[ord("−")] = signs[0x21:0x7F], _HYPHEN  # full width, and minus
    return frozen(signs)


_SIGNS = _signs()


def _with_operators_spelled(batch: TextBatch) -> TextBatch:
    """In letters, since folding would take them for punctuation."""
    text, bounds = np.empty(_MOST_GROWTH * len(batch.data), np.uint8), np.zeros_like(batch.bounds)
    _spell_operators(batch.data, batch.bounds, _SIGNS, text, bounds)
    text[bounds[-1] : bounds[-1] + PADDING] = 0
    return TextBatch(text[: bounds[-1] + PADDING], bounds)


@kernel
def _spell_operators(
    data: Bytes, bounds: Int64s, signs: Frozen[Int32s], text: Bytes, ends: Int64s
) -> None:
    out = 0
    for number in range(len(bounds) - 1):
        start = at = bounds[number]
        end = bounds[number + 1]
        while at < end:
            for offset in range(0, BLOCK, 8):
                store_word(text, out + offset, load_word(data, at + offset))
            plain = min(lowest_bit(_possible_operators(data, at)), end - at)
            at, out = at + plain, out + plain
            if plain == BLOCK or at == end:
                continue
            if signs[basic_point(data, at)] <= 0 or _joins_letters(data, start, at, end):
                at, out = at + 1, out + 1
                continue
            first = at
            while first > start and signs[basic_point(data, step_back(data, first))] != 0:
                first = step_back(data, first)
            at, out = _spell_word(data, first, end, signs, text, out - (at - first))
        ends[number + 1] = out


@inlined
def _spell_word(
    data: Array, at: int, end: int, signs: Array, text: Array, out: int
) -> tuple[int, int]:
    """A zero, then two letters for each sign from `at` on. Gives where both have got to."""
    text[out], text[out + 1] = _SPACE, _ZERO
    out += 2
    while at < end and signs[basic_point(data, at)] != 0:
        sign = abs(signs[basic_point(data, at)])
        text[out], text[out + 1] = _A + sign % 26, _A + sign // 26 % 26
        at, out = decode(data, at)[1], out + 2 * (sign != _SPACE)
    text[out] = _SPACE
    return at, out + 1


@inlined
def _possible_operators(data: Array, at: int) -> Bits:
    """A bit for each byte of a block that an operator may start with."""
    found = bytes_between(data, at, 0x25, 0x26) | bytes_between(data, at, 0x2A, 0x2B)
    found |= bytes_between(data, at, 0x2D, 0x2D) | bytes_between(data, at, 0x2F, 0x2F)
    found |= bytes_between(data, at, 0x3C, 0x3E) | bytes_between(data, at, 0x5E, 0x5E)
    found |= bytes_between(data, at, 0x7C, 0x7E) | bytes_between(data, at, 0xC2, 0xC3)
    return found | bytes_between(data, at, 0xE2, 0xE2) | bytes_between(data, at, 0xEF, 0xEF)


@inlined
def _joins_letters(data: Array, start: int, at: int, end: int) -> bool:
    is_inner_hyphen = data[at] == _HYPHEN and start < at < end - 1
    return bool(is_inner_hyphen and _is_letter(data[at - 1]) and _is_letter(data[at + 1]))


@inlined
def _is_letter(byte: int) -> bool:
    """Any byte outside ASCII is taken for part of one."""
    return byte >= 0x80 or _A <= byte | 0x20 < _A + 26
