"""The figures of a built mix, for the closing table. They are kept in its manifest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, repeat

from pipelines._mix.stream import Layout
from pipelines._recipe.chain import SizedMix
from pipelines._recipe.model import Part, Recipe


@dataclass(frozen=True)
class PartSummary:
    name: str
    tokens: int


@dataclass(frozen=True)
class SourceSummary:
    """Documents, epochs and the remainder count from the start of the chain; the rest, this mix."""

    name: str
    documents: int
    dropped: int
    held_out: int
    complete: bool  # whether the whole source was read; if not, `epochs` is an estimate
    tokens: int
    share_asked: float
    share_got: float
    epochs: float | None  # None for a generator
    served: int  # tokens of the source's stream up to the last target of this mix
    remainder: int  # tokens shuffled into the stream after those, for a later mix to go on with
    parts: tuple[PartSummary, ...]


def summarize(
    layout: Layout, part_tokens: Mapping[str, Sequence[int]], recipe: Recipe
) -> list[SourceSummary]:
    demand, mix = layout.demand, layout.demand.mix
    summaries = []
    for source, rows in demand.rows.items():
        read, windows = layout.reads[source], layout.windows[source]
        tally, size = read.tally, read.supply.units.size
        served = demand.need(source) if windows else 0
        seen = 1 if read.complete or not size else read.units[-1].reach / size
        parts = zip(
            recipe.sources[source].parts, chain(part_tokens[source], repeat(0)), strict=False
        )
        summaries.append(
            SourceSummary(
                name=source,
                documents=tally.documents,
                dropped=tally.dropped,
                held_out=tally.held_out,
                complete=read.complete,
                tokens=demand.tokens(source),
                share_asked=float(mean_share(mix, source)),
                share_got=rows / (mix.steps * mix.rows),
                epochs=served * seen / max(tally.tokens, 1) if size else None,
                served=served,
                remainder=windows[-1].stop - served if windows else 0,
                parts=tuple(PartSummary(_name(part), tokens) for part, tokens in parts),
            )
        )
    return summaries


def mean_share(mix: SizedMix, source: str) -> Fraction:
    """Over the whole mix. Over a ramp, the mean is halfway between its ends."""
    on_ramp = Fraction(mix.ramp_steps, 2 * mix.steps)
    return on_ramp * mix.ramp_from[source] + (1 - on_ramp) * mix.shares[source]


def _name(part: Part) -> str:
    return " ".join([*filter(None, [part.repo]), *part.files[:1], *["..."] * (len(part.files) > 1)])
