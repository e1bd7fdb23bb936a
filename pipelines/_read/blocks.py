"""From a file to documents: cut it into blocks, read a block, or copy the file without some rows.

Blocks are the same on every machine, whatever `where` says and whatever is read beside the text.
Reading one applies `where`, fills in the template and counts the other rows.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from decontam._arrays import Ints, Mask, from_texts
from pipelines._errors import CleanmixError, warn
from pipelines._read.conversations import Conversations, as_turns, read_conversations
from pipelines._read.documents import REACH, TURNS, Beside, Documents, Lines
from pipelines._read.fields import WithFolders, check_beside, check_fields, probes_of
from pipelines._read.formats.opening import open_file, resume_file
from pipelines._read.formats.reader import (
    MAX_DOCUMENT_BYTES,
    Block,
    FileReader,
    FileRows,
    check_block_size,
    mib,
    values_of,
)
from pipelines._read.formats.text import TextFile
from pipelines._read.formats.values import Bad, ParsedRows, as_text, as_value, is_missing_column
from pipelines._read.render import Filling, fill
from pipelines._read.special import with_marks
from pipelines._read.where import apply_where, warn_of_near_values, where_probes
from pipelines._recipe.read_options import ReadOptions, folder_fields
from pipelines._recipe.templates import WHOLE_ROW, Field, parse_field, parse_template
from pipelines._storage.files import OnDisk, stamp_of
from shards._disk import whole

_SKIP_HINT = 'To go on and count what is skipped, set bad_rows = "skip" or pass --skip-bad-rows.'


def cut(path: OnDisk, name: str, options: ReadOptions) -> list[Block]:
    if _has_no_bytes(path):
        _refuse_loss(f"{name} has no bytes. Fetch or write it again, or delete it.", options)
        return []
    is_whole_row = WHOLE_ROW in options.beside_fields
    with open_file(path, name, options.document_fields, options) as reader:
        unsure = [field for field in options.text_fields if not reader.vouches_for(field)]
        probes = probes_of(unsure, as_text)
        if options.conversation:
            turns, *others = options.text_fields
            probes = [*probes_of([turns], as_turns), *probes_of(others)]
        probes += where_probes(reader, options)
        lacking = check_fields(reader, probes, options, options.neighbours)
        lost = [field for field in lacking if not folder_fields(name, [field])]
        if lost:
            outcome = "no document" if _gives_nothing(options, lost) else "documents without it"
            _refuse_loss(
                f"{name} has no {lost[0]}, which other files have, and so gives {outcome}. "
                "If it has another name for it, make the file a part of its own.",
                options,
            )
        warn_of_near_values(reader, options)
        blocks = reader.cut([WHOLE_ROW] if is_whole_row else options.text_fields)
    if _gives_nothing(options, lost):
        return [replace(block, start=0, stop=0) for block in blocks]
    return blocks


def _has_no_bytes(path: OnDisk) -> bool:
    return (stamp := stamp_of(path)) is not None and not stamp[0]


def _gives_nothing(options: ReadOptions, lacking: Collection[Field]) -> bool:
    lacks_text = all({field, *field.lists} & {*lacking} for field in options.text_fields)
    return lacks_text or any(parse_field(key) in lacking for key in options.where)


def _refuse_loss(message: str, options: ReadOptions) -> None:
    if not options.skip_bad_rows:
        raise CleanmixError(f"{message} {_SKIP_HINT}")
    warn(message)


def check_start(path: OnDisk, name: str, options: ReadOptions) -> None:
    """Check the fields beside the text, which may take other files, before a worker has to."""
    if _has_no_bytes(path):
        return
    with open_file(path, name, options.fields, options) as reader:
        is_sure = all(map(reader.vouches_for, options.beside_fields))
        if not is_sure and (first := next(reader.preview(), None)):
            check_beside(
                path, reader, WithFolders(first, folder_fields(name, options.fields)), options
            )


def read_block(path: OnDisk, name: str, block: Block, options: ReadOptions) -> Documents:
    return _read(path, name, block, options)[0]


def _read(path: OnDisk, name: str, block: Block, options: ReadOptions) -> tuple[Documents, Mask]:
    """The documents, and which of the block's rows were neither filtered out nor skipped."""
    with resume_file(path, name, options, block) as reader:
        stored, lines = _stored(reader, block, options.is_by_line(name))
        rows = WithFolders(stored, folder_fields(name, options.fields))
        bad: dict[int, Bad] = {}
        wanted = apply_where(rows, options, reader.typed, bad)
        filling: Filling | Conversations
        if options.conversation:
            is_columnar = not isinstance(stored, ParsedRows)
            filling = read_conversations(rows, options, is_columnar, wanted, bad)
        else:
            template = with_marks(parse_template(options.text), options.special)
            filling = fill(template, rows, wanted, bad)
        filled, sizes = filling.filled, filling.sizes
        bad = _without_columns(rows, options, wanted, filled) | bad
        for row in np.flatnonzero(wanted & (sizes > MAX_DOCUMENT_BYTES)).tolist():
            size = f"{sizes[row]:,} bytes, and the limit is {mib(MAX_DOCUMENT_BYTES)}"
            bad.setdefault(row, Bad(f"the document has {size}. Split it."))
        for row, fault in sorted(bad.items()):
            if not (options.skip_bad_rows and fault.skippable):
                remedy = f" {_SKIP_HINT}" if fault.skippable else ""
                place = reader.place(block.first_row + row)
                raise CleanmixError(f"{place}: {fault.reason}{remedy}")
        wanted[list(bad)] = False

        values = {each: values_of(rows.column(parse_field(each))) for each in options.values}
        # A row that is copied must be scanned, so its other text stands in for an empty document.
        whole_rows = values.get(WHOLE_ROW.column)
        kept = wanted & (filled | np.array([*map(bool, whole_rows)]) if whole_rows else filled)
        check_block_size(int(sizes[kept].sum()))
        if isinstance(path, Path):  # else the ranges for it may be absent, so it was done before
            check_beside(path, reader, rows, options)
        beside = _beside(reader, block, rows, kept, values, options)
    text = filling.joined(kept)
    if isinstance(filling, Conversations):
        beside[TURNS] = list(compress(filling.turns, kept.tolist()))
    if not filled[kept].all():
        text = pc.if_else(pa.array(filled[kept]), text, from_texts(beside[WHOLE_ROW.column]))
    numbers = np.flatnonzero(kept) + block.first_row
    filtered, empty = int((~wanted).sum()) - len(bad), int((wanted & ~kept).sum())
    documents = Documents(text, numbers, filtered, empty, len(bad), beside, options.special)
    has_marks = bool(options.special or options.conversation)
    return replace(documents.rewritten(text, has_marks=has_marks), lines=lines), wanted


def _stored(reader: FileReader, block: Block, is_by_line: bool) -> tuple[FileRows, Lines | None]:
    if block.is_lost:
        return ParsedRows([Bad("lost")] * block.rows), None
    if not (is_by_line and isinstance(reader, TextFile)):
        return reader.read(block), None
    before = reader.text_between(block.start - REACH, block.start)
    stored, after = reader.read(block), reader.text_between(block.stop, block.stop + REACH)
    return stored, Lines(before, after, () if block.first_row else (0,))


def _without_columns(
    rows: FileRows, options: ReadOptions, wanted: Mask, filled: Mask
) -> dict[int, Bad]:
    """Some writers leave nulls out, so a few rows may lack the text's columns. Many may not."""
    most, empty = max(int(wanted.sum()) // 100, 3), np.flatnonzero(wanted & ~filled).tolist()
    if len(empty) <= most:
        return {}
    fields = [(*each.lists, each)[0] for each in options.text_fields]
    first, *_ = columns = [values_of(rows.column(each)) for each in fields]
    lacking = [row for row in empty if all(is_missing_column(own[row]) for own in columns)]
    if len(lacking) <= most:
        return {}
    reason = f"in this and {len(lacking) - 1:,} more rows, {first[lacking[0]].explain(fields[0])}"
    return dict.fromkeys(lacking, Bad(reason))


def _beside(
    reader: FileReader,
    block: Block,
    rows: FileRows,
    kept: Mask,
    values: Mapping[str, list[object]],
    options: ReadOptions,
) -> dict[str, Beside]:
    """A bad value here is never skipped, as the documents would then depend on who reads them."""
    bad: dict[int, Bad] = {}
    beside: dict[str, Beside] = {}
    for template in options.templates:
        filling = fill(parse_template(template), rows, kept, bad)
        check_block_size(int(filling.sizes[kept].sum()))
        beside[template] = filling.joined(kept)
    for name, column in values.items():
        beside[name] = list(map(as_value, compress(column, kept.tolist())))
        numbered = zip(np.flatnonzero(kept).tolist(), beside[name], strict=True)
        bad |= {row: value for row, value in numbered if isinstance(value, Bad)}
    if bad:
        raise CleanmixError(f"{reader.place(block.first_row + min(bad))}: {bad[min(bad)].reason}")
    return beside


def copy_without(path: Path, name: str, options: ReadOptions, dropped_rows: Ints, to: Path) -> None:
    """Rows that were filtered out or skipped were never scanned, so they are left out too."""
    if to.exists() and to.samefile(path):
        raise CleanmixError(f"The clean copy of {name} would replace it. Choose another folder.")
    if _has_no_bytes(path):
        return
    without = [dropped_rows]
    for block in cut(path, name, options) if options.where or options.skip_bad_rows else ():
        without.append(np.flatnonzero(~_read(path, name, block, options)[1]) + block.first_row)
    with open_file(path, name, options.fields, options) as reader, whole(to) as out:
        reader.copy(np.unique(np.concatenate(without)).astype(np.int64), out)
    if _has_no_bytes(to):  # A later run would refuse it.
        to.unlink()
