"""Cut text into the words within which a BPE merges, and count them.

The cuts are those that the finished tokenizer makes. Libraries follow different versions of
Unicode, so the one that will encode is asked about each character when it first appears.
"""

import functools
import string
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from decontam._arrays import Ints, to_ints
from decontam._words.native import inlined, rare_kernel
from decontam._words.utf8 import decode, unlisted_characters
from pipelines._read.documents import bytes_of, edges_of
from pipelines._stages.tokens.engine import Library
from pipelines._stages.tokens.giga import (
    GPT_2,
    LLAMA_3,
    Json,
    keeping_marks,
    probe_tokenizer,
    split_on,
)

Array = NDArray[Any]

BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}

_UNKNOWN, _LETTER, _NUMBER, _OTHER, _SPACE = range(5)
_BLANK, _QUOTE, _ZERO, _NINE, _E, _L = b" '09el"
_LINE_ENDS, _ALONE, _BEFORE_E = tuple(b"\r\n"), tuple(b"stmd"), tuple(b"rv")
_LOWER_CASE = 0x20
_MOST_CUT = 0.001


@dataclass(frozen=True)
class CountedWords:
    """Different words, in no particular order, and how often each occurs."""

    spellings: pa.LargeBinaryArray
    counts: Ints

    def __len__(self) -> int:
        return len(self.counts)


def pre_tokenizer(digits: int | None, keeps_marks: bool) -> Json:
    """Pairs of digits need no step here, since they are added tokens."""
    steps: list[Json] = [{"type": "Digits", "individual_digits": True}] if digits == 1 else []
    if digits == 3 or keeps_marks:
        pattern = LLAMA_3 if digits == 3 else GPT_2
        steps.append(split_on(keeping_marks(pattern) if keeps_marks else pattern))
    steps.append(BYTES | {"use_regex": not (digits == 3 or keeps_marks)})
    return {"type": "Sequence", "pretokenizers": steps} if steps[1:] else steps[0]


def cuts_at_marks(words: CountedWords) -> bool:
    """Whether many of the words start with a mark, which was cut from its letter."""
    spellings = words.spellings.view(pa.large_string())
    # U+FE0F is a mark too, but only gives an emoji its colours.
    is_cut = to_ints(pc.match_substring_regex(spellings, r"^[^\PM\x{FE0F}]")) > 0
    return bool(words.counts[is_cut].sum() > _MOST_CUT * words.counts.sum())


def count_words(
    text: pa.LargeStringArray, digits: int | None, keeps_marks: bool = False
) -> CountedWords:
    data, documents = buffers_of(text)
    edges = np.empty(len(data) + 1, np.int64)
    count = _cut(data, documents, _kinds_for(data, keeps_marks), digits or 0, edges)
    buffers = [None, pa.py_buffer(edges), pa.py_buffer(data)]
    found = pc.value_counts(pa.Array.from_buffers(pa.large_binary(), count, buffers))
    return CountedWords(found.field("values"), np.array(np.from_dlpack(found.field("counts"))))


class WordSum:
    """Adds up counts as they arrive, in memory that grows only with the different words."""

    # Arrow's hash table takes much more memory than its words, so they are summed in groups.
    _GROUPS = 16

    def __init__(self) -> None:
        self._groups: list[list[CountedWords]] = [[] for _ in range(self._GROUPS)]

    def add(self, words: CountedWords) -> None:
        homes = np.diff(buffers_of(words.spellings)[1]) % self._GROUPS
        for number, group in enumerate(self._groups):
            own = np.flatnonzero(homes == number)
            group.append(CountedWords(words.spellings.take(pa.array(own)), words.counts[own]))
            if sum(map(len, group[1:])) > len(group[0]):
                group[:] = [_summed(group)]

    def finish(self) -> CountedWords:
        """The sum of one or more counts. Frees their memory."""
        words = _joined([_summed(self._groups.pop()) for _ in range(self._GROUPS)])
        pa.default_memory_pool().release_unused()
        return words


def buffers_of(text: pa.LargeStringArray | pa.LargeBinaryArray) -> tuple[Array, Ints]:
    """The bytes and their offsets. The bytes are always read-only, so kernels compile once."""
    edges = edges_of(text)
    own = np.frombuffer(bytes_of(text), np.uint8)[edges[0] : edges[-1]]
    own.flags.writeable = False
    return own, edges - edges[0]


def _joined(parts: list[CountedWords]) -> CountedWords:
    spellings = pa.concat_arrays([each.spellings for each in parts])
    return CountedWords(spellings, np.concatenate([each.counts for each in parts]))


def _summed(parts: list[CountedWords]) -> CountedWords:
    if len(parts) == 1:
        return parts[0]
    words = _joined(parts)
    encoded = words.spellings.dictionary_encode()
    counts = np.zeros(len(encoded.dictionary), np.int64)
    np.add.at(counts, to_ints(encoded.indices), words.counts)
    return CountedWords(encoded.dictionary, counts)


def _kinds_for(data: Array, keeps_marks: bool) -> Array:
    """The kind of each code point, known at least for those in this text."""
    kinds, probe = _known_kinds(keeps_marks)
    if len(new := np.unique(unlisted_characters(data, kinds)[1])):
        kinds[new] = _SPACE
        for kind, like in ((_LETTER, "a"), (_NUMBER, "1"), (_OTHER, ".")):
            # The probe merges the two characters' bytes if they are in one word.
            ids = probe.encode([like + chr(point) for point in new.tolist()])
            kinds[new[[each[0] > 0xFF for each in ids]]] = kind
    return kinds


@functools.cache
def _known_kinds(keeps_marks: bool) -> tuple[Array, Library]:
    kinds = np.zeros(sys.maxunicode + 1, np.uint8)
    kinds[:0x80] = _OTHER
    kinds[list(string.ascii_letters.encode())] = _LETTER
    kinds[list(string.digits.encode())] = _NUMBER
    kinds[list(string.whitespace.encode())] = _SPACE
    return kinds, Library(probe_tokenizer({"pre_tokenizer": pre_tokenizer(None, keeps_marks)}))


@rare_kernel
def _cut(data: Array, documents: Array, kinds: Array, digits: int, edges: Array) -> int:
    """Write where each word ends, and return how many there are."""
    count = edges[0] = 0
    for document in range(len(documents) - 1):
        at, end = documents[document], documents[document + 1]
        while at < end:
            if digits == 3:
                at = _llama_3_word(data, kinds, at, end)
            else:
                at = _gpt_2_word(data, kinds, at, end, digits)
            count += 1
            edges[count] = at
    return count


@inlined
def _gpt_2_word(data: Array, kinds: Array, at: int, end: int, digits: int) -> int:
    """Where the word ends. With `digits` 1 a numeral stands alone, and with 2 an ASCII digit."""
    size = _contraction(data, at, end, 0)
    if size:
        return at + size
    point, after = decode(data, at)
    if _stands_apart(point, kinds, digits):
        return after
    if point == _BLANK and after < end:
        following = decode(data, after)[0]
        point = point if _stands_apart(following, kinds, digits) else following
    if kinds[point] == _SPACE:
        return _spaces(data, kinds, at, end, digits)
    if kinds[point] != _NUMBER:
        return _run(data, kinds, after, end, kinds[point])
    while after < end:
        point, following = decode(data, after)
        if kinds[point] != _NUMBER or _stands_apart(point, kinds, digits):
            break
        after = following
    return after


@inlined
def _llama_3_word(data: Array, kinds: Array, at: int, end: int) -> int:
    size = _contraction(data, at, end, _LOWER_CASE)
    if size:
        return at + size
    point, after = decode(data, at)
    kind = kinds[point]
    if kind == _NUMBER:
        for _ in range(2):
            if after < end and kinds[decode(data, after)[0]] == _NUMBER:
                after = decode(data, after)[1]
        return after
    following = kinds[decode(data, after)[0]] if after < end else _UNKNOWN
    if kind == _LETTER or (following == _LETTER and point not in _LINE_ENDS):
        return _run(data, kinds, after, end, _LETTER)
    if kind == _OTHER or (point == _BLANK and following == _OTHER):
        after = _run(data, kinds, after, end, _OTHER)
        while after < end and data[after] in _LINE_ENDS:
            after += 1
        return after
    after = _run(data, kinds, at, end, _SPACE)
    while after > at and data[after - 1] not in _LINE_ENDS:
        after -= 1
    return after if after > at else _spaces(data, kinds, at, end, 0)


@inlined
def _contraction(data: Array, at: int, end: int, case: int) -> int:
    """The length of an 's, 't, 'm, 'd, 're, 've or 'll here, or 0."""
    if data[at] != _QUOTE or at + 1 == end:
        return 0
    first, second = data[at + 1] | case, data[at + 2] | case if at + 2 < end else 0
    if first in _ALONE:
        return 2
    return 3 if (first in _BEFORE_E and second == _E) or first == second == _L else 0


@inlined
def _spaces(data: Array, kinds: Array, at: int, end: int, digits: int) -> int:
    """The last of several spaces is left for the word that follows."""
    last = after = at
    while after < end:
        point, following = decode(data, after)
        if kinds[point] != _SPACE:
            return after if last == at or _stands_apart(point, kinds, digits) else last
        last, after = after, following
    return after


@inlined
def _run(data: Array, kinds: Array, at: int, end: int, kind: int) -> int:
    while at < end:
        point, following = decode(data, at)
        if kinds[point] != kind:
            break
        at = following
    return at


@inlined
def _stands_apart(point: int, kinds: Array, digits: int) -> bool:
    return bool(kinds[point] == _NUMBER if digits == 1 else digits == 2 and _ZERO <= point <= _NINE)
