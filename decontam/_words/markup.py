"""Take HTML tags, entities and the hyphens at line ends out of documents, and map places back.

A kernel finds the markup, and Python decides once what each distinct tag or entity stands for.
No byte is read more than a few times, since a tag that never closes ends at the next `<`.
"""

import functools
import html
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from decontam._arrays import slices
from decontam._rules import INLINE_TAGS, LONGEST_ENTITY
from decontam._words.bits import BLOCK, bytes_between, lowest_bit
from decontam._words.fold import TextBatch, padded
from decontam._words.native import (
    Array,
    Bytes,
    Int32s,
    Int64s,
    Matrix,
    i64,
    inlined,
    kernel,
    u64,
)
from decontam._words.utf8 import decode, step_back

_OPEN, _CLOSE, _SLASH, _AMPERSAND, _SEMICOLON, _HASH, _NEWLINE = b"<>/&;#\n"
_BANG, _QUERY, _SPACE, _TAB, _RETURN = b"!? \t\r"
_HYPHEN, _SOFT_HYPHEN, _UNICODE_HYPHEN = map(ord, "-\u00ad\u2010")
# The columns of what `find_markup` gives. The name of a tag or an entity runs from its start.
START, _NAME_END, _END = range(3)
_USUAL = 1 << 15


class Stripped(NamedTuple):
    """Documents without their markup, in pieces. Each odd piece stands for some markup."""

    documents: TextBatch
    edges: Array  # of the pieces
    written_edges: Array  # of the same pieces as they were written

    def as_written(self, starts: Array, ends: Array) -> tuple[Array, Array]:
        """Where these ranges of bytes were. One that takes part of an entity takes all of it."""
        first = self.edges.searchsorted(starts, "right") - 1
        last = self.edges.searchsorted(ends) - 1
        return (
            self.written_edges[first] + np.where(first % 2, 0, starts - self.edges[first]),
            self.written_edges[last + 1] - np.where(last % 2, 0, self.edges[last + 1] - ends),
        )


def find_markup(documents: TextBatch) -> Array:
    found, count = np.empty((0, 3), np.int32), _USUAL
    while count > len(found):
        found = np.empty((count, 3), np.int32)
        count = _find(documents.data, documents.bounds, found)
    return found[:count]


def without_markup(documents: TextBatch) -> Iterator[Stripped]:
    """With inline tags left out, as a browser shows them, and then with a space for each.

    A style sheet can set two such elements apart, so the text alone cannot tell which is right.
    """
    found, (data, bounds) = find_markup(documents), documents
    names = slices(data, found[:, (START, _NAME_END)].ravel())
    names = names.take(np.arange(0, len(names), 2)).dictionary_encode()
    written_edges = np.r_[0, found[:, (START, _END)].ravel(), bounds[-1]]
    pieces, order = slices(data, written_edges), np.arange(len(written_edges) - 1)
    order[1::2] = len(pieces) + np.asarray(names.indices)
    before = 2 * found[:, START].searchsorted(bounds)
    versions = (
        tuple(_meaning(name, inline) for name in names.dictionary.to_pylist())
        for inline in ("", " ")
    )
    for meanings in dict.fromkeys(versions):
        joined = pa.concat_arrays([pieces, pa.array(meanings, pieces.type)]).take(order)
        edges = np.frombuffer(joined.buffers()[1], np.int64, len(joined) + 1)
        text = np.frombuffer(joined.buffers()[2] or b"", np.uint8)
        moved = bounds + edges[before] - written_edges[before]
        yield Stripped(padded(text, moved), edges, written_edges)


@functools.lru_cache(1 << 12)
def _meaning(name: str, inline: str) -> str:
    if name.startswith("<"):
        return inline if name.lstrip("</").lower() in INLINE_TAGS else " "
    # Scraped pages are often escaped twice, as in `&amp;#39;`. A hyphen has an empty name.
    return html.unescape(html.unescape(name))


@kernel
def _find(data: Bytes, bounds: Int64s, found: Matrix[Int32s]) -> int:
    """Returns how much markup there is, even if it does not all fit."""
    count = document = done = 0
    for block in range(0, bounds[-1], BLOCK):
        # A line that ends in ASCII from "." up, as most do, has no hyphen there.
        marks = bytes_between(data, block, _NEWLINE, _NEWLINE)
        marks &= ~(bytes_between(data, block, 0x2E, 0x7F) << u64(1) | marks << u64(1))
        marks |= bytes_between(data, block, _OPEN, _OPEN)
        marks |= bytes_between(data, block, _AMPERSAND, _AMPERSAND)
        while marks:
            at = block + lowest_bit(marks)
            marks &= marks - u64(1)
            if not done <= at < bounds[-1]:
                continue
            while bounds[document + 1] <= at:
                document += 1
            if data[at] == _NEWLINE:
                start, name_end, end = _hyphen(data, bounds[document], at, bounds[document + 1])
            elif data[at] == _OPEN:
                start, name_end, end = _tag(data, at, bounds[document + 1])
            else:
                start, name_end, end = _entity(data, at, bounds[document + 1])
            if start < end and count < len(found):
                found[count, START], found[count, _NAME_END] = start, name_end
                found[count, _END] = end
            if start < end:
                count, done = count + 1, end
    return count


@inlined
def _is_letter(byte: int) -> bool:
    return 0x61 <= byte | 0x20 <= 0x7A


@inlined
def _is_in_name(byte: int) -> bool:
    return _is_letter(byte) | (0x30 <= byte <= 0x39)


@inlined
def _is_blank(byte: int) -> bool:
    return (byte == _SPACE) | (byte == _TAB) | (byte == _RETURN)


@inlined
def _tag(data: Array, start: int, stop: int) -> tuple[int, int, int]:
    second = data[start + 1]
    name_end = start + 1 + (second == _SLASH)
    if not (_is_letter(data[name_end]) | (second == _BANG) | (second == _QUERY)):
        return start, start, start
    while name_end < stop and _is_in_name(data[name_end]):
        name_end += 1
    at = name_end
    while at < stop and data[at] != _OPEN and data[at] != _CLOSE:
        at += 1
    return start, name_end, at + 1 if at < stop and data[at] == _CLOSE else start


@inlined
def _entity(data: Array, start: int, stop: int) -> tuple[int, int, int]:
    end = start
    for at in range(start + 1, min(stop, start + LONGEST_ENTITY)):
        if data[at] == _SEMICOLON:
            end = at + 1
        elif data[at] != _HASH and not _is_in_name(data[at]):
            break
    return start, end, end


@inlined
def _hyphen(data: Array, first: int, newline: int, stop: int) -> tuple[int, int, int]:
    """A hyphen that follows a word and ends its line, with the next line's indent."""
    start, end = newline, newline + 1
    while start > first and _is_blank(data[start - 1]):
        start -= 1
    start = step_back(data, start) if start > first else first
    last = decode(data, start)[0]
    is_hyphen = (last == _HYPHEN) | (last == _SOFT_HYPHEN) | (last == _UNICODE_HYPHEN)
    if not (is_hyphen and start > first and _is_in_name(data[start - 1]) | (data[start - 1] > 127)):
        return start, start, start
    while end < stop and _is_blank(data[end]):
        end += 1
    return start, start, i64(end)
