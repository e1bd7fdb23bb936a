"""A mix and the mixes before it, with every default filled in and every share made exact."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from fractions import Fraction
from functools import cache

from pipelines._errors import CleanmixError, did_you_mean
from pipelines._recipe.model import MixSpec, Recipe
from shards._schedule import MAX_STEPS


@dataclass(frozen=True)
class Branch:
    """Where a chain leaves a frozen build that the recipe no longer describes."""

    mix: str
    build_id: str
    files: str  # a hash of that build's other files, such as its findings
    cursors: dict[str, int]  # how far each source's stream had been served


@dataclass(frozen=True)
class SizedMix:
    name: str
    steps: int
    rows: int
    seq_len: int
    after_step: int  # steps of the earlier mix that come first; 0 for the first mix
    ramp_steps: int
    # Both by source name, sorted, with the same keys. A source that a ramp fades out has share 0.
    shares: dict[str, Fraction]
    ramp_from: dict[str, Fraction]
    # Only on the first mix of a chain from which `after_frozen` has cut the frozen ones.
    branch: Branch | None = field(default=None, compare=False, kw_only=True)

    @property
    def tokens(self) -> int:
        return self.steps * self.rows * self.seq_len


def chain_of(recipe: Recipe, name: str, scale: float | None = None) -> list[SizedMix]:
    """The mixes that lead to `name`, first to last, with their steps multiplied by `scale`."""
    return chains_of(recipe, [name], scale)[0]


def chains_of(recipe: Recipe, names: Sequence[str], scale: float | None) -> list[list[SizedMix]]:
    """As `chain_of` for each name. A mix that they share is sized once."""
    if scale is not None and not 0 < scale <= 1000:
        raise CleanmixError(f"--scale should be above 0 and at most 1000, not {scale}.")
    # By way of its digits, so that 0.1 of 30 steps is 3 and not 4.
    factor = Fraction(1) if scale is None else Fraction(Decimal(str(scale)))
    size = cache(lambda name: sized(recipe, name, factor))
    return [list(map(size, names_up_to(recipe, name))) for name in names]


def names_up_to(recipe: Recipe, name: str) -> list[str]:
    if name in recipe.sweeps:
        raise CleanmixError(f"{name} is a sweep. Give a mix, such as {recipe.sweeps[name].like}.")
    if name not in recipe.mixes:
        hint = did_you_mean(name, [*recipe.mixes, *recipe.sweeps])
        raise CleanmixError(f"{recipe.path} has no mix {name!r}. {hint}")
    names = [name]
    while after := recipe.mixes[names[-1]].after:
        names.append(after)
    return names[::-1]


def sources_read(recipe: Recipe, chain: Sequence[SizedMix]) -> list[str]:
    """With those of a `[[dedup]]` group that frozen steps served, whose copies must stay out."""
    shared = (name for mix in chain for name in mix.shares)
    served = (name for mix in chain if mix.branch for name in mix.branch.cursors)
    read = [*shared, *filter(recipe.group_of, served), *recipe.always_read]
    return list(dict.fromkeys([*read, *recipe.against(read)]))


def sized(recipe: Recipe, name: str, factor: Fraction = Fraction(1)) -> SizedMix:
    mix = recipe.mixes[name]
    steps, rows, seq_len = shape_of(recipe, mix)
    earlier = recipe.mixes[mix.after] if mix.after else None
    after_step = (mix.after_step or shape_of(recipe, earlier)[0]) if earlier else 0
    unshared = SizedMix(
        name=name,
        steps=math.ceil(steps * factor),
        rows=rows,
        seq_len=seq_len,
        after_step=math.ceil(after_step * factor),
        ramp_steps=math.ceil(mix.ramp_steps * factor),
        shares={},
        ramp_from=exact_shares(recipe.shares[mix.after]) if mix.after and mix.ramp_steps else {},
    )
    return with_shares(unshared, recipe.shares[name])


def with_shares(mix: SizedMix, written: Mapping[str, Decimal | Fraction]) -> SizedMix:
    shares = exact_shares(written)
    ramp_from = {s: own for s, own in mix.ramp_from.items() if own} if mix.ramp_steps else shares
    sources = sorted(shares.keys() | ramp_from.keys())
    return replace(
        mix,
        shares={source: shares.get(source, Fraction(0)) for source in sources},
        ramp_from={source: ramp_from.get(source, Fraction(0)) for source in sources},
    )


def shape_of(recipe: Recipe, mix: MixSpec) -> tuple[int, int, int]:
    """Its steps, rows and seq_len. "max" stands for any length, until `settle_lengths` finds it."""
    batch = recipe.batch
    rows = mix.rows or (batch.rows if batch else 0)
    seq_len = mix.seq_len or (batch.seq_len if batch else 0)
    if mix.tokens == "max":
        return mix.steps or MAX_STEPS, rows, seq_len
    return mix.steps or -(-(mix.tokens or 0) // (rows * seq_len)), rows, seq_len


def exact_shares(shares: Mapping[str, Decimal | Fraction]) -> dict[str, Fraction]:
    total = sum(Fraction(share) for share in shares.values())
    return {source: Fraction(share) / total for source, share in shares.items() if share}
