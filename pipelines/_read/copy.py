"""Copy a file without some of its rows, in the same format and with all its columns."""

import os
import secrets
from pathlib import Path

import numpy as np

from pipelines._buffers import Ints
from pipelines._errors import CleanmixError
from pipelines._read.blocks import Reading
from pipelines._read.cut import cut
from pipelines._read.documents import sort_rows
from pipelines._read.files import open_file


def copy_without(path: Path, name: str, reading: Reading, dropped_rows: Ints, to: Path) -> None:
    """Rows that were filtered out or skipped were never scanned, so they are left out too."""
    if to.exists() and to.samefile(path):
        raise CleanmixError(f"The clean copy of {name} would replace it. Choose another folder.")
    without = np.unique(np.concatenate([dropped_rows, *_unscanned(path, name, reading)]))
    to.parent.mkdir(parents=True, exist_ok=True)
    temporary = to.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with (
            open_file(path, name, reading.fields, lenient=reading.skip_bad_rows) as reader,
            temporary.open("wb") as out,
        ):
            reader.copy(without.astype(np.int64), out)
            out.flush()
            os.fsync(out.fileno())
        temporary.replace(to)
    finally:
        temporary.unlink(missing_ok=True)


def _unscanned(path: Path, name: str, reading: Reading) -> list[Ints]:
    if not reading.where and not reading.skip_bad_rows:
        return []
    rows = []
    for block in cut(path, name, reading):
        found = sort_rows(path, name, block, reading)
        rows.append(np.flatnonzero(~(found.kept | found.empty)) + block.first_row)
    return rows
