"""Bloom filters, and postings: a map from a hash to numbers.

Either may find a key that is absent, but neither misses one that is there.
A filter takes 1 or 2 bytes a key, postings 9 more. With a million keys they outgrow the
processor's caches, so the loops that read them keep many loads under way at once.
"""

from typing import NamedTuple

import numpy as np

from decontam._words.bits import BLOCK, bytes_between, lowest_bit, prefetch
from decontam._words.hashes import extended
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
_MOST_SET = 0.3  # of a usual filter's bits. About 1 in 30 absent keys then passes
_CHUNK = 2048


class Filter(NamedTuple):
    multiplier: int
    shift: int  # that leaves, of a spread hash, its word's place
    words: Frozen[UInt32s]


class Postings(NamedTuple):
    multiplier: int
    directory: Frozen[Int32s]  # where each bucket starts in `entries`
    entries: Frozen[Int64s]  # 31 bits of hash above a VALUE, sorted


def build_filter(hashes: Array, most_set: float = _MOST_SET) -> Filter:
    bloom, words = new_filter(len(hashes), most_set)
    spreads = hashes * MULTIPLIER
    np.bitwise_or.at(words, spreads >> bloom.shift, _bits(spreads))
    return shrunk(bloom, most_set)


def new_filter(keys: int, most_set: float = _MOST_SET) -> tuple[Filter, Array]:
    """With room for this many keys, and a view of its words that can be written to."""
    size = max(_LEAST_WORDS, int(3 * keys / most_set / 32)).bit_length()
    words = np.zeros(1 << size, np.uint32)
    return Filter(MULTIPLIER, 32 - size, frozen(words)), words


def shrunk(bloom: Filter, most_set: float = _MOST_SET) -> Filter:
    """Keys repeat, so a filter often fits in half the room, and more of it stays in the cache."""
    while len(bloom.words) > 2 * _LEAST_WORDS:
        half = bloom.words[::2] | bloom.words[1::2]
        if np.bitwise_count(half).mean() > 32 * most_set:
            break
        bloom = Filter(bloom.multiplier, bloom.shift + 1, frozen(half))
    return bloom


@inlined
def add(bloom: Filter, words: Array, key: Bits) -> None:
    words[word_of(bloom, key)] |= _bits(u32(key * bloom.multiplier))


@inlined
def entry_of(key: Bits, multiplier: int, value: Bits) -> Bits:
    return i64(u32(key * multiplier) >> u32(1)) << 32 | value


def build_postings(hashes: Array, values: Array) -> Postings:
    return postings_of(entry_of(hashes, MULTIPLIER, values))


def postings_of(entries: Array) -> Postings:
    """It overwrites them, since new memory would cost more than the work."""
    entries.sort()
    directory = np.zeros(len(entries) // 4 + 2, np.int32)
    count = _count_entries(entries, directory)
    return Postings(MULTIPLIER, frozen(directory.cumsum(out=directory)), frozen(entries[:count]))


@kernel
def _count_entries(entries: Int64s, sizes: Int32s) -> int:
    """Leave out those that repeat. Each bucket's count goes in the place after its own."""
    count, last = 0, -1
    for at in range(len(entries)):
        if entries[at] != last:
            last = entries[u64(count)] = entries[at]
            sizes[u64(bucket(last >> 31, len(sizes) - 1) + 1)] += 1
            count += 1
    return count


@inlined
def bucket(spread: int, buckets: int) -> int:
    """By the 31 bits of a spread hash that an entry keeps."""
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
    number, least = bucket_of(postings, key), entry_of(key, postings.multiplier, 0)
    low, high = i64(postings.directory[number]), i64(postings.directory[number + 1])
    low = bisect(postings.entries, low, high, least)
    return low, bisect(postings.entries, low, high, least | VALUE)


def sift(bloom: Filter, hashes: Array, length: int, stride: int) -> Array:
    """The multiples of `stride` at which a run of `length` words, 3 or more, passes the filter."""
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
        for run in range(size):
            at = u64(first + run)
            runs[run] = extended(extended(hashes[at], hashes[at + u64(1)]), hashes[at + u64(2)])
        for later in range(first + 3, first + length):
            for run in range(size):
                runs[run] = extended(runs[run], hashes[u64(later + run)])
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
