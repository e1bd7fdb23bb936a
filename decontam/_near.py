"""Find the near copies of a few texts among very many. Shard bytes depend on this.

Two texts are near copies if they have the same words, or share two thirds of the different runs
that either has. The runs that the few texts repeat often, or have only through a template, do not
count towards those thirds. That also bounds the work for each run.

Most texts are passed over after a look at a few hundred of their bytes: some stretches, spread
evenly over them, of whose runs hardly any are known.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from decontam._arrays import Ints, Mask, distinct, slices
from decontam._runs import runs_of
from decontam._words.native import Array, Frozen, Int64s, frozen, kernel, u64

MOST_REPEATS = 32
# A text's number lies in the low bits of each of its hashes. No text has the highest.
_BITS = 26
_NUMBER = _NO_TEXT = (1 << _BITS) - 1
_LARGEST = (1 << 63) - 1
# Fewer shared runs than this prove nothing, unless they are half of all that a text has.
_ENOUGH_RUNS = 8

_STRETCH_BYTES, _BYTES_FOR_A_STRETCH = 128, 4096
_FEWEST_STRETCHES, _MOST_STRETCHES = 4, 16
_CUT_RUNS = 2  # a stretch cuts a word at each end, so these are unknown even in a copy
_TELLING_RUNS = 7  # so many known ones in one stretch are seldom chance
_SIEVE_BITS = 12  # for each run, at least


class NearIndex(NamedTuple):
    # Sorted, with their texts' numbers, or `_NO_TEXT` if they are left out. A search ends
    # at the last, which is `_LARGEST`.
    runs: Ints
    starts: Ints  # of each `_bucket` of those
    sieve: Array  # a Bloom filter of them
    sums: Ints  # likewise the sum of each text's runs, with and without its template's words
    sizes: Ints  # for each text, its different runs that count


def index_of(own: pa.LargeStringArray, whole: pa.LargeStringArray) -> NearIndex:
    """Of texts without their templates' words, and with them."""
    runs, sums = _all_hashes(own)
    whole_runs, whole_sums = _all_hashes(pc.if_else(pc.equal(own, whole), "", whole))
    sums, added = distinct(np.append(sums, whole_sums)), whole_runs[~_is_in(whole_runs, runs)]
    runs[_is_in(runs, runs[_surplus(runs)])] |= _NO_TEXT
    runs = distinct(np.append(runs, added | _NO_TEXT))

    numbers, buckets = runs & _NUMBER, len(runs) + 1
    in_buckets = np.bincount(_bucket(runs, buckets), minlength=buckets)
    sieve = np.zeros(1 << (len(runs) * _SIEVE_BITS // 8).bit_length(), np.uint8)
    np.bitwise_or.at(sieve, *_sieve_bits(runs, len(sieve)))
    return NearIndex(
        runs=np.append(runs, _LARGEST),
        starts=np.cumsum(in_buckets) - in_buckets,
        sieve=sieve,
        sums=np.append(np.delete(sums, _surplus(sums)), _LARGEST),
        sizes=np.bincount(numbers[numbers != _NO_TEXT], minlength=len(own)),
    )


def near_copies(index: NearIndex, texts: pa.LargeStringArray) -> tuple[Ints, Ints]:
    """Each pair of near copies: the number of one of these texts, and that of an indexed one."""
    likely, found = _likely(index, texts), [np.empty(0, np.int64)]
    for runs, sums in _hashes(texts.take(likely)):
        runs = distinct(runs)
        sizes, starts = np.bincount(runs & _NUMBER), index.starts[_bucket(runs, len(index.starts))]
        pairs, shared = np.unique(_pairs(runs, index.runs, starts), return_counts=True)
        is_left_out = pairs & _NUMBER == _NO_TEXT
        counted = sizes.copy()
        counted[pairs[is_left_out] >> _BITS] -= shared[is_left_out]
        pairs, shared = pairs[~is_left_out], shared[~is_left_out]
        either = counted[pairs >> _BITS] + index.sizes[pairs & _NUMBER] - shared
        is_enough = shared >= np.minimum(_ENOUGH_RUNS, sizes[pairs >> _BITS] / 2)
        found.append(pairs[is_enough & (3 * shared >= 2 * either)])
        found.append(_pairs(sums, index.sums, index.sums.searchsorted(sums & ~_NUMBER)))
    pairs = distinct(np.concatenate(found))
    return likely[pairs >> _BITS], pairs & _NUMBER


def spans(data: Array, starts: Ints, stops: Ints) -> pa.LargeStringArray:
    """These rising spans of bytes, as texts."""
    with_gaps = slices(data, np.append(0, np.column_stack([starts, stops])))
    return with_gaps.take(np.arange(1, len(with_gaps), 2))


def _hashes(texts: pa.LargeStringArray) -> Iterator[tuple[Ints, Ints]]:
    """For some of the texts at a time: their runs, and the sum of each one's if it has any."""
    done = 0
    for hashes, bounds, words in runs_of(texts):
        numbers, runs = done + np.arange(len(words)), hashes.view(np.int64)
        sums = np.add.reduceat(runs, bounds[:-1][words > 0]) & ~_NUMBER | numbers[words > 0]
        yield runs & ~_NUMBER | np.repeat(numbers, np.diff(bounds)), sums
        done += len(words)


def _all_hashes(texts: pa.LargeStringArray) -> list[Ints]:
    none = np.empty(0, np.int64)
    return [np.sort(np.concatenate(own)) for own in zip((none, none), *_hashes(texts), strict=True)]


def _surplus(hashes: Ints) -> Ints:
    """The places of those that come after MOST_REPEATS equal ones."""
    bare = hashes | _NUMBER
    return np.flatnonzero(bare[MOST_REPEATS:] == bare[:-MOST_REPEATS]) + MOST_REPEATS


def _is_in(hashes: Ints, ordered: Ints) -> Mask:
    """Whatever their texts' numbers."""
    following = np.append(ordered, _LARGEST)[ordered.searchsorted(hashes & ~_NUMBER)]
    return np.asarray(following | _NUMBER == hashes | _NUMBER)


def _bucket(hashes: Ints, buckets: int) -> Ints:
    """Rises with the hash."""
    return np.asarray(((hashes >> 33) + (1 << 30)) * buckets >> 31)


def _sieve_bits(hashes: Ints, size: int) -> tuple[Ints, Array]:
    """For each: a byte of the sieve, and one or two of its bits."""
    low = (hashes >> _BITS).astype(np.uint8)
    return hashes >> _BITS + 6 & size - 1, 1 << (low & 7) | 1 << (low >> 3 & 7)


def _pairs(hashes: Ints, indexed: Ints, starts: Ints) -> Ints:
    """For each two that are equal, the numbers of both their texts in one.

    The search for each begins at its place in `starts`.
    """
    pairs = np.empty(len(hashes), np.int64)
    while (count := _find(hashes, frozen(indexed), starts, pairs)) > len(pairs):
        pairs = np.empty(count, np.int64)
    return pairs[:count]


@kernel
def _find(hashes: Int64s, indexed: Frozen[Int64s], starts: Int64s, pairs: Int64s) -> int:
    """Gives how many pairs there are, and writes those for which there is room."""
    count, end = 0, len(indexed) - 1
    for at in range(len(hashes)):
        wanted, place = hashes[at] & ~_NUMBER, starts[at]
        # Most searches take at most two steps, and those are quicker without a branch.
        place += indexed[u64(place)] < wanted
        place += indexed[u64(place)] < wanted
        while indexed[u64(place)] < wanted:
            place += 1
        while place < end and indexed[u64(place)] & ~_NUMBER == wanted:
            if count < len(pairs):
                pairs[u64(count)] = (hashes[at] & _NUMBER) << _BITS | indexed[u64(place)] & _NUMBER
            count, place = count + 1, place + 1
    return count


def _likely(index: NearIndex, texts: pa.LargeStringArray) -> Ints:
    """Those whose stretches have a quarter of known runs, or too few to tell, or many in one."""
    stretches, owners = _stretches(texts)
    known, runs, done = *np.zeros((2, len(owners)), np.int64), 0
    for hashes, bounds, words in runs_of(stretches):
        own, done = slice(done, done + len(words)), done + len(words)
        places, bits = _sieve_bits(hashes.view(np.int64), len(index.sieve))
        found = np.flatnonzero(index.sieve.take(places) & bits == bits)
        known[own], runs[own] = np.diff(found.searchsorted(bounds)), np.diff(bounds)
    is_likely = np.bincount(owners, 4 * known - runs + _CUT_RUNS, len(texts)) >= 0
    is_likely[owners[(known >= _TELLING_RUNS) & (3 * known >= runs)]] = True
    return np.flatnonzero(is_likely)


def _stretches(texts: pa.LargeStringArray) -> tuple[pa.LargeStringArray, Ints]:
    """With the number of the text that each is from. A short text is one stretch."""
    edges = np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, 8 * texts.offset)
    data, sizes = np.frombuffer(texts.buffers()[2] or b"\0", np.uint8), np.diff(edges)
    is_long = sizes > _FEWEST_STRETCHES * _STRETCH_BYTES
    counts = np.clip(sizes // _BYTES_FOR_A_STRETCH, _FEWEST_STRETCHES, _MOST_STRETCHES)
    counts, widths = np.where(is_long, counts, 1), np.where(is_long, _STRETCH_BYTES, sizes)
    owners = np.repeat(np.arange(len(texts)), counts)
    ranks = np.arange(len(owners)) - owners.searchsorted(owners)
    # Each is in the middle of its share of the text, since copies differ most at their ends.
    doubled = (2 * ranks + 1) * sizes[owners] // counts[owners] - widths[owners]
    starts = edges[owners] + doubled // 2
    ends = np.stack([starts, starts + widths[owners]])
    for _ in range(3):  # on to the start of a character
        ends += (data.take(ends, mode="clip") & 0xC0 == 0x80) & (ends < edges[owners + 1])
    return spans(data, *ends), owners
