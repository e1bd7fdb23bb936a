"""What is a document's own, by which near copies are judged. Shard bytes depend on this.

That is its text without a system turn, without its template's fixed words, and without a long
opening that most documents share. All three are found in the prepared text.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from os.path import commonprefix

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from decontam._arrays import Ints, from_bytes
from decontam._near import spans
from decontam._words.native import Array, frozen, rare_kernel
from pipelines._read.documents import Documents, bytes_of, edges_of
from pipelines._read.special import pattern_of
from pipelines._read.unit import Unit
from pipelines._recipe.templates import parse_template
from pipelines._runtime.cache import Entry
from pipelines._runtime.keys import key_of
from pipelines._stages.stage import Stage, variant_key

VERSION = 3  # of what is compared, and how
_SHORTEST_OPENING = 48  # bytes
_FEWEST_SHARING, _MOST_SAMPLED = 5, 2000  # documents. Fewer that start alike may be copies

_SYSTEM, _SPEAKERS = "system|developer", "user|human|assistant|gpt|model|bot|tool"
# A system turn that opens a text, up to the next speaker's name. A special token is spaces here.
_SYSTEM_TURN = (
    rf"(?is)^[\W_]*(?:\w+\|>\W*)*(?:{_SYSTEM})(?:[^\w ]|  )"
    rf".*?(?:\n[\W_]*|  |\|>)(?:{_SPEAKERS})(?:[^\w ]|  )"
)
_ROLE_FIELD = re.compile(r".*]\.(role|from)")


@dataclass(frozen=True)
class OwnText:
    """How to find it in the documents of one part, or in their `dedup_key`s."""

    template: str = "{text}"
    special: tuple[str, ...] = ()
    is_key: bool = False
    opening: str = ""

    def of(self, documents: Documents) -> pa.LargeStringArray:
        """Is `documents.text` itself if there is nothing to leave out."""
        texts = documents.beside[self.template] if self.is_key else documents.without_system
        most = None if parse_template(self.template).lists else 1
        for field in self._system_fields:
            texts = _without_each(texts, documents.beside[field], most)
        if pc.any(pc.match_substring_regex(texts, _SYSTEM_TURN)).as_py():
            texts = pc.replace_substring_regex(texts, _SYSTEM_TURN, " ")
        for pattern in self._fixed_words():
            texts = pc.replace_substring_regex(texts, pattern, " ", max_replacements=most)
        return without_opening(texts, self.opening)

    @property
    def _system_fields(self) -> tuple[str, ...]:
        return () if self.is_key else parse_template(self.template).system_fields

    def _fixed_words(self) -> Iterator[str]:
        """A pattern for what stands between each two fields with text of the document's own."""
        patterns: list[str | None] = []  # None for such a field
        for piece in parse_template(self.template).pieces:
            if isinstance(piece, str):
                blanked = re.sub(pattern_of(self.special), lambda at: " " * len(at[0]), piece)
                patterns.append(re.escape(blanked))
            elif _ROLE_FIELD.fullmatch(str(piece)):
                patterns.append(f"(?i:{_SYSTEM}|{_SPEAKERS})")
            elif f"{{{piece}}}" not in self._system_fields:
                patterns.append(None)
        for number, (is_fixed, run) in enumerate(groupby(patterns, lambda each: each is not None)):
            if is_fixed and re.search(r"\w", pattern := "".join(map(str, run))):
                yield pattern if number else f"(?m)^{pattern}"


def _without_each(
    texts: pa.LargeStringArray, prompts: pa.LargeStringArray, most: int | None
) -> pa.LargeStringArray:
    pairs = zip(*(own.view(pa.large_binary()).to_pylist() for own in (texts, prompts)), strict=True)
    return from_bytes([text.replace(prompt, b"", most or -1) for text, prompt in pairs])


class FoundStage(Stage):
    """Its settings are found in the data, so `clean` cannot know them, and keeps all variants."""

    verb = "compare"

    @property
    def key(self) -> str:
        return key_of(self)

    def entry_key(self, unit: Unit) -> str:
        return variant_key(unit.key, (VERSION, self.key))


@dataclass(frozen=True)
class OpeningStage(FoundStage):
    """No columns. The header has the `opening` that most of the unit's documents share."""

    name, takes_any_slice = "openings", False

    own: OwnText

    def run(self, documents: Documents) -> Entry:
        step = len(documents.rows) // _MOST_SAMPLED + 1
        sample = documents[::step] if step > 1 else documents
        return Entry({}, {"opening": opening_of(self.own.of(sample))})


def opening_of(texts: pa.LargeStringArray) -> str:
    """The longest start that over half of the different texts have, if it is long."""
    ordered = [text for text, _ in groupby(sorted(texts.view(pa.large_binary()).to_pylist()))]
    sharing = max(len(ordered) // 2 + 1, _FEWEST_SHARING)
    longest = b""
    for first, last in zip(ordered, ordered[sharing - 1 :], strict=False):
        if first[: len(longest) + 1] == last[: len(longest) + 1]:
            longest = commonprefix([first, last])  # noqa: RUF071
    opening = longest.decode(errors="ignore")  # it may end inside a character
    return opening if len(opening.encode()) >= _SHORTEST_OPENING else ""


def without_opening(texts: pa.LargeStringArray, opening: str) -> pa.LargeStringArray:
    """Each loses the whole words of the opening that it starts with, if those are many."""
    if not opening:
        return texts
    edges, starts = edges_of(texts), np.empty(len(texts), np.int64)
    data, wanted = np.frombuffer(bytes_of(texts), np.uint8), np.frombuffer(opening.encode(), "u1")
    _skip_opening(frozen(data), frozen(edges), wanted, starts)
    return spans(data, starts, edges[1:])


@rare_kernel
def _skip_opening(data: Array, edges: Ints, opening: Array, starts: Ints) -> None:
    for number in range(len(starts)):
        text, size = data[edges[number] : edges[number + 1]], 0
        while size < min(len(text), len(opening)) and text[size] == opening[size]:
            size += 1
        size *= size >= _SHORTEST_OPENING
        # Back to the start of a character, and in ASCII to that of a word.
        while 0 < size < len(text) and (text[size] & 0xC0 == 0x80 or 0x40 < text[size - 1] < 0x7B):
            size -= 1
        starts[number] = edges[number] + size
