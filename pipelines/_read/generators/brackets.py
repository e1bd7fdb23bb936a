"""Balanced brackets of four kinds, nested up to 16 deep. A block is about half a megabyte.

All documents of a block take each step together, so there is no Python work for a character.
Chance comes from SHAKE-128, which no version of Python or numpy can change.
"""

import hashlib

import numpy as np

_DOCUMENTS = 2048
_SHORTEST, _LONGEST = 64, 448
_DEEPEST = 16
_SYMBOLS = np.frombuffer(b"([{<)]}>", np.uint8)


def generate(seed: int, block: int) -> list[str]:
    stream = hashlib.shake_128(f"brackets {seed} {block}".encode())
    chance = np.frombuffer(stream.digest((3 + _LONGEST) * _DOCUMENTS), np.uint8)
    chance = chance.reshape(-1, _DOCUMENTS).astype(np.int32)
    lengths = _SHORTEST + 2 * (chance[0] * ((_LONGEST - _SHORTEST) // 2 + 1) // 256)
    deepest = np.minimum(3 + chance[1] % 20, _DEEPEST)
    eagerness = 24 + chance[2] % 20  # to open a bracket, in 64ths
    documents = np.arange(_DOCUMENTS)
    depth = np.zeros(_DOCUMENTS, np.int32)
    stack = np.zeros((_DEEPEST + 1, _DOCUMENTS), np.int32)
    symbols = np.empty((_LONGEST, _DOCUMENTS), np.uint8)
    for step, draw in enumerate(chance[3:]):
        has_room = (depth < deepest) & (depth < lengths - step)
        opens = (depth == 0) | (has_room & (draw >> 2 < eagerness))
        stack[depth, documents] = draw & 3  # above the top, so harmless to those that close
        symbols[step] = np.where(opens, draw & 3, 4 + stack[depth - 1, documents])
        depth += np.where(opens, 1, -1)
    rows = _SYMBOLS[symbols.T]
    return [row[:length].tobytes().decode() for row, length in zip(rows, lengths, strict=True)]
