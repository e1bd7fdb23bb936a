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
from pipelines._read.blocks import Block, Reading
from pipelines._read.formats import format_of
from pipelines._read.reader import Reader, UnreadableError, changed
from pipelines._read.signs import HEAD_BYTES, check_head
from pipelines._read.templates import Field

_MOST_KEPT = 4

Stamp = tuple[int, ...]

_kept: dict[tuple[Path, Stamp, str, tuple[Field, ...]], Reader] = {}
_lock = threading.Lock()
# A forked child would share each file's position with its parent.
os.register_at_fork(after_in_child=_kept.clear)


@contextmanager
def open_file(
    path: Path, name: str, fields: Sequence[Field], *, lenient: bool = False, by_line: bool = False
) -> Iterator[Reader]:
    with (
        _watching(path, name, name),
        closing(_open(path, name, fields, lenient, by_line)) as reader,
    ):
        yield reader


@contextmanager
def resume_file(path: Path, name: str, reading: Reading, block: Block) -> Iterator[Reader]:
    place = f"{name}, rows {block.first_row} to {block.first_row + block.rows - 1}"
    with _watching(path, name, place) as stamp:
        key = (path, stamp, name, reading.fields)
        with _lock:
            reader = _kept.pop(key, None)
        reader = reader or _open(path, name, reading.fields, False, False)
        try:
            yield reader
        except BaseException:
            reader.close()
            raise
        with _lock:
            # An open file holds its disk space, also after it is deleted.
            for other in [each for each in _kept if _stamp(each[0]) != each[1]]:
                _kept.pop(other).close()
            if _kept.setdefault(key, reader) is not reader:
                reader.close()
            if len(_kept) > _MOST_KEPT:
                _kept.pop(next(iter(_kept))).close()


def _open(path: Path, name: str, fields: Sequence[Field], lenient: bool, by_line: bool) -> Reader:
    found = format_of(name)
    try:
        with path.open("rb") as file:
            check_head(name, file.read(HEAD_BYTES), found.compression or found.layout)
    except OSError as error:
        raise CleanmixError(f"{name} cannot be read: {error.strerror}.") from None
    if found.layout == "parquet":
        from pipelines._read.parquet import ParquetFile

        return ParquetFile(path, name, fields)
    if found.layout == "arrow":
        from pipelines._read.arrow import ArrowFile

        return ArrowFile(path, name, fields)
    from pipelines._read.textfile import TextFile

    return TextFile(path, name, found, fields, forgive_cut=lenient, by_line=by_line)


@contextmanager
def _watching(path: Path, name: str, place: str) -> Iterator[Stamp]:
    """Name the file in errors. If it changes meanwhile, that is the error to give."""
    stamp = _stamp(path)
    try:
        yield stamp
    except (UnreadableError, CleanmixError) as error:
        if _stamp(path) != stamp:
            raise changed(name) from None
        if isinstance(error, CleanmixError):
            raise
        raise CleanmixError(f"{place}: {error}") from None
    if _stamp(path) != stamp:
        raise changed(name)


def _stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError:
        return ()
    return (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
