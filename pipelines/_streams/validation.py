"""Choose each source's validation documents, and keep every copy of them out of training.

They are the distinct clean documents with the smallest hashes in the shortest start of the source
that has enough. That start is read one file at a time, whatever the mixes read, so only the source
itself decides the choice. The hash is of the text, so any tokenizer gets the same documents. A
split row is chosen by its whole text, and counts once.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from decontam._arrays import Ints, Mask
from pipelines._errors import CleanmixError
from pipelines._read.unit import Unit, scramble
from pipelines._runtime.keys import salt_of
from pipelines._runtime.progress import Bar
from pipelines._runtime.tasks import Workers
from pipelines._stages.basics import BASICS
from pipelines._stages.stage import Gate, Table
from pipelines._stages.tables import SourceTables
from pipelines._stages.tokens import IDS, TOKENS
from pipelines._streams.fates import HELD_OUT, IN_DOCUMENTS, select
from pipelines._streams.shuffle import spans_of
from pipelines._streams.stream import Stream, account_of
from pipelines._streams.waves import SourceState, Waves
from shards._masks import Masks, pack_masks

_MOST_GENERATED_COPIES = 1000


@dataclass(frozen=True)
class HeldOut:
    """One source's validation documents, and the start of it that they were chosen from."""

    stream: Stream
    documents: tuple[tuple[Unit, int], ...]  # each one's unit, and its number there

    def by_unit(self) -> Iterator[tuple[Table, Ints]]:
        numbers: dict[Unit, list[int]] = {}
        for unit, number in self.documents:
            numbers.setdefault(unit, []).append(number)
        units = (unit for unit in self.stream.units if unit in numbers)
        return ((self.stream.tables.of(unit), np.sort(numbers[unit])) for unit in units)

    @property
    def text_bytes(self) -> int:
        return sum(int(table[BASICS]["bytes"][own].sum()) for table, own in self.by_unit())

    def tokens(self) -> NDArray[Any]:
        """The documents end to end."""
        cache = self.stream.tables.cache
        return self._gather(lambda table: cache.load(IDS, table.key(TOKENS)).arrays[IDS])

    def masks(self) -> Masks:
        """For a packed source, as `ValidationDocuments` has them."""
        return pack_masks(*self._gather(_marks))

    def _gather(self, by_token: Callable[[Table], NDArray[Any]]) -> NDArray[Any]:
        found: dict[tuple[Unit, int], NDArray[Any]] = {}
        for table, numbers in self.by_unit():
            edges, own = np.append(0, np.cumsum(table[TOKENS]["lengths"])), by_token(table)
            for n in numbers.tolist():
                found[table.unit, n] = own[..., edges[n] : edges[n + 1]].copy()
        return np.concatenate([found[each] for each in self.documents], axis=-1)


def _marks(table: Table) -> Mask:
    lengths, (spans, turn_ends) = table[TOKENS]["lengths"], spans_of(table[TOKENS])
    trained, starts, ends_turn = marks = np.zeros((3, lengths.sum()), np.bool_)
    for start, stop in spans.tolist():
        trained[start:stop] = True
    starts[np.cumsum(lengths) - lengths] = ends_turn[turn_ends - 1] = True
    return marks


@dataclass(frozen=True)
class ValidationGate:
    """A copy has the same text, or the same tokens."""

    fate = HELD_OUT

    hashes: NDArray[np.uint64]  # sorted

    def rejects(self, table: Table) -> Mask:
        found = [
            self.hashes.take(self.hashes.searchsorted(h), mode="clip") == h for h in _hashes(table)
        ]
        return np.asarray(np.any(found, axis=0))


def hold_out(
    workers: Workers, sources: Sequence[SourceTables], bar: Bar
) -> tuple[dict[str, HeldOut], list[Gate]]:
    """The validation documents of these sources, and the gate that every source must pass."""
    if not sources:
        return {}, []
    counts = {each.catalog.name: each.catalog.spec.validation_documents for each in sources}
    starts = [
        SourceState(each, counts[each.catalog.name], (), spread=False, shuffled=False)
        for each in sources
    ]
    waves = Waves(workers, starts, IN_DOCUMENTS, bar)
    chosen = {name: _choose(waves, name, count) for name, count in counts.items()}
    units = (each for held in chosen.values() for each in held.by_unit())
    hashes = [column[numbers] for table, numbers in units for column in _hashes(table)]
    gates: list[Gate] = [ValidationGate(np.unique(np.concatenate(hashes)))]
    for name, held in chosen.items():  # selected again, so that reports count them as held out
        own = (select(each.window, held.stream.tables, gates) for each in held.stream.selections)
        chosen[name] = replace(held, stream=replace(held.stream, selections=tuple(own)))
    return chosen, gates


def _hashes(table: Table) -> list[NDArray[np.uint64]]:
    """Of each document's text, of its whole row if the unit has pieces, and of its tokens."""
    texts = [table[BASICS][name] for name in ("hashes", "wholes") if name in table[BASICS]]
    return [*texts, table[TOKENS]["hashes"]] if TOKENS in table else texts


def _choose(waves: Waves, name: str, count: int) -> HeldOut:
    stream = waves.cover(name, count)
    catalog = stream.tables.catalog
    while len((distinct := _distinct(stream))[0]) < count:
        read = account_of(stream).tally.kept
        if stream.complete or (catalog.generated and read > _MOST_GENERATED_COPIES * count):
            raise CleanmixError(
                f"sources.{name}.validation_documents is {count:,}, but the source has only "
                f"{len(distinct[0]):,} different clean documents. Ask for fewer."
            )
        stream = waves.cover(name, 2 * read)
    hashes, places = distinct
    picks = np.argsort(scramble(hashes, salt_of("validation", catalog.seed)))[:count]
    units, documents = [(t.unit, t[BASICS]["rows"], kept) for t, kept in stream.kept()], []
    for number, first in places[picks].tolist():
        unit, rows, kept = units[number]
        pieces = range(first, np.searchsorted(rows, rows[first], side="right"))
        documents += [(unit, each) for each in pieces if kept[each]]
    return HeldOut(stream, tuple(documents))


def _distinct(stream: Stream) -> tuple[NDArray[np.uint64], Ints]:
    """The different hashes, and for each its first document: a unit's number, and its own there."""
    hashes, places = [np.empty(0, np.uint64)], [np.empty((0, 2), np.int64)]
    for number, (table, is_kept) in enumerate(stream.kept()):
        kept = np.flatnonzero(is_kept)
        hashes.append(table[BASICS].get("wholes", table[BASICS]["hashes"])[kept])
        places.append(np.column_stack([np.full(len(kept), number), kept]))
    unique, first = np.unique(np.concatenate(hashes), return_index=True)
    return unique, np.concatenate(places)[first]
