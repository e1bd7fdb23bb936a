"""How long each stream must be for a chain, and whether the sources' epoch caps allow that."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

from pipelines._errors import CleanmixError
from pipelines._mix.demand import Demand, needs_of
from pipelines._recipe.model import Recipe, Source
from pipelines._streams.read import Needs, Streams
from pipelines._streams.stream import account_of

MAX_EPOCHS = 10_000


def stream_needs(recipe: Recipe, demands: Sequence[Demand]) -> list[Needs]:
    """In tokens: for each mix, and last what shows that no source passes its epoch cap.

    The control source is read also without a share, since the report needs a sample of it.
    """
    control = dict.fromkeys(filter(None, [recipe.decontam.control]), 0)
    mixes: list[Needs] = [
        control | {name: each.need(name) if rows else 0 for name, rows in each.rows.items()}
        for each in demands
    ]
    # A cap under one epoch holds only if that much more is there to be read.
    within_caps = {
        name: math.ceil(need / min(_epoch_cap(recipe.sources[name]), Fraction(1)))
        for name, need in needs_of(demands).items()
    }
    return [*mixes, within_caps]


def most_tokens(source: Source, supply: int) -> int:
    """The longest stream that its epoch cap allows."""
    return math.floor(_epoch_cap(source) * supply)


def epochs_needed(need: int, supply: int) -> float:
    """Rounded up to hundredths, so that it serves as `max_epochs`."""
    return math.ceil(Fraction(100 * need, supply)) / 100


def require_supply(demands: Sequence[Demand], streams: Streams) -> None:
    """`streams` are those for the last of `stream_needs`."""
    if lacks := list(_lacks(demands, streams)):
        raise CleanmixError("\n".join(lacks))


def _epoch_cap(source: Source) -> Fraction:
    """A generator has no end, so only its first epoch is ever used."""
    return (
        Fraction(1) if source.generator else min(Fraction(source.max_epochs), Fraction(MAX_EPOCHS))
    )


def _lacks(demands: Sequence[Demand], streams: Streams) -> Iterator[str]:
    for name in needs_of(demands):
        stream = streams.sources[name]
        have, source = stream.tokens, stream.tables.catalog.spec
        need, mix = max((each.need(name), each.mix.name) for each in demands if name in each.rows)
        if not have:
            why = account_of(stream).tally.explain()
            yield f"sources.{name} has a share in {mix}, but no document to train on. {why}"
        elif need > most_tokens(source, have):
            epochs = epochs_needed(need, have)
            cap = f"max_epochs is {float(source.max_epochs):g}"
            remedy = f"set max_epochs = {epochs:.2f} under [sources.{name}]"
            if epochs > MAX_EPOCHS:
                cap, remedy = f"the limit is {MAX_EPOCHS:,}", "give it more data"
            yield (
                f"By the end of {mix}, {name} must give {need:,} tokens, but it has {have:,} "
                f"clean ones. That is {epochs:,.2f} epochs, and {cap}.\n"
                f"Lower its share or the steps, or {remedy}."
            )
