"""Find where a document has one of the items' windows, which are runs of a fixed number of words.

An anchor is a shorter run inside a window. Testing only every few words for an item's anchor rules
out nearly all text.

A chain is some windows that follow each other, in the document and in each item that has them. So
the entries of its first window stand for all, and a phrase that many items share costs one pass
over those. A window that its document has had before is in no chain, so repeating it costs nothing.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from decontam._rules import MAX_N
from decontam._scan.lookup import (
    VALUE,
    Filter,
    Postings,
    add,
    bucket,
    bucket_of,
    entries_of,
    entry_of,
    may_hold,
    new_filter,
    postings_of,
    shrunk,
    sift,
    word_of,
)
from decontam._scan.vocabulary import UNKNOWN, Vocabulary, fetch_all, same_ids, word_id
from decontam._words.bits import prefetch
from decontam._words.hashes import Words, between, extended, run_hash
from decontam._words.native import (
    Array,
    Flags,
    Frozen,
    Int32s,
    Int64s,
    UInt32s,
    i64,
    inlined,
    kernel,
    u32,
    u64,
)

# Its entries are those from `low` to `high`. `chain` counts the windows of one that starts here.
WINDOW = np.dtype([(name, np.int32) for name in ("document", "start", "low", "high", "chain")])
Found = Annotated[Array, WINDOW]

# Of a word of the items: its place, and the hash and the count of numbers of all words before it.
_BEFORE = np.dtype([("place", np.int64), ("total", np.uint32), ("numbers", np.int32)])
_NO_FLAGS = np.zeros(0, np.bool_)
_LONGEST_ANCHOR = 8
_MANY = 2000  # windows, whose words meet much of the vocabulary
_AHEAD = 16  # how many steps before its use a load is started


class Windows(NamedTuple):
    size: int
    anchor: int  # its size
    anchors: Filter
    places: Postings  # from a window to where the items have it


class Spans(NamedTuple):
    """Runs of the items' words. Each two in turn make a string."""

    starts: Int64s
    sizes: Int64s
    places: Int64s  # the number that the entries give to each one's first word


def build_windows(
    hashes: Array, spans: Spans, size: int, is_number: Array = _NO_FLAGS
) -> tuple[Windows, Array]:
    """The windows, and whether one ends in each span.

    With `is_number`, those that are more than half numbers are left out.
    """
    anchor, words = min(_LONGEST_ANCHOR, (size + 3) // 2), int(spans.sizes.sum())
    bloom, writable = new_filter(words)
    entries, has_window = np.empty(words, np.int64), np.zeros(len(spans.sizes), np.bool_)
    given = hashes, is_number, spans, size, anchor, bloom, writable
    count = _add_strings(*given, np.zeros(MAX_N, _BEFORE), entries, has_window)
    return Windows(size, anchor, shrunk(bloom), postings_of(entries[:count])), has_window


@kernel
def _add_strings(
    hashes: UInt32s,
    is_number: Flags,
    spans: Spans,
    size: int,
    anchor: int,
    bloom: Filter,
    writable: UInt32s,
    recent: Annotated[Array, _BEFORE],
    entries: Int64s,
    has_window: Flags,
) -> int:
    """`recent` is a ring of the last words, from which a run's hash takes one step."""
    count = length = numbers = 0
    total = u32(0)
    for span in range(len(spans.sizes)):
        length = length if span % 2 else 0
        for word in range(spans.sizes[span]):
            here, at = recent[length % MAX_N], spans.starts[span] + word
            here.total, here.numbers, here.place = total, numbers, spans.places[span] + word
            total, length = extended(total, hashes[u64(at)]), length + 1
            numbers += len(is_number) and is_number[at]
            if length >= anchor:
                before = recent[(length - anchor) % MAX_N]
                add(bloom, writable, between(before.total, total, anchor))
            before = recent[(length - size) % MAX_N]
            if length >= size and 2 * (numbers - before.numbers) <= size:
                key = between(before.total, total, size)
                entries[u64(count)] = entry_of(key, bloom.multiplier, before.place)
                count, has_window[span] = count + 1, True
    return count


def find_windows(known: Windows, words: Words) -> Array:
    """Some are found that no item has. `link` fills in their chains."""
    stride = known.size - known.anchor + 1  # often enough that each window contains a tested run
    anchors = sift(known.anchors, words.hashes, known.anchor, stride)
    found, keys = (np.empty(len(anchors) * stride, each) for each in (WINDOW, np.uint32))
    return found[: _look_up(known, words.hashes, words.bounds, anchors, keys, found)]


@kernel
def _look_up(
    known: Windows, hashes: UInt32s, bounds: Int64s, anchors: Int32s, keys: UInt32s, found: Found
) -> int:
    """The windows that contain one of the anchors, and have entries."""
    size, length, bloom, postings = known
    count = document = 0
    for place in range(len(anchors)):
        anchor, later = anchors[place], anchors[min(place + _AHEAD, len(anchors) - 1)]
        # A window has several anchors in a row, so one beside this must pass too.
        passes = False
        for side in range(-1, 2, 2):
            if 0 <= later + side <= len(hashes) - length:
                prefetch(bloom.words, word_of(bloom, run_hash(hashes, later + side, length)))
            if 0 <= anchor + side <= len(hashes) - length:
                passes |= may_hold(bloom, run_hash(hashes, anchor + side, length))
        if not passes:
            continue
        while bounds[document + 1] <= anchor:
            document += 1
        first = max(anchor + length - size, bounds[document])
        for start in range(first, min(anchor, bounds[document + 1] - size) + 1):
            found[count].document, found[count].start = document, start
            keys[count] = run_hash(hashes, start, size)
            count += 1
    kept, last = 0, count - 1
    for at in range(count):
        prefetch(postings.directory, bucket_of(postings, keys[min(at + 2 * _AHEAD, last)]))
        soon = bucket_of(postings, keys[min(at + _AHEAD, last)])
        prefetch(postings.entries, postings.directory[soon])
        prefetch(postings.entries, postings.directory[soon + 1])
        window = found[kept]
        window.document, window.start = found[at].document, found[at].start
        window.low, window.high = entries_of(postings, keys[at])
        kept += window.low < window.high
    return kept


def link(known: Windows, vocabulary: Vocabulary, words: Words, found: Array) -> Array:
    """Fill in the chains. Returns the ids of their words, with UNKNOWN where a gap starts."""
    ids, seen = np.empty(len(words.ends) + 1, np.int32), np.full(2 * len(found), UNKNOWN, np.int32)
    _link(known.size, known.places.entries, vocabulary, words, seen, found, ids)
    return ids


@kernel
def _link(
    size: int,
    entries: Frozen[Int64s],
    vocabulary: Vocabulary,
    words: Words,
    seen: Int32s,
    found: Found,
    ids: Int32s,
) -> None:
    done = head = 0
    if len(found) > _MANY:
        fetch_all(vocabulary)
    for at in range(len(found)):
        window, later = found[at], found[min(at + _AHEAD, len(found) - 1)]
        prefetch(entries, later.low)
        prefetch(entries, later.high - 1)
        for word in range(max(done, i64(window.start)), window.start + size):
            ids[word] = word_id(vocabulary, words.text, words.ends, word)
        done = window.start + size
        ids[done], window.chain = UNKNOWN, 0
        if _is_new(found, at, ids, size, seen):
            goes_on = 0 < found[head].chain == at - head == window.start - found[head].start
            if not (goes_on and _follows(entries, found[at - 1], window)):
                head = at
            found[head].chain += 1


@inlined
def _is_new(found: Array, at: int, ids: Array, size: int, seen: Array) -> bool:
    """`seen` is a hash table of each document's distinct windows, with open addressing."""
    key, start = i64(found[at].document), i64(found[at].start)
    for word in range(start, start + size):
        key = (key * 0x1F3D5B79 + ids[u64(word)]) & VALUE
    slot = bucket(key * 0x1F3D5B79, len(seen))
    while True:
        if seen[slot] == UNKNOWN:
            seen[slot] = at
            return True
        other = found[seen[slot]]
        if other.document == found[at].document and same_ids(
            ids, i64(other.start), ids, start, size
        ):
            return False
        slot = slot + 1 if slot + 1 < len(seen) else 0


@inlined
def _follows(entries: Array, before: Any, window: Any) -> bool:
    """Whether each of its entries is one word after one of the window before it."""
    ours, theirs, size = window.low, before.low, window.high - window.low
    differs = size - (before.high - theirs)
    for entry in range(0 if differs else size):
        differs |= entries[u64(ours + entry)] - entries[u64(theirs + entry)] - 1
    return not differs & VALUE
