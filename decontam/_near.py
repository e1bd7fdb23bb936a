"""Find the near copies of a few texts among very many. Shard bytes depend on this.

Two texts are near copies if they have the same words, or share two thirds of the different runs
that either has. The runs that the few texts repeat often, or have only through a template, do not
count towards those thirds. That also bounds the work for each run.

Most texts are passed over after a look at a few hundred of their bytes: some stretches, spread
from end to end, of whose runs hardly any are known.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from decontam._arrays import Ints, distinct, slices
from decontam._runs import runs_of
from decontam._words.native import Array, bisect, frozen, kernel

MOST_REPEATS = 32
# A text's number lies in the low bits of each of its hashes. No text has the highest.
_BITS = 26
_NUMBER = _NO_TEXT = (1 << _BITS) - 1
# Fewer shared runs than this prove nothing, unless they are half of all that a text has.
_ENOUGH_RUNS = 8

_STRETCH_BYTES, _BYTES_FOR_A_STRETCH = 128, 4096
_FEWEST_STRETCHES, _MOST_STRETCHES = 4, 16
_CUT_RUNS = 2  # a stretch cuts a word at each end, so these are unknown even in a copy
_SIEVE_BITS = 16  # for each run, at least


class NearIndex(NamedTuple):
    runs: Ints  # sorted, with their texts' numbers. Those that are left out have `_NO_TEXT`
    sums: Ints  # likewise the sum of each text's runs, with and without its template's words
    sizes: Ints  # for each text, its different runs that count
    sieve: Array  # a Bloom filter of `runs`


def index_of(own: pa.LargeStringArray, whole: pa.LargeStringArray) -> NearIndex:
    """Of texts without their templates' words, and with them."""
    runs, sums = _all_hashes(own)
    whole_runs, whole_sums = _all_hashes(pc.if_else(pc.equal(own, whole), "", whole))
    sums, added = distinct(np.append(sums, whole_sums)), distinct(whole_runs | _NO_TEXT)
    added = np.delete(added, _equal(added, runs)[0])
    too_often = distinct(runs[_surplus(runs)] | _NO_TEXT)
    runs = np.delete(runs, _equal(too_often, runs)[1])
    runs = distinct(np.concatenate([runs, too_often, added]))

    numbers = runs & _NUMBER
    sizes = np.bincount(numbers[numbers != _NO_TEXT], minlength=len(own))
    sieve = np.zeros(1 << (len(runs) * _SIEVE_BITS // 8).bit_length(), np.uint8)
    _fill(sieve, runs)
    return NearIndex(runs, np.delete(sums, _surplus(sums)), sizes, sieve)


def near_copies(index: NearIndex, texts: pa.LargeStringArray) -> tuple[Ints, Ints]:
    """Each pair of near copies: the number of one of these texts, and that of an indexed one."""
    likely, found = _likely(index, texts), [np.empty(0, np.int64)]
    for runs, sums in _hashes(texts.take(likely)):
        runs = distinct(runs)
        sizes = np.bincount(runs & _NUMBER)
        pairs, shared = np.unique(_pairs(runs, index.runs), return_counts=True)
        is_left_out = pairs & _NUMBER == _NO_TEXT
        counted = sizes.copy()
        counted[pairs[is_left_out] >> _BITS] -= shared[is_left_out]
        pairs, shared = pairs[~is_left_out], shared[~is_left_out]
        either = counted[pairs >> _BITS] + index.sizes[pairs & _NUMBER] - shared
        is_enough = shared >= np.minimum(_ENOUGH_RUNS, sizes[pairs >> _BITS] / 2)
        found += [pairs[is_enough & (3 * shared >= 2 * either)], _pairs(np.sort(sums), index.sums)]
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


def _pairs(hashes: Ints, indexed: Ints) -> Ints:
    """For each two that are equal, the numbers of both their texts in one."""
    own, other = _equal(hashes, indexed)
    return np.asarray((hashes[own] & _NUMBER) << _BITS | indexed[other] & _NUMBER)


def _equal(hashes: Ints, indexed: Ints) -> tuple[Ints, Ints]:
    """The places of each two that are equal but for their texts' numbers.

    One side must repeat no hash often, or the pairs would grow by the square.
    """
    firsts, counts = np.empty((2, len(hashes)), np.int64)
    _find(hashes, frozen(indexed), firsts, counts)
    own = np.repeat(np.arange(len(hashes)), counts)
    return own, np.arange(len(own)) + (firsts + counts - np.cumsum(counts))[own]


@kernel
def _find(hashes: Ints, indexed: Ints, firsts: Ints, counts: Ints) -> None:
    """Both are sorted, so each search starts where the last one ended, in steps that double."""
    low = 0
    for at in range(len(hashes)):
        wanted, step = hashes[at] & ~_NUMBER, 1
        while low + step < len(indexed) and indexed[low + step] < wanted:
            low, step = low + step, 2 * step
        low = high = bisect(indexed, low, min(low + step, len(indexed)), wanted)
        while high < len(indexed) and indexed[high] & ~_NUMBER == wanted:
            high += 1
        firsts[at], counts[at] = low, high - low


@kernel
def _fill(sieve: Array, runs: Ints) -> None:
    for run in runs:
        sieve[run >> _BITS + 3 & len(sieve) - 1] |= 1 << (run >> _BITS & 7)


@kernel
def _count_known(sieve: Array, runs: Ints, bounds: Ints, known: Ints) -> None:
    for text in range(len(known)):
        for run in runs[bounds[text] : bounds[text + 1]]:
            known[text] += sieve[run >> _BITS + 3 & len(sieve) - 1] >> (run >> _BITS & 7) & 1


def _likely(index: NearIndex, texts: pa.LargeStringArray) -> Ints:
    """Those whose stretches have about a quarter of known runs, or too few runs to tell."""
    stretches, owners = _stretches(texts)
    known, runs, done = *np.zeros((2, len(owners)), np.int64), 0
    for hashes, bounds, words in runs_of(stretches):
        own, done = slice(done, done + len(words)), done + len(words)
        _count_known(frozen(index.sieve), hashes.view(np.int64), bounds, known[own])
        runs[own] = np.diff(bounds)
    return np.flatnonzero(np.bincount(owners, 4 * known - runs + _CUT_RUNS, len(texts)) >= 0)


def _stretches(texts: pa.LargeStringArray) -> tuple[pa.LargeStringArray, Ints]:
    """With the number of the text that each is from. A short text is one stretch."""
    edges = np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, 8 * texts.offset)
    data, sizes = np.frombuffer(texts.buffers()[2] or b"\0", np.uint8), np.diff(edges)
    is_long = sizes > _FEWEST_STRETCHES * _STRETCH_BYTES
    counts = np.clip(sizes // _BYTES_FOR_A_STRETCH, _FEWEST_STRETCHES, _MOST_STRETCHES)
    counts, widths = np.where(is_long, counts, 1), np.where(is_long, _STRETCH_BYTES, sizes)
    owners = np.repeat(np.arange(len(texts)), counts)
    ranks = np.arange(len(owners)) - owners.searchsorted(owners)
    starts = edges[owners] + ranks * (sizes - widths)[owners] // np.maximum(counts - 1, 1)[owners]
    ends = np.stack([starts, starts + widths[owners]])
    for _ in range(3):  # on to the start of a character
        ends += (data.take(ends, mode="clip") & 0xC0 == 0x80) & (ends < edges[owners + 1])
    return spans(data, *ends), owners
