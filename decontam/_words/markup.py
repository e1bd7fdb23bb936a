"""Take the markup out of documents, and map places back.

That is HTML's tags and entities, the addresses of Markdown's links, the escapes in JSON's strings,
and the hyphens that are or were at line ends. A kernel finds it, and Python decides once what each
distinct piece stands for. No byte is read more than a few times, since a tag or an address that
never closes ends where the next could start.
"""

import functools
import html
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from decontam._arrays import slices
from decontam._rules import INLINE_TAGS, LONGEST_ENTITY, MARKUP_LAYERS
from decontam._words.bits import BLOCK, bytes_between, load_word, lowest_bit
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
_BACKSLASH, _QUOTE, _APOSTROPHE, _COLON, _N, _R, _T, _U, _X = b"\\\"':nrtux"
_OPEN_SQUARE, _CLOSE_SQUARE, _OPEN_ROUND, _CLOSE_ROUND = b"[]()"
_HYPHEN, _SOFT_HYPHEN, _UNICODE_HYPHEN = map(ord, "-\u00ad\u2010")
_AND, _OR, _TO = (np.uint64(int.from_bytes(word, "little")) for word in (b"and", b"or", b"to"))
# The columns of what `find_markup` gives. A name says what the markup stands for, from its start.
START, _NAME_END, END = range(3)
_MEANING = _NAME_END  # once the names are read, that column has their numbers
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


def without_markup(documents: TextBatch, layers: int = MARKUP_LAYERS) -> Iterator[list[Stripped]]:
    """Each way to read the documents, as its steps. A document that it does not change is empty.

    Inline tags vanish, as in a browser, and then each is a space: a style sheet can set two such
    elements apart, so the text alone cannot tell which is right. Nor can it tell `\\\\times` from a
    tab in JSON within JSON, so only the second reads it as that.

    What is left may be markup again, as where a feed or a JSON string holds escaped HTML.
    """
    if not layers or not len(found := find_markup(documents)):
        return
    names = slices(documents.data, found[:, (START, _NAME_END)].ravel())
    names = names.take(np.arange(0, len(names), 2)).dictionary_encode()
    found[:, _MEANING] = np.asarray(names.indices) + 1
    spelled = ["", *names.dictionary.to_pylist()]
    joined, parted = ([_meaning(name, inline) for name in spelled] for inline in ("", " "))
    is_unsure = np.array([a != b for a, b in zip(joined, parted, strict=True)])

    shown = _stripped(documents, _in_documents_of(found, found, documents.bounds), joined)
    yield [shown]
    if len(unsure := found[is_unsure[found[:, _MEANING]]]):
        yield [_stripped(documents, _in_documents_of(unsure, found, documents.bounds), parted)]
    for later in without_markup(shown.documents, layers - 1):
        yield [shown, *later]


def _in_documents_of(some: Array, found: Array, bounds: Array) -> Array:
    """The markup of the documents that hold `some`. Each other is one piece that means nothing."""
    is_wanted = np.diff(some[:, START].searchsorted(bounds)) > 0
    own = found[is_wanted.repeat(np.diff(found[:, START].searchsorted(bounds)))]
    others = np.column_stack([bounds[:-1], np.zeros_like(is_wanted), bounds[1:]])[~is_wanted]
    pieces = np.concatenate([others, own])
    return np.asarray(pieces[np.argsort(pieces[:, START], kind="stable")])


def _stripped(documents: TextBatch, found: Array, meanings: list[str]) -> Stripped:
    data, bounds = documents
    written_edges = np.r_[0, found[:, (START, END)].ravel(), bounds[-1]]
    pieces, order = slices(data, written_edges), np.arange(len(written_edges) - 1)
    order[1::2] = len(pieces) + found[:, _MEANING]
    joined = pa.concat_arrays([pieces, pa.array(meanings, pieces.type)]).take(order)
    edges = np.frombuffer(joined.buffers()[1], np.int64, len(joined) + 1)
    text = np.frombuffer(joined.buffers()[2] or b"", np.uint8)
    before = 2 * found[:, START].searchsorted(bounds)
    moved = bounds + edges[before] - written_edges[before]
    return Stripped(padded(text, moved), edges, written_edges)


@functools.lru_cache(1 << 12)
def _meaning(name: str, inline: str) -> str:
    if name.startswith("<"):
        return inline if name.lstrip("</").lower() in INLINE_TAGS else "\n"
    if name.startswith("\\"):
        once = name[1:] if inline and name.startswith("\\\\") else name
        return once.encode().decode("unicode_escape").encode(errors="replace").decode()
    # Scraped pages are often escaped several times, as in `&amp;#39;`.
    while (plain := html.unescape(name)) != name:
        name = plain
    return name  # empty for a hyphen or an address


@kernel
def _find(data: Bytes, bounds: Int64s, found: Matrix[Int32s]) -> int:
    """Returns how much markup there is, even if it does not all fit."""
    count = document = searched = at = 0
    is_quoted = False  # whether a string opens before `searched`, on its line
    while True:
        at = _next_mark(data, at, bounds[-1])
        if at == bounds[-1]:
            return count
        while bounds[document + 1] <= at:
            document += 1
        first, stop = bounds[document], bounds[document + 1]
        if data[at] == _NEWLINE:
            start, name_end, end = _hyphen(data, first, at, stop)
        elif data[at] == _HYPHEN:
            start, name_end, end = _old_hyphen(data, first, at, stop)
        elif data[at] == _OPEN:
            start, name_end, end = _tag(data, at, stop)
        elif data[at] == _AMPERSAND:
            start, name_end, end = _entity(data, at, stop)
        elif data[at] == _CLOSE_SQUARE:
            start, name_end, end = _address(data, at, stop)
        else:
            start, name_end, end = _escape(data, at, stop)
            if start < end:
                is_quoted = _is_quoted(data, first, searched, is_quoted, at)
                searched, end = at, end if is_quoted else start
        if start < end and count < len(found):
            found[count, START], found[count, _NAME_END], found[count, END] = start, name_end, end
        count += start < end
        at = end if start < end else at + 1


@inlined
def _next_mark(data: Array, start: int, stop: int) -> int:
    """The first byte from `start` that may belong to markup, or else `stop`."""
    for block in range(start, stop, BLOCK):
        # A line that ends in ASCII from "." up, as most do, has no hyphen there.
        marks = bytes_between(data, block, _NEWLINE, _NEWLINE)
        marks &= ~(bytes_between(data, block, 0x2E, 0x7F) << u64(1) | marks << u64(1))
        marks |= bytes_between(data, block, _OPEN, _OPEN)
        marks |= bytes_between(data, block, _AMPERSAND, _AMPERSAND)
        marks |= bytes_between(data, block, _BACKSLASH, _BACKSLASH)
        brackets = bytes_between(data, block, _CLOSE_SQUARE, _CLOSE_SQUARE)
        marks |= brackets & bytes_between(data, block + 1, _OPEN_ROUND, _OPEN_ROUND)
        spaces = bytes_between(data, block, _SPACE, _SPACE)
        hyphens = bytes_between(data, block, _HYPHEN, _HYPHEN) & ~(spaces << u64(1))
        marks |= hyphens & bytes_between(data, block + 1, _SPACE, _SPACE)
        if marks:
            return min(block + lowest_bit(marks), stop)
    return stop


@inlined
def _is_small_letter(byte: int) -> bool:
    return 0x61 <= byte <= 0x7A


@inlined
def _is_letter(byte: int) -> bool:
    return _is_small_letter(byte | 0x20)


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
def _address(data: Array, start: int, stop: int) -> tuple[int, int, int]:
    """What follows a link's text. It has a slash, unlike the arguments in `calls[0](x)`."""
    has_slash = False
    for at in range(start + 2, stop):
        if data[at] == _CLOSE_ROUND:
            return start, start, at + 1 if has_slash else start
        if (data[at] == _CLOSE_SQUARE) | (data[at] == _OPEN) | (data[at] == _NEWLINE):
            break
        has_slash |= data[at] == _SLASH
    return start, start, start


@inlined
def _escape(data: Array, start: int, stop: int) -> tuple[int, int, int]:
    """One that changes the words, as JSON or Python writes it, with one backslash or two."""
    at = start + 1 + (data[start + 1] == _BACKSLASH)
    kind = data[at]
    end = at + 1 + 4 * (kind == _U) + 2 * (kind == _X)
    is_escape = (end > at + 1) | (kind == _N) | (kind == _R) | (kind == _T) | (kind == _APOSTROPHE)
    for digit in range(at + 1, min(end, stop)):
        is_escape &= (0x30 <= data[digit] <= 0x39) | (0x61 <= data[digit] | 0x20 <= 0x66)
    end = end if is_escape and end <= stop else start
    return start, end, end


@inlined
def _is_quoted(data: Array, first: int, searched: int, was_quoted: bool, at: int) -> bool:
    """Whether a string opens earlier on this line: at its start, after a key, or in a list.

    Anywhere else, `\\neq` is TeX.
    """
    follows_quote = False
    while at > first and data[at - 1] != _NEWLINE:
        if at == searched:
            return was_quoted
        at -= 1
        if follows_quote and (data[at] == _COLON) | (data[at] == _OPEN_SQUARE):
            return True
        if not _is_blank(data[at]):
            follows_quote = (data[at] == _QUOTE) | (data[at] == _APOSTROPHE)
    return follows_quote


@inlined
def _hyphen(data: Array, first: int, newline: int, stop: int) -> tuple[int, int, int]:
    """A hyphen that follows a word and ends its line, with all the space up to the next word."""
    start, end = newline, newline + 1
    while start > first and _is_blank(data[start - 1]):
        start -= 1
    start = step_back(data, start) if start > first else first
    last = decode(data, start)[0]
    is_hyphen = (last == _HYPHEN) | (last == _SOFT_HYPHEN) | (last == _UNICODE_HYPHEN)
    if not (is_hyphen and start > first and _is_in_name(data[start - 1]) | (data[start - 1] > 127)):
        return start, start, start
    while end < stop and _is_blank(data[end]) | (data[end] == _NEWLINE):
        end += 1
    return start, start, i64(end)


@inlined
def _old_hyphen(data: Array, first: int, start: int, stop: int) -> tuple[int, int, int]:
    """As in `exam- ple`, where lines were joined. That of `pre- and post-war` cuts no word."""
    after = end = start + 2
    while end < min(stop, after + 4) and _is_small_letter(data[end]):
        end += 1
    word = load_word(data, after) & (u64(1) << u64(8 * (end - after))) - u64(1)
    is_cut = start > first and _is_small_letter(data[start - 1]) and end > after
    is_cut &= (word != _AND) & (word != _OR) & (word != _TO)
    return start, start, after if is_cut else start
