"""A stream is a source's kept documents, window after window and epoch after epoch.

It does not depend on the mixes, which each take the next span of it. Every document is used once
before any is used again. Shard bytes depend on this.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import accumulate, count, groupby, takewhile
from operator import itemgetter

import numpy as np

from decontam._arrays import Ints, Mask
from pipelines._read.bundles import Bundle
from pipelines._read.unit import Unit
from pipelines._stages.stage import Table
from pipelines._stages.tables import SourceTables
from pipelines._stages.tokens import TOKENS
from pipelines._storage.files import File
from pipelines._streams.fates import (
    SERVED,
    SERVED_EARLIER,
    TOO_LONG,
    UNSERVED,
    Fates,
    SelectedUnit,
    Selection,
    Tally,
    tally_of,
    total,
)
from pipelines._streams.shuffle import KeptDocuments, ShuffledWindow, spans_of
from pipelines._streams.windows import WINDOW_DOCUMENTS, WINDOW_UNITS
from shards._pack import fitting

WINDOW_TOKENS = 10**9  # about the most in a generator's window


@dataclass(frozen=True)
class Resumed:
    """Where a stream goes on after frozen steps."""

    epoch: int = 0
    start: int = 0  # the place of the first document that those steps did not begin
    opening: tuple[ShuffledWindow, ...] = ()  # what comes before that
    has_past: bool = False  # even at the start 0, if another source served some of its rows


@dataclass(frozen=True)
class Stream:
    """As far as it has been read. Work past its last window is in the cache, and no part of it."""

    tables: SourceTables
    selections: tuple[Selection, ...]
    seq_len: int = 0  # if it is packed: the longest that has been asked of it
    resumed: Resumed = Resumed()

    @property
    def complete(self) -> bool:
        return self.selections[-1].window.is_last

    @property
    def tokens(self) -> int:
        """In one epoch, if it is complete."""
        return sum(each.tally.tokens for each in self.selections)

    @property
    def supply(self) -> int:
        """Its tokens in one epoch, estimated unless it is complete. 0 for a generator.

        From the windows and not from the units that were read, since only a window holds each
        part in its true share.
        """
        if self.complete:
            return self.tokens
        return self.tokens * self.tables.catalog.size // max(self.selections[-1].window.reach, 1)

    @property
    def units(self) -> list[Unit]:
        return list(dict.fromkeys(each.unit for own in self.selections for each in own.units))

    def kept(self) -> Iterator[tuple[Table, Mask]]:
        """For each unit, which of its documents are in the stream."""
        masks: dict[Unit, Mask] = {}
        for each in (unit for selection in self.selections for unit in selection.units):
            masks[each.unit] = each.kept | masks.get(each.unit, False)
        return ((self.tables.of(unit), mask) for unit, mask in masks.items())

    @cached_property
    def shift(self) -> int:
        """Added to a place in the stream, gives the tokens used up since its first epoch began.

        Frozen steps may have served documents that are gone now, and those use up nothing.
        """
        served = self._windows(SERVED) if self.resumed.has_past else ()
        return sum(unit.tokens for own in served for unit in own) - self.resumed.start

    def shuffled(self) -> Iterator[ShuffledWindow]:
        """Its windows that hold a token. They go on for ever if it is complete."""
        catalog, start = self.tables.catalog, self.resumed.start
        yield from self.resumed.opening
        for epoch, windows in self._passes():
            for units in windows:
                window = ShuffledWindow(catalog.name, catalog.seed, epoch, start, units)
                if window.stop > start:
                    yield window
                start = window.stop

    def windows(self, span: range) -> list[ShuffledWindow]:
        """Those that hold these tokens of the stream."""
        begun = takewhile(lambda window: window.start < span.stop, self.shuffled())
        return [window for window in begun if window.stop > span.start]

    def _passes(self) -> Iterator[tuple[int, list[tuple[KeptDocuments, ...]]]]:
        """Documents that were never served come first, then the rest of the epoch, if any."""
        first = self.resumed.epoch
        yield first, self._unserved
        if self.complete and self.tokens:
            yield first, self._windows(SERVED_EARLIER) if first else []
            whole = self._windows(None) if self.resumed.has_past else self._unserved
            yield from ((epoch, whole) for epoch in count(first + 1))

    @cached_property
    def _unserved(self) -> list[tuple[KeptDocuments, ...]]:
        return self._windows(UNSERVED)

    def _windows(self, fate: str | None) -> list[tuple[KeptDocuments, ...]]:
        """With the kept documents of that fate, or with all of them."""

        def documents(each: SelectedUnit) -> KeptDocuments:
            among = each.fates.of(fate) & each.inside if fate else each.kept
            return KeptDocuments.of(self.tables.of(each.unit), among)

        windows: list[Sequence[SelectedUnit]] = [each.units for each in self.selections]
        if self.tables.catalog.generated:
            # Its windows were counted in blocks, since a block's size is not known in advance.
            windows = [units for each in windows for units in _within_bounds(each)]
        return [tuple(map(documents, own)) for own in windows]


def _within_bounds(units: Sequence[SelectedUnit]) -> Iterator[list[SelectedUnit]]:
    """The fewest runs that fit a window, of about one size: a short one shuffles poorly."""
    weights = [
        max(
            Fraction(each.tally.tokens, WINDOW_TOKENS),
            Fraction(each.tally.kept, WINDOW_DOCUMENTS),
            Fraction(1, WINDOW_UNITS),
        )
        for each in units
    ]
    *before, whole = accumulate(weights, initial=Fraction(0))
    runs = (weight * math.ceil(whole) // whole for weight in before)
    for _, run in groupby(zip(runs, units, strict=True), itemgetter(0)):
        yield [unit for _, unit in run]


@dataclass(frozen=True)
class Account:
    """The whole units that were read of a source, with their documents' fates, for reports."""

    tables: SourceTables
    fates: dict[Unit, Fates]
    opened: tuple[Bundle, ...]  # those whose content decides the units
    complete: bool

    def __iter__(self) -> Iterator[tuple[Table, Fates]]:
        return ((self.tables.of(unit), fates) for unit, fates in self.fates.items())

    @property
    def local_files(self) -> list[File]:
        files = (file for bundle in self.opened for file in bundle.files)
        local = {file.name: file for file in files if file.repo is None and file.size}
        return [local[name] for name in sorted(local)]

    @cached_property
    def tally(self) -> Tally:
        return total(tally_of(table, fates) for table, fates in self)


def fitting_in(table: Table, seq_len: int) -> Ints:
    """How many tokens of each of a unit's documents are served, if it is packed."""
    lengths = table[TOKENS]["lengths"]
    return fitting(np.cumsum(lengths) - lengths, lengths, spans_of(table[TOKENS])[1], seq_len)


def account_of(*streams: Stream) -> Account:
    """Of one source's streams. A unit that is in several of their windows counts once."""
    selections = [each for stream in streams for each in stream.selections]
    fates: dict[Unit, Fates] = {}
    for each in (unit for selection in selections for unit in selection.units):
        fates[each.unit] = fates[each.unit].merged(each.fates) if each.unit in fates else each.fates
    if seq_len := streams[0].seq_len:
        for unit, own in fates.items():
            fates[unit] = own.filtered(
                TOO_LONG, fitting_in(streams[0].tables.of(unit), seq_len) == 0
            )
    opened = dict.fromkeys(bundle for each in selections for bundle in each.window.opened)
    complete = any(stream.complete for stream in streams)
    return Account(streams[0].tables, fates, tuple(opened), complete)
