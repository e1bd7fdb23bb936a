"""From a file to documents: cut it into blocks, read a block, or copy the file without some rows.

Blocks are the same on every machine, whatever `where` says. Reading one applies `where`, fills in
the template and counts the other rows.
"""

import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from decontam._for_pipelines import Ints, Mask, from_bytes, from_mask, from_texts
from pipelines._errors import CleanmixError, warn
from pipelines._recipe.model import Condition
from pipelines._recipe.stated import folder_fields
from pipelines._recipe.templates import WHOLE_ROW, Field, parse_field, parse_template
from pipelines._storage.files import stamp_of
from pipelines._units.documents import Beside, Documents
from pipelines._units.fields import Probe, WithFolders, check_fields, probes_of
from pipelines._units.formats.opening import open_file, resume_file
from pipelines._units.formats.reader import (
    MAX_DOCUMENT_BYTES,
    SKIP_HINT,
    Block,
    FileReader,
    Reading,
    check_block_size,
    mib,
    values_of,
)
from pipelines._units.formats.values import Bad, as_text, as_value, is_missing_column, matcher
from pipelines._units.render import fill
from pipelines._units.special import with_marks
from shards._for_pipelines import whole, write_whole


@dataclass(frozen=True)
class _RowFates:
    """What becomes of each row of a block. A row in none of the three was filtered out."""

    text: pa.LargeStringArray
    kept: Mask
    empty: Mask
    skipped: int
    beside: dict[str, Beside]


def cut(path: Path, name: str, reading: Reading) -> list[Block]:
    stated, lenient = reading.stated, reading.skip_bad_rows
    if _has_no_bytes(path):
        _refuse_loss(f"{name} has no bytes. Fetch or write it again, or delete it.", reading)
        return []
    with open_file(path, name, reading.fields, stated, lenient=lenient) as reader:
        unsure = [field for field in reading.spelled_fields if not reader.vouches_for(field)]
        named = [field for field in map(parse_field, reading.values) if field != WHOLE_ROW]
        probes = probes_of(unsure, as_text) + probes_of(named)
        probes += [_where_probe(*each, reader.typed) for each in reading.where.items()]
        lacking = check_fields(reader, probes, stated, reading.neighbours, past_bad_rows=lenient)
        given = folder_fields(name, lacking)
        if lost := [field for field in lacking if field not in given]:
            _check_lacking(name, reading, lost)
        _warn_of_near_values(reader, reading, given)
        blocks = reader.cut([WHOLE_ROW] if WHOLE_ROW in reading.fields else reading.text_fields)
    if _gives_nothing(reading, lost):
        return [replace(block, start=0, stop=0) for block in blocks]
    return [replace(b, from_folders=tuple(sorted(map(str, given)))) for b in blocks]


def _has_no_bytes(path: Path) -> bool:
    return (stamp := stamp_of(path)) is not None and not stamp[0]


def _where_probe(key: str, condition: Condition, typed: bool) -> Probe:
    field = parse_field(key)
    meets = matcher(field, condition, typed)
    return Probe(field, lambda value, _: meets(value))


def _check_lacking(name: str, reading: Reading, lacking: Collection[Field]) -> None:
    needed = (*reading.text_fields, *map(parse_field, reading.where))
    if lost := next((each for each in needed if {each, *each.lists} & {*lacking}), None):
        outcome = "no document" if _gives_nothing(reading, lacking) else "documents without it"
        _refuse_loss(
            f"{name} has no {lost}, which other files have, and so gives {outcome}. "
            "If it has another name for it, make the file a part of its own.",
            reading,
        )


def _gives_nothing(reading: Reading, lacking: Collection[Field]) -> bool:
    lacks_text = all({field, *field.lists} & {*lacking} for field in reading.text_fields)
    return lacks_text or any(parse_field(key) in lacking for key in reading.where)


def _refuse_loss(message: str, reading: Reading) -> None:
    if not reading.skip_bad_rows:
        raise CleanmixError(f"{message} {SKIP_HINT}")
    warn(message)


def _warn_of_near_values(
    reader: FileReader, reading: Reading, given: dict[Field, str | None]
) -> None:
    """`where` is exact, so "EN" for "en" would lose rows unseen. Only the first rows are tried."""
    if not reading.where or not (first := next(reader.preview(), None)):
        return
    rows = WithFolders(first, given)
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
    read = Documents(
        found.text, rows, filtered, empty, found.skipped, found.beside, reading.special
    )
    return read.rewritten(found.text, has_marks=bool(reading.special))


def _read_rows(path: Path, name: str, block: Block, reading: Reading) -> _RowFates:
    if block.is_lost:
        beside: dict[str, Beside] = {name: [] for name in reading.values}
        beside |= dict.fromkeys(reading.templates, from_bytes([]))
        none = np.zeros(block.rows, bool)
        return _RowFates(from_bytes([]), none, none, block.rows, beside)
    with resume_file(path, name, reading, block) as reader:
        given = folder_fields(name, map(parse_field, block.from_folders))
        rows = WithFolders(reader.read(block), given)
        bad: dict[int, Bad] = {}
        wanted = _apply_where(rows, reading, reader.typed, bad)
        filling = fill(with_marks(parse_template(reading.text), reading.special), rows, wanted, bad)
        others = {each: fill(parse_template(each), rows, wanted, bad) for each in reading.templates}
        values = {each: _values(rows, each, wanted, bad) for each in reading.values}
        filled, sizes = filling.filled, filling.sizes
        bad = _without_columns(rows, reading, wanted, filled) | bad
        del rows
        for row in np.flatnonzero(wanted & (sizes > MAX_DOCUMENT_BYTES)).tolist():
            bad.setdefault(row, _too_long(int(sizes[row])))
        for row in sorted(bad):
            if not (reading.skip_bad_rows and bad[row].skippable):
                remedy = f" {SKIP_HINT}" if bad[row].skippable else ""
                place = reader.place(block.first_row + row)
                raise CleanmixError(f"{place}: {bad[row].reason}{remedy}")
        wanted[list(bad)] = False
        # A row that is copied must be scanned, so its other text stands in for an empty document.
        whole_rows = values.get(WHOLE_ROW.column)
        kept = wanted & (filled | np.array([*map(bool, whole_rows)]) if whole_rows else filled)
        for own in (sizes, *(other.sizes for other in others.values())):
            check_block_size(int(own[kept].sum()))
        beside = {template: other.joined(kept) for template, other in others.items()}
        beside |= {key: list(compress(own, kept.tolist())) for key, own in values.items()}
        text = filling.joined(kept)
        if not filled[kept].all():
            others_text = from_texts(beside[WHOLE_ROW.column])
            text = pc.if_else(from_mask(filled[kept]), text, others_text)
        return _RowFates(text, kept, wanted & ~kept, len(bad), beside)


def _without_columns(
    rows: WithFolders, reading: Reading, wanted: Mask, filled: Mask
) -> dict[int, Bad]:
    """Some writers leave nulls out, so a few such rows are empty. More suggest another name."""
    most, empty = max(int(wanted.sum()) // 100, 3), np.flatnonzero(wanted & ~filled).tolist()
    if len(empty) <= most:
        return {}
    fields = [(*each.lists, each)[0] for each in reading.text_fields]
    first, *_ = columns = [values_of(rows.column(each)) for each in fields]
    lacking = [row for row in empty if all(is_missing_column(own[row]) for own in columns)]
    if len(lacking) <= most:
        return {}
    reason = f"in this and {len(lacking) - 1:,} more rows, {first[lacking[0]].explain(fields[0])}"
    return dict.fromkeys(lacking, Bad(reason))


def _values(rows: WithFolders, name: str, wanted: Mask, bad: dict[int, Bad]) -> list[Any]:
    values = list(map(as_value, values_of(rows.column(parse_field(name)))))
    for row, value in enumerate(values):
        if isinstance(value, Bad) and wanted[row]:
            bad.setdefault(row, value)
    return values


def _apply_where(rows: WithFolders, reading: Reading, typed: bool, bad: dict[int, Bad]) -> Mask:
    wanted = np.ones(rows.count, bool)
    for key, condition in reading.where.items():
        field = parse_field(key)
        # A folder's name has no type, like a table's cell.
        meets = matcher(field, condition, typed and field not in rows.given)
        verdicts = list(map(meets, values_of(rows.column(field))))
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
    if _has_no_bytes(path):
        write_whole(to, b"")
        return
    without = np.unique(np.concatenate([dropped_rows, *_unscanned(path, name, reading)]))
    fields = reading.fields
    with (
        open_file(path, name, fields, reading.stated, lenient=reading.skip_bad_rows) as reader,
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
