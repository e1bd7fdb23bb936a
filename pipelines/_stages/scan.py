"""The scan as a stage and a gate, and the eval sets that it looks for.

Their index is built once, cached, and mapped by each worker.
"""

from __future__ import annotations

import functools
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from decontam import Index, Item, Rules, Scan
from decontam._arrays import Mask, marked
from decontam._report.findings import HITS_AT_ONCE, EvalFindings, PinnedInput
from decontam._rules import INDEX_VERSION
from decontam._scan.index import index_arrays, index_from_arrays, scan_within
from decontam._scan.limits import TooManyHitsError
from decontam._words.fold import build_folding
from decontam._words.native import compile_kernels, uncompiled_modules
from pipelines._errors import recorded_warnings, warn
from pipelines._read.documents import Documents
from pipelines._read.formats.reader import READ_VERSION
from pipelines._read.items import read_items
from pipelines._read.prefetch import Files
from pipelines._recipe.model import EvalSet, Recipe
from pipelines._recipe.templates import WHOLE_ROW
from pipelines._runtime.cache import Cache, Entry
from pipelines._runtime.keys import hashed_fields, key_of
from pipelines._runtime.progress import progress
from pipelines._runtime.tasks import Task, Workers, run_tasks
from pipelines._stages.cuts import scan_pieces
from pipelines._stages.phrases import advice, commonest_phrase, phrase_warnings
from pipelines._stages.stage import Stage, Table, WholeUnitError
from pipelines._stages.unchecked import check_unchecked
from pipelines._stages.whole_rows import add_row_hits
from pipelines._storage.files import File, unchanged

HITS, INDEX = "hits", "index"
# The index is built from this entry, and a worker quotes from it when it finds too many hits.
_ITEMS = "items"
DROPPED = "dropped"
MAX_UNIT_HITS = 4_000_000
_VERSION = 2  # of what is stored beside the index
_FEW_WORDS = 5  # to start from, since the items may spell parts of their phrase differently

# These keys say where an eval set's files are. The files' own hashes count instead.
_WHEREABOUTS = ("repo", "revision", "files", "config", "split", "license")


@dataclass(frozen=True)
class ScanStage(Stage):
    """Columns: `words`, `dropped` and `has_hits`. `stored_hits` gives the hits themselves."""

    name, verb = HITS, "scan"

    index_key: str | None  # None when there is nothing to look for
    cache: Cache

    @property
    def key(self) -> str | None:
        return self.index_key

    def load(self) -> None:
        compile_kernels()

    def run(self, documents: Documents) -> Entry:
        if not self.index_key:
            no = np.zeros(len(documents.rows), np.bool_)
            return Entry({"words": no.astype(np.int64), "dropped": no, "has_hits": no}, {})
        scanner = functools.partial(self._scan, self.index_key)
        is_cut = documents.pieces is not None or documents.lines
        scan = scan_pieces(documents, scanner) if is_cut else scanner(documents.text)
        if WHOLE_ROW.column in documents.beside:
            scan = add_row_hits(scan, documents, scanner)
        has_hits = marked(np.asarray(scan.hits["document"]), len(scan.words))
        columns = {"words": scan.words, "dropped": scan.dropped, "has_hits": has_hits}
        return Entry(columns | {"hits": _compressed(scan.hits)}, {})

    def _scan(self, key: str, text: pa.LargeStringArray) -> Scan:
        index = _last_index(self.cache, key)
        try:
            return scan_within(index, text, MAX_UNIT_HITS)
        except TooManyHitsError as error:
            busiest = text.slice(error.document, 1)
        raise WholeUnitError(
            f"more than {MAX_UNIT_HITS:,} hits, which is the limit for one unit of text. "
            + _cause(index.scan(busiest).hits, self.cache.load(_ITEMS, key))
        )

    def shared_entries(self) -> Iterable[tuple[str, str]]:
        return [(kind, self.index_key) for kind in (_ITEMS, INDEX)] if self.index_key else []


class OverlapGate:
    fate = DROPPED

    def rejects(self, table: Table) -> Mask:
        return table[HITS]["dropped"]


@dataclass(frozen=True)
class Evals:
    """A recipe's eval sets. Only `read`, and building the index, download anything."""

    specs: Mapping[str, EvalSet]
    rules: Rules  # without "similar", which has no use for the index
    files: Files
    cache: Cache
    # Whoever states `drop` has chosen what it misses. A build's stored recipe always states it.
    has_default_drop: bool

    @classmethod
    def of(cls, recipe: Recipe, files: Files, cache: Cache) -> Evals:
        rules = recipe.decontam.rules
        exact = replace(rules, audit=tuple(rule for rule in rules.audit if rule != "similar"))
        is_default = "drop" not in recipe.decontam.model_fields_set
        return cls(dict(sorted(recipe.evals.items())), exact, files, cache, is_default)

    def listed(self, name: str) -> list[File]:
        return sorted(self.files.listed(self.specs[name], f"evals.{name}"), key=lambda f: f.name)

    def key(self, name: str) -> str:
        """A hash of all that decides the set's items."""
        keys = hashed_fields(spec := self.specs[name])
        templates = {key: value for key, value in keys.items() if key not in _WHEREABOUTS}
        identity = self.files.options(spec).identity
        files = [(self.files.version(file), *identity(file.name)) for file in self.listed(name)]
        return key_of(READ_VERSION, templates, files)

    def pins(self, name: str) -> tuple[PinnedInput, ...]:
        spec = self.specs[name]
        if spec.repo and spec.revision:
            return (PinnedInput(spec.repo, spec.revision),)
        return tuple(PinnedInput(file.name, self.files.version(file)) for file in self.listed(name))

    @functools.cached_property
    def stage(self) -> ScanStage:
        keys = {name: self.key(name) for name in self.specs}
        versions = INDEX_VERSION, _VERSION, unicodedata.unidata_version
        return ScanStage(key_of(versions, self.rules, keys) if keys else None, self.cache)

    def read(self) -> dict[str, list[Item]]:
        return {name: self._items(name) for name in self.specs}

    def _items(self, name: str) -> list[Item]:
        spec, files = self.specs[name], self.listed(name)
        paths = [(self.files.fetch(file), file.name) for file in files]
        with ExitStack() as watched:
            for file in files:
                watched.enter_context(unchanged(file.path, self.files.stamp(file)))
            return read_items(name, paths, spec, self.files.options(spec))

    @property
    def _lacks_index(self) -> bool:
        return not all(self.cache.has(*entry) for entry in self.stage.shared_entries())

    def _index_task(self) -> IndexTask:
        """Reads the items, and stores them for the task."""
        key = self.stage.index_key
        assert key is not None
        with recorded_warnings(quietly=True) as warnings:
            packed = np.frombuffer(msgspec.msgpack.encode(self.read()), np.uint8)
        removed = {name: spec.remove for name, spec in self.specs.items()}
        self.cache.save(_ITEMS, key, {_ITEMS: packed}, {"warnings": warnings, "removed": removed})
        return IndexTask(key, self.specs, self.rules, self.cache)

    @contextmanager
    def indexing(self, workers: Workers, *others: Stage) -> Iterator[None]:
        """Read the items while the workers start. One builds the index during the block.

        `others` are the stages that will run beside the scan.
        """
        workers.start()
        if self.specs and not workers.is_cluster:
            run_tasks(workers, _compile_tasks(), _CompileTask.label)
        if workers.is_cluster or not self._lacks_index:  # on a cluster it is not worth a job
            yield
            return

        def done(task: IndexTask, _: None) -> None:
            self.cache.note_sound(INDEX, task.key)
            bar.advance()

        with progress(IndexTask.label, 1) as bar:
            # Each side loads the stages while it would otherwise wait for the other.
            stages = self.stage, *others
            workers.submit([_LoadTask(self.rules.words, stages)], lambda *_: None)
            workers.submit([self._index_task()], done)
            yield
            for stage in stages:
                stage.load()
            workers.wait()

    def build_index(self) -> str | None:
        """See that the index is in the cache, and give its key."""
        if self._lacks_index:
            task = self._index_task()
            _run_here(_compile_tasks(), _CompileTask.label)
            _run_here([task], IndexTask.label)
        return self.stage.index_key

    def findings(self) -> dict[str, EvalFindings]:
        """Refuses a set that is mostly unchecked, and gives the sets' warnings on every call."""
        if not (key := self.build_index()):
            return {}
        header = self.cache.load(INDEX, key).header
        for name, (items, unchecked) in header["sets"].items() if self.has_default_drop else ():
            flag = "--allow-unchecked to a scan"
            check_unchecked(name, self.specs[name], items, len(unchecked), flag)
        for warning in header["warnings"]:
            warn(warning)
        return {
            name: EvalFindings(
                items,
                tuple(unchecked),
                self.pins(name),
                fields=self.specs[name].item_fields,
                audit_only=self.specs[name].audit_only,
            )
            for name, (items, unchecked) in header["sets"].items()
        }


@dataclass(frozen=True)
class IndexTask:
    label = "Indexing eval sets"

    key: str
    specs: Mapping[str, EvalSet]
    rules: Rules
    cache: Cache

    def run(self) -> None:
        stored = self.cache.load(_ITEMS, self.key)
        evals, specs = _items_in(stored), self.specs
        spared = [name for name, spec in specs.items() if spec.audit_only]
        index = Index(evals, self.rules, audit_only=spared)
        header = {
            "sets": {name: (len(own), index.unchecked[name]) for name, own in evals.items()},
            "warnings": [*stored.header["warnings"], *phrase_warnings(evals, specs, self.rules)],
        }
        self.cache.save(INDEX, self.key, index_arrays(index), header)


def _items_in(stored: Entry) -> dict[str, list[Item]]:
    return msgspec.msgpack.decode(stored.arrays[_ITEMS].data, type=dict[str, list[Item]])


@dataclass(frozen=True)
class _CompileTask:
    label = "Compiling the scan, once after installing"

    module: str

    def run(self) -> None:
        compile_kernels(self.module)


@dataclass(frozen=True)
class _LoadTask:
    label = "Loading the stages"

    words: str
    stages: tuple[Stage, ...]

    def run(self) -> None:
        for stage in self.stages:
            stage.load()
        build_folding(self.words)


def _compile_tasks() -> list[_CompileTask]:
    return [*map(_CompileTask, uncompiled_modules())]


def _run_here(tasks: Sequence[Task], label: str) -> None:
    with progress(label, len(tasks)) as bar:
        for task in tasks:
            task.run()
            bar.advance()


def open_index(cache: Cache, key: str) -> Index:
    return index_from_arrays(cache.load(INDEX, key).arrays)


_last_index = functools.lru_cache(maxsize=1)(open_index)


def _cause(hits: pa.Table, stored: Entry) -> str:
    """The phrase that gave one document the most of these hits, and what to do about it."""
    rows = hits.select(["eval", "phrase", "length", "item"]).to_pydict()
    runs = list(zip(rows["eval"], rows["phrase"], rows["length"], strict=True))
    commonest = name, _, words = Counter(runs).most_common(1)[0][0]
    numbers = sorted({n for n, run in zip(rows["item"], runs, strict=True) if run == commonest})
    items = _items_in(stored)[name]
    if phrase := commonest_phrase([items[n] for n in numbers], min(words, _FEW_WORDS), least=2):
        return advice(name, phrase, stored.header["removed"][name])
    return (
        f"Many are of {name}, such as its item {numbers[0]}. Leave what its items share out of "
        "them with `remove`, or raise N."
    )


def stored_hits(table: Table) -> Iterable[pa.RecordBatch]:
    """Some at a time."""
    batches: Iterable[pa.RecordBatch] = pa.ipc.open_stream(pa.py_buffer(table[HITS]["hits"]))
    return batches


def _compressed(hits: pa.Table) -> NDArray[np.uint8]:
    """Items that share a phrase give nearly equal rows, which would outweigh the text itself."""
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(sink, hits.schema, options=options) as writer:
        writer.write_table(hits, HITS_AT_ONCE)
    return np.frombuffer(sink.getvalue(), np.uint8)
