"""Tell a file's format from its name, and notice when its first bytes say otherwise."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from pipelines._errors import CleanmixError

FileLayout = Literal["parquet", "arrow", "json", "csv", "tsv", "text"]

_LAYOUTS: dict[str, FileLayout] = {
    "parquet": "parquet",
    "pq": "parquet",
    "arrow": "arrow",
    "arrows": "arrow",
    "feather": "arrow",
    "ipc": "arrow",
    "jsonl": "json",
    "json": "json",
    "ndjson": "json",
    "jsonlines": "json",
    "jl": "json",
    "csv": "csv",
    "tsv": "tsv",
    "txt": "text",
    "text": "text",
    "md": "text",
}
_USUAL_ENDINGS = {layout: ending for ending, layout in reversed(_LAYOUTS.items())}
_COMPRESSIONS = {
    "gz": "gzip",
    "gzip": "gzip",
    "zst": "zstd",
    "zstd": "zstd",
    "bz2": "bz2",
    "xz": "xz",
    "lz4": "lz4",
}


_KNOWN = (
    "The formats are parquet and arrow; and jsonl, json, csv, tsv and txt, each also with .gz, "
    ".zst, .bz2, .xz or .lz4 after it."
)

# Gives the end of a sentence that tells how to state this format.
Advise = Callable[[str], str]

HEAD_BYTES = 512  # a tar header
_TELLING_BYTES = 64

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
# Text, in a length that the header of no compression has without a control character.
_PLAIN = re.compile(rb"(?!BZh)[^\x00-\x08\x0e-\x1f]{12}")
_ARCHIVES = {
    "a 7z": re.compile(rb"7z\xbc\xaf\x27\x1c"),
    "a RAR": re.compile(rb"Rar!\x1a\x07"),
    "a cpio": re.compile(rb"07070[127][0-9A-Fa-f]{70}[^\0]*\0|\xc7\x71"),
    "an ar": re.compile(rb"!<arch>\n"),
}
_ARCHIVE_ENDINGS = {"tar", "tgz", "tbz2", "txz", "tzst", "zip", "7z", "rar", "cpio"}
_UNPACK = "Unpack it, and name the files that it holds."


@dataclass(frozen=True)
class Format:
    layout: FileLayout
    compression: str | None


def find_format(name: str) -> Format | None:
    return _format_of(name.rpartition("/")[2].partition(".")[2])


@functools.lru_cache(maxsize=64)
def _format_of(ending: str) -> Format | None:
    endings = ending.lower().split(".")
    compression = _COMPRESSIONS[endings.pop()] if endings and endings[-1] in _COMPRESSIONS else None
    layout = _LAYOUTS.get(endings[-1]) if endings else None
    if layout is None or (compression and layout in ("parquet", "arrow")):
        return None
    return Format(layout, compression)


def check_format(ending: str) -> str:
    if not find_format(f".{ending}") or "/" in ending:
        raise CleanmixError(f"{ending[:80]!r} is no known format. {_KNOWN}")
    return ending


def unknown_format(name: str, advise: Advise) -> str:
    endings = name.rpartition("/")[2].lower().split(".")[1:]
    if not _ARCHIVE_ENDINGS.isdisjoint(endings[-2:]):
        return f"{name} is an archive. {_UNPACK} Or narrow the glob so that it leaves this one out."
    packed = endings.pop() if endings and endings[-1] in _COMPRESSIONS else None
    # pandas' manual names a Parquet file so, when only its pages are compressed.
    inner = endings[-1] if endings and endings[-1] in _LAYOUTS else None
    likely = inner or (f"jsonl.{packed}" if packed else "jsonl")
    return (
        f"{name}: the name gives no known format. If it is no data, narrow the glob so that it "
        f"leaves this one out. Else say what it is: {advise(likely)} {_KNOWN}"
    )


def archive_in(head: bytes) -> str | None:
    """What is wrong with the file, if it is an archive. Some would pass for text."""
    kind = next((kind for kind, start in _ARCHIVES.items() if start.match(head)), None)
    if not kind and _is_tar(head):
        kind = "a tar"
    return kind and f"is {kind} archive, whose headers would be read as text. {_UNPACK}"


def _is_tar(head: bytes) -> bool:
    if b"\0" not in head[:HEAD_BYTES]:
        return False
    import tarfile

    try:
        tarfile.TarInfo.frombuf(head[:HEAD_BYTES], "utf-8", "replace")
    except tarfile.HeaderError:
        return False
    return True


def check_head(name: str, head: bytes, found: Format, advise: Advise, *, unpacked: bool) -> None:
    """`head` is the start of the file, or if `unpacked` of what its compression holds."""
    if reason := _contradiction(head[:_TELLING_BYTES], found, advise, unpacked):
        raise CleanmixError(f"{name} {reason}")


def _contradiction(head: bytes, found: Format, advise: Advise, unpacked: bool) -> str | None:
    expected = found.layout if unpacked else found.compression or found.layout
    usual = _USUAL_ENDINGS[found.layout]
    if head.startswith(_LFS):
        return "is a Git LFS pointer, not the data. Run `git lfs pull` in its repository."
    for kind, (starts, called, ending) in _KINDS.items():
        if kind == expected or not head.startswith(starts):
            continue
        if unpacked:
            return f"is {called} inside its {found.compression} compression. Unpack it first."
        if kind not in _LAYOUTS and found.layout in _KINDS:
            return f"is {called} as a whole, which {_KINDS[usual][1]} cannot be. Unpack it first."
        return f"is {called}. To say so, {advise(kind if kind in _LAYOUTS else usual + ending)}"
    if head.startswith(b"PK\x03\x04"):
        return "is a zip archive or a spreadsheet. Unpack it, or export it as CSV."
    if head.startswith(_WIDE) or (expected not in _KINDS and b"\x00" in head[:2]):
        return "is saved as UTF-16 or UTF-32, or is not text. Save it as UTF-8."
    if expected != "text" and head.lstrip().lower().startswith(_PAGES):
        return "is a web page, not the data. Download it again, from its raw address."
    if expected in _KINDS and head.lstrip(b"\xef\xbb\xbf \r\n").startswith((b"{", b"[")):
        called = _KINDS[expected][1]
        return f"looks like plain JSON, and is not {called}. To say so, {advise('jsonl')}"
    if found.compression == expected and _PLAIN.match(head):
        return f"is not compressed. To say so, {advise(usual)}"
    return None
