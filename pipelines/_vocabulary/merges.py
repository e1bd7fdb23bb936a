"""Learn a BPE's merges from word counts. They are those of tokenizers' `BpeTrainer`, ties included.

Each different word is laid out once, a cell for each byte. The cell where a token starts holds the
number of the pair that starts there, and each pair lists its places, so a merge costs only its own
occurrences. A pair is never found again after the merge that made it, so it needs no hash table.
Takes about 20 bytes for each byte of the different words.
"""

from typing import NamedTuple

import numpy as np

from decontam._words.native import inlined, rare_kernel
from pipelines._errors import CleanmixError
from pipelines._runtime.progress import progress
from pipelines._stages.tokens.giga import ALPHABET
from pipelines._vocabulary.words import Array, CountedWords, buffers_of

MAX_CELLS = 2**30

# tokenizers numbers the bytes in the order of the characters that stand in for them.
_BYTE_IDS = np.argsort(np.argsort([ord(each) for each in ALPHABET]))
# Within this module the bytes' ids are followed by one for the end of a word, and then the merges'.
_END = 256
_FIRST_PAIRS = _END * (_END + 1)
# The cell between two words. Any other negative cell ends a token, and is the offset of its start.
_WALL = -(2**31)
_GROWTH = 1.25
_BAR_STEP = 64


class _Text(NamedTuple):
    """The words, sorted by count, so that a word's count can be looked up from its position."""

    cells: Array
    run_ends: Array  # of each run of words with one count
    run_counts: Array
    places: Array  # where each pair occurs, pair after pair. Merges leave some out of date.
    lengths: Array  # of each token


class _Pairs(NamedTuple):
    tokens: Array  # the left one in the high half, so the smallest wins a tie
    counts: Array
    ends: Array  # where each one's list of places ends, and the next one's starts
    heap: Array  # pairs, by the count that each had when it was last looked at
    heap_counts: Array


class _Scratch(NamedTuple):
    """What one merge has made so far."""

    after: Array  # for each token, the pair in which the new token follows it
    before: Array  # for each token, the pair in which the new token precedes it
    pairs: Array
    places: Array


def learn_merges(words: CountedWords, count: int) -> list[tuple[int, int]]:
    """Up to `count` pairs of ids, which number the sorted `ALPHABET` and then the merges."""
    size = words.spellings.total_values_length + len(words) + 1
    if size > MAX_CELLS:
        raise CleanmixError(
            f"The sample's different words take {size:,} bytes, and the limit is {MAX_CELLS:,}. "
            "Give fewer --bytes."
        )
    count = min(count, size)
    tokens = _END + 1 + count
    order = np.argsort(words.counts)
    run_counts, runs = np.unique(words.counts, return_counts=True)
    data, edges = buffers_of(words.spellings)
    run_ends = 1 + np.cumsum(np.diff(edges)[order] + 1)[np.cumsum(runs) - 1]
    # A merge lists two places for each cell that it frees. Memory that stays unused costs nothing.
    cells, places = np.empty(size, np.int32), np.empty(3 * size, np.int32)
    text = _Text(cells, run_ends, run_counts, places, np.ones(tokens, np.int32))
    types = (np.int64, np.int64, np.uint32, np.int32, np.int64)
    pairs = _Pairs(*(np.zeros(_FIRST_PAIRS, each) for each in types))
    scratch = _Scratch(*(np.zeros(length, np.int32) for length in (tokens, tokens, size, size)))
    merges, made = [], _FIRST_PAIRS
    with progress("Learning merges", count) as bar:
        waiting = _lay_out(data, edges, order, text, pairs)
        for token in range(_END + 1, tokens):
            if made + 2 * tokens > len(pairs.tokens):
                for column in pairs:
                    column.resize(int(_GROWTH * (made + 2 * tokens)), refcheck=False)
            best, made, waiting = _merge_best(text, pairs, scratch, token, made, waiting)
            if best < 0:
                break
            left, right = divmod(best, 1 << 32)
            merges.append((left - (left > _END), right - (right > _END)))
            if len(merges) % _BAR_STEP == 0 or len(merges) == count:
                bar.advance(len(merges) - bar.done)
    return merges


@rare_kernel
def _lay_out(data: Array, edges: Array, order: Array, text: _Text, pairs: _Pairs) -> int:
    """Fill in the cells and the pairs of bytes. Returns the heap's size."""
    cells, at, run = text.cells, 1, 0
    cells[0] = _WALL
    for word in order:
        run += at >= text.run_ends[run]
        stop = edges[word + 1]
        for byte in range(edges[word], stop):
            right = _BYTE_IDS[data[byte + 1]] if byte + 1 < stop else _END
            cells[at] = pair = _BYTE_IDS[data[byte]] * (_END + 1) + right
            pairs.counts[pair] += text.run_counts[run]
            pairs.ends[pair] += right != _END
            at += 1
        cells[at] = _WALL
        at += 1
    for pair in range(_FIRST_PAIRS):
        pairs.tokens[pair] = pair // (_END + 1) << 32 | pair % (_END + 1)
    waiting = _enlist(pairs, 0, _FIRST_PAIRS, 0)
    for at in range(len(cells)):
        if cells[at] != _WALL and cells[at] % (_END + 1) != _END:
            text.places[pairs.ends[cells[at]]] = at
            pairs.ends[cells[at]] += 1
    return waiting


@rare_kernel
def _merge_best(
    text: _Text, pairs: _Pairs, scratch: _Scratch, token: int, made: int, waiting: int
) -> tuple[int, int, int]:
    """Make `token` of the commonest pair. Returns that pair's tokens or -1, and the new sizes."""
    best, waiting = _pop_best(pairs, waiting)
    if best < 0:
        return -1, made, waiting
    cells, first_new, logged, run = text.cells, made, 0, 0
    left_length = text.lengths[pairs.tokens[best] >> 32]
    length = text.lengths[token] = left_length + text.lengths[pairs.tokens[best] & 0xFFFFFFFF]
    for listed in range(np.int64(pairs.ends[best - 1]) if best else 0, np.int64(pairs.ends[best])):
        at = text.places[listed]
        if cells[at] != best:
            continue
        while at >= text.run_ends[run]:
            run += 1
        count = text.run_counts[run]
        # First the pair that ends in the new token, then the one that starts with it.
        for side in range(cells[at - 1] == _WALL, 2):
            if side:
                place, old, known = np.int64(at), cells[at + left_length], scratch.before
                other = pairs.tokens[old] & 0xFFFFFFFF
                both = token << 32 | other
            else:
                place = at - 1 + min(cells[at - 1], 0)
                old, known = cells[place], scratch.after
                other = pairs.tokens[old] >> 32
                both = other << 32 | token
            if known[other] < first_new:
                known[other], pairs.tokens[made] = made, both
                made += 1
            cells[place] = new = known[other]
            pairs.counts[old] -= count
            pairs.counts[new] += count
            if other != _END:
                scratch.pairs[logged], scratch.places[logged] = new, place
                pairs.ends[new] += 1
                logged += 1
        cells[at + left_length] = cells[at + length - 1] = 1 - length
    waiting = _enlist(pairs, first_new, made, waiting)
    for entry in range(logged):
        text.places[pairs.ends[scratch.pairs[entry]]] = scratch.places[entry]
        pairs.ends[scratch.pairs[entry]] += 1
    return pairs.tokens[best], made, waiting


@inlined
def _enlist(pairs: _Pairs, first: int, stop: int, waiting: int) -> int:
    """Put new pairs on the heap, and turn the sizes of their lists into where those start."""
    start = np.int64(pairs.ends[first - 1]) if first else 0
    for pair in range(first, stop):
        size, count = np.int64(pairs.ends[pair]), pairs.counts[pair]
        pairs.ends[pair] = start
        start += size
        if size and count:
            at, waiting = waiting, waiting + 1
            while at and _outranks(pairs, pair, count, (at - 1) // 2):
                _put(pairs, at, pairs.heap[(at - 1) // 2], pairs.heap_counts[(at - 1) // 2])
                at = (at - 1) // 2
            _put(pairs, at, pair, count)
    return waiting


@inlined
def _pop_best(pairs: _Pairs, waiting: int) -> tuple[int, int]:
    """A count only falls, so the top of the heap is the best once its count is up to date."""
    best = -1
    while waiting and best < 0:
        pair = pairs.heap[0]
        count = pairs.counts[pair]
        if count == pairs.heap_counts[0]:
            best = pair
        if best >= 0 or not count:
            waiting -= 1
            pair, count = pairs.heap[waiting], pairs.heap_counts[waiting]
        at = 0
        while 2 * at + 1 < waiting:
            child, other = 2 * at + 1, 2 * at + 2
            if other < waiting:
                child += _outranks(pairs, pairs.heap[other], pairs.heap_counts[other], child)
            if _outranks(pairs, pair, count, child):
                break
            _put(pairs, at, pairs.heap[child], pairs.heap_counts[child])
            at = child
        _put(pairs, at, pair, count)
    return best, waiting


@inlined
def _outranks(pairs: _Pairs, pair: int, count: int, at: int) -> bool:
    if count != pairs.heap_counts[at]:
        return bool(count > pairs.heap_counts[at])
    return bool(pairs.tokens[pair] < pairs.tokens[pairs.heap[at]])


@inlined
def _put(pairs: _Pairs, at: int, pair: int, count: int) -> None:
    pairs.heap[at], pairs.heap_counts[at] = pair, count
