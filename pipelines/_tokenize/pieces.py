"""Encodes a long document in pieces, since a library can take 100 times a text's size to do so.

A cut falls where a word ends and the tokenizer is seen to end a token. The next piece is encoded
behind a little context whose ids are then dropped, so no space is added in front of it. The ids
are those of the whole document, unless a piece holds no such place and must be cut blindly.
"""

import itertools
import re
from collections.abc import Callable, Iterator

import numpy as np

from pipelines._tokenize.engine import Ids

PIECE = 2**18  # characters; part of what decides the ids
_CONTEXT = 256
_TRIES = 32
# In order of preference. The second is for Chinese and Japanese, the third for numbers and symbols.
_ENDS = tuple(
    re.compile(pattern, re.ASCII)
    for pattern in (r"(?<=\w)(?= )", r"(?<=[\u3041-\u9fa5])(?=[，。、])", r"(?<=\S)(?=[\s,])")
)

Encode = Callable[[str], Ids]


def encode_in_pieces(text: str, encode: Encode) -> Iterator[Ids]:
    start = context = 0
    while start < len(text):
        stop, next_context = _cut(text, start, encode)
        known = len(encode(text[start - context : start])) if context else 0
        yield encode(text[start - context : stop])[known:]
        start, context = stop, next_context


def _cut(text: str, start: int, encode: Encode) -> tuple[int, int]:
    """Where the piece ends, and how much context the next one takes."""
    limit = start + PIECE
    if limit >= len(text):
        return len(text), 0
    for pattern in _ENDS:
        for end in itertools.islice(pattern.finditer(text, limit - PIECE // 2, limit), _TRIES):
            at = end.start()
            before = encode(text[at - _CONTEXT : at])
            across = encode(text[at - _CONTEXT : at + _CONTEXT])
            if np.array_equal(before, across[: len(before)]):
                return at, _CONTEXT
    return limit, 0
