"""How much a source can supply and what taking it would cost, from its listing and one file.

Where a run has left tokens in the cache, those are the sample and no file is read.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from decontam._for_pipelines import Ints, Mask, distinct, from_numbers, to_ints
from pipelines._runtime.cache import Entry
from pipelines._runtime.keys import key_of
from pipelines._select.fates import Sieve, Tally, counts_of, sift, tally_of
from pipelines._select.supply import Supply
from pipelines._stages.scan import DROPPED
from pipelines._stages.stage import Stage, UnitColumns, UnitTask, variant_key
from pipelines._stages.texts import TEXTS
from pipelines._stages.tokens import TOKENS, TokensStage
from pipelines._storage.files import File
from pipelines._units.order import SPREAD, Units, is_narrowed
from pipelines._units.unit import Catalog, Unit

if TYPE_CHECKING:
    from pipelines._stages.tokens.encoder import Encoder
    from pipelines._units.documents import Documents

_VERSION = 3
_SAMPLE_DOCUMENTS = 128
_SAMPLE_CHARACTERS = 2000
_UNITS_FOR_SIZES = 16


@dataclass(frozen=True)
class Estimate:
    supply: int | None  # tokens; None for a generator, which has no end
    exact: bool  # every stage has run on the whole source
    cached: dict[str, float]  # by each stage's verb, the share of the run's work that is done
    filtered_by: dict[str, float]  # the share of the sample that each of its own steps removed
    documents: int  # kept, in all that the run reads
    new_tokens: int
    new_documents: int
    download: int  # bytes
    files: list[int]  # how many each of the stretches that were asked about draws on
    # The download if every part drew on `SPREAD` files. None unless it is the Hub's bound that
    # keeps a part from that.
    spread_download: int | None
    sizes: list[tuple[Ints, Ints]]  # the tokens and the bytes of the sample's documents
    dropped: tuple[float, float] | None  # shares of the documents and of the words scanned so far


@dataclass
class _Sample:
    """What some of a source's units gave."""

    first: Unit | None = None
    units: int = 0
    size: int = 0  # stored bytes
    documents: int = 0  # kept
    tokens: float = 0
    unfiltered: int = 0
    filtered_by: Counter[str] = field(default_factory=Counter)
    cached: Counter[str] = field(default_factory=Counter)  # stored bytes, by each stage's verb
    sizes: list[tuple[Ints, Ints]] = field(default_factory=list)
    scanned: Tally = field(default_factory=Tally)


@dataclass(frozen=True)
class SampleStage(Stage):
    """Guesses a unit's tokens from a little of its text."""

    name, verb, takes_any_slice = "samples", "sample", False

    tokens: TokensStage
    only: Mask | None = None  # the documents that pass the source's own gates, if it has any

    @property
    def key(self) -> str:
        return key_of(self.tokens.key, _VERSION)

    def entry_key(self, unit_key: str) -> str:
        key = super().entry_key(unit_key)
        if self.only is None:
            return key
        return variant_key(key, xxhash.xxh3_128_hexdigest(self.only.tobytes()))

    def run(self, documents: Documents) -> Entry:
        if self.only is not None:
            documents = documents.take(np.flatnonzero(self.only))
        stretches, encoder = documents.stretches(), self.tokens.encoder
        tokens = _tokens_in(stretches, encoder)
        # Each stretch is followed by a special token or by `eos`.
        count = len(documents.rows)
        tokens += len(stretches) + (encoder.bos is not None) * count
        removed = {step: len(rows) for step, rows in documents.removed.items()}
        counts = {"tokens": tokens, "documents": count, "rows": len(distinct(documents.rows))}
        text_bytes = to_ints(pc.binary_length(documents.text))
        return Entry({"bytes": text_bytes}, counts | {"removed": removed})


def estimate(
    supply: Supply, tokens: TokensStage, stretches: Sequence[range], *, loses_copies: bool
) -> Estimate:
    """`stretches` are what each mix takes of the source's token stream.

    `loses_copies` says that a run may remove more than is seen here: the source's duplicates, or
    its copies of validation documents.
    """
    units, sieve = supply.units, supply.sieve
    cached = sample = _cached(units, sieve)
    is_whole = cached.units > 0 and units.is_whole(cached.units)
    if cached.units < units.least and not is_whole:
        sample = _first_unit(supply.catalog, sieve, tokens)
    # Files with no rows count in the listed size, and so would make a counted supply too large.
    size = cached.size if is_whole else units.size
    rate, density = (count / max(sample.size, 1) for count in (sample.tokens, sample.documents))
    need, like = max((each.stop for each in stretches), default=0), sample.first
    reach = units.likely_span(0, need / rate if rate else 0, like)[1] if like else 0
    reach = max(min(reach, size or reach), 1)
    done = {stage.verb: cached.cached[stage.verb] for stage in sieve.all_stages}
    files = _upcoming(units, reach) if cached.size < reach else set()
    if min(done.values()) < min(cached.size, reach):
        files |= set(units.opened())
    wider = _widened(units) if units.likely_files(0, reach) < supply.catalog.file_count else None
    held_out = supply.catalog.spec.validation_documents * sample.tokens / max(sample.documents, 1)
    seen = sample.unfiltered + sample.filtered_by.total()
    return Estimate(
        supply=None if size is None else max(round(rate * size - held_out), 0),
        exact=is_whole and min(done.values()) == cached.size and not loses_copies,
        cached={verb: min(size / reach, 1) for verb, size in done.items()},
        filtered_by={fate: count / seen for fate, count in (+sample.filtered_by).items()},
        documents=round(reach * density),
        new_tokens=round(max(reach - cached.size, 0) * rate),
        new_documents=round(max(reach - cached.size, 0) * density),
        download=_download(files),
        files=[_files_drawn(units, each, rate, like) if like and rate else 0 for each in stretches],
        spread_download=_download(_upcoming(wider, reach)) if wider else None,
        sizes=sample.sizes,
        dropped=_dropped(cached.scanned),
    )


def _dropped(tally: Tally) -> tuple[float, float] | None:
    if not tally.dropped_words:
        return None
    return tally.removed[DROPPED] / tally.documents, tally.dropped_words / tally.words


def _upcoming(units: Units, reach: float) -> set[File]:
    return {file for bundle, _ in units.upcoming(reach) for file in bundle.files}


def _download(files: Iterable[File]) -> int:
    return sum(file.size for file in files if file.repo and not file.path.exists())


def _files_drawn(units: Units, stretch: range, rate: float, like: Unit) -> int:
    if not units.size or len(stretch) < 2:
        return 0
    start = stretch.start / rate % units.size
    stop = start + len(stretch) / rate
    count = units.likely_files(*units.likely_span(start, stop, like))
    if stop > units.size:  # it runs on into another epoch
        count += units.likely_files(*units.likely_span(0, stop - units.size, like))
    return min(count, units.likely_files(0, units.size))


def _widened(units: Units) -> Units | None:
    catalog = units.catalog
    parts = tuple(
        part.model_copy(update={"spread": SPREAD}) if is_narrowed(part, files) else part
        for part, files in zip(catalog.spec.parts, catalog.listings(), strict=True)
    )
    if parts == catalog.spec.parts or not units.purpose.spreads:
        return None
    return Units(
        replace(catalog, spec=catalog.spec.model_copy(update={"parts": parts})), units.purpose
    )


def _cached(units: Units, sieve: Sieve) -> _Sample:
    """The units at the source's start whose tokens are cached."""
    found = _Sample()
    verbs = {stage.verb for stage in sieve.all_stages}
    while units.is_known(found.units) and (unit := units.get(found.units)):
        columns = sieve.columns(unit)
        missing = columns.missing()
        if any(stage.name == TOKENS for stage in missing):
            break
        found.first = found.first or unit
        found.units, found.size = found.units + 1, unit.reach
        found.cached.update(dict.fromkeys(verbs - {stage.verb for stage in missing}, unit.size))
        lengths = columns[TOKENS]["lengths"]
        if found.units <= _UNITS_FOR_SIZES and all(stage.name != TEXTS for stage in missing):
            kept = slice(None) if missing else sieve.fates(columns).kept
            found.sizes.append((lengths[kept], columns[TEXTS]["bytes"][kept]))
        if missing:
            found.unfiltered += len(lengths)
        else:
            fates = sieve.fates(columns)
            lengths = lengths[fates.kept]
            found.scanned += (tally := tally_of(columns, fates))
            found.unfiltered += tally.documents - tally.extra_pieces
            found.filtered_by += tally.filtered_by
        found.tokens += int(lengths.sum())
        found.documents += len(lengths)
    return found


def _first_unit(catalog: Catalog, sieve: Sieve, tokens: TokensStage) -> _Sample:
    """Of the largest part."""
    sizes = [sum(file.size for file in listing) for listing in catalog.listings()]
    unit = Units(catalog, only_part=sizes.index(max(sizes)) if sizes else None).get(0)
    if unit is None:
        return _Sample()

    def computed(stages: tuple[Stage, ...]) -> UnitColumns:
        columns = UnitColumns(unit, stages, sieve.cache)
        if missing := columns.missing():
            catalog.fetch(unit)
            if failure := UnitTask(unit, missing, sieve.cache).run():
                raise failure
        return columns

    own, filtered_by, passed = sieve.own[unit.part], Counter[str](), None
    if own.gates:
        masks, passed = sift(computed(own.stages), own.gates, np.ones(1, np.bool_))
        filtered_by = counts_of(masks)
    entry = computed((SampleStage(tokens, passed),)).entry(SampleStage.name)
    counts, text_bytes = entry.header, entry.arrays["bytes"]
    lengths = (text_bytes * counts["tokens"] / max(text_bytes.sum(), 1)).astype(np.int64)
    filtered_by = Counter(counts["removed"]) + filtered_by
    amounts = unit.size, counts["documents"], counts["tokens"], counts["rows"]
    return _Sample(unit, 1, *amounts, filtered_by, sizes=[(lengths, text_bytes)])


def _tokens_in(text: pa.LargeStringArray, encoder: Encoder) -> float:
    """Without markers. Encodes a little from documents spread over the unit, and scales that up."""
    ends = np.cumsum(to_ints(pc.binary_length(text)))
    if not ends.any():
        return 0
    picks = np.searchsorted(ends, np.linspace(1, ends[-1], _SAMPLE_DOCUMENTS))
    picks, weights = np.unique(picks, return_counts=True)
    pieces = pc.utf8_slice_codeunits(text.take(from_numbers(picks)), 0, _SAMPLE_CHARACTERS)
    markers = 1 + (encoder.bos is not None)
    _, lengths = encoder.encode(pieces)
    rates = (lengths - markers) / np.from_dlpack(pc.binary_length(pieces))
    return float(np.average(rates, weights=weights) * ends[-1])
