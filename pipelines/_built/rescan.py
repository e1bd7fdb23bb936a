"""Judge every document that a chain serves, on the workers, whatever rows and shards it spans.

A worker joins each source's rows into documents again, for one stretch of steps. It decodes and
scans them a few MB at a time, and looks for copies of validation documents. The documents that
cross a stretch's edges go back to the caller, who has the neighbours.
"""

from __future__ import annotations

import functools
import re
from collections import ChainMap, Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import xxhash
from numpy.typing import NDArray

from decontam._for_pipelines import from_numbers, to_numbers
from pipelines._runtime.cache import Cache
from pipelines._runtime.progress import progress
from pipelines._runtime.tasks import Workers
from pipelines._stages.tokens.locate import TokenizerFiles
from shards._for_pipelines import (
    DTYPES,
    SOURCE_DTYPE,
    OpenMix,
    Shard,
    Stored,
    follows_end,
    joined,
    map_stored,
    row_width,
)

if TYPE_CHECKING:
    from decontam import Index
    from pipelines._stages.tokens.encoder import Encoder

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

    run: str  # new for each verify, so that a process never reuses what an earlier one loaded
    folder: Path
    dtype: str
    vocab_size: int
    eos: int
    bos: int | None
    validation: tuple[Stored, ...]
    scanning: Scanning | None
    noted: frozenset[str]  # the sources whose documents are listed in the verdict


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
        self._waiting: list[tuple[str, int, NDArray[Any]]] = []
        self._size = 0

    def add(self, source: str, position: int, tokens: NDArray[Any]) -> None:
        self.verdict.counts["documents"] += 1
        if position >= 0 and self._held_out and _hash(tokens) in self._held_out:
            self.verdict.add(Fault(source, position, "validation", "is a validation document"))
        if position >= 0 and source in self._case.noted and tokens[-1] == self._case.eos:
            record = position.to_bytes(8, "little") + xxhash.xxh3_128_digest(tokens.data)
            self.verdict.served.setdefault(source, bytearray()).extend(record)
        if (largest := int(tokens.max())) >= self._case.vocab_size:
            what = f"has the id {largest:,}, which is not in the vocabulary"
            self.verdict.add(Fault(source, position, "rows", what))
        elif self._case.scanning:
            self._waiting.append((source, position, tokens))
            self._size += len(tokens)
            if self._size > _BATCH_TOKENS:
                self.finish()

    def finish(self) -> Verdict:
        waiting, self._waiting, self._size = self._waiting, [], 0
        if waiting and (scanning := self._case.scanning):
            indexes, encoder = _tools(self._case)
            texts = [self._text(encoder, source, tokens) for source, _, tokens in waiting]
            dropping = ChainMap(*(_first_dropping_hits(index, texts) for index in indexes))
            for document, hit in sorted(dropping.items()):
                source, position, _ = waiting[document]
                if source in scanning.audit_only:
                    self.verdict.counts["audit_only"] += 1
                else:
                    what = f"holds item {hit['item']} of {hit['eval']} ({hit['rule']})"
                    self.verdict.add(Fault(source, position, "overlap", what))
        return self.verdict

    def _text(self, encoder: Encoder, source: str, tokens: NDArray[Any]) -> str:
        is_special = _special(self._case, source)
        ids = tokens[1:] if self._case.bos is not None and tokens[0] == self._case.bos else tokens
        if len(ids) and ids[-1] == self._case.eos:
            return _decode(encoder, ids[:-1], is_special)
        # The mix ends inside this document. Half a word is another word, which might hit.
        text = _decode(encoder, ids, is_special)
        return text[:-_LAST_WORD] + re.sub(r"\S+\Z", "", text[-_LAST_WORD:])


def _decode(encoder: Encoder, ids: NDArray[Any], is_special: NDArray[np.bool_]) -> str:
    """The scan takes a special token as a space."""
    edges = pairwise([-1, *np.flatnonzero(is_special[ids]).tolist(), len(ids)])
    return " ".join(encoder.decode(ids[before + 1 : stop]) for before, stop in edges)


@functools.lru_cache(maxsize=256)
def _special(case: Case, source: str) -> NDArray[np.bool_]:
    assert case.scanning
    return _tools(case)[1].special_mask(dict(case.scanning.special).get(source, ()))


def _first_dropping_hits(index: Index, texts: Sequence[str]) -> dict[int, dict[str, Any]]:
    """By document. A phrase that the items share can give each of them thousands of hits."""
    from decontam._for_pipelines import TooManyHitsError, scan_within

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


def validation_documents(case: Case, file: Stored) -> list[NDArray[Any]]:
    stream = map_stored(case.folder, file, DTYPES[case.dtype])
    starts = np.flatnonzero(follows_end(stream, case.eos, case.bos)) + 1
    return np.split(stream, starts) if len(stream) else []


def _hash(tokens: NDArray[Any]) -> int:
    return xxhash.xxh3_128_intdigest(tokens.data)


@functools.lru_cache(maxsize=1)
def _held_out(case: Case) -> frozenset[int]:
    documents = (each for file in case.validation for each in validation_documents(case, file))
    return frozenset(map(_hash, documents))


@functools.lru_cache(maxsize=1)
def _tools(case: Case) -> tuple[list[Index], Encoder]:
    from pipelines._stages.scan import open_index
    from pipelines._stages.tokens.encoder import open_encoder, open_json

    assert case.scanning
    indexes = [open_index(Cache(case.scanning.cache), key) for key in case.scanning.index_keys]
    if isinstance(tokenizer := case.scanning.tokenizer, Path):
        return indexes, open_json(tokenizer, case.eos, case.bos)
    return indexes, open_encoder(tokenizer)


SEAM = "does not begin with the last token of the source's row before it"


@dataclass(frozen=True)
class Edges:
    start: int  # in the source's stream
    head: NDArray[Any]  # from the first token up to the first document that starts after it
    tail: NDArray[Any]  # the last document, to the last token; empty if none starts here
    stop: int  # the position of the last token


@dataclass(frozen=True)
class Stretch:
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
                judge.verdict.add(Fault(source, cursor + row * seq_len, "rows", SEAM))
            span = joined(own)
            starts = np.flatnonzero(follows_end(span, case.eos, case.bos)) + 1
            head, *documents = np.split(span, starts)
            tail = documents.pop() if documents else span[:0]
            for start, document in zip(starts.tolist(), documents, strict=False):
                judge.add(source, cursor + start, document)
            edges[source] = Edges(cursor, head.copy(), tail.copy(), cursor + len(span) - 1)
        return judge.finish(), edges


STRETCH_TOKENS = 2**23


def rows_in(shards: Sequence[NDArray[np.uint16]], sources: int) -> NDArray[np.int64]:
    totals = np.zeros(sources, np.int64)
    for labels in shards:
        totals += np.bincount(labels.ravel(), minlength=sources)[:sources]
    return totals


def stretches_of(
    case: Case, folders: Sequence[Path], chain: Sequence[OpenMix]
) -> Iterator[Stretch]:
    step, cursors = 0, Counter[str]()
    for folder, mix in zip(folders, chain, strict=True):
        own = mix.manifest
        names, shape = [each.name for each in own.sources], (own.rows, own.seq_len)
        most = max(1, STRETCH_TOKENS // (own.rows * own.seq_len))
        for shard, labels in zip(own.shards, mix.served().sources, strict=False):
            for first in range(0, len(labels), most):
                steps = range(first, min(first + most, len(labels)))
                before = {name: cursors[name] for name in names}
                yield Stretch(case, folder.absolute(), shard, shape, steps, step, before)
                tokens = rows_in([labels[first : first + most]], len(names)) * own.seq_len
                cursors.update(dict(zip(names, tokens.tolist(), strict=True)))
                step += len(steps)


def judge_all(
    case: Case, stretches: Sequence[Stretch], held_out: Sequence[str], workers: Workers
) -> Verdict:
    """`held_out` names the source of each of the case's validation files."""
    joiner = _Joiner(Judge(case))
    arrived: dict[int, tuple[Verdict, dict[str, Edges]]] = {}
    due = [each.first_step for each in reversed(stretches)]
    with progress("Reading steps", sum(len(each.steps) for each in stretches)) as bar:

        def done(stretch: Stretch, result: tuple[Verdict, dict[str, Edges]]) -> None:
            arrived[stretch.first_step] = result
            while due and due[-1] in arrived:
                joiner.add(*arrived.pop(due.pop()))
            bar.advance(len(stretch.steps))

        workers.submit(stretches, done)
        for source, file in zip(held_out, case.validation, strict=True):
            for document in validation_documents(case, file):
                joiner.judge.add(source, -1, document)
        workers.wait()
    return joiner.finish()


def describe(fault: Fault, stretches: Sequence[Stretch]) -> str:
    if fault.position < 0:
        return f"A validation document of {fault.source} {fault.what}."
    place = "the last target"
    for stretch in stretches:
        if (cursor := stretch.cursors.get(fault.source)) is not None and cursor <= fault.position:
            found = stretch
    rows, seq_len = found.shape
    own = np.flatnonzero(found.labels() == list(found.cursors).index(fault.source))
    for at in own[(fault.position - found.cursors[fault.source]) // seq_len :][:1].tolist():
        place = f"step {found.first_step + at // rows:,}, row {at % rows}"
    if fault.what == SEAM:
        return f"The row of {fault.source} at {place} {SEAM}."
    return f"The document of {fault.source} that starts at {place} {fault.what}."


class _Joiner:
    """Takes the stretches in order, and judges the documents that cross from one to the next."""

    def __init__(self, judge: Judge) -> None:
        self.judge = judge
        self._open: dict[str, tuple[int, list[NDArray[Any]]]] = {}

    def add(self, verdict: Verdict, edges: dict[str, Edges]) -> None:
        self.judge.verdict.merge(verdict)
        for source, each in edges.items():
            start, pieces = self._open.setdefault(source, (each.start, [each.head[:1]]))
            if pieces[-1][-1] != each.head[0]:
                self.judge.verdict.add(Fault(source, each.start, "rows", SEAM))
            if len(each.head) > 1:
                pieces.append(each.head[1:])
            if len(each.tail):
                self.judge.add(source, start, np.concatenate(pieces))
                self._open[source] = each.stop + 1 - len(each.tail), [each.tail]

    def finish(self) -> Verdict:
        for source, (start, pieces) in self._open.items():
            self.judge.add(source, start, np.concatenate(pieces))
        return self.judge.finish()
