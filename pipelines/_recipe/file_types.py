"""Tell a file's format from its name, and refuse a file whose first bytes say otherwise."""

import re
from collections.abc import Callable
from typing import NamedTuple

from pipelines._errors import CleanmixError

# Each layout and compression is called by one of its endings.
_LAYOUTS = {
    **dict.fromkeys(["parquet", "pq"], "parquet"),
    **dict.fromkeys(["arrow", "arrows", "feather", "ipc"], "arrow"),
    **dict.fromkeys(["jsonl", "json", "ndjson", "jsonlines", "jl"], "json"),
    **dict.fromkeys(["txt", "text", "md"], "text"),
    "csv": "csv",
    "tsv": "tsv",
}
_COMPRESSIONS = {"gzip": "gz", "zstd": "zst"} | {e: e for e in ("gz", "zst", "bz2", "xz", "lz4")}
BINARY_LAYOUTS = ("parquet", "arrow")
KNOWN = (
    "The formats are parquet and arrow; and jsonl, json, csv, tsv and txt, each also with .gz, "
    ".zst, .bz2, .xz or .lz4 after it. An archive must be unpacked first."
)

_MAGIC = {
    "gz": re.compile(rb"\x1f\x8b"),
    "zst": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
    "bz2": re.compile(rb"BZh\d(1AY&SY|\x17rE8)"),
    "xz": re.compile(rb"\xfd7zXZ\0"),
    "lz4": re.compile(rb"\x04\x22\x4d\x18"),
    "parquet": re.compile(rb"PAR1\x15"),
    "arrow": re.compile(rb"ARROW1\0|\xff\xff\xff\xff"),
}
_NOT_DATA = {
    "a Git LFS pointer, not the data. Run `git lfs pull` in its repository.": re.compile(
        rb"version https://git-lfs.github.com/spec/"
    ),
    "an archive or a spreadsheet. Unpack it, or export it as CSV.": re.compile(
        rb"(?s).{257}ustar[\0 ]|PK\x03\x04|7z\xbc\xaf|Rar!\x1a|07070[127][0-9A-Fa-f]{70}|!<arch>\n"
    ),
    "saved as UTF-16 or UTF-32, or is not text. Save it as UTF-8.": re.compile(
        rb"\xff\xfe|\xfe\xff|.?\0"
    ),
}


class Format(NamedTuple):
    layout: str
    compression: str | None


def find_format(name: str) -> Format | None:
    endings = name.rpartition("/")[2].lower().split(".")[1:]
    compression = _COMPRESSIONS[endings.pop()] if endings and endings[-1] in _COMPRESSIONS else None
    layout = _LAYOUTS.get(endings[-1]) if endings else None
    if layout is None or (compression and layout in BINARY_LAYOUTS):
        return None
    return Format(layout, compression)


def check_format(ending: str) -> None:
    if not find_format(f".{ending}") or "/" in ending:
        raise CleanmixError(f"{ending[:80]!r} is no known format. {KNOWN}")


def check_head(name: str, head: bytes, named: Format, advise: Callable[[str], str]) -> None:
    """Compare the start of a file, as it is stored, with its format."""
    if named.layout == "parquet" and head.startswith((b"PAR1", bytes(4))):
        return  # Only its footer and the columns in use need to be there.
    is_binary = named.layout in BINARY_LAYOUTS
    expected = named.layout if is_binary else named.compression
    if not (found := _magic(head)):
        check_text(name, head)
    if found != expected:
        ending = ".".join(filter(None, ["json" if is_binary else named.layout, found]))
        fault = f"is {found} data" if found else f"is not {expected}, as it starts {head[:15]!r}"
        advice = advise(found if found in BINARY_LAYOUTS else ending)
        raise CleanmixError(f"{name} {fault}. Unless it is damaged or cut short, {advice}")


def check_text(name: str, head: bytes) -> None:
    """Refuse what could pass for text, and so be trained on."""
    if found := _magic(head):
        raise CleanmixError(f"{name} holds {found} data inside its compression. Unpack it first.")
    for cause, start in _NOT_DATA.items():
        if start.match(head):
            raise CleanmixError(f"{name} is {cause}")


def _magic(head: bytes) -> str | None:
    return next((ending for ending, start in _MAGIC.items() if start.match(head)), None)
