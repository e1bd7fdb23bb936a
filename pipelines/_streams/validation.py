"""Choose each source's validation documents, and keep every copy of them out of training.

They are the distinct clean documents with the smallest hashes in the shortest start of the source
that has enough. That start is read one file at a time, whatever the mixes read, so only the source
itself decides the choice. The hash is of the text, so any tokenizer gets the same documents. A
split row is chosen by its whole text, and counts once.

A copy, in any source, has the same text or tokens, comes from the same row, or is a near copy.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from unicodedata import unidata_version

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from decontam._arrays import Ints, Mask
from pipelines._errors import CleanmixError
from pipelines._read.prefetch import Files
from pipelines._read.unit import GeneratedBlock, Unit, scramble
from pipelines._recipe.read_options import ReadOptions
from pipelines._recipe.templates import parse_records, spell
from pipelines._runtime.keys import key_of, salt_of
from pipelines._runtime.progress import Bar
from pipelines._runtime.tasks import Workers
from pipelines._stages.basics import BASICS, pieces_of
from pipelines._stages.own_text import VERSION
from pipelines._stages.stage import Gate, Table, variant_key
from pipelines._stages.tables import SourceTables, make_tables
from pipelines._stages.tokens import IDS, TOKENS
from pipelines._stages.validation import (
    NEAR,
    NEAR_INDEX,
    FileKey,
    NearStage,
    TextsStage,
    ValidationDocument,
    near_index,
)
from pipelines._streams.fates import HELD_OUT, IN_DOCUMENTS, select
from pipelines._streams.openings import own_texts, with_stages
from pipelines._streams.shuffle import spans_of
from pipelines._streams.stream import Stream, account_of
from pipelines._streams.waves import SourceState, Waves
from pipelines._workspace import Workspace
from shards._masks import Masks, pack_masks

_MOST_GENERATED_COPIES = 1000
_HASHES = ("hashes", "row_hashes", "given_hashes")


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
    fate = HELD_OUT

    files: Files
    hashes: NDArray[np.uint64]  # sorted
    # By a file's version: each way in which it was cut, with a source that did so and the rows.
    rows: dict[str, dict[FileKey, tuple[str, list[int]]]]

    def rejects(self, table: Table) -> Mask:
        found = has_hash_in(table, self.hashes)
        if NEAR in table:
            found[table[NEAR]["documents"]] = True
        files, rows = table.unit.row_map.of(table[BASICS]["rows"])
        for number, held in self.rows_in(table.unit):
            start, stop = np.searchsorted(files, [number, number + 1])
            found[start:stop] |= np.isin(rows[start:stop], held)
        return found

    def rows_in(self, unit: Unit) -> Iterator[tuple[int, list[int]]]:
        """Each of the unit's files that has held-out rows, as a place in its `row_map`."""
        for number, key in enumerate(file_keys(unit, self.files)):
            for other, (source, rows) in self.rows.get(key.version, {}).items():
                if other == key:
                    yield number, rows
                elif not lie_apart(other.records, key.records):
                    raise CleanmixError(
                        f"sources.{unit.source} cuts {unit.row_map.files[number]} into rows in "
                        f"another way than the validation documents of {source} were cut, so "
                        "it could train on them. Read the file the same way in both, or remove "
                        f"validation_documents from [sources.{source}]."
                    )


@dataclass(frozen=True)
class ValidationSet:
    chosen: dict[str, HeldOut]
    documents: tuple[ValidationDocument, ...]  # those that were kept, then those that were chosen
    gates: tuple[ValidationGate, ...] = ()  # what every source must pass, if there are any
    index_key: str = ""

    def compared(self, tables: SourceTables) -> SourceTables:
        """With the stage by which the gate knows near copies."""
        if not self.documents:
            return tables
        stages = (NearStage(own, self.index_key, tables.cache) for own in own_texts(tables))
        return with_stages(tables, stages)


def hold_out(
    workspace: Workspace,
    workers: Workers,
    sources: Sequence[SourceTables],
    bar: Bar,
    kept: Sequence[ValidationDocument],
    barred: Sequence[Gate] = (),
) -> ValidationSet:
    """Choose those of these sources, besides `kept`. None is one that `barred` rejects."""
    counts = {each.catalog.name: each.catalog.spec.validation_documents for each in sources}
    # Their text is kept, since it is compared with the validation documents once those are known.
    tables = (replace(each, keeps_text=True) for each in sources)
    starts = [SourceState(each, counts[each.catalog.name], barred) for each in tables]
    waves = Waves(workers, starts, IN_DOCUMENTS, bar)
    chosen = {name: _choose(waves, name, count) for name, count in counts.items()}
    if not (documents := (*kept, *_documents(workers, workspace.files, chosen))):
        return ValidationSet({}, ())

    units = (each for held in chosen.values() for each in held.by_unit())
    hashes = [column[numbers] for table, numbers in units for column in text_hashes(table)]
    hashes.append(np.array([each.tokens for each in kept], np.uint64))
    by_file = defaultdict[str, dict[FileKey, tuple[str, list[int]]]](dict)
    for each in documents:
        if cut := each.file_key:
            by_file[cut.version].setdefault(cut, (each.source, []))[1].append(each.row)
    gates = (ValidationGate(workspace.files, np.unique(np.concatenate(hashes)), by_file),)
    for name, held in chosen.items():  # selected again, so that reports count them as held out
        own = (select(each.window, held.stream.tables, gates) for each in held.stream.selections)
        chosen[name] = replace(held, stream=replace(held.stream, selections=tuple(own)))

    if not workspace.cache.has(NEAR_INDEX, key := index_key(documents)):
        index, numbers = near_index(documents)
        workspace.cache.save(NEAR_INDEX, key, index._asdict() | {"numbers": numbers}, {})
    return ValidationSet(chosen, documents, gates, key)


def index_key(documents: Sequence[ValidationDocument]) -> str:
    content = xxhash.xxh3_128_hexdigest(msgspec.msgpack.encode(documents))
    return variant_key(key_of(NEAR_INDEX), (VERSION, unidata_version, content))


def file_keys(unit: Unit, files: Files) -> Iterator[FileKey]:
    """In the order of its `row_map`."""
    if isinstance(block := unit.content, GeneratedBlock):
        yield FileKey(key_of(block.generated.digest, block.seed, block.number), "", "")
    for each in unit.blocks:
        yield FileKey(files.version(each.file), *row_layout(each.options, each.file.name))


def row_layout(options: ReadOptions, name: str) -> tuple[str, str]:
    """All that decides how the file is cut into rows: its layout, and the path of its records."""
    layout: str = options.format_of(name).layout
    if layout == "text":
        layout = f"text {options.separator!r} {options.text_fields[0]}"
    elif layout in ("csv", "tsv"):
        layout = f"{layout} header={not options.columns} quotes={options.quotes is not False}"
    return layout, spell(parse_records(options.records)) if options.records else ""


def lie_apart(records: str | None, other: str | None) -> bool:
    """Whether they lead to different lists in one file, such as train[*] and dev[*]."""
    paths = (parse_records(each) if each else () for each in (records, other))
    return any(step != other_step for step, other_step in zip(*paths, strict=False))


def _documents(
    workers: Workers, files: Files, chosen: Mapping[str, HeldOut]
) -> Iterator[ValidationDocument]:
    """In the order of their tokens. Their texts come from a stage, and so are cached."""
    units, found = [], {}
    for held in chosen.values():
        own = own_texts(tables := held.stream.tables)
        for table, numbers in held.by_unit():
            units.append((tables, table, TextsStage(own[table.unit.part], tuple(numbers.tolist()))))
    make_tables(workers, files, (each.task(table.unit, [stage]) for each, table, stage in units))

    for tables, table, stage in units:
        unit, numbers = table.unit, np.array(stage.documents)
        texts = tables.computed(unit, [stage]).entry(stage.name).header
        places, rows = unit.row_map.of(table[BASICS]["rows"][numbers])
        keys, pieces = list(file_keys(unit, files)), pieces_of(table[BASICS])[numbers]
        for at, number in enumerate(stage.documents):
            found[unit, number] = ValidationDocument(
                source=unit.source,
                text=texts["texts"][at],
                own=texts["own"][at],
                part=unit.part,
                file=unit.row_map.files[places[at]],
                row=int(rows[at]),
                piece=int(pieces[at]),
                file_key=keys[places[at]],
            )
    return (found[each] for held in chosen.values() for each in held.documents)


def text_hashes(table: Table) -> list[NDArray[np.uint64]]:
    """Of each document's text, of what else `BasicsStage` knows it by, and of its tokens."""
    texts = [own for name, own in table[BASICS].items() if name in _HASHES]
    return [*texts, table[TOKENS]["hashes"]] if TOKENS in table else texts


def has_hash_in(table: Table, ordered: NDArray[np.uint64]) -> Mask:
    own = np.stack(text_hashes(table))
    return np.asarray((ordered.take(ordered.searchsorted(own), mode="clip") == own).any(axis=0))


def _choose(waves: Waves, name: str, count: int) -> HeldOut:
    stream = waves.cover(name, count)
    catalog = stream.tables.catalog
    while len((distinct := _distinct(stream))[0]) < count:
        read = (tally := account_of(stream).tally).kept
        if stream.complete or (catalog.generated and read > _MOST_GENERATED_COPIES * count):
            untrained = " that were not trained on" * bool(tally.removed[HELD_OUT])
            raise CleanmixError(
                f"sources.{name}.validation_documents is {count:,}, but the source has only "
                f"{len(distinct[0]):,} different clean documents{untrained}. Ask for fewer."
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
        hashes.append(table[BASICS].get("row_hashes", table[BASICS]["hashes"])[kept])
        places.append(np.column_stack([np.full(len(kept), number), kept]))
    unique, first = np.unique(np.concatenate(hashes), return_index=True)
    return unique, np.concatenate(places)[first]
