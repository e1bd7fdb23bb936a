"""A file's bytes, decompressed as they are read, in bounded memory.

A file must be whole frames and padding alone, and every byte before a cut must be delivered. The
libraries' file classes fall short of that: those of bz2 and xz can take a damaged second frame for
the end of the file, and isal's loses what it has decoded in the read that meets a cut. So one loop
drives the decompressor of each.
"""

import importlib
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO

from pipelines._units.formats.reader import UnreadableError

_STEP = 1 << 20
_INPUT = 1 << 16
_PADDED = ("gzip", "bz2", "xz")  # as their own programs allow


class CutShortError(UnreadableError):
    """The file ends too early. What came before the cut is sound."""


class Stream:
    def __init__(self, path: Path, compression: str | None) -> None:
        self._file = path.open("rb")
        self._compression = compression
        self._frame: Any = None
        self._input = b""
        self._position = 0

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
        """Free in a plain file. In a compressed one, going back means starting over."""
        if not self._compression:
            self._position = self._file.seek(position)
            return
        if position < self._position:
            self._position, self._frame, self._input = self._file.seek(0), None, b""
        while self._position < position and self._read_some(position - self._position):
            pass

    def close(self) -> None:
        self._file.close()

    def _read_some(self, size: int) -> bytes:
        data = self._decompress(min(size, _STEP)) if self._compression else self._file.read(size)
        self._position += len(data)
        return data

    def _decompress(self, size: int) -> bytes:
        while self._frame is not None or self._open_frame():
            needs_input = self._frame.needs_input
            given = (self._input or self._file.read(_INPUT)) if needs_input else b""
            self._input = b""
            try:
                data: bytes = self._frame.decompress(given, size)
            except MemoryError:
                raise
            except Exception as error:  # Each library has a type of its own.
                raise self._damaged(error) from None
            if self._frame.eof:
                self._input, self._frame = self._frame.unused_data or b"", None
            elif needs_input and not given and not data:
                raise self._cut_short()
            if data:
                return data
        return b""

    def _open_frame(self) -> bool:
        self._input = self._input or self._file.read(_INPUT)
        if not self._file.tell():
            raise self._cut_short()
        if self._file.tell() > len(self._input) and self._compression in _PADDED:
            self._pass_padding()
        if self._input:
            self._frame = _decompressor(str(self._compression))
        return bool(self._input)

    def _pass_padding(self) -> None:
        """Zeros may end a file. Between frames they are lost data, except in xz."""
        if self._input[:1] != b"\0":
            return
        while self._input and not (rest := self._input.lstrip(b"\0")):
            self._input = self._file.read(_INPUT)
        if self._input and self._compression != "xz":
            raise self._damaged("zero bytes stand between two frames")
        self._input = self._input and rest

    def _damaged(self, cause: object) -> UnreadableError:
        return UnreadableError(
            f"reading stops here, because the {self._compression} data is damaged ({cause}). "
            "Fetch the file again."
        )

    def _cut_short(self) -> CutShortError:
        return CutShortError(f"the {self._compression} stream is cut short. Fetch the file again.")


def _decompressor(compression: str) -> Any:
    library = _library(compression)
    if compression == "gzip":
        return library.igzip_lib.IgzipDecompressor(flag=library.igzip_lib.DECOMP_GZIP)
    if compression == "zstd":
        # Files packed with `zstd --long` need more than the default window.
        return library.ZstdDecompressor(options={library.DecompressionParameter.window_log_max: 31})
    if compression == "lz4":
        return library.LZ4FrameDecompressor()
    return library.BZ2Decompressor() if compression == "bz2" else library.LZMADecompressor()


def compressing(file: BinaryIO, compression: str | None) -> Any:
    """A writer whose bytes depend on the content alone, with a checksum where one is optional."""
    if not compression:
        return nullcontext(file)
    library = _library(compression)
    if compression == "gzip":
        return library.IGzipFile("", "wb", fileobj=file, mtime=0)
    if compression == "zstd":
        return library.open(file, "wb", options={library.CompressionParameter.checksum_flag: 1})
    return library.open(file, "wb")


def _library(compression: str) -> Any:
    zstd = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
    names = {"gzip": "isal.igzip", "zstd": zstd, "bz2": "bz2", "xz": "lzma", "lz4": "lz4.frame"}
    return importlib.import_module(names[compression])
