"""Remember the documents kept so far, and say which of them a new one repeats.

There is a hash table for each of a document's hashes, and under `near` for each band of its
signature. A table holds four bytes for a document: its number, and in the spare bits a part of the
hash. The signatures go to a temporary file, from which one is read only when those bits match. So
`near` takes about 120 bytes of memory for each kept document, and `exact` 6.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numba import types

from decontam._rules import SLOTS
from decontam._words.bits import load_word, prefetch
from decontam._words.native import Array, Bytes, Int64s, Matrix, UInt32s, inlined, kernel
from decontam._words.split import ODD

BANDS, BAND_SLOTS, AGREEING_SLOTS = 21, 6, 96

# What the caller wants to be told of the document that another repeats.
PLACE = np.dtype([("row", "<i8"), ("file", "<u4"), ("piece", "<u4")])
# `text` and `key` are 128-bit hashes. Two documents are the same if they have either in common.
_HEAD = [("text", "<u8", 2), ("key", "<u8", 2), ("place", PLACE), ("signed", "?")]
EXACT, NEAR = np.dtype(_HEAD), np.dtype([*_HEAD, ("slots", "u1", SLOTS)])
_KEY_AT, _PLACE_AT, _SIGNED_AT, _SLOTS_AT = 16, 32, 48, 49

_MOST_LOAD, _GROWTH = 0.75, 1.5
_REBUILT_AT_ONCE = 1 << 16
_BAND_BITS = np.uint64((1 << 8 * BAND_SLOTS) - 1)

# Unlike a memory map, this keeps none of the file in the process.
_pread = types.ExternalFunction(
    "pread", types.intp(types.intc, types.intp, types.intp, types.int64)
)


class Seen:
    """Takes records of `EXACT` or `NEAR`. Its file has no name, so a kill leaves nothing."""

    def __init__(self, record: np.dtype[np.void], folder: Path, *, keyed: bool = False) -> None:
        """Only if `keyed` are the records' keys compared."""
        self.record, self.count = record, 0
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        bands = _SLOTS_AT + BAND_SLOTS * np.arange(BANDS * (record == NEAR))
        self._offsets = np.append([0, _KEY_AT] if keyed else [0], bands)  # of each table's value
        self._tables = np.zeros((len(self._offsets), 1), np.uint32)

    def close(self) -> None:
        self._file.close()
        self._tables = self._tables[:, :1].copy()

    def reserve(self, more: int) -> None:
        """Make room for so many documents at once, which saves filling the tables again."""
        tables, size = self._tables.shape
        if (wanted := int((self.count + more) / _MOST_LOAD) + 1) <= size:
            return
        del self._tables  # first, so that the old and the new are never both held
        self._tables = np.zeros((tables, max(wanted, int(size * _GROWTH))), np.uint32)
        self._file.seek(0)
        for first in range(0, self.count, _REBUILT_AT_ONCE):
            content = self._file.read(_REBUILT_AT_ONCE * self.record.itemsize)
            self._take(np.frombuffer(content, self.record).copy(), first, judged=False)

    def add(self, records: Array, *, judged: bool = True) -> tuple[Array, Array]:
        """For each in turn: the `PLACE` of the one that it repeats, and how many slots agree.

        That is 0 for a new one, which is remembered. Without `judged`, all count as new.
        """
        self.reserve(len(records))
        kept, agreement = self._take(records, self.count, judged=judged)
        new = records[agreement == 0]
        self._file.write(new.view(np.uint8).data)
        self._file.flush()
        self.count += len(new)
        return kept, agreement

    def _take(self, records: Array, before: int, *, judged: bool) -> tuple[Array, Array]:
        count, (tables, size) = len(records), self._tables.shape
        rows = records.view(np.uint8).reshape(count, self.record.itemsize)
        kept, agreement = np.zeros((count, PLACE.itemsize), np.uint8), np.zeros(count, np.uint8)
        new_rows, free = np.empty(count, np.int64), np.empty(tables, np.int64)
        known = self._tables, self._offsets, size.bit_length(), self._file.fileno(), before
        read = np.empty((1, self.record.itemsize), np.uint8)
        if not _judge(rows, judged, *known, kept, agreement, new_rows, free, read):
            raise OSError("The temporary file of signatures cannot be read back.")
        return kept.view(PLACE).ravel(), agreement


@inlined
def _value(row: Array, offset: int) -> Any:
    """What a table is keyed by: half of a hash, or a band."""
    return load_word(row, offset) if offset < _SLOTS_AT else load_word(row, offset) & _BAND_BITS


@inlined
def _hashed(row: Array, offset: int) -> Any:
    mixed = _value(row, offset) * ODD
    return (mixed ^ mixed >> np.uint64(32)) * ODD


@inlined
def _place(hashed: Any, size: int) -> Any:
    """Where the search for a value starts."""
    return np.int64((hashed >> np.uint64(32)) * np.uint64(size) >> np.uint64(32))


@inlined
def _mark(hashed: Any, number_bits: int) -> Any:
    """The bits that an entry of this value has above its document's number."""
    return np.int64(np.uint32(hashed)) >> number_bits << number_bits


@kernel
def _judge(
    rows: Matrix[Bytes],
    judged: bool,
    tables: Matrix[UInt32s],
    offsets: Int64s,
    number_bits: int,
    file: int,
    before: int,
    kept: Matrix[Bytes],
    agreement: Bytes,
    new_rows: Int64s,
    free: Int64s,
    read: Matrix[Bytes],
) -> bool:
    """False if the file cannot be read. It holds `before` documents, and `new_rows` come next."""
    size, new = tables.shape[1], 0
    hashes = len(tables) % BANDS  # the one or two tables that come before those of the bands
    for at in range(len(rows)):
        row, coming = rows[at], rows[min(at + 1, len(rows) - 1)]
        for table in range(len(tables)):
            prefetch(tables[table], _place(_hashed(coming, offsets[table]), size))
        used = len(tables) if row[_SIGNED_AT] else hashes
        for table in range(used):
            hashed = _hashed(row, offsets[table])
            free[table], mark = _place(hashed, size), _mark(hashed, number_bits)
            while free[table] >= 0 and tables[table, free[table]]:
                number = (tables[table, free[table]] ^ mark) - 1
                free[table] = (free[table] + 1) % size
                if number >> number_bits:  # its mark is another
                    continue
                if number < before and not _read(file, number, read[0]):
                    return False
                other = read[0] if number < before else rows[new_rows[number - before]]
                if _have_one_value(row, other, offsets[table]):
                    free[table] = -1  # the first document to have this value keeps it
                    agreeing = SLOTS if table < hashes else _agreeing(row, other)
                    if judged and agreeing >= AGREEING_SLOTS and agreeing > agreement[at]:
                        agreement[at] = agreeing
                        for byte in range(kept.shape[1]):
                            kept[at, byte] = other[_PLACE_AT + byte]
            if agreement[at] == SLOTS:
                break
        if not agreement[at]:
            new_rows[new] = at
            new += 1
            for table in range(used):
                if free[table] >= 0:
                    mark = _mark(_hashed(row, offsets[table]), number_bits)
                    tables[table, free[table]] = mark | before + new
    return True


@inlined
def _read(file: int, number: int, row: Array) -> bool:
    return bool(_pread(file, row.ctypes.data, len(row), number * len(row)) == len(row))


@inlined
def _have_one_value(row: Array, other: Array, offset: int) -> bool:
    is_whole = offset >= _SLOTS_AT or load_word(other, offset + 8) == load_word(row, offset + 8)
    return bool(is_whole and _value(other, offset) == _value(row, offset))


@inlined
def _agreeing(row: Array, other: Array) -> int:
    count = 0
    for at in range(_SLOTS_AT, _SLOTS_AT + SLOTS):
        count += row[at] == other[at]
    return count
