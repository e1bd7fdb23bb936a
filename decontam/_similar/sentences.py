"""Cut texts into sentences, and sentences into the terms that the first stage compares.

Plain Python over regular expressions: about a second for a million words.
"""

import functools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_STEM = 5  # letters: enough to tell words apart, too few for most endings
_LONGEST_SENTENCE = 400  # code points; text without full stops is cut into pieces instead

_BREAK = re.compile(r"""[.!?]["'”’)]?(?=\s)|[。！？\n]""")
_BROKEN_SENTENCE = re.compile(r"[a-z,] ?\r?\n[a-z]")
_FULL_LINE = re.compile(r"^(.{50,120})\n(?=[ \t]*\S)", re.MULTILINE)
_PIECE = re.compile(r"\S.{0,79}(?<!\s)(?!\S)|\S{1,80}", re.DOTALL)
_WORDY = re.compile(r"\w")
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]")
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W\d_{_UNSPACED}]+|\d+(?:[.,]\d+)*|[{_UNSPACED}]")

_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve"
_DIGITS = {word: str(value) for value, word in enumerate(_NUMBERS.split())}
# A small eval set cannot show by its own counts which words say nothing.
_COMMON = """a about after all also an and any are as at be been before being both but by can could
did do does for from had has have he her here him his how i if in into is it its many may me most
much my no not of on or other our out over s she should so some such t than that the their them
then there these they this those to up us was we were what when where which while who why will
with would you your"""
_IGNORED = frozenset(_COMMON.split())


@dataclass(frozen=True)
class Sentences:
    """The sentences of several texts, in order. Offsets are code points in the sentence's text."""

    text: NDArray[np.int64]
    start: NDArray[np.int64]
    end: NDArray[np.int64]
    opens: NDArray[np.bool_]  # is the first of its paragraph
    terms: NDArray[np.int64]  # places in `vocabulary`; sentence n has [bounds[n], bounds[n + 1])
    bounds: NDArray[np.int64]
    vocabulary: tuple[str, ...]


def split_sentences(texts: Sequence[str]) -> Sentences:
    rows, terms, bounds = [], [], [0]
    places: dict[str, int] = {}
    for number, text in enumerate(map(_unwrapped, texts)):
        last = 0
        for start, end in _spans(text):
            rows.append((number, start, end, last == 0 or "\n" in text[last:start]))
            terms += [places.setdefault(term, len(places)) for term in terms_of(text[start:end])]
            bounds.append(len(terms))
            last = end
    numbers, starts, ends, opens = np.array(rows, np.int64).reshape(-1, 4).T.copy()
    flat = np.array(terms, np.int64)
    return Sentences(numbers, starts, ends, opens > 0, flat, np.array(bounds), tuple(places))


def terms_of(text: str) -> list[str]:
    if not text.isascii():
        text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text))
    return list(filter(None, map(_term, _WORD.findall(text.casefold()))))


@functools.lru_cache(1 << 16)
def _term(word: str) -> str:
    if word[0].isdigit():
        return word.replace(",", "")
    return "" if word in _IGNORED else _DIGITS.get(word, word[:_STEM])


def _unwrapped(text: str) -> str:
    """In text wrapped at a fixed width, the end of a full line means nothing. Keeps offsets."""
    return _FULL_LINE.sub(r"\1 ", text) if _BROKEN_SENTENCE.search(text) else text


def _spans(text: str) -> Iterator[tuple[int, int]]:
    at = 0
    for stop in [*(found.end() for found in _BREAK.finditer(text)), len(text)]:
        if _WORDY.search(text, at, stop):
            sentence = text[at:stop]
            start, end = stop - len(sentence.lstrip()), at + len(sentence.rstrip())
            if end - start <= _LONGEST_SENTENCE:
                yield start, end
            else:
                yield from (piece.span() for piece in _PIECE.finditer(text, start, end))
        at = stop
