"""Judge every document that a chain serves, on the workers, whatever rows and shards it spans.

A worker joins each source's rows into documents again, for one range of steps. It decodes and
scans them a few MB at a time, and looks for copies of validation documents. The documents that
cross a range's edges go back to the caller, who has the neighbours.
"""

from __future__ import annotations

import functools
import re
from collections import ChainMap, Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from decontam import Index
from decontam._buffers import Ints, from_numbers, from_texts, to_numbers
from decontam._scan.index import scan_within
from decontam._scan.limits import TooManyHitsError
from pipelines._built.shard_checks import rows_in
from pipelines._runtime.cache import Cache
from pipelines._runtime.tasks import Workers, run_in_order
from pipelines._stages.scan import open_index
from pipelines._stages.tokens.decoder import Decoder
from pipelines._stages.tokens.encoder import open_encoder, open_json
from pipelines._stages.tokens.engine import Ids
from pipelines._stages.tokens.locate import TokenizerFiles
from shards._manifest import Shard, Stored
from shards._open import OpenMix, map_stored
from shards._rows import DTYPES, SOURCE_DTYPE, follows_end, joined, row_width

MOST_SHOWN = 20
_BATCH_TOKENS = 2**20
_BATCH_HITS = 2**20
_LAST_WORD = 64  # characters

Kind = Literal["rows", "overlap", "validation", "duplicates"]
# A whole document's place in its source's stream, and a hash of its tokens.
SERVED = np.dtype([("position", "<i8"), ("low", "<u8"), ("high", "<u8")])


@dataclass(frozen=True)
class Scanning:
    cache: Path
    index_keys: tuple[str, ...]  # the build's, and one for eval sets that came after it
    later: tuple[str, ...]  # their names
    tokenizer: Path | TokenizerFiles
    audit_only: frozenset[str]
    special: tuple[tuple[str, tuple[str, ...]], ...]  # each source, and the tokens that it lists


@dataclass(frozen=True)
class Case:
    """What a worker needs to judge any document of a chain."""

    nonce: str  # new for each verify, so that a process never reuses what an earlier one loaded
    folder: Path
    dtype: str
    vocab_size: int
    eos: int
    bos: int | None
    validation: tuple[Stored, ...]
    scanning: Scanning | None
    compared: frozenset[str]  # the sources whose documents are hashed, to find duplicates


@dataclass(frozen=True, order=True)
class Fault:
    source: str
    position: int  # in the source's stream; -1 in its validation documents
    kind: Kind
    what: str


@dataclass
class Verdict:
    """Counts of all that was seen, and the first few faults of each kind."""

    counts: Counter[str] = field(default_factory=Counter)
    faults: list[Fault] = field(default_factory=list)
    served: dict[str, bytearray] = field(default_factory=dict)  # `SERVED` records, by source

    def add(self, fault: Fault) -> None:
        self.counts[fault.kind] += 1
        if self.counts[fault.kind] <= MOST_SHOWN:
            self.faults.append(fault)

    def merge(self, other: Verdict) -> None:
        self.faults += [each for each in other.faults if self.counts[each.kind] < MOST_SHOWN]
        self.counts += other.counts
        for source, records in other.served.items():
            self.served.setdefault(source, bytearray()).extend(records)


class Judge:
    def __init__(self, case: Case) -> None:
        self.verdict = Verdict()
        self._case = case
        self._held_out = _held_out(case)

    def add(self, source: str, start: int | None, ids: Ids, edges: Ints) -> None:
        """The documents between the edges. `start` is where `ids` lie in the source's stream, or
        None for validation documents."""
        self.verdict.counts["documents"] += len(edges) - 1
        breaks = np.flatnonzero(np.diff(edges // _BATCH_TOKENS)) + 1
        for first, last in pairwise(sorted({0, *breaks.tolist(), len(edges) - 1})):
            own = edges[first : last + 1]
            positions = np.full(len(own), -1) if start is None else start + own
            batch = ids[own[0] : own[-1]], own - own[0]
            if start is not None and (self._held_out or source in self._case.compared):
                self._compare(source, positions, *batch)
            self._scan(source, positions, *batch)

    def add_one(self, source: str, start: int, pieces: Sequence[Ids]) -> None:
        ids = np.concatenate(pieces)
        self.add(source, start, ids, np.array([0, len(ids)]))

    def _compare(self, source: str, positions: Ints, ids: Ids, edges: Ints) -> None:
        hashes = _hashes(ids, edges)
        for position, hashed in zip(positions.tolist(), hashes, strict=False):
            if hashed in self._held_out:
                self.verdict.add(Fault(source, position, "validation", "is a validation document"))
        if source in self._case.compared:
            halves = np.frombuffer(b"".join(hashes), "<u8").reshape(-1, 2)
            records = np.rec.fromarrays([positions[:-1], *halves.T], dtype=SERVED)
            is_whole = ids[edges[1:] - 1] == self._case.eos
            self.verdict.served.setdefault(source, bytearray()).extend(records[is_whole].tobytes())

    def _scan(self, source: str, positions: Ints, ids: Ids, edges: Ints) -> None:
        case, largest = self._case, np.maximum.reduceat(ids, edges[:-1])
        for at in (strange := np.flatnonzero(largest >= case.vocab_size).tolist()):
            what = f"has the id {largest[at]:,}, which is not in the vocabulary"
            self.verdict.add(Fault(source, int(positions[at]), "rows", what))
        if not case.scanning:
            return
        if strange:  # those documents cannot be decoded, so they are scanned as empty
            ids = np.where(np.repeat(largest < case.vocab_size, np.diff(edges)), ids, case.eos)
        indexes, decoder_for = _scanners(case)
        texts = decoder_for(dict(case.scanning.special).get(source, ())).texts(ids, edges)
        if ids[-1] != case.eos:
            texts = pa.concat_arrays([texts[:-1], _without_last_word(texts[-1].as_py())])
        dropping = ChainMap(*(_first_dropping_hits(index, texts) for index in indexes))
        for at, hit in sorted(dropping.items()):
            if source in case.scanning.audit_only:
                self.verdict.counts["audit_only"] += 1
            else:
                what = f"holds item {hit['item']} of {hit['eval']} ({hit['rule']})"
                self.verdict.add(Fault(source, int(positions[at]), "overlap", what))
                self.verdict.counts["own_evals"] += hit["eval"] not in case.scanning.later


def _without_last_word(text: str) -> pa.LargeStringArray:
    """For the document inside which a mix ends. Half a word is another word, which might hit."""
    return from_texts([text[:-_LAST_WORD] + re.sub(r"\S+\Z", "", text[-_LAST_WORD:])])


def _first_dropping_hits(index: Index, texts: pa.LargeStringArray) -> dict[int, dict[str, Any]]:
    """By document. A phrase that the items share can give each of them thousands of hits."""
    try:
        hits = (
            scan_within(index, texts, _BATCH_HITS) if len(texts) > 1 else index.scan(texts)
        ).hits
    except TooManyHitsError:
        middle = len(texts) // 2
        first, second = (_first_dropping_hits(index, t) for t in (texts[:middle], texts[middle:]))
        return first | {middle + document: hit for document, hit in second.items()}
    dropping = np.flatnonzero(to_numbers(hits["dropped"]))
    firsts = np.unique(to_numbers(hits["document"])[dropping], return_index=True)[1]
    return {hit["document"]: hit for hit in hits.take(from_numbers(dropping[firsts])).to_pylist()}


def _validation_documents(case: Case, file: Stored) -> tuple[Ids, Ints]:
    """Their ids, and the edges between them."""
    ids = map_stored(case.folder, file, DTYPES[case.dtype])
    return ids, np.unique([0, *_starts(case, ids), len(ids)])


def _starts(case: Case, ids: Ids) -> Ints:
    """Where a document starts, other than at the first token."""
    return np.flatnonzero(follows_end(ids, case.eos, case.bos)) + 1


def _hashes(ids: Ids, edges: Ints) -> list[bytes]:
    view = ids.data
    return [xxhash.xxh3_128_digest(view[start:stop]) for start, stop in pairwise(edges.tolist())]


@functools.lru_cache(maxsize=1)
def _held_out(case: Case) -> frozenset[bytes]:
    files = (_validation_documents(case, file) for file in case.validation)
    return frozenset(each for documents in files for each in _hashes(*documents))


@functools.lru_cache(maxsize=1)
def _scanners(case: Case) -> tuple[list[Index], Callable[[tuple[str, ...]], Decoder]]:
    """The indexes, and what gives the decoder for a source's special tokens."""
    assert case.scanning
    if isinstance(tokenizer := case.scanning.tokenizer, Path):
        encoder = open_json(tokenizer, case.eos, case.bos)
    else:
        encoder = open_encoder(tokenizer)
    indexes = [open_index(Cache(case.scanning.cache), key) for key in case.scanning.index_keys]
    return indexes, functools.cache(functools.partial(Decoder, encoder))


BROKEN_JOIN = "does not begin with the last token of the source's row before it"


@dataclass(frozen=True)
class Edges:
    start: int  # in the source's stream
    head: Ids  # from the first token up to the first document that starts after it
    tail: Ids  # the last document, to the last token; empty if none starts here
    stop: int  # the position of the last token


@dataclass(frozen=True)
class ScanTask:
    """Judges the documents that lie wholly within some steps of a shard."""

    case: Case
    folder: Path
    shard: Shard
    shape: tuple[int, int]  # rows and seq_len
    steps: range  # within the shard
    first_step: int  # within the chain
    cursors: dict[str, int]  # where each of the mix's sources stands, in the manifest's order

    @property
    def label(self) -> str:
        return f"steps from {self.first_step:,} in {self.folder / self.shard.tokens.name}"

    @property
    def size(self) -> int:
        return self.shard.tokens.size // self.shard.steps * len(self.steps)

    def labels(self) -> NDArray[np.uint16]:
        labels = map_stored(self.folder, self.shard.sources, SOURCE_DTYPE)
        return labels[self.steps.start * self.shape[0] : self.steps.stop * self.shape[0]]

    def run(self) -> tuple[Verdict, dict[str, Edges]]:
        case, (rows, seq_len), labels = self.case, self.shape, self.labels()
        tokens = map_stored(self.folder, self.shard.tokens, DTYPES[case.dtype])
        tokens = tokens.reshape(-1, row_width(seq_len))[
            self.steps.start * rows : self.steps.stop * rows
        ]
        judge, edges = Judge(case), {}
        for number, (source, cursor) in enumerate(self.cursors.items()):
            if not len(own := tokens[labels == number]):
                continue
            for row in (np.flatnonzero(own[1:, 0] != own[:-1, -1]) + 1).tolist():
                judge.verdict.add(Fault(source, cursor + row * seq_len, "rows", BROKEN_JOIN))
            span = joined(own)
            head, tail = span, span[:0]
            if len(starts := _starts(case, span)):
                head, tail = span[: starts[0]], span[starts[-1] :]
                judge.add(source, cursor, span, starts)
            edges[source] = Edges(cursor, head.copy(), tail.copy(), cursor + len(span) - 1)
        return judge.verdict, edges


TASK_TOKENS = 2**23


def scan_tasks(case: Case, folders: Sequence[Path], chain: Sequence[OpenMix]) -> Iterator[ScanTask]:
    step, cursors = 0, Counter[str]()
    for folder, mix in zip(folders, chain, strict=True):
        own = mix.manifest
        names, shape = [each.name for each in own.sources], (own.rows, own.seq_len)
        most = max(1, TASK_TOKENS // (own.rows * own.seq_len))
        for shard, labels in zip(own.shards, mix.served().sources, strict=False):
            for first in range(0, len(labels), most):
                steps = range(first, min(first + most, len(labels)))
                before = {name: cursors[name] for name in names}
                yield ScanTask(case, folder.absolute(), shard, shape, steps, step, before)
                tokens = rows_in([labels[first : first + most]], len(names)) * own.seq_len
                cursors.update(dict(zip(names, tokens.tolist(), strict=True)))
                step += len(steps)


def judge_all(
    case: Case, tasks: Sequence[ScanTask], held_out: Sequence[str], workers: Workers
) -> Verdict:
    """`held_out` names the source of each of the case's validation files."""
    joiner = _Joiner(Judge(case))
    size = attrgetter("size")
    run_in_order(workers, tasks, "Reading shards", size, lambda _, found: joiner.add(*found))
    for source, file in zip(held_out, case.validation, strict=True):
        joiner.judge.add(source, None, *_validation_documents(case, file))
    return joiner.finish()


def describe(fault: Fault, tasks: Sequence[ScanTask]) -> str:
    if fault.position < 0:
        return f"A validation document of {fault.source} {fault.what}."
    place = "the last target"
    for task in tasks:
        if (cursor := task.cursors.get(fault.source)) is not None and cursor <= fault.position:
            found = task
    rows, seq_len = found.shape
    own = np.flatnonzero(found.labels() == list(found.cursors).index(fault.source))
    for at in own[(fault.position - found.cursors[fault.source]) // seq_len :][:1].tolist():
        place = f"step {found.first_step + at // rows:,}, row {at % rows}"
    if fault.what == BROKEN_JOIN:
        return f"The row of {fault.source} at {place} {BROKEN_JOIN}."
    return f"The document of {fault.source} that starts at {place} {fault.what}."


class _Joiner:
    """Takes the tasks' results in order, and judges the documents that span two tasks or more."""

    def __init__(self, judge: Judge) -> None:
        self.judge = judge
        self._open: dict[str, tuple[int, list[Ids]]] = {}

    def add(self, verdict: Verdict, edges: dict[str, Edges]) -> None:
        self.judge.verdict.merge(verdict)
        for source, each in edges.items():
            start, pieces = self._open.setdefault(source, (each.start, [each.head[:1]]))
            if pieces[-1][-1] != each.head[0]:
                self.judge.verdict.add(Fault(source, each.start, "rows", BROKEN_JOIN))
            if len(each.head) > 1:
                pieces.append(each.head[1:])
            if len(each.tail):
                self.judge.add_one(source, start, pieces)
                self._open[source] = each.stop + 1 - len(each.tail), [each.tail]

    def finish(self) -> Verdict:
        for source, (start, pieces) in self._open.items():
            self.judge.add_one(source, start, pieces)
        return self.judge.verdict
