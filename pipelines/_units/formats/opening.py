"""Open a file with the reader for its format, and keep a few open between blocks.

A compressed stream or a large row group can only be decoded from its start. A kept reader goes
on from where it stopped, so a worker that takes a file's blocks in order decodes it once.
"""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from pipelines._errors import CleanmixError
from pipelines._recipe.file_types import HEAD_BYTES, archive_in, check_head
from pipelines._recipe.stated import Stated
from pipelines._recipe.templates import Field, parse_records
from pipelines._storage.files import Stamp, stamp_of
from pipelines._units.formats.reader import Block, FileReader, Reading, UnreadableError, changed

_MOST_KEPT = 4


_kept: dict[tuple[Path, Stamp | None, str, tuple[Field, ...], Stated], FileReader] = {}
_lock = threading.Lock()
# A forked child would share each file's position with its parent.
os.register_at_fork(after_in_child=_kept.clear)


@contextmanager
def open_file(
    path: Path, name: str, fields: Sequence[Field], stated: Stated, *, lenient: bool = False
) -> Iterator[FileReader]:
    with _watching(path, name, name), closing(_open(path, name, fields, stated, lenient)) as reader:
        yield reader


@contextmanager
def resume_file(path: Path, name: str, reading: Reading, block: Block) -> Iterator[FileReader]:
    place = f"{name}, rows {block.first_row} to {block.first_row + block.rows - 1}"
    fields = tuple(each for each in reading.fields if str(each) not in block.from_folders)
    with _watching(path, name, place) as stamp:
        key = (path, stamp, name, fields, reading.stated)
        with _lock:
            reader = _kept.pop(key, None)
        reader = reader or _open(path, name, fields, reading.stated, reading.skip_bad_rows)
        try:
            yield reader
        except BaseException:
            reader.close()
            raise
        with _lock:
            # Close the files that were deleted or replaced, or their disk space stays in use.
            for other in [each for each in _kept if stamp_of(each[0]) != each[1]]:
                _kept.pop(other).close()
            if _kept.setdefault(key, reader) is not reader:
                reader.close()
            if len(_kept) > _MOST_KEPT:
                _kept.pop(next(iter(_kept))).close()


def _open(
    path: Path, name: str, fields: Sequence[Field], stated: Stated, lenient: bool
) -> FileReader:
    found = stated.format_of(name)
    has_columns = found.layout in ("parquet", "arrow")
    try:
        if found.compression or has_columns:
            with path.open("rb") as file:
                head = file.read(HEAD_BYTES)
            if archive := archive_in(head):
                raise CleanmixError(f"{name} {archive}")
            check_head(name, head, found, stated.advise_format, unpacked=False)
        if not has_columns:
            from pipelines._units.formats.text import TextFile

            return TextFile(path, name, fields, stated, lenient=lenient)
    except OSError as error:
        raise CleanmixError(f"{name} cannot be read: {error.strerror}.") from None
    from pipelines._units.formats.arrow import ArrowFile
    from pipelines._units.formats.column_records import ColumnFile, RecordsFile

    def open_for(own: Sequence[Field]) -> ColumnFile:
        if found.layout == "arrow":
            return ArrowFile(path, name, own)
        from pipelines._units.formats.parquet import ParquetFile

        return ParquetFile(path, name, own)

    if stated.records:
        return RecordsFile(open_for, parse_records(stated.records), fields)
    return open_for(fields)


@contextmanager
def _watching(path: Path, name: str, place: str) -> Iterator[Stamp | None]:
    """Name the file in errors. If it changed while it was read, report that instead."""
    stamp = stamp_of(path)
    try:
        yield stamp
    except (UnreadableError, CleanmixError) as error:
        if stamp_of(path) != stamp:
            raise changed(name) from None
        if isinstance(error, CleanmixError):
            raise
        raise CleanmixError(f"{place}: {error}") from None
    if stamp_of(path) != stamp:
        raise changed(name)
