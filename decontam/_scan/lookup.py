"""Bloom filters, and postings: a map from a hash to numbers.

Either may find a key that is absent, but neither misses one that is there.
A filter takes 1 or 2 bytes a key, postings 9 more. With a million keys they outgrow the
processor's caches, so the loops here ask for memory well before they read it.
"""

from typing import NamedTuple

import numpy as np

from decontam._words.bits import BLOCK, lowest_bit, prefetch
from decontam._words.native import (
    Array,
    Bits,
    Frozen,
    Int32s,
    Int64s,
    Matrix,
    UInt64s,
    bisect,
    frozen,
    i64,
    inlined,
    kernel,
    u64,
)
from decontam._words.split import run_hash

# Spreads a hash before each use. Tests force collisions by zeroing its low 56 bits.
MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)

VALUE = 0xFFFFFFFF  # the bits of an entry that are not its hash
_LEAST_WORDS = 1 << 12


class Filter(NamedTuple):
    multiplier: Bits
    words: Frozen[UInt64s]


class Postings(NamedTuple):
    multiplier: Bits
    directory: Frozen[Int32s]  # where each bucket starts in `entries`
    entries: Frozen[Int64s]  # 31 bits of hash above a VALUE, sorted


def build_filter(hashes: Array, bits_a_key: int = 8) -> Filter:
    keys = _distinct(hashes * MULTIPLIER)
    words = np.zeros(max(_LEAST_WORDS, 1 << (len(keys) * bits_a_key // 64).bit_length()), np.uint64)
    np.bitwise_or.at(words, *_place(keys, words))
    return Filter(MULTIPLIER, frozen(words))


def build_postings(hashes: Array, values: Array) -> Postings:
    entries = _distinct((hashes * MULTIPLIER >> 33 << 32).view(np.int64) | values)
    buckets = len(entries) // 4 + 1
    sizes = np.bincount((entries >> 32) * buckets >> 31, minlength=buckets)
    return Postings(
        MULTIPLIER, frozen(np.r_[0, np.cumsum(sizes)].astype(np.int32)), frozen(entries)
    )


def _distinct(values: Array) -> Array:
    """Sorts in place, which takes less time and memory than `np.unique`."""
    values.sort()
    return np.asarray(values[np.r_[True, values[1:] != values[:-1]][: len(values)]])


@inlined
def bucket(spread: Bits, buckets: int) -> int:
    return i64(spread >> u64(33)) * buckets >> 31


@inlined
def _place(spread: Bits, words: Array) -> tuple[Bits, Bits]:
    """All three bits of a key lie in one word, so that a test waits for memory once."""
    one, low = u64(1), u64(63)
    bits = one << (spread >> u64(32) & low) | one << (spread >> u64(26) & low)
    return spread >> u64(38) & u64(len(words) - 1), bits | one << (spread >> u64(20) & low)


@inlined
def may_hold(bloom: Filter, key: Bits) -> bool:
    word, bits = _place(key * bloom.multiplier, bloom.words)
    return bool(bloom.words[word] & bits == bits)


@inlined
def fetch_ahead(bloom: Filter, key: Bits) -> None:
    """Start to load what `may_hold` will soon read."""
    prefetch(bloom.words, _place(key * bloom.multiplier, bloom.words)[0])


@inlined
def entries_of(postings: Postings, key: Bits) -> tuple[int, int]:
    """Where the key's entries start and end."""
    spread = key * postings.multiplier
    number, least = bucket(spread, len(postings.directory) - 1), i64(spread >> u64(33)) << 32
    low, high = i64(postings.directory[number]), i64(postings.directory[number + 1])
    low = bisect(postings.entries, low, high, least)
    return low, bisect(postings.entries, low, high, least | VALUE)


def sift(bloom: Filter, sums: Array, length: int, stride: int) -> Array:
    """The multiples of `stride` at which a run of `length` words starts that passes the filter."""
    found = np.empty(len(sums) // stride + 1, np.int32)
    return found[: _sift(bloom, sums, length, stride, found)]


@kernel
def _sift(bloom: Filter, sums: UInt64s, length: int, stride: int, found: Int32s) -> int:
    count, runs = 0, (len(sums) - length + stride - 1) // stride
    for first in range(0, runs, BLOCK):
        passed = u64(0)
        if stride == 1:
            # With no branch and no store, this loop becomes vector code.
            for run in range(min(BLOCK, runs - first)):
                passed |= u64(may_hold(bloom, run_hash(sums, first + run, length))) << u64(run)
        else:
            for run in range(min(BLOCK, runs - first)):
                later = run_hash(sums, min(first + run + BLOCK, runs - 1) * stride, length)
                fetch_ahead(bloom, later)
                key = run_hash(sums, (first + run) * stride, length)
                passed |= u64(may_hold(bloom, key)) << u64(run)
        while passed:
            found[count] = (first + lowest_bit(passed)) * stride
            passed &= passed - u64(1)
            count += 1
    return count


def look_up(postings: Postings, sums: Array, starts: Array, length: int) -> Array:
    """A row for each run that has entries: its start, and where they start and end."""
    rows = np.empty((len(starts), 3), np.int32)
    return rows[: _look_up(postings, sums, starts, length, rows)]


@kernel
def _look_up(
    postings: Postings, sums: UInt64s, starts: Int32s, length: int, rows: Matrix[Int32s]
) -> int:
    count = 0
    for first in range(0, len(starts), BLOCK):
        some = range(first, min(first + BLOCK, len(starts)))
        for place in some:
            spread = run_hash(sums, i64(starts[place]), length) * postings.multiplier
            number = bucket(spread, len(postings.directory) - 1)
            prefetch(postings.entries, postings.directory[number])
            prefetch(postings.entries, postings.directory[number + 1])
        for place in some:
            low, high = entries_of(postings, run_hash(sums, i64(starts[place]), length))
            if low < high:
                rows[count, 0], rows[count, 1], rows[count, 2] = starts[place], low, high
                count += 1
    return count
