"""Open a file with the reader for its format, and keep a few open between blocks.

A compressed stream or a large row group can only be decoded from its start. A kept reader goes
on from where it stopped, so a worker that takes a file's blocks in order decodes it once.

Say what a file really is when its first bytes contradict its name.
"""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from pipelines._errors import CleanmixError
from pipelines._recipe.file_types import format_of
from pipelines._recipe.templates import Field
from pipelines._storage.files import Stamp, stamp_of
from pipelines._units.formats.reader import Block, Reader, Reading, UnreadableError, changed

HEAD_BYTES = 64

_LFS = b"version https://git-lfs.github.com/spec/"
_WIDE = (b"\xff\xfe", b"\xfe\xff", b"\x00\x00\xfe\xff")
_PAGES = (b"<!doctype html", b"<html")
# For each kind of file: how it starts, what it is called, and how its name should end.
_KINDS = {
    "gzip": ((b"\x1f\x8b",), "compressed with gzip", ".gz"),
    "zstd": ((b"\x28\xb5\x2f\xfd",), "compressed with zstd", ".zst"),
    "bz2": (tuple(b"BZh%d1AY&SY" % n for n in range(1, 10)), "compressed with bzip2", ".bz2"),
    "xz": ((b"\xfd7zXZ\x00",), "compressed with xz", ".xz"),
    "lz4": ((b"\x04\x22\x4d\x18",), "compressed with LZ4", ".lz4"),
    "parquet": ((b"PAR1\x15",), "a Parquet file", ".parquet"),
    "arrow": ((b"ARROW1\x00", b"\xff\xff\xff\xff"), "an Arrow file", ".arrow"),
}


def check_head(name: str, head: bytes, expected: str) -> None:
    """`expected` is the compression or the layout that the name promises."""
    if reason := _contradiction(head, expected):
        raise CleanmixError(f"{name} {reason}")


def _contradiction(head: bytes, expected: str) -> str | None:
    if head.startswith(_LFS):
        return "is a Git LFS pointer, not the data. Run `git lfs pull` in its repository."
    for kind, (starts, called, ending) in _KINDS.items():
        if kind != expected and head.startswith(starts):
            return f"is {called}, which its name does not say. Make the name end in {ending}."
    if head.startswith(b"PK\x03\x04"):
        return "is a zip archive or a spreadsheet. Unpack it, or export it as CSV."
    if head.startswith(_WIDE) or (expected not in _KINDS and b"\x00" in head[:2]):
        return "is saved as UTF-16 or UTF-32, or is not text. Save it as UTF-8."
    if expected != "text" and head.lstrip().lower().startswith(_PAGES):
        return "is a web page, not the data. Download it again, from its raw address."
    if expected in _KINDS and head.lstrip(b"\xef\xbb\xbf \r\n").startswith((b"{", b"[")):
        return f"looks like plain JSON, and is not {_KINDS[expected][1]}. Rename it to .jsonl."
    return None


_MOST_KEPT = 4


_kept: dict[tuple[Path, Stamp | None, str, tuple[Field, ...]], Reader] = {}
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
            for other in [each for each in _kept if stamp_of(each[0]) != each[1]]:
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
        from pipelines._units.formats.parquet import ParquetFile

        return ParquetFile(path, name, fields)
    if found.layout == "arrow":
        from pipelines._units.formats.arrow import ArrowFile

        return ArrowFile(path, name, fields)
    from pipelines._units.formats.text import TextFile

    return TextFile(path, name, found, fields, forgive_cut=lenient, by_line=by_line)


@contextmanager
def _watching(path: Path, name: str, place: str) -> Iterator[Stamp | None]:
    """Name the file in errors. If it changes meanwhile, that is the error to give."""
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
