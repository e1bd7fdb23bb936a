"""Cut long documents into pieces, which joined give the text again. Shard bytes depend on this.

A piece ends with the white space that it was cut at. No text is copied: the pieces are new offsets
into the same bytes.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import regex  # type: ignore[import-untyped]

from decontam._arrays import Ints
from pipelines._read.documents import Documents, RowError, bytes_of, edges_of
from pipelines._read.formats.reader import MAX_BLOCK_BYTES, mib
from pipelines._read.special import MARK_CHARACTER
from pipelines._runtime.keys import key_of

_VERSION = 2
# Each finds the last place of its kind.
_PARAGRAPH, _LINE, _SPACE = (re.compile(f"(?s).*{e}") for e in (r"\n[^\S\n]*+\n", r"\n", r"\s"))
# Khmer's and Tibetan's stops are named, as Unicode does not count both as ends of a sentence.
_STOP = r"""[\p{Sentence_Terminal}។།](?!(?<=\.)\d)[\p{Pe}\p{Pf}"']*\s*"""
_SENTENCE = regex.compile(f"(?r){_STOP}")
# One that ends in a stop outside ASCII. A plain "." may be part of a name, so it ranks lower.
_FOREIGN_SENTENCE = regex.compile(f"(?r)(?![.!?]){_STOP}")
_LOOK_BACK = 256  # characters. The search is slow, and most text has no such stop.
_PAUSE = regex.compile(r"(?r)[\p{Terminal_Punctuation}\u200b](?!(?<=[.,:])\d)")
# A letter with its marks. Thai and Lao write some vowels before their consonant.
_LETTER = regex.compile(r"\p{Logical_Order_Exception}?\X")
_NEAR = 16  # characters, which nearly always hold a whole letter
_VISIBLE = re.compile(r"\S")


@dataclass(frozen=True)
class Split:
    chars: int

    @property
    def key(self) -> str:
        return key_of("split", _VERSION, self.chars)

    def apply(self, documents: Documents) -> Documents:
        exact = documents.exact
        edges, data = edges_of(exact), bytes_of(exact)
        cuts = []
        for long in np.flatnonzero(np.diff(edges) > self.chars).tolist():
            at = int(edges[long])
            text = str(data[at : edges[long + 1]], "utf-8", "surrogateescape")
            for piece in _leading_pieces(text, self.chars):
                at += len(piece) if text.isascii() else len(piece.encode(errors="surrogateescape"))
                cuts.append(at)
        if not cuts:
            return documents
        finer = np.sort(np.concatenate([edges, cuts]))
        owners = np.searchsorted(edges, finer[:-1], side="right") - 1
        buffers = [None, pa.py_buffer(finer), exact.buffers()[2]]
        pieces = np.arange(len(owners)) - np.searchsorted(owners, owners)
        _require_room(documents, np.bincount(owners))
        # Repeating each row's text for its pieces would take memory by the square of its length.
        bare = replace(documents, text=pa.nulls(len(exact)), marked=None).take(owners)
        return replace(bare, pieces=pieces).rewritten(
            pa.Array.from_buffers(exact.type, len(owners), buffers),
            has_marks=documents.marked is not None,
        )


def _require_room(documents: Documents, counts: Ints) -> None:
    """Each piece gets a copy of what its row's other templates gave."""
    for template, own in documents.beside.items():
        if isinstance(own, list):
            continue
        if (sizes := np.diff(edges_of(own)) * counts).sum() > MAX_BLOCK_BYTES:
            raise RowError(
                int(documents.rows[sizes.argmax()]),
                f"{template!r}, repeated for each piece here, passes {mib(MAX_BLOCK_BYTES)}, the "
                "limit. Use a shorter key, such as a title, or larger pieces.",
            )


def _leading_pieces(text: str, chars: int) -> Iterator[str]:
    """All but the last. `text` may have the marks of special tokens, which are never cut."""
    start, last_visible = 0, len(text.rstrip()) - 1
    marks = text.count(MARK_CHARACTER)
    while len(text) - start - marks > chars:
        # Where it can be helped, no piece is white space alone.
        stop = min(start + chars, last_visible) if start < last_visible else start + chars
        visible = _VISIBLE.search(text, start, stop)
        ends = _ends(text, visible.start() if visible else stop, stop)
        cut = _between_letters(text, start, next((found.end() for found in ends if found), stop))
        if marks and text.count(MARK_CHARACTER, start, cut) % 2:
            opening = text.rindex(MARK_CHARACTER, start, cut)
            cut = opening if opening > start else text.index(MARK_CHARACTER, cut) + 1
        if cut == len(text):
            return
        yield text[start:cut]
        marks -= marks and text.count(MARK_CHARACTER, start, cut)
        start = cut


def _ends(text: str, start: int, stop: int) -> Iterator[re.Match[str] | None]:
    """The best kind of place first."""
    yield _PARAGRAPH.match(text, start, stop)
    yield _LINE.match(text, start, stop)
    if not text.isascii():
        yield _FOREIGN_SENTENCE.search(text, max(start, stop - _LOOK_BACK), stop)
    yield _SPACE.match(text, start, stop)
    yield _SENTENCE.search(text, start, stop)
    yield _PAUSE.search(text, start, stop)


def _between_letters(text: str, start: int, cut: int) -> int:
    """The nearest such place before `cut`, or else the first after it."""
    if text[cut - 1].isspace() or text[cut - 1 : cut + 1].isascii():
        return cut
    for first in (max(start, cut - _NEAR), start):
        *before, last = _LETTER.finditer(text, first, cut + 1)
        if before:
            return int(last.start())
    return int(next(_LETTER.finditer(text, start)).end())
