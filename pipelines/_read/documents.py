"""Turn a block's rows into documents: apply `where`, fill in the template, and count the rest.

With a template of one field, text that came in Arrow buffers is handed on in the same buffers.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines._buffers import Ints, Mask, from_bytes, from_mask, to_ints
from pipelines._errors import CleanmixError
from pipelines._read.blocks import Block, Reading
from pipelines._read.files import resume_file
from pipelines._read.limits import MAX_DOCUMENT_BYTES, mib
from pipelines._read.reader import SKIP_HINT, Column, Rows, check_block_size, values_of
from pipelines._read.templates import Field, parse_field, parse_template
from pipelines._read.values import Bad, as_text, matcher


@dataclass(frozen=True)
class Documents:
    text: pa.LargeStringArray  # valid UTF-8, with no null and no empty text
    rows: Ints  # each document's row in the file
    filtered: int
    empty: int
    skipped: int


@dataclass(frozen=True)
class SortedRows:
    """What becomes of each row of a block. A row in none of the three was filtered out."""

    text: pa.LargeStringArray
    kept: Mask
    empty: Mask
    skipped: int


def read_block(path: Path, name: str, block: Block, reading: Reading) -> Documents:
    found = sort_rows(path, name, block, reading)
    empty = int(found.empty.sum())
    filtered = block.rows - len(found.text) - empty - found.skipped
    rows = np.flatnonzero(found.kept) + block.first_row
    return Documents(found.text, rows, filtered, empty, found.skipped)


def sort_rows(path: Path, name: str, block: Block, reading: Reading) -> SortedRows:
    if block.is_lost:
        return SortedRows(from_bytes([]), np.zeros(1, bool), np.zeros(1, bool), 1)
    with resume_file(path, name, reading, block) as reader:
        rows = reader.read(block)
        bad: dict[int, Bad] = {}
        wanted = _apply_where(rows, reading, reader.typed, bad)
        texts = {
            field: _as_texts(rows.column(field), field, wanted, bad)
            for field in reading.text_fields
        }
        del rows
        pieces = parse_template(reading.text).pieces
        filled, sizes = _measure(pieces, texts)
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
        return SortedRows(_render(pieces, texts, kept), kept, wanted & ~filled, len(bad))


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


def _as_texts(
    column: Column, field: Field, wanted: Mask, bad: dict[int, Bad]
) -> pa.LargeStringArray:
    if not isinstance(column, list):
        return column
    try:
        return from_bytes(list(map(str.encode, column)))
    except (TypeError, UnicodeEncodeError):
        pass  # Some value is not sound text, so each needs a look.
    texts = [b""] * len(column)
    for row in np.flatnonzero(wanted).tolist():
        if isinstance(text := as_text(column[row], field), Bad):
            bad.setdefault(row, text)
        else:
            texts[row] = text.encode()
    return from_bytes(texts)


def _measure(
    pieces: tuple[str | Field, ...], texts: dict[Field, pa.LargeStringArray]
) -> tuple[Mask, Ints]:
    """Which rows have text in some field, and the bytes that each would render to."""
    lengths = {field: to_ints(pc.binary_length(text)) for field, text in texts.items()}
    filled = np.asarray(sum(lengths[piece] for piece in pieces if isinstance(piece, Field)))
    return filled > 0, filled + sum(len(each.encode()) for each in pieces if isinstance(each, str))


def _render(
    pieces: tuple[str | Field, ...], texts: dict[Field, pa.LargeStringArray], kept: Mask
) -> pa.LargeStringArray:
    if not kept.all():
        texts = {field: text.filter(from_mask(kept)) for field, text in texts.items()}
    parts = [
        texts[piece] if isinstance(piece, Field) else from_bytes([piece.encode()])[0]
        for piece in pieces
    ]
    if len(parts) == 1:
        return parts[0]
    return pc.binary_join_element_wise(*parts, from_bytes([b""])[0], null_handling="replace")


def _too_long(size: int) -> Bad:
    return Bad(
        f"the document has {size:,} bytes, and the limit is {mib(MAX_DOCUMENT_BYTES)}. Split it."
    )
