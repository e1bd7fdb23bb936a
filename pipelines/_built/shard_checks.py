"""The checks that decode nothing: each file's checksum, and each batch's shares.

The shares are counted again in integers from two bytes a row, without asking the schedule, so that
is checked too.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from decontam._report.text import counted
from pipelines._runtime.tasks import Workers, run_tasks
from shards._manifest import Manifest, Stored, fault_of, read_manifest
from shards._open import OpenMix, open_run
from shards._schedule import Targets, arrange

_BLOCK_CELLS = 2**18


@dataclass(frozen=True)
class HashTask:
    folder: Path
    file: Stored

    @property
    def label(self) -> str:
        return str(self.folder / self.file.name)

    def run(self) -> str | None:
        return fault_of(self.folder, self.file)


def file_breaches(chain: Sequence[tuple[Path, Manifest]], workers: Workers) -> list[str]:
    tasks = [HashTask(folder.absolute(), file) for folder, each in chain for file in each.stored]
    found = run_tasks(workers, tasks, "Checking files", lambda task: task.file.size, "bytes")
    return list(filter(None, found))


def rows_in(shards: Sequence[NDArray[np.uint16]], sources: int) -> NDArray[np.int64]:
    totals = np.zeros(sources, np.int64)
    for labels in shards:
        totals += np.bincount(labels.ravel(), minlength=sources)[:sources]
    return totals


def has_unlisted_source(mix: OpenMix) -> bool:
    return any(labels.max() >= len(mix.manifest.sources) for labels in mix.sources)


def share_breaches(chain: Sequence[OpenMix]) -> Iterator[str]:
    first, cursors = 0, Counter[str]()
    for mix in chain:
        manifest = mix.manifest
        if has_unlisted_source(mix):
            yield f"{manifest.name} has rows of a source that its manifest does not list."
            return
        yield from _recount(mix, first)
        served = rows_in(mix.served().sources, len(manifest.sources))
        for source, rows in zip(manifest.sources, served.tolist(), strict=True):
            if source.cursor != cursors[source.name]:
                yield (
                    f"{manifest.name} starts {source.name} at token {source.cursor:,}, but the "
                    f"mixes before it stop at {cursors[source.name]:,}."
                )
            cursors[source.name] += rows * manifest.seq_len
        first += mix.steps


def run_breaches(chain: Sequence[OpenMix], runs: Sequence[Path]) -> Iterator[str]:
    *before, store = chain
    for folder in () if has_unlisted_source(store) else runs:
        run = open_run(folder, read_manifest(folder), store)
        yield from _recount(run, sum(each.steps for each in before))


def _recount(mix: OpenMix, first: int) -> Iterator[str]:
    manifest, sources = mix.manifest, mix.manifest.sources
    shares = [Fraction(each.share) for each in sources]
    before = [Fraction(each.ramp_from) for each in sources]
    targets = Targets.of(shares, manifest.rows, before, manifest.ramp_steps)
    most = max(1, _BLOCK_CELLS // max(len(sources), manifest.rows))
    step, totals = 0, np.zeros((1, len(sources)), np.int64)
    blocks = (each[at : at + most] for each in mix.sources for at in range(0, len(each), most))
    for labels in blocks:
        cells = labels + len(sources) * np.arange(len(labels))[:, None]
        counts = np.bincount(cells.ravel(), minlength=len(labels) * len(sources))
        counts = counts.reshape(len(labels), -1)
        totals = totals[-1] + counts.cumsum(axis=0)
        owed = targets.table(step, step + len(labels))
        for got, wanted, span in ((counts, np.diff(owed, axis=0), "In"), (totals, owed[1:], "By")):
            low, high = wanted // targets.unit, -(-wanted // targets.unit)
            for at, source in np.argwhere((got < low) | (got > high))[:1].tolist():
                yield (
                    f"{span} step {first + step + at:,} ({manifest.name}), {sources[source].name} "
                    f"has {counted(got[at, source], 'row')}; its share is "
                    f"{int(wanted[at, source]) / targets.unit:,.2f}."
                )
        for at in np.flatnonzero((arrange(counts) != labels).any(axis=1))[:1].tolist():
            place = f"In step {first + step + at:,} ({manifest.name})"
            yield f"{place}, the rows are not in the order that gives each rank its share."
        step += len(labels)
    for source, rows in zip(sources, totals[-1].tolist(), strict=True):
        if rows != source.rows:
            has = counted(rows, "row")
            yield f"{manifest.name} has {has} of {source.name}, not {source.rows:,}."
