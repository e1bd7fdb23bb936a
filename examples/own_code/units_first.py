"""A Python tokenizer that writes numbers units-first, behind a token for their length.

62 becomes `<|len2|>`, `2`, `6`: the order in which a sum's digits can be worked out. All other
text goes through the byte-level tokenizer.json in the folder that the recipe names. If that
has no length tokens, they are numbered after its own.
"""

import re
from collections.abc import Sequence
from itertools import count, takewhile
from pathlib import Path

import tokenizers

import pipelines

LONGEST = 16  # a longer run of digits is written as several numbers


class UnitsFirst:
    def __init__(self, path: Path) -> None:
        base = tokenizers.Tokenizer.from_file(str(path))
        # The option keeps a spelled-out "<|endoftext|>" as text. Each line has it in its own place.
        self.options = {"add_special_tokens": False}
        if hasattr(base, "compile"):
            base = base.compile()
            self.options["encode_special_tokens"] = True
        else:
            base.encode_special_tokens = True
        self.base = base
        self.digits = {digit: base.token_to_id(digit) for digit in "0123456789"}
        size = max(base.get_vocab().values()) + 1
        own = (base.token_to_id(f"<|len{length}|>") for length in count(1))
        self.lengths = [*takewhile(lambda id: id is not None, own)] or range(size, size + LONGEST)
        self.vocab_size = max(size, self.lengths[-1] + 1)
        self.number = re.compile(f"([0-9]{{1,{len(self.lengths)}}})")

    def token_to_id(self, token: str) -> int | None:
        return self.base.token_to_id(token)

    def encode_batch(self, texts: list[str]) -> list[list[int]]:
        return [self.encode(text) for text in texts]

    def encode(self, text: str) -> list[int]:
        ids = []
        for place, part in enumerate(self.number.split(text)):
            if place % 2:
                ids += [
                    self.lengths[len(part) - 1],
                    *(self.digits[each] for each in reversed(part)),
                ]
            else:
                ids += self.base.encode(part, **self.options).ids
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        plain, at = [], 0
        while at < len(ids):
            length = self.lengths.index(ids[at]) + 1 if ids[at] in self.lengths else 0
            plain += reversed(ids[at + 1 : at + 1 + length]) if length else [ids[at]]
            at += 1 + length
        return self.base.decode(plain, skip_special_tokens=False)


def load(folder: Path) -> pipelines.Tokenizer:
    return UnitsFirst(folder / "tokenizer.json")
