"""Bloom filters, and postings: a map from a hash to numbers, behind a filter of its own.

Either may answer yes wrongly, never no. A filter takes 1.5 to 3 bytes a key, postings 10 to 13.
"""

from typing import NamedTuple

import numpy as np

from decontam._words.native import Array, Bits, bisect, frozen, inlined, kernel, u64
from decontam._words.split import run_hash

# Spreads a hash before each use. With its low 56 bits zero, only 8 bits of a hash are left.
MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)

_BITS_A_KEY = 12
_LEAST_WORDS = 1 << 12


class Filter(NamedTuple):
    multiplier: Bits
    words: Array


class Postings(NamedTuple):
    filter: Filter
    directory: Array  # where each bucket starts in `checks`
    checks: Array  # 32 bits of each entry's hash, sorted
    values: Array


def build_filter(hashes: Array) -> Filter:
    size = max(_LEAST_WORDS, 1 << (len(hashes) * _BITS_A_KEY // 64).bit_length())
    words = np.zeros(size, np.uint64)
    _insert(hashes * MULTIPLIER, words)
    return Filter(MULTIPLIER, frozen(words))


def build_postings(hashes: Array, values: Array) -> Postings:
    entries = hashes * MULTIPLIER >> 32 << 32 | values.astype(np.uint64)
    entries.sort()
    entries = entries[np.r_[True, entries[1:] != entries[:-1]][: len(entries)]]
    buckets = len(entries) // 4 + 1
    checks, values = entries.view(np.uint32)[1::2], entries.view(np.int32)[::2]
    sizes = np.bincount(checks * np.int64(buckets) >> 32, minlength=buckets)
    directory = np.r_[0, np.cumsum(sizes)].astype(np.int32)
    return Postings(build_filter(hashes), *map(frozen, (directory, checks, values)))


@inlined
def bucket(spread: Bits, buckets: int) -> int:
    return int(np.int64((spread >> u64(32)) * u64(buckets) >> u64(32)))


@inlined
def _place(spread: Bits, words: Array) -> tuple[Bits, Bits]:
    """All three bits of a key lie in one word, so that a test waits for memory once."""
    one, low = u64(1), u64(63)
    bits = one << (spread >> u64(32) & low) | one << (spread >> u64(26) & low)
    return spread >> u64(38) & u64(len(words) - 1), bits | one << (spread >> u64(20) & low)


@kernel
def _insert(spread: Array, words: Array) -> None:
    for key in range(len(spread)):
        word, bits = _place(spread[key], words)
        words[word] |= bits


@inlined
def may_hold(bloom: Filter, key: Bits) -> bool:
    word, bits = _place(key * bloom.multiplier, bloom.words)
    return bool(bloom.words[word] & bits == bits)


@inlined
def entries_of(postings: Postings, key: Bits) -> tuple[int, int]:
    """Where the key's values start and end in `postings.values`."""
    if not may_hold(postings.filter, key):
        return 0, 0
    spread = key * postings.filter.multiplier
    number, check = bucket(spread, len(postings.directory) - 1), np.int64(spread >> u64(32))
    low, high = np.int64(postings.directory[number]), np.int64(postings.directory[number + 1])
    return bisect(postings.checks, low, high, check), bisect(postings.checks, low, high, check + 1)


def sift(bloom: Filter, sums: Array, length: int, stride: int) -> Array:
    """The multiples of `stride` at which a run of `length` words starts that passes the filter."""
    found = np.empty(len(sums) // stride + 1, np.int64)
    return found[: _sift(bloom, sums, length, stride, found)]


@kernel
def _sift(bloom: Filter, sums: Array, length: int, stride: int, found: Array) -> int:
    count = first = 0
    while first + length < len(sums):
        found[u64(count)] = first
        count += may_hold(bloom, run_hash(sums, first, length))
        first += stride
    return count
