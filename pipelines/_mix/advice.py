"""The warnings about a chain's sources that a mix stores, to be given on every run and plan.

They must be the same whatever the cache holds and whatever is built after the mix. So they are
worked out from what it rests on, and are not simply those that were given while it was built.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping

from decontam._arrays import Ints
from decontam._report.findings import Findings
from pipelines._errors import recorded_warnings
from pipelines._findings.repeats import repeat_warning
from pipelines._findings.shared_rows import shared_rows
from pipelines._mix.demand import Demand
from pipelines._recipe.chain import shape_of
from pipelines._recipe.model import Recipe
from pipelines._stages.basics import BASICS
from pipelines._stages.tokens import TOKENS
from pipelines._streams.read import Streams
from pipelines._streams.stream import Account

_MANY_STEPS, _TOO_MUCH = 8, 0.1
_STEPS_A_PIECE = 2
_LONG = f"lie in documents that each fill its rows for more than {_MANY_STEPS} steps"

Sizes = tuple[Ints, Ints]  # the tokens and the bytes of each of some documents


def source_warnings(
    recipe: Recipe, trained: Collection[str], accounts: Mapping[str, Account], findings: Findings
) -> Iterator[str]:
    yield from shared_rows([accounts[name].tables.catalog for name in trained])
    with recorded_warnings(quietly=True) as of_files:
        for account in accounts.values():
            for bundle in account.opened:
                account.tables.catalog.blocks(bundle)  # gives the warnings of cutting it again
    yield from of_files
    if repeated := repeat_warning(recipe, findings, trained):
        yield repeated


def mix_advice(recipe: Recipe, demand: Demand, streams: Streams) -> Iterator[str]:
    yield from rowless_sources(demand)
    for source in demand.rows:
        yield from long_documents(recipe, source, _kept_sizes(streams.accounts[source]))


def rowless_sources(demand: Demand) -> Iterator[str]:
    for source, rows in demand.rows.items():
        if not rows and demand.mix.shares[source]:
            yield f"{demand.mix.name} is too short to give {source} even one row."


def long_documents(recipe: Recipe, source: str, sizes: Iterable[Sizes]) -> Iterator[str]:
    """One warning for all the recipe's mixes, and the same from a sample as from the whole."""
    steps = (_a_step(recipe, mix, source) for mix, own in recipe.shares.items() if own.get(source))
    a_step, mix = min(steps, default=(math.inf, ""))
    total = tokens = size = 0
    for lengths, text_bytes in sizes:
        is_long = lengths > _MANY_STEPS * a_step
        total += int(lengths.sum())
        tokens += int(lengths[is_long].sum())
        size += int(text_bytes[is_long].sum())
    if tokens > _TOO_MUCH * total:
        # Only two rates, so that a sample gives the same figure. With either, a piece stays under
        # `_MANY_STEPS` also in a script whose characters take three bytes.
        characters_a_token = 3 if size > 2.5 * tokens else 1
        chars = int(_STEPS_A_PIECE * a_step * characters_a_token)
        chars -= chars % 10 ** int(math.log10(chars))
        yield (
            f"Over {_TOO_MUCH:.0%} of the tokens of {source} {_LONG} of {mix}. To mix them, end "
            f'its `prepare` with a split: prepare = [{{ use = "split", chars = {chars:_} }}]'
        )


def one_of_each(warnings: Iterable[str]) -> tuple[str, ...]:
    """Of two warnings on a source's long documents the later stays, as a stored one may be old."""
    return tuple({each.partition(_LONG)[0]: each for each in warnings}.values())


def _a_step(recipe: Recipe, mix: str, source: str) -> tuple[float, str]:
    """The tokens that the source gives to a step in which it has a row, and the mix."""
    shares, (_, rows, seq_len) = recipe.shares[mix], shape_of(recipe, recipe.mixes[mix])
    return max(float(rows * shares[source] / sum(shares.values())), 1) * seq_len, mix


def _kept_sizes(account: Account) -> Iterator[Sizes]:
    for table, fates in account:
        yield table[TOKENS]["lengths"][fates.kept], table[BASICS]["bytes"][fates.kept]
