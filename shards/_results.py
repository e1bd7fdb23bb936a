"""The results that trainers record for a sweep's runs. They cost GPU time, so none is ever deleted.

Each `Feed.record` writes a new file into its run's folder. One whose run is no longer there is
moved to OUT/.results, and comes back with the run.
"""

import math
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from shards._disk import write_whole
from shards._errors import ShardError, refuse_newer
from shards._kept import places_near
from shards._manifest import Manifest, find_build

RESULTS_FILES = "results-*.json"
SET_ASIDE = ".results"
_FORMAT = 1


@dataclass(frozen=True)
class Recorded:
    format: int
    sweep: str
    run: str
    build_id: str
    shares: dict[str, float]
    validation: dict[str, str]  # a checksum of each source's documents, which its loss depends on
    results: dict[str, float]


def record(folder: Path, sweep: str, run: Manifest, results: Mapping[str, Any]) -> None:
    """`folder` is where the run was opened. It may have been replaced since."""
    if not isinstance(results, Mapping) or not results:
        raise ShardError(f'Give results such as {{"web": 3.41}}, and not {results!r:.200}.')
    if wrong := [name for name, value in results.items() if not _is_result(name, value)]:
        raise ShardError(
            f"{wrong[0]!r} cannot be recorded: a result is a name with a finite number. "
            f"Nothing was stored of {dict(results)}."
        )
    numbers = {name: float(value) for name, value in results.items()}
    validation = {each.source: each.tokens.checksum for each in run.validation}
    recorded = Recorded(_FORMAT, sweep, run.name, run.build_id, run.shares, validation, numbers)
    home = find_build(folder, run.build_id) or places_near(folder.resolve().parent)[0] / SET_ASIDE
    # Sorted by name, the files are in the order of their writing.
    path = home / RESULTS_FILES.replace("*", f"{time.time_ns()}-{os.urandom(4).hex()}")
    try:
        write_whole(path, msgspec.json.format(msgspec.json.encode(recorded)) + b"\n")
    except OSError as error:
        raise ShardError(
            f"{home} cannot be written to: {error.strerror}. Nothing was stored of {numbers}."
        ) from None


def read_recorded(path: Path) -> Recorded:
    try:
        content = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
        recorded = msgspec.json.decode(content, type=Recorded)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ShardError(f"{path} is damaged: {error}. Mend it, or move it away.") from None
    refuse_newer(path, recorded.format, _FORMAT)
    return recorded


def move_results(path: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    path.replace(folder / path.name)
    path.unlink(missing_ok=True)  # renaming does nothing where both are links to one file


def _is_result(name: object, value: Any) -> bool:
    """The value may also be a scalar of NumPy or PyTorch."""
    try:
        is_number = not isinstance(value, bool) and math.isfinite(value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return False
    return is_number and isinstance(name, str) and name != ""
