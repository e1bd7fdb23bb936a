"""Open a file with the reader for its format, and keep a few open between blocks.

A compressed stream or a large row group can only be decoded from its start. A kept reader goes
on from where it stopped, so a worker that takes a file's blocks in order decodes it once.
"""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from pipelines._errors import CleanmixError
from pipelines._read.formats.arrow import ArrowFile
from pipelines._read.formats.column_records import RecordsFile
from pipelines._read.formats.parquet import ParquetFile
from pipelines._read.formats.reader import Block, FileReader, UnreadableError
from pipelines._read.formats.text import TextFile
from pipelines._recipe.file_types import BINARY_LAYOUTS, check_head
from pipelines._recipe.read_options import ReadOptions
from pipelines._recipe.templates import Field, parse_records
from pipelines._storage.files import File, OnDisk, Stamp, stamp_of

_MOST_KEPT = 4

_kept: dict[tuple[OnDisk, Stamp | None, str, str], FileReader] = {}
_lock = threading.Lock()
# A forked child would share each file's position with its parent.
os.register_at_fork(after_in_child=_kept.clear)


@contextmanager
def open_file(
    path: OnDisk, name: str, fields: Sequence[Field], options: ReadOptions
) -> Iterator[FileReader]:
    with _naming(name), closing(_open(path, name, fields, options)) as reader:
        yield reader


@contextmanager
def resume_file(
    path: OnDisk, name: str, options: ReadOptions, block: Block
) -> Iterator[FileReader]:
    key = path, stamp_of(path), name, repr(options)
    place = f"{name}, rows {block.first_row} to {block.first_row + block.rows - 1}"
    with _lock:
        reader = _kept.pop(key, None)
    with _naming(place), ExitStack() as on_error:
        reader = reader or _open(path, name, options.fields, options)
        on_error.callback(reader.close)
        yield reader
        on_error.pop_all()
    with _lock:
        if _kept.setdefault(key, reader) is not reader:
            reader.close()
        # A file that was deleted or replaced is closed too, or its disk space would stay in use.
        for each in list(_kept):
            if len(_kept) > _MOST_KEPT or (each != key and stamp_of(each[0]) != each[1]):
                _kept.pop(each).close()


def _open(path: OnDisk, name: str, fields: Sequence[Field], options: ReadOptions) -> FileReader:
    if isinstance(path, File):
        return ParquetFile(path, name, fields)
    found = options.format_of(name)
    try:
        with path.open("rb", buffering=0) as file:
            check_head(name, file.read(512), found, options.advise_format)
    except OSError as error:
        raise CleanmixError(f"{name} cannot be read: {error.strerror}.") from None
    if found.layout not in BINARY_LAYOUTS:
        return TextFile(path, name, fields, options)
    open_for = partial(ArrowFile if found.layout == "arrow" else ParquetFile, path, name)
    if options.records:
        return RecordsFile(open_for, parse_records(options.records), fields)
    return open_for(fields)


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except UnreadableError as error:
        raise CleanmixError(f"{place}: {error}") from None
