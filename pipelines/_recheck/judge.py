"""Judge whole documents, given as tokens: decode and scan them, and look for validation copies.

Decoding is most of the cost. Documents are scanned a few MB at a time.
"""

from __future__ import annotations

import functools
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import xxhash
from numpy.typing import NDArray

from pipelines._cache.store import Cache
from pipelines._tokenize.files import TokenizerFiles
from shards._manifest import DTYPES, Stored
from shards._open import map_stored
from shards._streams import follows_end

if TYPE_CHECKING:
    from decontam import Index
    from pipelines._tokenize.encoder import Encoder

MOST_SHOWN = 20
_BATCH_TOKENS = 2**20
_LAST_WORD = 64  # characters

Kind = Literal["rows", "overlap", "validation"]


@dataclass(frozen=True)
class Scanning:
    cache: Path
    index_key: str
    tokenizer: Path | TokenizerFiles
    audit_only: frozenset[str]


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

    def add(self, fault: Fault) -> None:
        self.counts[fault.kind] += 1
        if self.counts[fault.kind] <= MOST_SHOWN:
            self.faults.append(fault)

    def merge(self, other: Verdict) -> None:
        self.faults += [each for each in other.faults if self.counts[each.kind] < MOST_SHOWN]
        self.counts += other.counts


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
            index, encoder = _tools(self._case)
            hits = index.scan([self._text(encoder, tokens) for *_, tokens in waiting]).hits
            dropping = {h["document"]: h for h in hits.filter(hits["dropped"]).to_pylist()[::-1]}
            for document, hit in sorted(dropping.items()):
                source, position, _ = waiting[document]
                if source in scanning.audit_only:
                    self.verdict.counts["audit_only"] += 1
                else:
                    what = f"holds item {hit['item']} of {hit['eval']} ({hit['rule']})"
                    self.verdict.add(Fault(source, position, "overlap", what))
        return self.verdict

    def _text(self, encoder: Encoder, tokens: NDArray[Any]) -> str:
        ids = tokens[1:] if self._case.bos is not None and tokens[0] == self._case.bos else tokens
        if len(ids) and ids[-1] == self._case.eos:
            return encoder.decode(ids[:-1])
        # The mix ends inside this document. Half a word is another word, which might hit.
        text = encoder.decode(ids)
        return text[:-_LAST_WORD] + re.sub(r"\S+\Z", "", text[-_LAST_WORD:])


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
def _tools(case: Case) -> tuple[Index, Encoder]:
    from pipelines._supply.evals import open_index
    from pipelines._tokenize.encoder import open_encoder, open_json

    assert case.scanning
    index = open_index(Cache(case.scanning.cache), case.scanning.index_key)
    if isinstance(tokenizer := case.scanning.tokenizer, Path):
        return index, open_json(tokenizer, case.eos, case.bos)
    return index, open_encoder(tokenizer)
