"""From a file to documents: cut it into blocks, read a block, or copy the file without some rows.

Blocks are the same on every machine, whatever `where` says. Reading one applies `where`, fills in
the template and counts the other rows.
"""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from decontam._for_pipelines import Ints, Mask, from_bytes
from pipelines._errors import CleanmixError, warn
from pipelines._recipe.templates import Field, parse_field, parse_template
from pipelines._units.documents import Documents
from pipelines._units.formats.opening import open_file, resume_file
from pipelines._units.formats.reader import (
    MAX_DOCUMENT_BYTES,
    SKIP_HINT,
    Block,
    FileReader,
    Reading,
    Rows,
    check_block_size,
    mib,
    owners_of,
    values_of,
)
from pipelines._units.formats.values import Absent, Bad, as_list, as_text, is_null, matcher
from pipelines._units.render import fill
from shards._for_pipelines import whole

_MOST_NAMES = 100


@dataclass(frozen=True)
class _RowFates:
    """What becomes of each row of a block. A row in none of the three was filtered out."""

    text: pa.LargeStringArray
    kept: Mask
    empty: Mask
    skipped: int


def cut(path: Path, name: str, reading: Reading) -> list[Block]:
    with open_file(path, name, reading.fields, lenient=reading.skip_bad_rows) as reader:
        unsure = [field for field in reading.text_fields if not reader.vouches_for(field)]
        probes = probes_of(unsure, as_text)
        for key, condition in reading.where.items():
            field = parse_field(key)
            probes.append(Probe(field, matcher(field, condition, reader.typed)))
        check_fields(reader, probes, past_bad_rows=reading.skip_bad_rows)
        _warn_of_near_values(reader, reading)
        return reader.cut(reading.text_fields)


def _warn_of_near_values(reader: FileReader, reading: Reading) -> None:
    """`where` is exact, so "EN" for "en" would lose rows unseen. Only the first rows are tried."""
    if not reading.where or not (rows := next(reader.preview(), None)):
        return
    for key, condition in reading.where.items():
        wanted = [value for value in condition.values or () if isinstance(value, str)]
        near = {_loosely(value): value for value in wanted}
        for value in values_of(rows.column(parse_field(key))):
            if isinstance(value, str) and value not in wanted and _loosely(value) in near:
                warn(
                    f"`where` asks for {key} = {near[_loosely(value)]!r}, and so leaves out the "
                    f"rows that have {value!r}. List that too if you want them."
                )
                break


def _loosely(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip(" \t\r\n.")


def read_block(path: Path, name: str, block: Block, reading: Reading) -> Documents:
    found = _read_rows(path, name, block, reading)
    empty = int(found.empty.sum())
    filtered = block.rows - len(found.text) - empty - found.skipped
    rows = np.flatnonzero(found.kept) + block.first_row
    return Documents(found.text, rows, filtered, empty, found.skipped)


def _read_rows(path: Path, name: str, block: Block, reading: Reading) -> _RowFates:
    if block.is_lost:
        return _RowFates(from_bytes([]), np.zeros(1, bool), np.zeros(1, bool), 1)
    with resume_file(path, name, reading, block) as reader:
        rows = reader.read(block)
        bad: dict[int, Bad] = {}
        wanted = _apply_where(rows, reading, reader.typed, bad)
        filling = fill(parse_template(reading.text), rows, wanted, bad)
        del rows
        filled, sizes = filling.filled, filling.sizes
        for row in np.flatnonzero(wanted & (sizes > MAX_DOCUMENT_BYTES)).tolist():
            bad.setdefault(row, _too_long(int(sizes[row])))
        for row in sorted(bad):
            if not (reading.skip_bad_rows and bad[row].skippable):
                remedy = f" {SKIP_HINT}" if bad[row].skippable else ""
                place = reader.place(block.first_row + row)
                raise CleanmixError(f"{place}: {bad[row].reason}{remedy}")
        wanted[list(bad)] = False
        kept = wanted & filled
        check_block_size(int(sizes[kept].sum()))
        return _RowFates(filling.joined(kept), kept, wanted & ~filled, len(bad))


def _apply_where(rows: Rows, reading: Reading, typed: bool, bad: dict[int, Bad]) -> Mask:
    wanted = np.ones(rows.count, bool)
    for key, condition in reading.where.items():
        field = parse_field(key)
        verdicts = list(map(matcher(field, condition, typed), values_of(rows.column(field))))
        wanted &= [verdict is True for verdict in verdicts]
        for row, verdict in enumerate(verdicts):
            if isinstance(verdict, Bad):
                bad.setdefault(row, verdict)
    return wanted


def _too_long(size: int) -> Bad:
    return Bad(
        f"the document has {size:,} bytes, and the limit is {mib(MAX_DOCUMENT_BYTES)}. Split it."
    )


def copy_without(path: Path, name: str, reading: Reading, dropped_rows: Ints, to: Path) -> None:
    """Rows that were filtered out or skipped were never scanned, so they are left out too."""
    if to.exists() and to.samefile(path):
        raise CleanmixError(f"The clean copy of {name} would replace it. Choose another folder.")
    without = np.unique(np.concatenate([dropped_rows, *_unscanned(path, name, reading)]))
    with (
        open_file(path, name, reading.fields, lenient=reading.skip_bad_rows) as reader,
        whole(to) as out,
    ):
        reader.copy(without.astype(np.int64), out)


def _unscanned(path: Path, name: str, reading: Reading) -> list[Ints]:
    if not reading.where and not reading.skip_bad_rows:
        return []
    rows = []
    for block in cut(path, name, reading):
        found = _read_rows(path, name, block, reading)
        rows.append(np.flatnonzero(~(found.kept | found.empty)) + block.first_row)
    return rows


@dataclass
class Probe:
    """A field, the use that is made of its values, and what has been seen of it so far."""

    field: Field
    use: Callable[[Any], object]
    absent: Absent | None = None
    bad: tuple[int, Bad] | None = None

    def finds(self, rows: Rows, first_row: int) -> bool:
        """Whether one of the rows has a value that is fit for its use."""
        numbers = (first_row + owners_of(rows, self.field)).tolist()
        for row, value in zip(numbers, values_of(rows.column(self.field)), strict=True):
            if isinstance(value, Absent):
                self._note(value)
            elif not is_null(value):
                if not isinstance(outcome := self.use(value), Bad):
                    return True
                self.bad = self.bad or (row, outcome)
        return False

    def _note(self, absent: Absent) -> None:
        names = [] if isinstance(self.field.path[absent.depth], int) else list(absent.parent)
        if self.absent is None or absent.depth > self.absent.depth:
            self.absent = Absent(absent.depth, dict.fromkeys(names))
        elif absent.depth == self.absent.depth and len(self.absent.parent) < _MOST_NAMES:
            self.absent.parent.update(dict.fromkeys(names))


def probes_of(fields: Sequence[Field], use: Callable[[Any, Field], object]) -> list[Probe]:
    """For the fields, and before them for the lists that they run through."""
    lists = dict.fromkeys(each for field in fields for each in field.lists)
    uses = [*((each, as_list) for each in lists), *((field, use) for field in fields)]
    return [Probe(field, partial(own, field=field)) for field, own in uses]  # type: ignore[call-arg]


def check_fields(
    reader: FileReader, probes: Sequence[Probe], *, past_bad_rows: bool = False
) -> None:
    """Refuse a file that lacks a field, before any work is spent on it.

    A row may lack a field, and bad rows may be skipped, but neither may hide a field that is wrong
    in every row. The first rows usually settle it; only a mistake costs a pass over the whole file.
    """
    if not probes:
        return
    row = 0
    for rows in reader.preview():
        probes = [each for each in probes if not each.finds(rows, row)]
        row += rows.count
        if not probes or (not past_bad_rows and any(each.bad for each in probes)):
            break
    for each in probes:
        if each.bad and not (each.absent and past_bad_rows):
            raise CleanmixError(f"{reader.place(each.bad[0])}: {each.bad[1].reason}")
    for each in probes:
        if each.absent:
            raise CleanmixError(f"{reader.name}: {each.absent.explain(each.field)}")
