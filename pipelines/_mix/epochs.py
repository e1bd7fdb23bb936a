"""How long each stream must be for a chain, and whether the sources' epoch caps allow that."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from operator import attrgetter

from pipelines._errors import CleanmixError
from pipelines._mix.demand import Demand, needs_of
from pipelines._recipe.model import Recipe, Source
from pipelines._streams.packing import PackedNeed, packing_of, taken_after
from pipelines._streams.read import Need, Needs, Streams
from pipelines._streams.stream import Stream, account_of
from shards._rows import span_length

MAX_EPOCHS = 10_000


def stream_needs(recipe: Recipe, demands: Sequence[Demand]) -> list[Needs]:
    """In tokens: for each mix, and last what shows that no source passes its epoch cap.

    The control source is read also without a share, since the report needs a sample of it.
    """

    def need_of(name: str, tokens: int, takers: Sequence[Demand], cap: Fraction) -> Need:
        if not recipe.sources[name].is_packed:
            return math.ceil(tokens / cap)
        taken = tuple(each.taken(name) for each in takers if name in each.rows)
        return PackedNeed(math.ceil(tokens / cap), taken, cap)

    control: dict[str, Need] = dict.fromkeys(filter(None, [recipe.decontam.control]), 0)
    mixes: list[Needs] = [
        control
        | {
            name: need_of(name, each.need(name) if rows else 0, [each], Fraction(1))
            for name, rows in each.rows.items()
        }
        for each in demands
    ]
    # A cap under one epoch holds only if that much more is there to be read.
    within_caps = {
        name: need_of(name, need, demands, min(_epoch_cap(recipe.sources[name]), Fraction(1)))
        for name, need in needs_of(demands).items()
    }
    return [*mixes, within_caps]


def most_tokens(source: Source, supply: int) -> int:
    """The longest stream that its epoch cap allows."""
    return math.floor(_epoch_cap(source) * supply)


def most_served(demand: Demand, name: str, stream: Stream) -> int:
    """The largest `need` that the mix may have of a stream that has been read to its end."""
    source, seq_len = stream.tables.catalog.spec, demand.mix.seq_len
    most = max(_last_place(stream), 1)
    if not source.is_packed:
        return most
    taken = taken_after(demand.before.get(name, ()), seq_len, most)  # more rows than there are
    rows = most - packing_of(stream, taken, most).lacking
    return demand.cursors.get(name, 0) + span_length(rows, seq_len)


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


def _used_up(stream: Stream, place: int) -> int:
    """By that place, in tokens of the documents that it has now, over all epochs."""
    return stream.resumed.epoch * stream.tokens + place + stream.shift


def _last_place(stream: Stream) -> int:
    """That its epoch cap allows."""
    return most_tokens(stream.tables.catalog.spec, stream.tokens) - _used_up(stream, 0)


def _reach(demand: Demand, name: str, stream: Stream) -> int:
    """The place in the stream at which the mix ends."""
    source, taken = stream.tables.catalog.spec, demand.taken(name)
    if not source.is_packed:
        return demand.need(name)
    # Past the cap the figure is only for advice, and is not worth packing absurdly many epochs.
    most = _last_place(stream)
    reach = packing_of(stream, taken, most).reach
    if most < reach and _used_up(stream, reach) <= MAX_EPOCHS * stream.tokens:
        return packing_of(stream, taken, 2 * max(reach, stream.tokens)).reach
    return reach


def _lacks(demands: Sequence[Demand], streams: Streams) -> Iterator[str]:
    for name in needs_of(demands):
        stream, takers = streams.sources[name], [each for each in demands if name in each.rows]
        have, source = stream.tokens, stream.tables.catalog.spec
        shortest = min((each.mix for each in takers), key=attrgetter("seq_len"))
        if source.is_packed:
            stream = replace(stream, seq_len=shortest.seq_len)
        if not have or (source.is_packed and not account_of(stream).tally.kept):
            share = f"sources.{name} has a share in {shortest.name}"
            yield f"{share}, but no document to train on. {account_of(stream).tally.explain()}"
            continue
        place, mix = max((_reach(each, name, stream), each.mix.name) for each in takers)
        if stream.complete and (need := _used_up(stream, place)) > most_tokens(source, have):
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
