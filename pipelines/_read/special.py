"""Text with special tokens in it, which no field can imitate.

In marked text, each special token is spelled between two bytes 0xFF. UTF-8 never has that byte, so
a document that only mentions a token has no marks, whatever it holds.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from decontam._arrays import Ints, Mask, from_bytes, spread_out, to_ints
from pipelines._recipe.templates import Field, Template

MARK = b"\xff"
MARK_CHARACTER = MARK.decode(errors="surrogateescape")


def mark(token: str) -> bytes:
    return MARK + token.encode() + MARK


def pattern_of(tokens: Iterable[str]) -> str:
    """Finds any of the tokens. Where two of them start at one place, it takes the longer."""
    return "|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)"


def with_marks(template: Template, tokens: Sequence[str]) -> Template:
    spelled = re.compile(pattern_of(tokens))
    pieces: list[str | Field] = []
    for is_field, run in groupby(template.pieces, lambda piece: isinstance(piece, Field)):
        if is_field:
            pieces += run
        else:
            text = "".join(map(str, run))
            pieces.append(spelled.sub(rf"{MARK_CHARACTER}\g<0>{MARK_CHARACTER}", text))
    return Template(tuple(pieces))


@dataclass(frozen=True)
class Parted:
    """Marked texts, split at their tokens. n tokens leave n + 1 parts of plain text."""

    plain: pa.LargeStringArray
    tokens: pa.LargeStringArray
    counts: Ints  # of each text's tokens

    @classmethod
    def of(cls, marked: pa.LargeBinaryArray) -> "Parted":
        lists = pc.split_pattern(marked, MARK)
        counts = to_ints(pc.list_value_length(lists)) // 2
        parts, is_token = lists.flatten().view(pa.large_string()), _which_are_tokens(counts)
        return cls(parts.filter(pa.array(~is_token)), parts.filter(pa.array(is_token)), counts)

    @property
    def owners(self) -> Ints:
        """For each part of plain text, the number of the marked text that it is from."""
        return np.repeat(np.arange(len(self.counts)), self.counts + 1)

    @property
    def distinct_tokens(self) -> list[str]:
        return list(self.tokens.unique().to_pylist())

    def marked(self) -> pa.LargeBinaryArray:
        return self._joined(MARK).view(pa.large_binary())

    def spelled(self, spellings: Sequence[str] | None = None) -> pa.LargeStringArray:
        """`spellings` stand in for the `distinct_tokens`."""
        if spellings is None:
            return self._joined(b"")
        numbers = pc.index_in(self.tokens, self.tokens.unique())
        tokens = from_bytes([each.encode() for each in spellings]).take(numbers)
        return replace(self, tokens=tokens)._joined(b"")

    def _joined(self, between: bytes) -> pa.LargeStringArray:
        is_token = _which_are_tokens(self.counts)
        order = np.empty(len(is_token), np.int64)
        order[np.argsort(is_token, kind="stable")] = np.arange(len(order))
        parts = pa.concat_arrays([self.plain, self.tokens]).take(pa.array(order))
        edges = pa.array(np.r_[0, np.cumsum(2 * self.counts + 1)])
        return pc.binary_join(pa.LargeListArray.from_arrays(edges, parts), from_bytes([between])[0])


def _which_are_tokens(counts: Ints) -> Mask:
    return np.asarray(spread_out(np.zeros_like(counts), 2 * counts + 1) % 2 == 1)
