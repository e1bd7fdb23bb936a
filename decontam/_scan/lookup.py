"""Bloom filters, and postings: a map from a hash to numbers.

Either may find a key that is absent, but neither misses one that is there.
A filter takes 1 or 2 bytes a key, postings 9 more. With a million keys they outgrow the
processor's caches, so the loops that read them keep many loads under way at once.
"""

from typing import NamedTuple

import numpy as np

from decontam._arrays import changes
from decontam._words.bits import BLOCK, bytes_between, lowest_bit, prefetch
from decontam._words.hashes import hash_each_run
from decontam._words.native import (
    Array,
    Bits,
    Bytes,
    Frozen,
    Int32s,
    Int64s,
    UInt32s,
    bisect,
    frozen,
    i64,
    inlined,
    kernel,
    u32,
    u64,
)

# Spreads a hash before each use. Tests force collisions by zeroing its low 24 bits.
MULTIPLIER = 0x6659FD93

VALUE = 0xFFFFFFFF  # the bits of an entry that are not its hash
_LEAST_WORDS = 1 << 13
_CHUNK = 2048


class Filter(NamedTuple):
    multiplier: int
    shift: int  # that leaves, of a spread hash, its word's place
    words: Frozen[UInt32s]


class Postings(NamedTuple):
    multiplier: int
    directory: Frozen[Int32s]  # where each bucket starts in `entries`
    entries: Frozen[Int64s]  # 31 bits of hash above a VALUE, sorted


def build_filter(hashes: Array, bits_a_key: int = 8) -> Filter:
    keys = _distinct(hashes * MULTIPLIER)
    size = max(_LEAST_WORDS, len(keys) * bits_a_key // 32).bit_length()
    words = np.zeros(1 << size, np.uint32)
    np.bitwise_or.at(words, keys >> 32 - size, _bits(keys))
    return Filter(MULTIPLIER, 32 - size, frozen(words))


def build_postings(hashes: Array, values: Array) -> Postings:
    entries = np.left_shift(hashes * MULTIPLIER >> 1, 32, dtype=np.int64)
    entries |= values
    entries = _distinct(entries)
    buckets = len(entries) // 4 + 1
    numbers = entries >> 32
    numbers *= buckets
    numbers >>= 31
    directory = np.r_[0, np.cumsum(np.bincount(numbers, minlength=buckets))].astype(np.int32)
    return Postings(MULTIPLIER, frozen(directory), frozen(entries))


def _distinct(values: Array) -> Array:
    """Sorts in place, which takes less time and memory than `np.unique`."""
    values.sort()
    return np.asarray(values[changes(values)])


@inlined
def bucket(spread: int, buckets: int) -> int:
    """By the upper 31 of its low 32 bits."""
    return (spread & VALUE) // 2 * buckets >> 31


@inlined
def _bits(spread: Bits) -> Bits:
    """All three bits of a key lie in one word, so that a test waits for memory once."""
    again, one, low = u32(spread * u32(0x9E3779B1)), u32(1), u32(31)
    first, second, third = again >> u32(27), again >> u32(22) & low, again >> u32(17) & low
    return u32(one << first | one << second | one << third)


@inlined
def word_of(bloom: Filter, key: Bits) -> Bits:
    return u64(u32(key * bloom.multiplier)) >> u64(bloom.shift)


@inlined
def may_hold(bloom: Filter, key: Bits) -> bool:
    return not _bits(u32(key * bloom.multiplier)) & ~bloom.words[word_of(bloom, key)]


@inlined
def bucket_of(postings: Postings, key: Bits) -> int:
    return bucket(key * postings.multiplier, len(postings.directory) - 1)


@inlined
def entries_of(postings: Postings, key: Bits) -> tuple[int, int]:
    """Where the key's entries start and end."""
    number, least = bucket_of(postings, key), (key * postings.multiplier & VALUE) >> 1 << 32
    low, high = i64(postings.directory[number]), i64(postings.directory[number + 1])
    low = bisect(postings.entries, low, high, least)
    return low, bisect(postings.entries, low, high, least | VALUE)


def sift(bloom: Filter, hashes: Array, length: int, stride: int) -> Array:
    """The multiples of `stride` at which a run of `length` words starts that passes the filter."""
    found = np.empty(len(hashes) // stride + 1, np.int32)
    (runs, words), passes = np.empty((2, _CHUNK), np.uint32), np.empty(_CHUNK + BLOCK, np.uint8)
    return found[: _sift(bloom, hashes, length, stride, runs, words, passes, found)]


@kernel
def _sift(
    bloom: Filter,
    hashes: UInt32s,
    length: int,
    stride: int,
    runs: UInt32s,
    words: UInt32s,
    passes: Bytes,
    found: Int32s,
) -> int:
    """`may_hold` in steps, so that those which do the arithmetic become vector code."""
    count, total, step = 0, len(hashes) - length + 1, _CHUNK // stride * stride
    for first in range(0, total, step):
        size = min(step, total - first)
        hash_each_run(hashes, first, size, length, runs)
        for run in range(size):
            runs[run] *= bloom.multiplier
        tested = (size + stride - 1) // stride
        for run in range(tested if stride > 1 else 0):  # the filter of stride 1 is small
            spread = runs[run] = runs[u64(run * stride)]
            prefetch(bloom.words, spread >> u64(bloom.shift))
        for run in range(tested):
            words[run] = bloom.words[runs[run] >> u64(bloom.shift)]
        for run in range(tested):
            passes[run] = not _bits(runs[run]) & ~words[run]
        for run in range(BLOCK):
            passes[u64(tested + run)] = False
        for block in range(0, tested, BLOCK):
            passed = bytes_between(passes, block, 1, 1)
            while passed:
                found[count] = first + (block + lowest_bit(passed)) * stride
                passed &= passed - u64(1)
                count += 1
    return count
