"""Tell a file's format and compression from its name. Opens nothing."""

from dataclasses import dataclass
from typing import Literal

from pipelines._errors import CleanmixError

Layout = Literal["parquet", "arrow", "json", "csv", "tsv", "text"]

_LAYOUTS: dict[str, Layout] = {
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


@dataclass(frozen=True)
class Format:
    layout: Layout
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


def check_name(name: str) -> None:
    format_of(name)
