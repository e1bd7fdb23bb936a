"""How much a source can supply and what taking it would cost, from its listing and one file.

Where a run has left tokens in the cache, those are the sample and no file is read. The windows are
the real ones, except that a file which was never cut is taken to be like the sample.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from decontam._arrays import Ints, Mask, distinct, to_ints
from pipelines._read.bundles import Bundle
from pipelines._read.catalog import Catalog
from pipelines._read.documents import Documents
from pipelines._read.downloads import comes_by_range
from pipelines._read.formats import reader
from pipelines._read.unit import SourceFile, Unit
from pipelines._runtime.cache import Entry
from pipelines._runtime.keys import key_of
from pipelines._stages.basics import BASICS, BasicsStage
from pipelines._stages.scan import DROPPED
from pipelines._stages.stage import Stage, variant_key
from pipelines._stages.tables import SourceTables
from pipelines._stages.tokens import TOKENS, TokensStage
from pipelines._stages.tokens.encoder import Encoder
from pipelines._streams.fates import Tally, fates_of, tally_of, unit_fates
from pipelines._streams.order import END, FileGroup, Placed, first_units, in_order
from pipelines._streams.windows import MIN_UNITS, Window, windows

_VERSION = 3
_SAMPLE_DOCUMENTS = 128
_SAMPLE_CHARACTERS = 2000
_UNITS_FOR_SIZES = 16
_MOST_GUESSED_UNITS = 400  # for a long mix they are made larger, so that planning stays quick


@dataclass(frozen=True)
class SupplyEstimate:
    supply: int | None  # tokens; None for a generator, which has no end
    exact: bool  # every stage has run on the whole source
    cached: dict[str, float]  # by each stage's verb, the share of the run's work that is done
    filtered_by: dict[str, float]  # the share of the sample that each of its own steps removed
    documents: int  # kept, in all that the run reads
    new_tokens: int
    new_documents: int
    download: int  # bytes
    files: list[int]  # how many each of the spans that were asked about draws on
    sizes: list[tuple[Ints, Ints]]  # the tokens and the bytes of the sample's documents
    dropped: tuple[float, float] | None  # shares of the documents and of the words scanned so far


@dataclass
class _Sample:
    """What some of a source's units gave."""

    units: list[Unit] = field(default_factory=list)
    size: float = 0  # stored bytes
    is_whole: bool = False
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

    def entry_key(self, unit: Unit) -> str:
        only = None if self.only is None else xxhash.xxh3_128_hexdigest(self.only.tobytes())
        return variant_key(super().entry_key(unit), [only, self.tokens.entry_key(unit)])

    def run(self, documents: Documents) -> Entry:
        if self.only is not None:
            documents = documents.take(np.flatnonzero(self.only))
        texts, encoder = documents.plain_texts(), self.tokens.encoder
        tokens = _tokens_in(texts, encoder)
        # Each text is followed by a special token or by `eos`.
        count = len(documents.rows)
        tokens += len(texts) + (encoder.bos is not None) * count
        if documents.train_on and count:  # only the template knows what it adds
            some = documents[:: -(-count // _SAMPLE_DOCUMENTS)]
            rate = len(self.tokens.chats.encode(some)[0]) / some.characters.sum()
            tokens = float(rate * documents.characters.sum())
        removed = {step: len(rows) for step, rows in documents.removed.items()}
        counts = {"tokens": tokens, "documents": count, "rows": len(distinct(documents.rows))}
        text_bytes = to_ints(pc.binary_length(documents.text))
        return Entry({"bytes": text_bytes}, counts | {"removed": removed})


def estimate(
    tables: SourceTables,
    tokens: TokensStage,
    spans: Sequence[range],
    *,
    spread: bool,
    loses_copies: bool,
) -> SupplyEstimate:
    """`spans` are what each mix takes of the source's stream.

    `loses_copies` says that a run may remove more than is seen here: the source's duplicates, or
    its copies of validation documents.
    """
    catalog = tables.catalog
    cached = sample = _cached(tables, spread, stacked=spread)
    if len(catalog.spec.parts) > 1:  # in stacks, a small part would have too much weight
        sample = _cached(tables, spread, stacked=False)
    if len(sample.units) < max(MIN_UNITS, len(catalog.spec.parts)) and not sample.is_whole:
        sample = _first_unit(tables, tokens)
    # Files with no rows count in the listed size, and so would make a counted supply too large.
    size = cached.size if cached.is_whole else catalog.size
    rate, density = (count / max(sample.size, 1) for count in (sample.tokens, sample.documents))
    # A mix that takes no row has a span of one token.
    stored = [(s.start / rate, s.stop / rate) if rate and len(s) > 1 else (0, 0) for s in spans]
    wanted = max((stop for _, stop in stored), default=0)
    likely = list(_likely_windows(catalog, sample, wanted, spread))
    reach = max(sum(each.size for each in _placed(likely)), 1) if likely else max(wanted, MIN_UNITS)
    validating = (
        _likely_windows(catalog, sample, 0, False) if catalog.spec.validation_documents else ()
    )

    done = {stage.verb: cached.cached[stage.verb] for stage in tables.stages}
    held_out = catalog.spec.validation_documents * sample.tokens / max(sample.documents, 1)
    seen = sample.unfiltered + sample.filtered_by.total()
    return SupplyEstimate(
        supply=None if catalog.generated else max(round(rate * size - held_out), 0),
        exact=cached.is_whole and min(done.values()) == cached.size and not loses_copies,
        cached={verb: min(size / reach, 1) for verb, size in done.items()},
        filtered_by={fate: count / seen for fate, count in (+sample.filtered_by).items()},
        documents=round(reach * density),
        new_tokens=round(max(reach - cached.size, 0) * rate),
        new_documents=round(max(reach - cached.size, 0) * density),
        download=_download(tables, [*likely, *validating]),
        files=[len(_files(likely, size, *each)) for each in stored],
        sizes=sample.sizes,
        dropped=_dropped(cached.scanned),
    )


def _likely_windows(
    catalog: Catalog, sample: _Sample, wanted: float, spread: bool
) -> Iterator[Window]:
    """Up to the one that reaches `wanted` stored bytes. None for a generator."""
    if catalog.generated or not sample.units:
        return
    like, stored = sample.units[0], max(sample.size, 1)
    text = sum(unit.text_bytes for unit in sample.units) / stored  # for each stored byte
    rows = sum(unit.rows for unit in sample.units) / stored
    usual = max(reader.BLOCK_BYTES, like.text_bytes)
    unit_bytes = max(usual, text * min(wanted, catalog.size) / _MOST_GUESSED_UNITS)

    def likely_cuts(bundle: Bundle) -> list[Unit]:
        # A file of which ranges are here is cut by its footer, so that they count as fetched.
        first = bundle.files[0]
        if catalog.is_cut(bundle) or (first.repo and catalog.files.hub.ranges(first).saved):
            return catalog.units_of(bundle)
        count = math.ceil(bundle.size * text / unit_bytes)
        size = bundle.size / max(count, 1)
        content = tuple(replace(like.blocks[0], file=file) for file in bundle.files if file.size)
        guess = replace(like, part=bundle.part, content=content)
        return [replace(guess, text_bytes=round(size * text), rows=round(size * rows))] * count

    steps = windows(catalog, likely_cuts, spread=spread, shuffled=True)
    for window in (each for each in steps if isinstance(each, Window)):
        yield window
        if window.reach >= wanted:
            return


def _files(likely: Sequence[Window], size: float, start: float, stop: float) -> set[SourceFile]:
    """Those behind the windows between these stored bytes. One epoch has `size` of them."""
    found, before = set[SourceFile](), 0
    for window in likely if start < stop else ():
        # The window's first turn that ends after `start`.
        shift = max((start - window.reach) // size + 1, 0) * size
        if before + shift < stop:
            units = (each.unit for each in window.units)
            found |= {(u.source, u.part, block.file.name) for u in units for block in u.blocks}
        before = window.reach
    return found


def _placed(likely: Iterable[Window]) -> Iterable[Placed]:
    """Each once, though it may lie in several windows. Guessed ones may be equal."""
    return {id(each): each for window in likely for each in window.units}.values()


def _download(tables: SourceTables, likely: Sequence[Window]) -> int:
    """The bytes that must come from the Hub to cut these windows' files and make their tables."""
    catalog, downloads = tables.catalog, tables.catalog.files.downloads
    opened = (each for window in likely for each in window.opened if each.files[0].repo)
    uncut = {(each.part, each.files[0]): list[int]() for each in opened if not catalog.is_cut(each)}
    known = []
    for placed in _placed(likely):
        if placed.unit.blocks and (file := placed.unit.blocks[0].file).repo:
            if (placed.unit.part, file) in uncut:
                uncut[placed.unit.part, file].append(placed.size)
            elif tables.of(placed.unit).missing():
                known.append(placed.unit)
    size = float(downloads.size(known))
    for (part, file), units in uncut.items():
        options = catalog.options[part]
        typical = catalog.typical_layout(part) if comes_by_range(file, options) else None
        # Cutting tries `where` on the first rows.
        size += downloads.likely_size(file, typical, [*units, 0] if options.where else units)
    return round(size)


def _dropped(tally: Tally) -> tuple[float, float] | None:
    if not tally.dropped_words:
        return None
    return tally.removed[DROPPED] / tally.documents, tally.dropped_words / tally.words


def _cached(tables: SourceTables, spread: bool, *, stacked: bool) -> _Sample:
    """The units at the source's start whose tokens are cached."""
    found, catalog = _Sample(), tables.catalog
    verbs = {stage.verb for stage in tables.stages}
    for step in in_order(catalog, catalog.units_of, spread=spread, stacked=stacked):
        if isinstance(step, FileGroup):
            if all(map(catalog.is_cut, step.bundles)):
                continue
            break
        missing = (table := tables.of(step.unit)).missing()
        if any(stage.name in (TOKENS, BASICS) for stage in missing):
            break
        found.units.append(step.unit)
        found.size, found.is_whole = found.size + step.size, step.covered > END
        found.cached.update(dict.fromkeys(verbs - {stage.verb for stage in missing}, step.size))
        lengths, text_bytes = table[TOKENS]["lengths"], table[BASICS]["bytes"]
        if missing:
            found.unfiltered += len(lengths)
        else:
            fates = unit_fates(tables, table)
            lengths, text_bytes = lengths[fates.kept], text_bytes[fates.kept]
            found.scanned += (tally := tally_of(table, fates))
            found.unfiltered += tally.documents - tally.extra_pieces
            found.filtered_by += tally.filtered_by
        found.sizes += [(lengths, text_bytes)] if len(found.sizes) < _UNITS_FOR_SIZES else []
        found.tokens += int(lengths.sum())
        found.documents += len(lengths)
    return found


def _first_unit(tables: SourceTables, tokens: TokensStage) -> _Sample:
    """Of the largest part."""
    catalog = tables.catalog
    sizes = [sum(file.size for file in listing) for listing in catalog.listings()] or [0]
    if not (firsts := first_units(catalog)):
        return _Sample()
    unit = max(firsts, key=lambda each: sizes[each.part])
    own, filtered_by, passed = tables.steps[unit.part], Counter[str](), None
    if own.gates:
        table = tables.computed(unit, [BasicsStage(), *own.stages])
        fates = fates_of(table, len(table[BASICS]["rows"]), own.gates)
        filtered_by, passed = fates.counts(), fates.kept
    entry = tables.computed(unit, [SampleStage(tokens, passed)]).entry(SampleStage.name)
    counts, text_bytes = entry.header, entry.arrays["bytes"]
    lengths = (text_bytes * counts["tokens"] / max(text_bytes.sum(), 1)).astype(np.int64)
    return _Sample(
        units=[unit],
        size=firsts[unit],
        documents=counts["documents"],
        tokens=counts["tokens"],
        unfiltered=counts["rows"],
        filtered_by=Counter(counts["removed"]) + filtered_by,
        sizes=[(lengths, text_bytes)],
    )


def _tokens_in(text: pa.LargeStringArray, encoder: Encoder) -> float:
    """Without markers. Encodes a little from documents spread over the unit, and scales that up."""
    ends = np.cumsum(to_ints(pc.binary_length(text)))
    if not ends.any():
        return 0
    picks = np.searchsorted(ends, np.linspace(1, ends[-1], _SAMPLE_DOCUMENTS))
    picks, weights = np.unique(picks, return_counts=True)
    pieces = pc.utf8_slice_codeunits(text.take(pa.array(picks)), 0, _SAMPLE_CHARACTERS)
    markers = 1 + (encoder.bos is not None)
    _, lengths = encoder.encode(pieces)
    rates = (lengths - markers) / np.from_dlpack(pc.binary_length(pieces))
    return float(np.average(rates, weights=weights) * ends[-1])
