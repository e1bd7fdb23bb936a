"""Recount each batch's rows from the shards, and hold them against the shares, in integers.

Reads two bytes a row. Never asks the schedule, so it also checks the schedule.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from shards._manifest import Manifest
from shards._open import OpenMix
from shards._schedule import arrange
from shards._targets import Targets

_BLOCK_CELLS = 2**18


def share_breaches(chain: Sequence[OpenMix]) -> Iterator[str]:
    first, cursors = 0, Counter[str]()
    for mix in chain:
        manifest = mix.manifest
        if any(labels.max() >= len(manifest.sources) for labels in mix.sources):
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


def rows_in(shards: Sequence[NDArray[np.uint16]], sources: int) -> NDArray[np.int64]:
    totals = np.zeros(sources, np.int64)
    for labels in shards:
        totals += np.bincount(labels.ravel(), minlength=sources)[:sources]
    return totals


def _recount(mix: OpenMix, first: int) -> Iterator[str]:
    manifest, sources = mix.manifest, mix.manifest.sources
    shares, before = (
        [Fraction(getattr(s, key)) for s in sources] for key in ("share", "ramp_from")
    )
    targets = Targets.of(shares, manifest.rows, before, manifest.ramp_steps)
    most = max(1, _BLOCK_CELLS // max(len(sources), manifest.rows))
    step, totals = 0, np.zeros((1, len(sources)), np.int64)
    for labels in (
        each[at : at + most] for each in mix.sources for at in range(0, len(each), most)
    ):
        cells = labels + len(sources) * np.arange(len(labels))[:, None]
        counts = np.bincount(cells.ravel(), minlength=len(labels) * len(sources))
        counts = counts.reshape(len(labels), -1)
        totals = totals[-1] + counts.cumsum(axis=0)
        owed = targets.table(step, step + len(labels))
        for got, wanted, span in ((counts, np.diff(owed, axis=0), "in"), (totals, owed[1:], "by")):
            low, high = wanted // targets.unit, -(-wanted // targets.unit)
            for at, source in np.argwhere((got < low) | (got > high))[:1].tolist():
                yield (
                    f"{_place(manifest, first + step + at, span)}, {sources[source].name} has "
                    f"{got[at, source]:,} rows; its share is "
                    f"{int(wanted[at, source]) / targets.unit:,.2f}."
                )
        for at in np.flatnonzero((arrange(counts) != labels).any(axis=1))[:1].tolist():
            place = _place(manifest, first + step + at, "in")
            yield f"{place}, the rows are not in the order that gives each rank its share."
        step += len(labels)
    for source, rows in zip(sources, totals[-1].tolist(), strict=True):
        if rows != source.rows:
            yield f"{manifest.name} has {rows:,} rows of {source.name}, not {source.rows:,}."


def _place(manifest: Manifest, step: int, span: str) -> str:
    return f"{span.capitalize()} step {step:,} ({manifest.name})"
