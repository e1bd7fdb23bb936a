"""Read, write and check UTF-8 inside kernels. The check costs a few cycles for 64 bytes."""

import sys

import numpy as np

from decontam._words.bits import BLOCK, bytes_between, load_word, lowest_bit, store_word
from decontam._words.native import Array, Bits, inlined, kernel, u64

LAST_BASIC = 0xFFFF
_LAST_POINT = sys.maxunicode

# By first byte: the bits that it gives to the code point, and how many of the next 12 are not its.
_BYTES = np.arange(256)
_LEADS = [_BYTES < 0x80, _BYTES < 0xE0, _BYTES < 0xF0]
_HIGH = np.select(_LEADS, [_BYTES, (_BYTES & 31) << 6, (_BYTES & 15) << 12], LAST_BASIC)
_HIGH = _HIGH.astype(np.uint16)
_SPARE = np.select(_LEADS, [12, 6, 0], 12).astype(np.uint8)


@inlined
def basic_point(data: Array, at: int) -> Bits:
    """The code point at `at`, or LAST_BASIC if it is larger. Takes no branch."""
    word = load_word(data, at)
    lead = word & u64(0xFF)
    low = (word >> u64(2) & u64(0xFC0)) | (word >> u64(16) & u64(0x3F))
    return u64(_HIGH[lead]) | low >> u64(_SPARE[lead])


@inlined
def decode(data: Array, at: int) -> tuple[int, int]:
    """The code point at `at`, and where the next one starts."""
    lead = np.int64(data[at])
    if lead < 0x80:
        return int(lead), at + 1
    size = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    point = lead & 0x7F >> size
    for following in range(at + 1, at + size):
        point = point << 6 | data[following] & 0x3F
    return min(int(point), _LAST_POINT), int(at + size)


@inlined
def encode(point: int, text: Array, out: int) -> int:
    """Write a code point, and return where it ends. Overwrites 8 bytes."""
    size = 1 + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
    word = 0
    for _ in range(size - 1):
        word = (word | 0x80 | point & 0x3F) << 8
        point >>= 6
    store_word(text, out, word | point | (0xF00 >> size & 0xF0 if size > 1 else 0))
    return out + size


@inlined
def step_back(data: Array, at: int) -> int:
    """Where the code point before `at` starts."""
    at -= 1
    while data[at] & 0xC0 == 0x80:
        at -= 1
    return at


@kernel
def first_bad_byte(data: Array, bounds: Array) -> int:
    """A byte of the first character that is cut or has no start, or -1. Zeros follow the text."""
    due = u64(0)
    for at in range(0, bounds[-1] + 1, BLOCK):
        two = bytes_between(data, at, 0xC2, 0xF4)
        three = bytes_between(data, at, 0xE0, 0xF4)
        four = bytes_between(data, at, 0xF0, 0xF4)
        due |= two << u64(1) | three << u64(2) | four << u64(3)
        following = bytes_between(data, at, 0x80, 0xBF)
        missing = due & ~following
        stray = bytes_between(data, at, 0x80, 0xFF) & ~(two | due)
        if missing | stray:
            return int(
                at + lowest_bit(missing | stray) - (lowest_bit(missing) <= lowest_bit(stray))
            )
        due = two >> u64(63) | three >> u64(62) | four >> u64(61)
    for document in range(len(bounds)):
        if data[bounds[document]] & 0xC0 == 0x80:
            return int(bounds[document] - 1)
    return -1
