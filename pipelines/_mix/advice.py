"""Warnings about what a mix draws on: documents that are too long, and unknown tokens."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from pipelines._mix.stream import MixLayout
from pipelines._select.fates import Sieve
from pipelines._select.supply import Intake
from pipelines._stages.texts import TEXTS
from pipelines._stages.tokens import TOKENS
from pipelines._stages.tokens.advice import unknown_warnings
from pipelines._units.unit import Unit

_MANY_STEPS, _TOO_MUCH = 8, 0.1
# A piece of the advised size fills this many steps, or up to three times as many in a script whose
# characters take three bytes.
_STEPS_A_PIECE = 2
_SAMPLE_UNITS = 16


def mix_warnings(layout: MixLayout, unknown: int | None) -> Iterator[str]:
    mix = layout.demand.mix
    for source, rows in layout.demand.rows.items():
        if rows:
            intake, a_step = layout.intakes[source], max(rows / mix.steps, 1) * mix.seq_len
            yield from _long_documents(intake, a_step, mix.name)
            if unknown is not None:
                share = _share_of(unknown, intake.supply.sieve, layout.units(source))
                yield from unknown_warnings(source, share)


def _long_documents(intake: Intake, a_step: float, mix: str) -> Iterator[str]:
    """`a_step` is how many tokens the source gives to a step in which it has a row."""
    sieve, tokens, size, longest = intake.supply.sieve, 0, 0, 0
    for columns in map(sieve.columns, intake.units):
        lengths = columns[TOKENS]["lengths"]
        if (is_long := lengths > _MANY_STEPS * a_step).any():
            is_long &= sieve.fates(columns).kept
            tokens += int(lengths[is_long].sum())
            size += int(columns[TEXTS]["bytes"][is_long].sum())
            longest = max(longest, int(lengths[is_long].max(initial=0)))
    if tokens > _TOO_MUCH * intake.tally.tokens:
        chars = max(int(_STEPS_A_PIECE * a_step * size / tokens), 1)
        chars -= chars % 10 ** int(math.log10(chars))
        name, share = intake.supply.name, tokens / intake.tally.tokens
        yield (
            f"In {mix}, {share:.0%} of the tokens of {name} lie in documents "
            f"that each fill its rows for more than {_MANY_STEPS} steps, and the longest for "
            f"{longest / a_step:,.0f}. To mix them, end its `prepare` with a split: "
            f'prepare = [{{ use = "split", chars = {chars:_} }}]'
        )


def _share_of(token: int, sieve: Sieve, units: Sequence[Unit]) -> float:
    sample = units[:: math.ceil(len(units) / _SAMPLE_UNITS)]
    found = total = 0
    for columns in map(sieve.columns, sample):
        kept, lengths = sieve.fates(columns).kept, columns[TOKENS]["lengths"]
        places = np.flatnonzero(columns[TOKENS]["tokens"] == token)
        found += int(kept[np.searchsorted(np.cumsum(lengths), places, side="right")].sum())
        total += int(lengths[kept].sum())
    return found / max(total, 1)
