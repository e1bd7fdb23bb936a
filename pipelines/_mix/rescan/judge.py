"""Judge every document that a chain serves, on the workers, from the bytes of its shards.

A task has some steps of a shard. It makes documents of each source's rows again, and judges those
that start in its steps, so it reads on past them to the end of the last one.
"""

from __future__ import annotations

import re
from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from itertools import pairwise
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from decontam import Index
from decontam._arrays import Ints, Mask, from_texts
from decontam._near import near_copies
from decontam._scan.index import scan_within
from decontam._scan.limits import TooManyHitsError
from pipelines._mix.details import details_of
from pipelines._mix.rescan.unpack import (
    documents_in,
    joined_faults,
    mask_faults,
    parts_of,
    rests_in,
)
from pipelines._mix.rows import ShardSteps, SourceRows, served_in, with_spans
from pipelines._mix.trace import read_trace
from pipelines._mix.validation import read_validation
from pipelines._runtime.cache import Cache
from pipelines._runtime.tasks import Workers, run_in_order
from pipelines._stages.scan import open_index
from pipelines._stages.tokens.decoder import ChatDecoder, Decoder
from pipelines._stages.tokens.encoder import open_encoder, open_json
from pipelines._stages.tokens.engine import Ids
from pipelines._stages.tokens.locate import TokenizerFiles
from pipelines._stages.validation import near_index
from shards._open import open_chain
from shards._rows import follows_end, joined

MOST_SHOWN = 20
TASK_TOKENS = 2**23
VALIDATION_STEP = -1  # stands for the step of a validation document
_BATCH_TOKENS = 2**20
_BATCH_HITS = 2**20
_TRACES_KEPT = 16
_LAST_WORD = 64  # characters

Kind = Literal["rows", "masks", "overlap", "validation", "duplicates"]
# A document: where it starts in its source's stream and in the batches, whether all of it is
# served, and a hash of its tokens.
DOCUMENT = np.dtype(
    [("position", "<i8"), ("step", "<i4"), ("row", "<i4"), ("is_whole", "?"), ("hash", "V16")]
)


@dataclass(frozen=True)
class Scanning:
    cache: Path
    index_keys: tuple[str, ...]  # the build's, and one for eval sets that came after it
    later: tuple[str, ...]  # their names
    tokenizer: Path | TokenizerFiles
    audit_only: frozenset[str]
    special: tuple[tuple[str, tuple[str, ...]], ...]  # each source, and the tokens that it lists
    # The sources whose validation documents a frozen mix chose, before the present eval sets.
    kept: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Case:
    """What a worker needs to judge any document of a chain."""

    nonce: str  # new for each verify, so that a process never reuses what an earlier one loaded
    folder: Path
    scanning: Scanning | None
    compared: frozenset[str]  # the sources whose documents are returned, to find duplicates
    # The tokenizer, if near copies of validation documents are to be looked for.
    decodes_with: Path | TokenizerFiles | None = None
    # If given, no other steps are read, and the scan only fills the verdict's `items`.
    steps: range | None = None


@dataclass(frozen=True)
class Fault:
    """Of a row, or of the document that starts in it. `what` ends a sentence about that."""

    source: str
    step: int
    row: int
    what: str
    of_row: bool = False


@dataclass
class Verdict:
    """Counts of all that was seen, and the first few faults of each kind."""

    counts: Counter[str] = field(default_factory=Counter)
    faults: dict[Kind, list[Fault]] = field(default_factory=lambda: defaultdict(list))
    # The whole documents of each source that is compared.
    documents: dict[str, list[NDArray[Any]]] = field(default_factory=lambda: defaultdict(list))
    # The first step with a hit, by eval set, item, source, and whether the hit would drop it.
    items: dict[tuple[str, int, str, bool], int] = field(default_factory=dict)

    def add(self, kind: Kind, fault: Fault) -> None:
        self.counts[kind] += 1
        self.faults[kind] += [fault] if self.counts[kind] <= MOST_SHOWN else []

    def extend(self, later: Verdict) -> None:
        """With that of the next steps."""
        for kind, faults in later.faults.items():
            self.faults[kind] = [*self.faults[kind], *faults][:MOST_SHOWN]
        for source, batches in later.documents.items():
            self.documents[source] += batches
        self.items |= {key: step for key, step in later.items.items() if key not in self.items}
        self.counts += later.counts


def judge_chain(case: Case, workers: Workers) -> Verdict:
    judge, verdict = _judge_of(case), Verdict()
    tasks = [
        ScanTask(case, number, spans, steps.first, steps.tokens.nbytes)
        for number, (steps, spans) in enumerate(with_spans(judge.served))
        if not case.steps or steps.first in case.steps
    ]
    size = attrgetter("size")
    run_in_order(workers, tasks, "Reading shards", size, lambda _, own: verdict.extend(own))
    for source, own in judge.last.validation.items():
        documents = np.zeros(len(own.edges) - 1, DOCUMENT)
        documents["step"], documents["is_whole"] = VALIDATION_STEP, True
        judge.add(verdict, source, documents, own.tokens, own.edges)
    _judge_of.cache_clear()  # it keeps every shard mapped
    return verdict


@dataclass(frozen=True)
class ScanTask:
    case: Case
    number: int  # of its steps, in `Judge.served`
    spans: dict[str, range]  # of the sources' streams
    first_step: int
    size: int  # in bytes

    @property
    def label(self) -> str:
        return f"steps from {self.first_step:,} in {self.case.folder}"

    def run(self) -> Verdict:
        judge, verdict = _judge_of(self.case), Verdict()
        for source, span in self.spans.items():
            rows = SourceRows(judge.served[self.number], source, span.start)
            if rows.is_packed:
                self._add_packed(judge, verdict, rows)
            else:
                self._add_joined(judge, verdict, rows)
        return verdict

    def _add_packed(self, judge: Judge, verdict: Verdict, rows: SourceRows) -> None:
        parts = parts_of(rows, judge.records(rows))
        for at, what in mask_faults(parts, rows.masks(), judge.last.manifest.eos):
            verdict.add("masks", _row_fault(rows, at, what))
        after = _going_on(rows, judge.served, range(self.number + 1, len(judge.served)))
        firsts, ids = documents_in(parts, (parts_of(own, judge.records(own)) for own in after))
        if not ids:
            return
        documents, lengths = _documents_at(rows, parts["start"][firsts]), np.array([*map(len, ids)])
        documents["is_whole"] = lengths == (parts["length"] + parts["cut"])[firsts]
        edges = np.append(0, lengths.cumsum())
        judge.add(verdict, rows.source, documents, np.concatenate(ids), edges)

    def _add_joined(self, judge: Judge, verdict: Verdict, rows: SourceRows) -> None:
        tokens, eos, bos = rows.tokens(), judge.last.manifest.eos, judge.last.manifest.bos
        for at, what in (
            joined_faults(tokens, rows.masks(), eos, bos) if rows.steps.mix.masks else ()
        ):
            verdict.add("masks", _row_fault(rows, at, what))
        earlier = next(_going_on(rows, judge.served, reversed(range(self.number))), None)
        before = earlier.tokens(-1)[-2:] if earlier else np.array([eos, tokens[0, 0]], tokens.dtype)
        for at in np.flatnonzero(tokens[:, 0] != np.append(before[1], tokens[:-1, -1])).tolist():
            broken = "does not begin with the last token of the source's row before it"
            verdict.add("rows", _row_fault(rows, at, broken))

        spans = [before[:1], joined(tokens)]
        if not len(starts := np.flatnonzero(follows_end(np.concatenate(spans)[:-1], eos, bos))):
            return
        after = _going_on(rows, judge.served, range(self.number + 1, len(judge.served)))
        for row in (own.tokens(at) for own in after for at in range(len(own.places))):
            spans.append(row[1:])
            if follows_end(row, eos, bos).any():
                break
        ids = np.concatenate(spans)[1:]
        ends = np.append(follows_end(ids[starts[-1] :], eos, bos), True)
        edges = np.append(starts, starts[-1] + ends.argmax() + 1)
        documents = _documents_at(rows, rows.start + starts)
        documents["is_whole"] = ids[edges[1:] - 1] == eos
        if rows.source in judge.packed:  # a rest follows an end marker, as a whole document does
            documents["is_whole"] &= ~np.isin(documents["position"], rests_in(judge.records(rows)))
        judge.add(verdict, rows.source, documents, ids, edges)


def _row_fault(rows: SourceRows, at: int, what: str) -> Fault:
    step, row = rows.places[at]
    return Fault(rows.source, rows.steps.first + step, row, what, of_row=True)


def _documents_at(rows: SourceRows, positions: Ints) -> NDArray[Any]:
    documents = np.zeros(len(positions), DOCUMENT)
    steps, documents["row"] = rows.places[(positions - rows.start) // rows.seq_len].T
    documents["position"], documents["step"] = positions, rows.steps.first + steps
    return documents


class Judge:
    """What one process has loaded for a case. For a sweep it has the store, and so all the runs."""

    def __init__(self, case: Case) -> None:
        *before, last = mixes = open_chain(case.folder)
        if case.steps:
            last = replace(last, steps=case.steps.stop - sum(each.steps for each in before))
        self.last, self.served = last, list(served_in([*before, last], TASK_TOKENS))
        self.packed = {s.name for mix in mixes for s in mix.manifest.sources if s.packed}
        self._read_trace = lru_cache(_TRACES_KEPT)(_records_of)
        # Each source of conversations, with the folder that has its template.
        self._chats = {
            n: mix.folder for mix in mixes for n in details_of(mix.manifest).conversations
        }
        self._lists_items = bool(case.steps)
        self._compared, self._scanning = case.compared, case.scanning
        held_out = (np.split(own.tokens, own.edges[1:-1]) for own in last.validation.values())
        self._held_out = {xxhash.xxh3_128_digest(ids.data) for own in held_out for ids in own}
        tokenizer = case.scanning.tokenizer if case.scanning else case.decodes_with
        if isinstance(tokenizer, Path):
            encoder = open_json(tokenizer, last.manifest.eos, last.manifest.bos)
            self._decoder = cache(partial(Decoder, encoder))
            self._chat_decoder = cache(partial(ChatDecoder, encoder))
        elif tokenizer:
            self._decoder = cache(partial(Decoder, open_encoder(tokenizer)))
        self._near = None
        if case.decodes_with and self._held_out:
            self._near = near_index(read_validation(last, self.texts))[0]
        if scanning := case.scanning:
            self._indexes = [open_index(Cache(scanning.cache), key) for key in scanning.index_keys]

    def records(self, rows: SourceRows) -> pa.Table:
        """Those of the source, in the trace of the rows' shard."""
        return self._read_trace(rows.steps.trace, rows.source)

    def add(
        self, verdict: Verdict, source: str, documents: NDArray[Any], ids: Ids, edges: Ints
    ) -> None:
        """The documents' tokens lie between the edges. They are decoded a few MB at a time."""
        verdict.counts["documents"] += len(documents)
        breaks = np.flatnonzero(np.diff(edges // _BATCH_TOKENS)) + 1
        for first, last in pairwise(sorted({0, *breaks.tolist(), len(documents)})):
            own = edges[first : last + 1]
            self._judge(verdict, source, documents[first:last], ids[own[0] : own[-1]], own - own[0])

    def _judge(
        self, verdict: Verdict, source: str, documents: NDArray[Any], ids: Ids, edges: Ints
    ) -> None:
        def add(kind: Kind, at: int, what: str) -> None:
            verdict.add(kind, Fault(source, documents[at]["step"], documents[at]["row"], what))

        largest, is_whole = np.maximum.reduceat(ids, edges[:-1]), documents["is_whole"]
        for at in np.flatnonzero(largest >= self.last.manifest.vocab_size).tolist():
            add("rows", at, f"has the id {largest[at]:,}, which is not in the vocabulary")
        is_trained, scanning = documents[0]["step"] >= 0, self._scanning
        texts = self.texts(source, ids, edges) if scanning or self._near else None

        if is_trained and (self._held_out or source in self._compared):
            view, spans = ids.data, pairwise(edges.tolist())
            hashes = [xxhash.xxh3_128_digest(view[start:stop]) for start, stop in spans]
            near = near_copies(self._near, texts)[0] if self._near else np.empty(0, np.int64)
            copies = dict.fromkeys(near[is_whole[near]].tolist(), "a near copy of a")
            copies |= {at: "a" for at, hashed in enumerate(hashes) if hashed in self._held_out}
            for at, what in sorted(copies.items()):
                add("validation", at, f"is {what} validation document")
            if source in self._compared:
                documents["hash"] = hashes
                verdict.documents[source].append(documents[is_whole])

        if scanning and texts is not None and (is_trained or source not in scanning.kept):
            if source not in self._chats:
                texts = _without_last_words(texts, ~is_whole)
            if self._lists_items:
                _list_items(verdict, source, documents["step"], self._indexes[0], texts)
                return
            dropping = ChainMap(*(_first_dropping_hits(index, texts) for index in self._indexes))
            if source in scanning.audit_only:
                verdict.counts["audit_only"] += len(dropping)
                return
            for at, hit in sorted(dropping.items()):
                add("overlap", at, f"holds item {hit['item']} of {hit['eval']} ({hit['rule']})")
                verdict.counts["own_evals"] += hit["eval"] not in scanning.later

    def texts(self, source: str, ids: Ids, edges: Ints) -> pa.LargeStringArray:
        """An id outside the vocabulary is read as an end marker."""
        if ids.max() >= (vocab_size := self.last.manifest.vocab_size):
            ids = np.where(ids < vocab_size, ids, self.last.manifest.eos)
        if source in self._chats:
            return self._chat_decoder(self._chats[source]).texts(ids, edges)
        special = dict(self._scanning.special) if self._scanning else {}
        return self._decoder(special.get(source, ())).texts(ids, edges)


_judge_of = lru_cache(maxsize=1)(Judge)


def _records_of(trace: Path, source: str) -> pa.Table:
    return read_trace(trace, [("source", "=", source)])


def _going_on(
    rows: SourceRows, served: Sequence[ShardSteps], numbers: Iterable[int]
) -> Iterator[SourceRows]:
    """The source's rows in each of these steps that has any, until they are of the other kind."""
    for number in numbers:
        if len((other := SourceRows(served[number], rows.source, rows.stop)).places):
            if other.is_packed != rows.is_packed:
                return
            yield (rows := other)


def _without_last_words(texts: pa.LargeStringArray, among: Mask) -> pa.LargeStringArray:
    """For documents inside which a mix ends. Half a word is another word, which might hit."""
    if not among.any():
        return texts
    own = texts.filter(among).to_pylist()
    shorter = [text[:-_LAST_WORD] + re.sub(r"\S+\Z", "", text[-_LAST_WORD:]) for text in own]
    return pc.replace_with_mask(texts, pa.array(among), from_texts(shorter))


def _first_dropping_hits(index: Index, texts: pa.LargeStringArray) -> dict[int, dict[str, Any]]:
    """By document."""
    found: dict[int, dict[str, Any]] = {}
    for first, every in _hits(index, texts):
        hits = every.filter(every["dropped"])
        firsts = np.unique(hits["document"], return_index=True)[1]
        found |= {first + hit["document"]: hit for hit in hits.take(firsts).to_pylist()}
    return found


def _list_items(
    verdict: Verdict, source: str, steps: NDArray[Any], index: Index, texts: pa.LargeStringArray
) -> None:
    for first, hits in _hits(index, texts):
        groups = hits.group_by(["eval", "item", "dropped"], use_threads=False)
        for hit in groups.aggregate([("document", "min")]).to_pylist():
            step = int(steps[first + hit["document_min"]])
            verdict.items.setdefault((hit["eval"], hit["item"], source, hit["dropped"]), step)


def _hits(
    index: Index, texts: pa.LargeStringArray, first: int = 0
) -> Iterator[tuple[int, pa.Table]]:
    """In parts, each with its first document, as a phrase that items share gives very many."""
    try:
        scan = scan_within(index, texts, _BATCH_HITS) if len(texts) > 1 else index.scan(texts)
    except TooManyHitsError:
        middle = len(texts) // 2
        yield from _hits(index, texts[:middle], first)
        yield from _hits(index, texts[middle:], first + middle)
    else:
        yield first, scan.hits
