"""Put a report's files in place, read them back as one set, and tidy up after a killed report.

`report.json` is written last and has the others' checksums. So what it says of evidence is true of
every file that `read_report` returns, after a crash too.
"""

import json
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import msgspec
import xxhash

from decontam._report.findings import DUPLICATES_FILE
from decontam._report.schema import REPORT_FORMAT, StoredReport, other_files
from pipelines._findings.stored import read_named, reading, with_checksum
from pipelines._runtime.locks import holding
from shards._disk import write_whole

REPORT_FILE = "report.json"
_UNFINISHED = ".*.tmp"


def save_report(summary: dict[str, Any], files: Mapping[str, bytes], folder: Path) -> None:
    checksums = {name: xxhash.xxh3_128_hexdigest(content) for name, content in files.items()}
    # ASCII, so that no name can act on a terminal that prints the file.
    text = json.dumps(with_checksum(summary | {"checksums": checksums}))
    with _lock(folder):
        # The duplicates may be an earlier report's.
        for path in (folder / REPORT_FILE, folder / DUPLICATES_FILE, *folder.glob(_UNFINISHED)):
            path.unlink(missing_ok=True)
        for name, content in files.items():
            write_whole(folder / name, content)
        write_whole(folder / REPORT_FILE, msgspec.json.format(text.encode(), indent=1) + b"\n")


def read_report(folder: Path) -> tuple[StoredReport, dict[str, bytes]]:
    """What `report.json` says, and all the files by name."""
    path, remedy = folder / REPORT_FILE, "Run `decontam report`."
    with reading(path, REPORT_FORMAT, remedy) as content:
        report, files = msgspec.json.decode(content, type=StoredReport), {REPORT_FILE: content}
        for name in other_files(has_duplicates=DUPLICATES_FILE in report.checksums):
            files[name] = read_named(folder / name, report.checksums.get(name), path, remedy)
    return report, files


def delete_unfinished_report(out: Path) -> None:
    """Delete what a killed report left half written, which may quote the benchmarks."""
    folder = out / "report"
    if any(folder.glob(_UNFINISHED)):
        with _lock(folder):
            for path in folder.glob(_UNFINISHED):
                path.unlink()


def _lock(folder: Path) -> AbstractContextManager[None]:
    """Not the output folder's lock, which a run may hold for hours."""
    return holding(folder.with_name(f".{folder.name}.lock"))
