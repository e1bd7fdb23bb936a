"""What the frozen steps of a chain served of one source, and how its stream goes on from there.

A document is known by its file and row, so it is found again after any change of filters, eval
sets or other files. That takes a bit for each row, and 16 bytes for each piece of a split source.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from decontam._arrays import Ints, Mask, changes
from pipelines._read.catalog import Catalog
from pipelines._read.unit import Unit, document_numbers, scramble
from pipelines._runtime.cache import Cache, Entry
from pipelines._runtime.tasks import Workers
from pipelines._stages.basics import BASICS, pieces_of
from pipelines._stages.stage import Gate, Table
from pipelines._stages.tables import SourceTables, make_tables
from pipelines._stages.tokens import IDS, TOKENS
from pipelines._streams.fates import SERVED, SERVED_EARLIER, unit_fates
from pipelines._streams.shuffle import KeptDocuments, ShuffledWindow
from pipelines._streams.stream import Resumed

PartFile = tuple[int, str]  # the number of a part, and the name of one of its files


class RowSet:
    """Some rows of one file. Of rows that may be split, it also knows which pieces."""

    def __init__(self) -> None:
        self._bits = np.zeros(0, np.uint8)
        self._pieces: list[Ints] = []  # rows, beside the fingerprints of their pieces

    @classmethod
    def of(cls, rows: Ints) -> "RowSet":
        (found := cls()).add(rows)
        return found

    def add(self, rows: Ints, fingerprints: Ints | None = None) -> None:
        self._grow(int(rows.max()) // 8 + 1)
        np.bitwise_or.at(self._bits, rows >> 3, (1 << (rows & 7)).astype(np.uint8))
        if fingerprints is not None:
            self._pieces.append(np.stack([rows, fingerprints]))

    def update(self, other: "RowSet") -> None:
        self._grow(len(other._bits))
        self._bits[: len(other._bits)] |= other._bits
        self._pieces += other._pieces

    def has_rows(self, rows: Ints) -> Mask:
        bits = self._bits.take(rows >> 3, mode="clip") >> (rows & 7)
        return np.asarray((bits & 1 == 1) & (rows >> 3 < len(self._bits)))

    def has_documents(self, rows: Ints, fingerprints: Ints) -> Mask:
        """`rows` rise. If a row no longer has some piece that is in the set, all of it counts."""
        if not self._pieces:
            return self.has_rows(rows)
        first, stop = np.searchsorted(self._sorted_pieces[0], [rows[0], rows[-1] + 1])
        own_rows, own = self._sorted_pieces[:, first:stop]
        changed = own_rows[~np.isin(own, fingerprints)]
        return np.isin(fingerprints, own) | np.isin(rows, changed)

    @cached_property
    def _sorted_pieces(self) -> Ints:
        pieces = np.concatenate(self._pieces, axis=1)
        self._pieces = [pieces := pieces[:, np.argsort(pieces[0])]]
        return pieces

    def _grow(self, size: int) -> None:
        if size > len(self._bits):
            self._bits = np.pad(self._bits, (0, size - len(self._bits)))


def fingerprints_of(rows: Ints, pieces: Ints, lengths: Ints) -> Ints:
    """A trace does not hold a document's text, so its length in tokens must stand for that."""
    return scramble(document_numbers(rows, pieces), 0).view(np.int64) ^ lengths


@dataclass(frozen=True)
class ServedGate:
    fate: str
    files: Mapping[PartFile, RowSet]

    def rejects(self, table: Table) -> Mask:
        found = np.zeros(len(table[BASICS]["rows"]), np.bool_)
        for file, documents, rows, fingerprints in by_file(table):
            if file in self.files:
                found[documents] = self.files[file].has_documents(rows, fingerprints)
        return found


@dataclass(frozen=True)
class Cut:
    """A document of which only the start was served."""

    row: int
    taken: int  # tokens
    is_joined: bool  # whether joined rows ended inside it


@dataclass(frozen=True)
class Rest(ShuffledWindow):
    """In joined rows, the tokens of its one document from `skipped` on."""

    @property
    def stop(self) -> int:
        return super().stop - self.skipped

    def order(self, cache: Cache) -> Entry:
        whole = super().order(cache)
        arrays = {
            "offsets": whole.arrays["offsets"] + self.skipped,
            "edges": np.array([self.start, self.stop]),
            # These go into the trace, as for a part of a packed document.
            "offset": np.array([self.skipped]),
            "length": np.diff(whole.arrays["edges"]),
        }
        return Entry({**whole.arrays, **arrays}, whole.header)


@dataclass
class Served:
    """The epoch in which the source stands, with what was served in it and in those before it."""

    position: int = 0  # in the stream, where the next row starts
    last_token: int | None = None  # which that row must start with, if its rows are joined
    epoch: int = 0
    tokens: int = 0  # of that epoch, from the files that the source still has
    in_epoch: dict[PartFile, RowSet] = field(default_factory=lambda: defaultdict(RowSet))
    earlier: dict[PartFile, RowSet] = field(default_factory=lambda: defaultdict(RowSet))
    cuts: dict[tuple[PartFile, int], Cut] = field(default_factory=dict)  # by fingerprint too

    def reach(self, position: int, last_token: int | None) -> None:
        """The next row goes on with the document in which joined rows ended, or closes it."""
        self.cuts = {key: cut for key, cut in self.cuts.items() if not cut.is_joined}
        self.position, self.last_token = position, last_token

    def reach_epoch(self, epoch: int) -> None:
        if epoch > self.epoch:
            for file, rows in self.in_epoch.items():
                self.earlier[file].update(rows)
            self.epoch, self.tokens, self.in_epoch, self.cuts = epoch, 0, defaultdict(RowSet), {}

    @property
    def gates(self) -> tuple[ServedGate, ...]:
        return ServedGate(SERVED, self.in_epoch), ServedGate(SERVED_EARLIER, self.earlier)

    def documents(
        self, workers: Workers, tables: SourceTables, gates: Sequence[Gate]
    ) -> Iterator[tuple[Table, Mask]]:
        """Those that pass the gates, this epoch's first. Makes the tables that the cache lacks."""
        for served in self.gates:
            for table in tables_with(workers, tables, served.files):
                yield table, unit_fates(tables, table, (*gates, *self.gates)).of(served.fate)

    def resumed(
        self, workers: Workers, tables: SourceTables, gates: Sequence[Gate], eos: int
    ) -> Resumed:
        """A document that was cut goes on if it is still kept and as long as it was.

        Packed rows may leave several unfinished, and their rests come one after another.
        """
        catalog, windows = tables.catalog, list[ShuffledWindow]()
        same = catalog.name, catalog.seed, self.epoch
        cuts = sorted(self._kept_cuts(workers, tables, gates), key=lambda own: not own[1].is_joined)
        if not catalog.spec.is_packed:
            # The first row starts with the last token of the row before it. So the document with
            # that token goes on, or else the end marker closes it. After packed rows any may go on.
            joining = [own for own in cuts if own[1].is_joined or self.last_token is None]
            if joining:
                alone, cut = first = max(joining, key=lambda own: own[0].tokens - own[1].taken)
                windows.append(ShuffledWindow(*same, self.position + 1 - cut.taken, (alone,)))
                cuts.remove(first)
            elif self.last_token is not None:
                markers = (eos,) if self.last_token == eos else (self.last_token, eos)
                windows.append(ShuffledWindow(*same, self.position, (), markers))
        start = windows[-1].stop if windows else self.position
        for alone, cut in cuts:
            kind = ShuffledWindow if catalog.spec.is_packed else Rest
            windows.append(kind(*same, start, (alone,), skipped=cut.taken - 1))
            start = windows[-1].stop
        return Resumed(self.epoch, start, tuple(windows), has_past=True)

    def _kept_cuts(
        self, workers: Workers, tables: SourceTables, gates: Sequence[Gate]
    ) -> Iterator[tuple[KeptDocuments, Cut]]:
        wanted: dict[PartFile, RowSet] = defaultdict(RowSet)
        for (file, _), each in self.cuts.items():
            wanted[file].add(np.array([each.row]))
        for table in tables_with(workers, tables, wanted):
            kept = unit_fates(tables, table, gates).kept
            for file, documents, rows, fingerprints in by_file(table):
                likely = wanted[file].has_rows(rows) & kept[documents] if file in wanted else ()
                for at in np.flatnonzero(likely).tolist():
                    cut, number = self.cuts.get((file, int(fingerprints[at]))), documents.start + at
                    if cut and self._joins_up(tables, table, number, cut):
                        yield KeptDocuments.of(table, np.arange(len(kept)) == number), cut

    def _joins_up(self, tables: SourceTables, table: Table, number: int, cut: Cut) -> bool:
        """Joined rows cannot go on with a document whose last served token is now another."""
        if tables.catalog.spec.is_packed or not cut.is_joined:
            return True
        ids = tables.cache.load(IDS, table.key(TOKENS)).arrays[IDS]
        return bool(ids[table[TOKENS]["lengths"][:number].sum() + cut.taken - 1] == self.last_token)


def by_file(table: Table) -> Iterator[tuple[PartFile, slice, Ints, Ints]]:
    """The unit's documents in each of its files, with their rows there and their fingerprints."""
    unit, basics = table.unit, table[BASICS]
    files, rows = unit.row_map.of(basics["rows"])
    fingerprints = fingerprints_of(rows, pieces_of(basics), table[TOKENS]["lengths"])
    for first, stop in pairwise([*np.flatnonzero(changes(files)).tolist(), len(files)]):
        own = slice(first, stop)
        yield (unit.part, unit.row_map.files[files[first]]), own, rows[own], fingerprints[own]


def tables_with(
    workers: Workers, tables: SourceTables, files: Mapping[PartFile, RowSet]
) -> Iterator[Table]:
    """Of the units that have one of these rows."""
    units = list(_units_with(tables.catalog, files))
    make_tables(workers, tables.catalog.files, map(tables.task, units))
    return map(tables.of, units)


def _units_with(catalog: Catalog, files: Mapping[PartFile, RowSet]) -> Iterator[Unit]:
    if catalog.generated:
        yield from (catalog.generated_unit(int(name.rpartition("/")[2])) for _, name in files)
    for part in sorted({part for part, _ in files}) if catalog.spec.parts else ():
        for bundle in catalog.bundles(part):
            if any((part, file.name) in files for file in bundle.files):
                yield from (unit for unit in catalog.units_of(bundle) if _has_any(unit, files))


def _has_any(unit: Unit, files: Mapping[PartFile, RowSet]) -> bool:
    blocks = ((files.get((unit.part, each.file.name)), each.block) for each in unit.blocks)
    return any(own.has_rows(np.arange(b.rows) + b.first_row).any() for own, b in blocks if own)
