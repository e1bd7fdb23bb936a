"""A file's bytes, decompressed as they are read."""

import bz2
import lzma
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import lz4.frame  # type: ignore[import-untyped]
from isal import igzip

from pipelines._read.formats.reader import UnreadableError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_LIBRARIES: dict[str, Any] = {"gz": igzip, "zst": zstd, "bz2": bz2, "xz": lzma, "lz4": lz4.frame}
_STEP = 1 << 20
_REMEMBERED = 1 << 14  # how many bytes a compressed file can go back without starting over


class CutShortError(UnreadableError):
    """The file ends too early. What came before the cut is sound."""


class Decompressed:
    def __init__(self, path: Path, compression: str | None) -> None:
        self._compression, self._position = compression, 0
        self._behind = self._ahead = b""
        # Files packed with `zstd --long` need more than the default window.
        wide = {"options": {zstd.DecompressionParameter.window_log_max: 31}}
        opener: Any = _LIBRARIES[compression].open if compression else open
        self._file = opener(path, "rb", **wide if compression == "zst" else {})
        if compression in ("bz2", "xz"):
            # These two would take a damaged frame for the end of the file, and say nothing.
            self._file._buffer.raw._trailing_error = ()

    def read(self, size: int) -> bytes:
        """Up to `size` bytes. A cut is raised only once the bytes before it have been returned."""
        pieces: list[bytes] = []
        try:
            while size > 0 and (piece := self._read_some(size)):
                pieces.append(piece)
                size -= len(piece)
        except CutShortError:
            if not pieces:
                raise
        return b"".join(pieces)

    def seek(self, position: int) -> None:
        """Free in a plain file. In a compressed one, going far back means starting over."""
        if 0 < (back := self._position - position) <= len(self._behind):
            self._behind, self._ahead = self._behind[:-back], self._behind[-back:] + self._ahead
            self._position = position
        elif back > 0 or not self._compression:
            self._position = self._file.seek(0 if self._compression else position)
            self._behind = self._ahead = b""
        while self._position < position and self._read_some(position - self._position):
            pass

    def close(self) -> None:
        self._file.close()

    def _read_some(self, size: int) -> bytes:
        # isal drops all of a read that meets a cut, so reads start small.
        step = 16 + self._position // 16 if self._compression == "gz" else size
        try:
            piece: bytes = self._ahead[:size] or self._file.read1(min(size, step, _STEP))
        except EOFError:
            raise CutShortError("the stream is cut short. Fetch the file again.") from None
        except Exception as error:  # Each library has a type of its own.
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            raise UnreadableError(f"the data is damaged ({error}). Fetch the file again.") from None
        self._position += len(piece)
        self._behind = (self._behind + piece[-_REMEMBERED:])[-_REMEMBERED:]
        self._ahead = self._ahead[len(piece) :]
        return piece


def compressing(file: BinaryIO, compression: str | None) -> Any:
    """A writer whose bytes depend on the content alone, with a checksum where one is optional."""
    if compression == "gz":
        return igzip.IGzipFile("", "wb", fileobj=file, mtime=0)  # type: ignore[no-untyped-call]
    if compression == "zst":
        return zstd.open(file, "wb", options={zstd.CompressionParameter.checksum_flag: 1})
    return _LIBRARIES[compression].open(file, "wb") if compression else nullcontext(file)
