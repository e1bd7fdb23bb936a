"""A sweep's present runs with their results, from its folder alone."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from pipelines._sweeps.folder import load_sweep
from shards._kept import places_near
from shards._manifest import read_manifest, run_folders
from shards._results import RESULTS_FILES, SET_ASIDE, read_recorded


@dataclass(frozen=True)
class RunResults:
    name: str
    shares: dict[str, float]
    results: dict[str, float]  # empty if it has none. Of two with one name, the later counts


@dataclass(frozen=True)
class SweepResults:
    like: str
    centre: dict[str, float]  # each source's share in `like`
    largest: dict[str, float]  # each source's share within its max_epochs, at full scale
    runs: tuple[RunResults, ...]
    others: int  # runs of other builds of this sweep that have results


def read_sweep(folder: Path) -> SweepResults:
    sweep, store = load_sweep(folder), read_manifest(folder)
    validation = {each.source: each.tokens.checksum for each in store.validation}
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for recorded in map(read_recorded, _results_files(folder)):
        if recorded.sweep == sweep.name:
            # A source without a share can get other validation documents, in the same build.
            found[recorded.build_id] |= {
                name: value
                for name, value in recorded.results.items()
                if recorded.validation.get(name, validation.get(name)) == validation.get(name)
            }
    runs = tuple(
        RunResults(run.name, run.shares, found.pop(run.build_id, {}))
        for run in map(read_manifest, run_folders(folder))
    )
    return SweepResults(
        like=sweep.like,
        centre={each.name: each.share for each in sweep.sources},
        largest={each.name: each.largest_share for each in sweep.sources},
        runs=runs,
        others=len(found),
    )


def _results_files(folder: Path) -> list[Path]:
    """The oldest first. A file may also be in a kept build, under the same name."""
    out, *kept = places_near(folder)
    homes = [*(place / folder.resolve().name for place in kept), folder, out / SET_ASIDE]
    files = {path.name: path for home in homes for path in home.rglob(RESULTS_FILES)}
    return [files[name] for name in sorted(files)]
