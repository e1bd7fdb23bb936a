"""Open the findings behind a report, put its files in place, and sweep up after a killed one."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from decontam import DecontamError
from decontam._for_pipelines import (
    DUPLICATES_FILE,
    FINDINGS_FILE,
    Findings,
    findings_checksum,
    load_findings,
)
from pipelines._runtime.locks import holding
from shards._for_pipelines import MANIFEST_FILE, read_manifest, write_whole

_UNFINISHED = ".*.tmp"


def open_findings(folder: Path, max_hits: int | None = None) -> Findings:
    """A mix's findings must be those that its manifest names. A scan has no manifest."""
    findings = load_findings(folder, max_hits)
    if (folder / MANIFEST_FILE).exists():
        named = {each.name: each.checksum for each in read_manifest(folder).files}
        if named.get(FINDINGS_FILE) != findings_checksum(folder):
            raise DecontamError(
                f"{folder / FINDINGS_FILE} is not the file that {folder / MANIFEST_FILE} names. "
                "Run `datatrove run` again."
            )
    return findings


def save_report(files: Mapping[str, bytes], folder: Path) -> None:
    """The last file vouches for the others, so it is absent while they are being replaced."""
    with _lock(folder):
        _delete_unfinished(folder)
        for name in ([*files][-1], DUPLICATES_FILE):  # the second may be an earlier report's
            (folder / name).unlink(missing_ok=True)
        for name, content in files.items():
            write_whole(folder / name, content)


def sweep_report(out: Path) -> None:
    """Delete what a killed report left half written, which may quote the benchmarks."""
    folder = out / "report"
    if any(folder.glob(_UNFINISHED)):
        with _lock(folder):
            _delete_unfinished(folder)


def _lock(folder: Path) -> AbstractContextManager[None]:
    """Not the output folder's lock, which a run may hold for hours."""
    return holding(folder.with_name(f".{folder.name}.lock"))


def _delete_unfinished(folder: Path) -> None:
    for path in folder.glob(_UNFINISHED):
        path.unlink()
