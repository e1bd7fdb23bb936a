"""Put a report's files in place, and sweep up after one that was killed.

Heavy imports wait inside the functions, because a run with nothing to do calls `sweep_report`.
"""

from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock

from shards._for_pipelines import write_whole

_UNFINISHED = ".*.tmp"


def save_report(files: Mapping[str, bytes], folder: Path) -> None:
    """The last file vouches for the others, so it is absent while they are being replaced."""
    with _lock(folder):
        _delete_unfinished(folder)
        (folder / [*files][-1]).unlink(missing_ok=True)
        for name, content in files.items():
            write_whole(folder / name, content)


def sweep_report(out: Path) -> None:
    """Delete what a killed report left half written, which may quote the benchmarks."""
    folder = out / "report"
    if any(folder.glob(_UNFINISHED)):
        with _lock(folder):
            _delete_unfinished(folder)


def _lock(folder: Path) -> FileLock:
    """Not the output folder's lock, which a run may hold for hours."""
    return FileLock(folder.with_name(f".{folder.name}.lock"))


def _delete_unfinished(folder: Path) -> None:
    for path in folder.glob(_UNFINISHED):
        path.unlink()
