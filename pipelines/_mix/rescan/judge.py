"""Judge every document that a chain serves, on the workers, as `Feed` gives it to a trainer.

A task has a range of steps. It makes documents of each source's rows again, and judges those
that start in its steps, so it reads on past them to the end of the last one.
"""

from __future__ import annotations

import re
from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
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
from pipelines._mix.rescan.unpack import Parts, Traces, documents_in, joined_faults, mask_faults
from pipelines._mix.validation import read_validation
from pipelines._runtime.cache import Cache
from pipelines._runtime.tasks import Workers, run_in_order
from pipelines._stages.scan import open_index
from pipelines._stages.tokens.decoder import ChatDecoder, Decoder
from pipelines._stages.tokens.encoder import open_encoder, open_json
from pipelines._stages.tokens.engine import Ids
from pipelines._stages.tokens.locate import TokenizerFiles
from pipelines._stages.validation import near_index
from shards import Feed
from shards._open import open_chain
from shards._rows import follows_end, joined

MOST_SHOWN = 20
TASK_TOKENS = 2**23
VALIDATION_STEP = -1  # stands for the step of a validation document
_BATCH_TOKENS = 2**20
_BATCH_HITS = 2**20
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
    # Both by source: the whole documents of those that are compared, and the tokens of all.
    documents: dict[str, list[NDArray[Any]]] = field(default_factory=lambda: defaultdict(list))
    tokens: Counter[str] = field(default_factory=Counter)
    # The first step with a hit, by eval set, item, source, and whether the hit would drop it.
    items: dict[tuple[str, int, str, bool], int] = field(default_factory=dict)

    def add(self, kind: Kind, fault: Fault) -> None:
        self.counts[kind] += 1
        self.faults[kind] += [fault] if self.counts[kind] <= MOST_SHOWN else []

    def extend(self, later: Verdict) -> None:
        """With that of the next steps, whose positions count from their own start."""
        for kind, faults in later.faults.items():
            self.faults[kind] = [*self.faults[kind], *faults][:MOST_SHOWN]
        for source, batches in later.documents.items():
            for documents in batches:
                documents["position"] += self.tokens[source]
            self.documents[source] += batches
        self.items |= {key: step for key, step in later.items.items() if key not in self.items}
        self.counts += later.counts
        self.tokens += later.tokens


def judge_chain(case: Case, workers: Workers) -> Verdict:
    judge, verdict, tasks = _judge_of(case), Verdict(), []
    for mix in judge.feed.mixes:
        tokens = mix.rows * mix.seq_len
        most = max(1, TASK_TOKENS // tokens)
        stop = min(mix.stop, judge.steps.stop)
        for first in range(max(mix.start, judge.steps.start), stop, most):
            steps = range(first, min(first + most, stop))
            tasks.append(ScanTask(case, steps, len(steps) * tokens * judge.token_bytes))
    size = attrgetter("size")
    run_in_order(workers, tasks, "Reading shards", size, lambda _, own: verdict.extend(own))
    for source, batches in verdict.documents.items():
        rests = judge.traces.rests(source)  # they follow an end marker, as whole documents do
        batches[:] = [own[~np.isin(own["position"], rests)] for own in batches]
    for source, own in judge.feed.validation_documents().items():
        documents, edges = np.zeros(len(own), DOCUMENT), np.cumsum([0, *map(len, own)])
        documents["step"], documents["is_whole"] = VALIDATION_STEP, True
        judge.add(verdict, source, documents, np.concatenate(own), edges)
    _judge_of.cache_clear()  # it keeps every shard mapped
    return verdict


@dataclass(frozen=True)
class ScanTask:
    case: Case
    steps: range  # of one mix
    size: int  # in bytes

    @property
    def label(self) -> str:
        return f"steps from {self.steps.start:,} in {self.case.folder}"

    def run(self) -> Verdict:
        judge, verdict = _judge_of(self.case), Verdict()
        batches = [judge.feed.batch(step) for step in self.steps]
        tokens = np.stack([each.tokens for each in batches])
        sources = np.stack([each.sources for each in batches])
        stored = [each.masks for each in batches if each.masks is not None]
        masks = np.stack(stored) if stored else None
        for number in np.unique(sources).tolist():
            source, is_own = judge.feed.sources[number], sources == number
            rows, places = tokens[is_own], np.argwhere(is_own) + np.array([self.steps.start, 0])
            parts = None
            if judge.traces.is_packed(source, self.steps.start):
                parts = judge.traces.parts(source, self.steps, rows)
                self._add_packed(judge, verdict, source, parts, places)
            else:
                self._add_joined(judge, verdict, source, rows, places)
            verdict.tokens[source] = len(rows) * (rows.shape[1] - 1)
            if masks is not None:
                own, eos, bos = masks[is_own], judge.feed.eos, judge.feed.bos
                faults = (
                    mask_faults(parts, own, eos) if parts else joined_faults(rows, own, eos, bos)
                )
                for at, what in faults:
                    step, row = places[at]
                    verdict.add("masks", Fault(source, step, row, what, of_row=True))
        return verdict

    def _add_packed(
        self, judge: Judge, verdict: Verdict, source: str, parts: Parts, places: Ints
    ) -> None:
        after = judge.rows(source, range(self.steps.stop, judge.steps.stop), packed=True)
        later = (judge.traces.parts(source, range(step, step + 1), own) for step, own in after)
        firsts, ids = documents_in(parts, later)
        if not ids:
            return
        lengths, rows = np.array([*map(len, ids)]), parts.places[firsts] // parts.rows.shape[1]
        documents = np.zeros(len(ids), DOCUMENT)
        documents["position"] = parts.places[firsts] - rows
        documents["step"], documents["row"] = places[rows].T
        documents["is_whole"] = lengths == (parts["length"] + parts["cut"])[firsts]
        judge.add(verdict, source, documents, np.concatenate(ids), np.append(0, lengths.cumsum()))

    def _add_joined(
        self, judge: Judge, verdict: Verdict, source: str, rows: Ids, places: Ints
    ) -> None:
        """One source's rows, with the step and the row at which each lies."""
        feed, seq_len = judge.feed, rows.shape[1] - 1

        def spans_in(steps: Iterable[int]) -> Iterator[Ids]:
            return (joined(own) for _, own in judge.rows(source, steps, packed=False))

        earlier = next(spans_in(reversed(range(self.steps.start))), None)
        before = np.array([feed.eos, rows[0, 0]], rows.dtype) if earlier is None else earlier[-2:]
        for step, row in places[rows[:, 0] != np.append(before[1], rows[:-1, -1])]:
            broken = "does not begin with the last token of the source's row before it"
            verdict.add("rows", Fault(source, step, row, broken, of_row=True))

        spans = [before[:1], joined(rows)]
        starts = np.flatnonzero(follows_end(np.concatenate(spans)[:-1], feed.eos, feed.bos))
        if not len(starts):
            return
        for span in spans_in(range(self.steps.stop, judge.steps.stop)):
            spans.append(span[1:])
            if follows_end(span, feed.eos, feed.bos).any():
                break
        ids = np.concatenate(spans)[1:]
        ends = np.append(follows_end(ids[starts[-1] :], feed.eos, feed.bos), True)
        documents = np.zeros(len(starts), DOCUMENT)
        documents["position"] = starts
        documents["step"], documents["row"] = places[starts // seq_len].T
        edges = np.append(starts, starts[-1] + ends.argmax() + 1)
        documents["is_whole"] = ids[edges[1:] - 1] == feed.eos
        judge.add(verdict, source, documents, ids, edges)


class _StoredFeed(Feed):
    """It also opens a sweep's folder, since judging the stored rows judges all its runs."""

    _open = staticmethod(open_chain)


class Judge:
    """What one process has loaded for a case."""

    def __init__(self, case: Case) -> None:
        self.feed = feed = _StoredFeed(case.folder)
        mixes = open_chain(case.folder)
        self.traces = Traces(mixes)
        # Each source of conversations, with the folder that has its template.
        self._chats = {
            n: mix.folder for mix in mixes for n in details_of(mix.manifest).conversations
        }
        self.token_bytes = feed.batch(0).tokens.itemsize
        self.steps, self._lists_items = case.steps or range(len(feed)), bool(case.steps)
        self._compared, self._scanning = case.compared, case.scanning
        held_out = (ids for own in feed.validation_documents().values() for ids in own)
        self._held_out = {xxhash.xxh3_128_digest(ids.data) for ids in held_out}
        tokenizer = case.scanning.tokenizer if case.scanning else case.decodes_with
        if isinstance(tokenizer, Path):
            encoder = open_json(tokenizer, feed.eos, feed.bos)
            self._decoder = cache(partial(Decoder, encoder))
            self._chat_decoder = cache(partial(ChatDecoder, encoder))
        elif tokenizer:
            self._decoder = cache(partial(Decoder, open_encoder(tokenizer)))
        self._near = None
        if case.decodes_with and self._held_out:
            self._near = near_index(read_validation(feed, self.texts))[0]
        if scanning := case.scanning:
            self._indexes = [open_index(Cache(scanning.cache), key) for key in scanning.index_keys]

    def rows(self, source: str, steps: Iterable[int], *, packed: bool) -> Iterator[tuple[int, Ids]]:
        """The source's in each of these steps that has any, until they are of the other kind."""
        number = self.feed.sources.index(source)
        for batch in map(self.feed.batch, steps):
            if len(own := batch.tokens[batch.sources == number]):
                if self.traces.is_packed(source, batch.step) != packed:
                    return
                yield batch.step, own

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
        for at in np.flatnonzero(largest >= self.feed.vocab_size).tolist():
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
        if ids.max() >= self.feed.vocab_size:
            ids = np.where(ids < self.feed.vocab_size, ids, self.feed.eos)
        if source in self._chats:
            return self._chat_decoder(self._chats[source]).texts(ids, edges)
        special = dict(self._scanning.special) if self._scanning else {}
        return self._decoder(special.get(source, ())).texts(ids, edges)


_judge_of = lru_cache(maxsize=1)(Judge)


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
