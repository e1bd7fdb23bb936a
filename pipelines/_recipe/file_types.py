"""Tell a file's format from its name, and notice when its first bytes say otherwise."""

from dataclasses import dataclass
from typing import Literal

from pipelines._errors import CleanmixError
from pipelines._runtime.keys import keyed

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
_COMPRESSIONS = {
    "gz": "gzip",
    "gzip": "gzip",
    "zst": "zstd",
    "zstd": "zstd",
    "bz2": "bz2",
    "xz": "xz",
    "lz4": "lz4",
}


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


@keyed("layout compression")
@dataclass(frozen=True)
class Format:
    layout: FileLayout
    compression: str | None


def find_format(name: str) -> Format | None:
    endings = name.rpartition("/")[2].lower().split(".")[1:]
    compression = _COMPRESSIONS[endings.pop()] if endings and endings[-1] in _COMPRESSIONS else None
    layout = _LAYOUTS.get(endings[-1]) if endings else None
    if layout is None or (compression and layout in ("parquet", "arrow")):
        return None
    return Format(layout, compression)


def format_of(name: str) -> Format:
    if found := find_format(name):
        return found
    raise CleanmixError(
        f"{name}: the name gives no known format. Use .parquet or .arrow; or .jsonl, .json, .csv, "
        ".tsv or .txt, each also with .gz, .zst, .bz2, .xz or .lz4 after it. "
        "Rename the file, or narrow the glob so that it leaves this one out."
    )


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
