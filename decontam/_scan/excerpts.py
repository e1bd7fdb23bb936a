"""The lines around a document's markup, which show whether all of it must be read again.

Most documents with markup are long, and have only a stray tag or two. Text far from those has the
same words without them. So if the rules notice nothing in a document as written, a match of the
second reading must lie near some markup. An excerpt may also match where its parts were joined,
which costs only the reading of the whole.

A document is cut into stretches of whole lines, each with more words than a match needs. Its
excerpt is the stretches that have markup, and their neighbours. Whole lines keep the context on
which an escape or a link depends. Every `<` and `>` is kept too, since those on different lines
can become a tag once the markup between them is gone.
"""

import numpy as np

from decontam._rules import ALTERED_RUN
from decontam._words.bits import (
    BLOCK,
    bytes_between,
    count_bits,
    load_word,
    lowest_bit,
    store_word,
)
from decontam._words.fold import TextBatch
from decontam._words.markup import END, START
from decontam._words.native import Array, Bytes, Int32s, Int64s, Matrix, inlined, kernel, u64

_NEWLINE, _SPACE, _OPEN, _CLOSE = b"\n <>"
_A, _F, _M, _Z = b"afmz"  # no number word ends in a letter from f to m


def excerpts(documents: TextBatch, markup: Array, words: int) -> TextBatch:
    """With `words` words or more on each side of the markup. A document without any is empty."""
    kept = TextBatch(np.empty_like(documents.data), np.zeros_like(documents.bounds))
    _keep(*documents, markup, words, *kept)
    return kept


@kernel
def _keep(
    data: Bytes, bounds: Int64s, markup: Matrix[Int32s], words: int, out: Bytes, out_bounds: Int64s
) -> None:
    size = piece = 0
    for document in range(len(bounds) - 1):
        start = before = bounds[document]  # `before` is where the stretch before starts, if unkept
        end, markup_end, follows_markup = bounds[document + 1], -1, False
        has_markup = piece < len(markup) and markup[piece, START] < end
        while has_markup and start < end:
            stop, is_marked = _stretch(data, start, end, words)
            is_marked |= markup_end >= start
            while piece < len(markup) and markup[piece, START] < stop:
                is_marked, markup_end, piece = True, markup[piece, END], piece + 1
            if is_marked or follows_markup:
                for at in range(before, stop, 8):
                    store_word(out, size + at - before, load_word(data, at))
                size, before = size + stop - before, stop
            else:
                before = start
            start, follows_markup = stop, is_marked
        out_bounds[document + 1] = size


@inlined
def _stretch(data: Array, start: int, end: int, words: int) -> tuple[int, bool]:
    """Where it stops, and whether it may have a `<` or a `>`.

    It stops at a line's end, once it has `words` words and the run that `altered` starts from.
    Only the words that it is sure of count: those that end in a small letter and a space.
    """
    needed, not_numbers, brackets = words, ALTERED_RUN, u64(0)
    for at in range(start, end, BLOCK):
        brackets |= bytes_between(data, at, _OPEN, _OPEN) | bytes_between(data, at, _CLOSE, _CLOSE)
        newlines = bytes_between(data, at, _NEWLINE, _NEWLINE)
        if needed < 0 and not_numbers < 0 and newlines:
            return min(at + lowest_bit(newlines) + 1, end), brackets != 0
        lasts = bytes_between(data, at + 1, _SPACE, _SPACE)
        needed -= count_bits(lasts & bytes_between(data, at, _A, _Z))
        not_numbers -= count_bits(lasts & bytes_between(data, at, _F, _M))
    return end, brackets != 0
