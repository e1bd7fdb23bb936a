"""What is asked of a tokenizer, and its tokenizer.json: special tokens, then bytes, then merges.

Each way to cut digits is spelled in a form that gigatoken can encode too.
"""

import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from decontam._arrays import from_texts
from pipelines._errors import CleanmixError
from pipelines._stages.tokens.engine import FLAGS
from pipelines._stages.tokens.giga import ALPHABET, Json
from pipelines._vocabulary.words import BYTES, count_words, pre_tokenizer

_END_OF_TEXT = "<|endoftext|>"


@dataclass(frozen=True)
class Design:
    vocab_size: int
    digits: int | None
    special: tuple[str, ...]

    @classmethod
    def checked(cls, vocab_size: int, digits: int | None, special: Sequence[str]) -> Self:
        if digits not in (None, 1, 2, 3):
            raise CleanmixError(f"--digits is {digits!r}. Give 1, 2 or 3, or leave it out.")
        design = cls(vocab_size, digits, tuple(special) or (_END_OF_TEXT,))
        for number, token in enumerate(design.special):
            if token in design.special[:number]:
                raise CleanmixError(f"--special {token!r} is given twice. Give it once.")
            if problem := _problem_with(token, digits):
                raise CleanmixError(
                    f"The special token {token!r} {problem}. Spell it like {_END_OF_TEXT}."
                )
        if design.merges < 0:
            pairs = f", {len(design.digit_pairs)} pairs of digits" if design.digit_pairs else ""
            raise CleanmixError(
                f"--vocab-size is {vocab_size:,}, too few for {len(ALPHABET)} bytes{pairs} and "
                f"{len(design.special):,} special. Give at least {vocab_size - design.merges:,}."
            )
        return design

    def including(self, used: Sequence[str]) -> Self:
        """With these special tokens, which documents hold, after its own."""
        if self.special[0] in used:
            raise CleanmixError(
                f"The first --special, {self.special[0]!r}, would end documents, but a source has "
                "it inside them. Give another one first."
            )
        return self.checked(self.vocab_size, self.digits, [*dict.fromkeys([*self.special, *used])])

    @property
    def digit_pairs(self) -> list[str]:
        return [f"{number:02d}" for number in range(100)] if self.digits == 2 else []

    @property
    def merges(self) -> int:
        return self.vocab_size - len(self.special) - len(ALPHABET) - len(self.digit_pairs)

    def tables(self, merges: Sequence[tuple[int, int]], keeps_marks: bool = False) -> Json:
        tokens, pairs = sorted(ALPHABET), self.digit_pairs
        for left, right in merges:
            tokens.append(tokens[left] + tokens[right])
        ids = {token: number for number, token in enumerate([*self.special, *tokens, *pairs])}
        return {
            "version": "1.0",
            "truncation": None,
            "padding": None,
            "added_tokens": [
                {"id": ids[token], "content": token} | FLAGS | {"special": token in self.special}
                for token in (*self.special, *(string.digits if pairs else ()), *pairs)
            ],
            "normalizer": None,
            "pre_tokenizer": pre_tokenizer(self.digits, keeps_marks),
            "post_processor": None,
            "decoder": BYTES,
            "model": {
                "type": "BPE",
                "vocab": ids,
                "merges": [(tokens[left], tokens[right]) for left, right in merges],
            },
        }


def _problem_with(token: str, digits: int | None) -> str | None:
    if not token.isprintable():
        return "has a character that cannot be printed"
    if not token.isascii() and set(token) <= set(ALPHABET):
        return "has only characters that a byte-level vocabulary uses for bytes"
    # Merges stay within a word, so a token of several words is never learned.
    cuts = (count_words(from_texts([token]), digits, keeps_marks) for keeps_marks in (False, True))
    if token.isdigit() or any(words.counts.sum() < 2 for words in cuts):
        return "could also be a token of ordinary text"
    return None
