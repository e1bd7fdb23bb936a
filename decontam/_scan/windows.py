"""Find where a document has one of the items' windows, which are runs of a fixed number of words.

An anchor is a shorter run inside a window. Testing only every few words for an item's anchor rules
out nearly all text.

A chain is some windows that follow each other, in the document and in each item that has them. So
the entries of its first window stand for all, and a phrase that many items share costs one pass
over those. A window that its document has had before is in no chain, so repeating it costs nothing.
"""

from typing import Annotated, NamedTuple

import numpy as np

from decontam._scan.lookup import (
    VALUE,
    Filter,
    Postings,
    bucket,
    bucket_of,
    build_filter,
    build_postings,
    entries_of,
    may_hold,
    sift,
    word_of,
)
from decontam._scan.vocabulary import UNKNOWN, Vocabulary, fetch_all, same_ids, word_id
from decontam._words.bits import prefetch
from decontam._words.hashes import Words, each_run_hash, run_hash
from decontam._words.native import Array, Int32s, Int64s, UInt32s, i64, kernel, u64

# Its entries are those from `low` to `high`. It `follows` if each is one word after an entry of the
# window before it. `chain` counts the windows of one that starts here.
_FIELDS = "document", "start", "low", "high", "follows", "chain"
WINDOW = np.dtype([(name, np.int32) for name in _FIELDS])
Found = Annotated[Array, WINDOW]

_LONGEST_ANCHOR = 8
_MANY = 2000  # windows
_AHEAD = 16  # how many steps before its use a load is started


class Windows(NamedTuple):
    size: int
    anchor: int  # its size
    anchors: Filter
    places: Postings  # from a window to where the items have it


def build_windows(hashes: Array, left: Array, starts: Array, places: Array, size: int) -> Windows:
    """For each word: its hash, the words left in its string, whether a window starts, its place."""
    anchor = min(_LONGEST_ANCHOR, (size + 3) // 2)
    anchors = build_filter(each_run_hash(hashes, anchor)[left >= anchor])
    postings = build_postings(each_run_hash(hashes, size)[starts], places[starts])
    return Windows(size, anchor, anchors, postings)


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
    kept, last, before = 0, count - 1, (0, 0)
    for at in range(count):
        prefetch(postings.directory, bucket_of(postings, keys[min(at + 2 * _AHEAD, last)]))
        soon = bucket_of(postings, keys[min(at + _AHEAD, last)])
        prefetch(postings.entries, postings.directory[soon])
        prefetch(postings.entries, postings.directory[soon + 1])
        window = found[kept]
        window.document, window.start = found[at].document, found[at].start
        low, high = window.low, window.high = entries_of(postings, keys[at])
        differs = high - low - (before[1] - before[0])
        for entry in range(0 if differs else high - low):
            differs |= (
                postings.entries[u64(low + entry)] - postings.entries[u64(before[0] + entry)] - 1
            )
        window.follows, before = not differs & VALUE, (low, high)
        kept += low < high
    return kept


def link(known: Windows, vocabulary: Vocabulary, words: Words, found: Array) -> Array:
    """Fill in the chains. Returns the ids of their words, with UNKNOWN where a gap starts."""
    ids, seen = np.empty(len(words.ends) + 1, np.int32), np.full(2 * len(found), UNKNOWN, np.int32)
    _link(known.size, vocabulary, words, seen, found, ids)
    return ids


@kernel
def _link(
    size: int,
    vocabulary: Vocabulary,
    words: Words,
    seen: Int32s,
    found: Found,
    ids: Int32s,
) -> None:
    """`seen` is a hash table of each document's distinct windows, with open addressing."""
    done = head = 0
    if len(found) > _MANY:
        fetch_all(vocabulary)
    for at in range(len(found)):
        window = found[at]
        for word in range(max(done, i64(window.start)), window.start + size):
            ids[word] = word_id(vocabulary, words.text, words.ends, word)
        done = window.start + size
        ids[done], window.chain = UNKNOWN, 0
        slot = bucket((window.low + window.document * 0x1F3D5B79) * 0x9E3779B1, len(seen))
        while True:
            if seen[slot] == UNKNOWN:
                seen[slot] = at
                goes_on = 0 < found[head].chain == at - head == window.start - found[head].start
                if not (goes_on and window.follows):
                    head = at
                found[head].chain += 1
                break
            other = found[seen[slot]]
            if other.document == window.document and same_ids(
                ids, i64(other.start), ids, i64(window.start), size
            ):
                break
            slot = slot + 1 if slot + 1 < len(seen) else 0
