"""What a run notes in a manifest besides the format: its inputs, and the closing table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import chain, repeat
from typing import Any

import msgspec
import numpy as np

from pipelines._mix.demand import Demand
from pipelines._mix.writing import Ordered
from pipelines._recipe.chain import SizedMix
from pipelines._recipe.model import Part
from pipelines._stages.scan import DROPPED
from pipelines._stages.tokens import TOKENS
from pipelines._streams.fates import HELD_OUT, TOO_LONG
from pipelines._streams.packing import packing_of
from pipelines._streams.read import Streams
from pipelines._streams.stream import Account, Stream, fitting_in
from shards._manifest import Manifest
from shards._rows import row_width

HISTORY = "the frozen build before it"  # the name of an input, as `plan` gives it


@dataclass(frozen=True)
class PartSummary:
    """The tokens that one part of a source gives to a mix."""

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
    # Documents that went by any other fate than the two above, such as a filter of the source's.
    removed: dict[str, int] = field(default_factory=dict)
    # How many of its files this mix draws on, and how many it has. 0 of 0 if that is not known.
    files: int = 0
    files_listed: int = 0
    # In the documents, and in the dropped ones. 0 if that is not known.
    words: int = 0
    dropped_words: int = 0
    extra_pieces: int = 0  # the documents that `split` added
    # For a packed source: the share of its rows that is padding, and the conversations, of those
    # that were read, that are too long for this mix's rows.
    padding: float | None = None
    cut: int = 0  # at a turn
    too_long: int = 0  # even so, and therefore filtered


@dataclass(frozen=True)
class Details:
    layout: str = ""  # a hash of all that decides the shards
    part_tokens: dict[str, list[int]] = field(default_factory=dict)
    inputs: dict[str, Any] = field(default_factory=dict)
    pilot: bool = False
    conversations: tuple[str, ...] = ()  # the sources that have any, of those that were read
    local_files: dict[str, dict[str, str]] = field(default_factory=dict)  # hashes, by source
    summary: tuple[SourceSummary, ...] = ()
    eval_items: str = ""  # the line that counts them, so that a rerun needs no index
    warnings: tuple[str, ...] = ()  # of the chain up to this mix, to be given on every run


def details_of(manifest: Manifest) -> Details:
    """Damaged details count as none, which makes a run build the mix again."""
    try:
        return msgspec.convert(manifest.details, Details)
    except msgspec.ValidationError:
        return Details()


def frozen_before(manifest: Manifest) -> str | None:
    """The last mix before this one that another recipe made."""
    name: str | None = details_of(manifest).inputs.get(HISTORY, {}).get("mix")
    return name


def with_details(manifest: Manifest, details: Details) -> Manifest:
    plain = msgspec.json.decode(msgspec.json.encode(details, order="sorted"))
    return replace(manifest, details=plain)


def summarize(
    demand: Demand,
    streams: Streams,
    windows: Mapping[str, Sequence[Ordered]],
    part_tokens: Mapping[str, Sequence[int]],
) -> tuple[SourceSummary, ...]:
    """`windows` are those that the mix takes tokens from."""
    mix, summaries = demand.mix, []
    for source, rows in demand.rows.items():
        account, own = streams.accounts[source], windows[source]
        tally, catalog = account.tally, account.tables.catalog
        served = demand.need(source) if rows or demand.cursors[source] else 0
        stream, tokens = streams.sources[source], chain(part_tokens[source], repeat(0))
        parts = zip(catalog.spec.parts, tokens, strict=False)
        units = () if catalog.generated else (unit for each in own for unit in each.units)
        files = {(unit.part, name) for unit in units for name in unit.row_map.files}
        removed = tally.filtered_by + tally.removed
        summary = SourceSummary(
            name=source,
            documents=tally.documents,
            dropped=removed.pop(DROPPED, 0),
            held_out=removed.pop(HELD_OUT, 0),
            complete=account.complete,
            tokens=demand.tokens(source),
            share_asked=float(_mean_share(mix, source)),
            share_got=rows / (mix.steps * mix.rows),
            epochs=_epochs(stream, account, served, tally.tokens),
            served=served,
            remainder=own[-1].stop - served if own else 0,
            parts=tuple(PartSummary(_name(part), tokens) for part, tokens in parts),
            removed=dict(removed),
            files=len(files),
            files_listed=catalog.file_count,
            words=tally.words,
            dropped_words=tally.dropped_words,
            extra_pieces=tally.extra_pieces,
        )
        if catalog.spec.is_packed:
            summary = _packed(summary, demand, stream, account, sum(part_tokens[source]))
        summaries.append(summary)
    return tuple(summaries)


def _packed(
    summary: SourceSummary, demand: Demand, stream: Stream, account: Account, in_rows: int
) -> SourceSummary:
    """Rows with padding use up fewer tokens than they hold, and cut conversations more."""
    seq_len, packing = demand.mix.seq_len, packing_of(stream, demand.taken(summary.name))
    cut = too_long = unserved = 0
    for table, fates in account:
        among = fates.kept | fates.of(TOO_LONG)
        lengths, fits = table[TOKENS]["lengths"], fitting_in(table, seq_len)[among]
        cut += int(np.count_nonzero(fits[fits < lengths[among]]))
        too_long += int(np.sum(fits == 0))
        unserved += int(lengths[fates.of(TOO_LONG)].sum())
    room = demand.rows[summary.name] * row_width(seq_len)
    return replace(
        summary,
        epochs=_epochs(stream, account, packing.reach, account.tally.tokens + unserved),
        remainder=packing.windows[-1].window.stop - packing.reach if room else 0,
        padding=1 - in_rows / room if room else None,
        cut=cut,
        too_long=too_long,
    )


def _epochs(stream: Stream, account: Account, place: int, tokens_read: int) -> float | None:
    if not stream.tables.catalog.size:
        return None
    supply = tokens_read if account.complete else stream.supply
    return stream.resumed.epoch + (place + stream.shift) / max(supply, 1)


def _mean_share(mix: SizedMix, source: str) -> Fraction:
    """Over the whole mix. Over a ramp, the mean is halfway between its ends."""
    on_ramp = Fraction(mix.ramp_steps, 2 * mix.steps)
    return on_ramp * mix.ramp_from[source] + (1 - on_ramp) * mix.shares[source]


def _name(part: Part) -> str:
    return " ".join([*filter(None, [part.repo]), *part.files[:1], *["..."] * (len(part.files) > 1)])
