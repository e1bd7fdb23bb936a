"""What a chain trains on, from its own folders: no recipe, cache or source is needed.

Where a mix branches off, only the steps before the branch count.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import numpy as np

from decontam._report.findings import SourceFindings
from pipelines._errors import CleanmixError
from pipelines._mix.details import SourceSummary, details_of, frozen_before
from shards._manifest import Manifest, served_steps
from shards._open import map_stored
from shards._rows import SOURCE_DTYPE

Chain = Sequence[tuple[Path, Manifest]]


@dataclass(frozen=True)
class Phase:
    """One mix of a chain. `ramp_steps` is more than `steps` if the next branches off the ramp."""

    name: str
    build_id: str
    first_step: int
    steps: int
    rows: int
    seq_len: int
    ramp_steps: int
    # All three by source.
    shares: dict[str, float]
    ramp_from: dict[str, float]
    tokens: dict[str, int]

    def share_after(self, steps: int, source: str) -> float:
        gone = min(steps / self.ramp_steps, 1) if self.ramp_steps else 1
        return (1 - gone) * self.ramp_from.get(source, 0) + gone * self.shares.get(source, 0)


@dataclass(frozen=True)
class SourceUse:
    """One source, over the whole chain. Documents are counted in what was read of it."""

    name: str
    parts: tuple[str, ...]  # none for a generator
    license: str | None
    tokens: int
    epochs: float | None  # None for a generator
    complete: bool  # whether the whole source was read; if not, `epochs` is an estimate
    rows: int
    dropped: int
    held_out: int
    removed: dict[str, int]  # for any other reason, by its name
    kept: int
    extra_pieces: int = 0  # the documents that `split` added to the rows


def by_recipe(chain: Chain) -> list[Chain]:
    """The chain in runs of mixes that one recipe made. A later run went on after a change."""
    frozen = {frozen_before(mix) for _, mix in chain}
    ends = [number for number, (_, mix) in enumerate(chain, 1) if mix.name in frozen]
    return [chain[first:stop] for first, stop in pairwise([0, *ends, len(chain)])]


def phases_of(chain: Chain) -> tuple[Phase, ...]:
    phases, first_step = [], 0
    for (folder, mix), steps in zip(chain, served_steps(list(chain)), strict=True):
        rows = zip(mix.sources, _rows_served(folder, mix, steps), strict=True)
        phases.append(
            Phase(
                name=mix.name,
                build_id=mix.build_id,
                first_step=first_step,
                steps=steps,
                rows=mix.rows,
                seq_len=mix.seq_len,
                ramp_steps=mix.ramp_steps,
                shares={each.name: float(Fraction(each.share)) for each in mix.sources},
                ramp_from={each.name: float(Fraction(each.ramp_from)) for each in mix.sources},
                tokens={each.name: count * mix.seq_len for each, count in rows},
            )
        )
        first_step += steps
    return tuple(phases)


def sources_of(
    chain: Chain, phases: Sequence[Phase], found: Mapping[str, SourceFindings]
) -> tuple[SourceUse, ...]:
    """Those that have a share in some mix, the largest first. `found` has the last word on each."""
    tokens = Counter[str]()
    for phase in phases:
        tokens.update(phase.tokens)
    latest = {each.name: each for _, mix in chain for each in details_of(mix).summary}
    if lacking := sorted(tokens.keys() - (latest.keys() & found.keys())):
        raise CleanmixError(
            f"{chain[-1][0]} has no counts for the source {lacking[0]}. Run `datatrove run` again."
        )
    return tuple(
        _use(latest[name], found[name], tokens[name])
        for name in sorted(tokens, key=lambda name: (-tokens[name], name))
    )


def _rows_served(folder: Path, mix: Manifest, steps: int) -> list[int]:
    if steps == mix.steps:
        return [each.rows for each in mix.sources]
    counts, left = np.zeros(len(mix.sources), np.int64), steps * mix.rows
    for shard in mix.shards:
        sources = map_stored(folder, shard.sources, SOURCE_DTYPE)[:left]
        counts += np.bincount(sources, minlength=len(counts))
        left -= len(sources)
    return [int(each) for each in counts]


def _use(summary: SourceSummary, found: SourceFindings, tokens: int) -> SourceUse:
    # The summary's epochs are those of a whole mix, and its stream has one token more than that.
    epochs = summary.epochs and summary.epochs * (tokens + 1) / summary.served
    unnamed = {
        "where": found.filtered - sum(found.filtered_by.values()),
        "empty": found.empty,
        "damaged": found.skipped,
    }
    removed = Counter(unnamed) + Counter(summary.removed | found.filtered_by)
    return SourceUse(
        name=summary.name,
        parts=tuple(part.name for part in summary.parts),
        license=found.license,
        tokens=tokens,
        epochs=epochs,
        complete=summary.complete,
        rows=found.rows,
        dropped=found.dropped,
        held_out=found.held_out,
        removed=dict(removed),
        kept=found.kept,
        extra_pieces=found.extra_pieces,
    )
