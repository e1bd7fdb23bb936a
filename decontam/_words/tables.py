"""What each character is and becomes, read from this Python's Unicode data at each first use.

The tables are part of an index, so a process that maps one does not build them.
"""

import re
import sys
import unicodedata
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from decontam._words.native import Array, Frozen, Int32s, Int64s, UInt32s, frozen

# The fields of `Tables.traits`. The lowest two bits are the character's kind.
PARTS, JOINS, ALONE, VANISHES = range(4)
KIND = 3
DIGIT = 1 << 2
SECOND = 1 << 3  # may compose with an earlier character
ATTACHES = 1 << 4  # cannot be normalised apart from the character before it
CASED = 1 << 5
CASE_IGNORABLE = 1 << 6
CLASS_SHIFT = 8  # 8 bits: the canonical combining class
ROW_SHIFT = 16  # 16 bits: the row in `Tables.rows`, or 0 if the character never changes

POINT_BITS = 21
CAPITAL_SIGMA, FINAL_SIGMA = ord("Σ"), ord("ς")

_APOSTROPHES = "'‘’‛ʼ"
# The grapheme joiner and the variation selectors are invisible, though Unicode calls them marks.
_INVISIBLE_MARKS = ((0x34F, 0x34F), (0x180B, 0x180F), (0xFE00, 0xFE0F), (0xE0100, 0xE01EF))
_UNSPACED = (
    (0x0E00, 0x0EFF),  # Thai, Lao
    (0x1000, 0x109F),  # Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x1950, 0x19DF),  # Tai Le, New Tai Lue
    (0x1A20, 0x1AAF),  # Tai Tham
    (0x1B00, 0x1B7F),  # Balinese
    (0x3005, 0x312F),  # ideographic marks, kana, Bopomofo
    (0x31A0, 0x31FF),  # more Bopomofo and kana
    (0x3400, 0x9FFF),  # Han
    (0xA000, 0xA48F),  # Yi
    (0xA980, 0xA9FF),  # Javanese, more Myanmar
    (0xAA60, 0xAADF),  # more Myanmar, Tai Viet
    (0xF900, 0xFAFF),  # Han
    (0x17000, 0x18D7F),  # Tangut, Khitan
    (0x1AFF0, 0x1B2FF),  # more kana, Nushu
    (0x20000, 0x3FFFF),  # Han
)
# The other planes are unassigned or for private use.
_ASSIGNED = np.r_[0:0xD800, 0xF900:0x40000, 0xE0000:0xE1000]


class Tables(NamedTuple):
    simple: int
    traits: Frozen[UInt32s]  # for each code point
    # Row r decomposes to points[rows[2r]:rows[2r+1]] and folds to points[rows[2r+1]:rows[2r+2]].
    rows: Frozen[Int32s]
    points: Frozen[Int32s]
    compositions: Frozen[Int64s]  # first, second and composed code point in one number, sorted


def build_tables(mode: str) -> Tables:
    simple = mode == "simple"
    everything = _text(_ASSIGNED)
    traits = np.zeros(sys.maxunicode + 1, np.uint32)
    (_mark_simple if simple else _mark_unicode)(traits, everything)
    traits[_matching(r"\d+", everything)] |= DIGIT

    fold = str.lower if simple else str.casefold
    decompose = str if simple else _decompose
    changed = sorted({*_changed_by(fold, everything), *_changed_by(decompose, everything)})
    forms = ["", "", *(form(character) for character in changed for form in (decompose, fold))]
    traits[_points(changed)] |= np.arange(1, len(changed) + 1, dtype=np.uint32) << ROW_SHIFT
    rows = np.cumsum([0, *map(len, forms)], dtype=np.int32)
    points = _points(forms)

    compositions = np.zeros(0, np.int64) if simple else _compositions(changed)
    traits[compositions >> POINT_BITS & (1 << POINT_BITS) - 1] |= SECOND | ATTACHES
    traits[_points(changed)] |= traits[points[rows[2:-1:2]]] & ATTACHES
    return Tables(int(simple), *map(frozen, (traits, rows, points, compositions)))


def _mark_unicode(traits: Array, everything: str) -> None:
    categories = np.frombuffer("".join(map(unicodedata.category, everything)).encode(), "S2")
    traits[_ASSIGNED[np.isin(categories.astype("S1"), [b"L", b"M", b"N"])]] = JOINS
    for first, last in _UNSPACED:
        block = traits[first : last + 1]
        block[block == JOINS] = ALONE
    traits[_ASSIGNED[categories == b"Nd"]] = JOINS
    traits[_ASSIGNED[categories == b"Cf"]] = traits[_points(_APOSTROPHES)] = VANISHES
    for first, last in _INVISIBLE_MARKS:
        traits[first : last + 1] = VANISHES
    for point in _ASSIGNED[categories.astype("S1") == b"M"].tolist():
        if combining := unicodedata.combining(chr(point)):
            traits[point] |= combining << CLASS_SHIFT | ATTACHES


def _mark_simple(traits: Array, everything: str) -> None:
    traits[:] = VANISHES
    traits[_matching(r"\w+", everything)] = JOINS
    traits[_matching(r"\s+", everything)] = PARTS
    cased = _ends_in_final_sigma(" ")
    traits[_ASSIGNED[cased]] |= CASED
    traits[_ASSIGNED[_ends_in_final_sigma("a") & ~cased]] |= CASE_IGNORABLE


def _ends_in_final_sigma(before: str) -> Array:
    """Python shows which characters are cased or ignorable only by how it lowers a Σ after them."""
    probes = np.tile(_points(f"{before}?Σ "), (len(_ASSIGNED), 1))
    # İ is the one character that grows when lowered.
    probes[:, 1] = np.where(ord("İ") == _ASSIGNED, ord("I"), _ASSIGNED)
    return np.asarray(_points([_text(probes).lower()])[2::4] == FINAL_SIGMA)


def _decompose(text: str) -> str:
    """NFKD, except that Hangul syllables stay whole, as they would only be composed again."""
    return text if "가" <= text[0] <= text[-1] <= "힣" else unicodedata.normalize("NFKD", text)


def _changed_by(change: Callable[[str], str], everything: str) -> list[str]:
    pages = (everything[at : at + 64] for at in range(0, len(everything), 64))
    return [each for page in pages if change(page) != page for each in page if change(each) != each]


def _compositions(changed: list[str]) -> Array:
    triples = []
    for character in changed:
        halves = unicodedata.decomposition(character).split()
        if len(halves) == 2 and unicodedata.is_normalized("NFKC", character):
            triples.append((int(halves[0], 16), int(halves[1], 16), ord(character)))
    for syllable in range(19 * 21):
        opened = ord("가") + 28 * syllable
        triples.append((0x1100 + syllable // 21, 0x1161 + syllable % 21, opened))
        triples += [(opened, 0x11A7 + final, opened + final) for final in range(1, 28)]
    first, second, composed = np.array(triples, np.int64).T
    return np.sort((first << POINT_BITS | second) << POINT_BITS | composed)


def _matching(pattern: str, everything: str) -> Array:
    return _points(re.findall(pattern, everything))


def _points(texts: Iterable[str]) -> Array:
    return np.frombuffer("".join(texts).encode("utf-32-le"), np.int32)


def _text(points: Array) -> str:
    return points.astype(np.int32).tobytes().decode("utf-32-le")
