"""Read, write and check UTF-8 inside kernels. The check costs a few cycles for 64 bytes."""

import sys

import numpy as np

from decontam._words.bits import BLOCK, bytes_between, count_bits, lowest_bit, store_word
from decontam._words.native import (
    Array,
    Bytes,
    Frozen,
    Int32s,
    Int64s,
    frozen,
    i64,
    inlined,
    kernel,
    u64,
)

LAST_BASIC = 0xFFFF
_LAST_POINT = sys.maxunicode


@inlined
def basic_point(data: Array, at: int) -> int:
    """The code point at `at`, or LAST_BASIC if it is larger. A loop over it becomes vector code."""
    lead, second, third = data[u64(at)], data[u64(at + 1)] & 0x3F, data[u64(at + 2)] & 0x3F
    point = (lead & 0x0F) << 12 | second << 6 | third if lead < 0xF0 else LAST_BASIC
    point = (lead & 0x1F) << 6 | second if lead < 0xE0 else point
    return i64(np.uint16(lead if lead < 0x80 else point))


@inlined
def decode(data: Array, at: int) -> tuple[int, int]:
    """The code point at `at`, and where the next one starts."""
    lead = i64(data[at])
    if lead < 0x80:
        return lead, at + 1
    size = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    point = lead & 0x7F >> size
    for following in range(at + 1, at + size):
        point = point << 6 | data[following] & 0x3F
    return min(point, _LAST_POINT), at + size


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
def count_points(data: Bytes, places: Int64s, counts: Int64s) -> None:
    """For each of the rising places, the code points between the first place and it."""
    count, at = 0, places[0]
    for place in range(len(places)):
        while at < places[place]:
            size = min(BLOCK, places[place] - at)
            count += count_bits(~bytes_between(data, at, 0x80, 0xBF) << u64(BLOCK - size))
            at += size
        counts[place] = count


def unlisted_characters(data: Array, table: Array) -> tuple[Array, Array]:
    """The places and code points of the characters outside ASCII for which `table` has a zero.

    `data` must be valid UTF-8.
    """
    places, points = np.empty((2, len(data) // 2), np.int32)
    count = _find_unlisted(frozen(data), table, places, points)
    return places[:count], points[:count]


@kernel
def _find_unlisted(data: Frozen[Bytes], table: Bytes, places: Int32s, points: Int32s) -> int:
    count = 0
    for block in range(0, len(data), BLOCK):
        left = len(data) - block
        maybe = bytes_between(data, block, 0xC0, 0xFF) if left >= BLOCK else ~(~u64(0) << u64(left))
        while maybe:
            at = block + lowest_bit(maybe)
            maybe &= maybe - u64(1)
            if data[at] >= 0xC0 and not table[decode(data, at)[0]]:
                places[count], points[count] = at, decode(data, at)[0]
                count += 1
    return count


@kernel
def first_bad_byte(data: Bytes, bounds: Int64s) -> int:
    """A byte of the first character that is cut or has no start, or -1."""
    due = u64(0)
    for at in range(0, bounds[-1] + 1, BLOCK):
        if not due | bytes_between(data, at, 0x80, 0xFF):
            continue
        two = bytes_between(data, at, 0xC2, 0xF4)
        three = bytes_between(data, at, 0xE0, 0xF4)
        four = bytes_between(data, at, 0xF0, 0xF4)
        due |= two << u64(1) | three << u64(2) | four << u64(3)
        following = bytes_between(data, at, 0x80, 0xBF)
        missing = due & ~following
        stray = bytes_between(data, at, 0x80, 0xFF) & ~(two | due)
        bad = at + lowest_bit(missing | stray) - (lowest_bit(missing) <= lowest_bit(stray))
        if missing | stray and bad <= bounds[-1]:
            return i64(bad)
        due = two >> u64(63) | three >> u64(62) | four >> u64(61)
    for document in range(len(bounds)):
        if data[bounds[document]] & 0xC0 == 0x80:
            return i64(bounds[document] - 1)
    return -1
