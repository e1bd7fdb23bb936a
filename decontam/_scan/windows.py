"""Find where a document has one of the items' windows, which are runs of a fixed number of words.

An anchor is a shorter run inside a window. Testing only every few words for an item's anchor rules
out nearly all text.
"""

from typing import NamedTuple

import numpy as np

from decontam._scan.lookup import (
    VALUE,
    Filter,
    Postings,
    build_filter,
    build_postings,
    fetch_ahead,
    look_up,
    may_hold,
    sift,
)
from decontam._words.native import (
    Array,
    Int32s,
    inlined,
    kernel,
    u64,
)
from decontam._words.split import Words, run_hash, run_hashes

_LONGEST_ANCHOR = 8


class Windows(NamedTuple):
    size: int
    anchor: int  # its size
    anchors: Filter
    windows: Filter
    places: Postings  # from a window to where the items have it


def build_windows(sums: Array, left: Array, firsts: Array, places: Array, size: int) -> Windows:
    """`left` has the words from each one to its string's end. The windows start at `firsts`."""
    anchor = min(_LONGEST_ANCHOR, (size + 3) // 2)
    anchors = build_filter(run_hashes(sums, np.flatnonzero(left >= anchor), anchor))
    windows = run_hashes(sums, firsts, size)
    return Windows(size, anchor, anchors, build_filter(windows), build_postings(windows, places))


def find_windows(known: Windows, words: Words) -> Array:
    """As `look_up` gives them. Some are found that no item has."""
    size = int(known.size)
    stride = size - known.anchor + 1  # often enough that each window contains a tested run
    anchors = sift(known.anchors, words.sums, known.anchor, stride)
    starts = np.empty(len(anchors) * stride, np.int32)
    starts = starts[: _find_starts(known.windows, words, size, stride, anchors, starts)]
    return look_up(known.places, words.sums, starts, size)


@kernel
def _find_starts(
    windows: Filter, words: Words, n: int, stride: int, anchors: Int32s, starts: Int32s
) -> int:
    """Of the windows that contain one of the anchors, list those that some item may hold."""
    count = document = 0
    for place in range(len(anchors)):
        later = anchors[min(place + 4, len(anchors) - 1)]
        for start in range(max(later - stride + 1, 0), min(later + 1, len(words.sums) - n)):
            fetch_ahead(windows, run_hash(words.sums, start, n))
        for start in range(max(anchors[place] - stride + 1, 0), anchors[place] + 1):
            while words.bounds[document + 1] <= start:
                document += 1
            inside = start + n <= words.bounds[document + 1]
            if inside and may_hold(windows, run_hash(words.sums, start, n)):
                starts[count] = start
                count += 1
    return count


@inlined
def goes_on(entries: Array, windows: Array, window: int) -> bool:
    """Whether it lies one word after the window before it, in the document and in each item.

    That holds along a phrase that many items share, whose entries then need one pass in all.
    """
    before, low = windows[window - 1, 1], windows[window, 1]
    size = windows[window, 2] - low
    if windows[window, 0] != windows[window - 1, 0] + 1 or size != windows[window - 1, 2] - before:
        return False
    differs = 0
    for entry in range(size):
        differs |= entries[u64(low + entry)] - entries[u64(before + entry)] - 1
    return not differs & VALUE
