"""What a worker does with a unit: read it once, then cache its hits and its tokens apart.

Dropping is not applied here. It is a mask over the tokens, so a new eval set leaves them valid.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from pipelines._errors import CleanmixError
from pipelines._runtime.cache import Cache, Entry
from pipelines._runtime.keys import key_of
from pipelines._stages.scan import open_index
from pipelines._units.unit import Unit, in_source

if TYPE_CHECKING:
    import pyarrow as pa

    from pipelines._stages.tokens.locate import TokenizerFiles
    from pipelines._units.documents import Documents

HITS, TOKENS = "hits", "tokens"
_VERSION = 1

_open_index = functools.lru_cache(maxsize=1)(open_index)


@dataclass(frozen=True)
class Stages:
    """Where the two results of any unit are kept, for one index and one tokenizer."""

    cache: Cache
    index_key: str | None
    tokenizer_key: str | None  # None for a scan

    def key(self, kind: str, unit: Unit) -> str:
        return self.key_for(kind, unit.key)

    def key_for(self, kind: str, unit_key: str) -> str:
        return key_of(_VERSION, unit_key, self.index_key if kind == HITS else self.tokenizer_key)

    @property
    def kinds(self) -> tuple[str, ...]:
        return (HITS, TOKENS) if self.tokenizer_key else (HITS,)

    def missing(self, unit: Unit) -> tuple[str, ...]:
        return tuple(kind for kind in self.kinds if not self.cache.has(kind, self.key(kind, unit)))

    def load(self, kind: str, unit: Unit) -> Entry:
        return self.cache.load(kind, self.key(kind, unit))


@dataclass(frozen=True)
class UnitTask:
    source: str
    unit: Unit
    kinds: tuple[str, ...]
    stages: Stages
    tokenizer: TokenizerFiles | None

    @property
    def label(self) -> str:
        return f"{self.source}: {self.unit.file} from row {self.unit.first_row:,}"

    def run(self) -> CleanmixError | None:
        """Gives what is wrong with the unit, if it cannot be read."""
        try:
            with in_source(self.source):
                documents = self.unit.read()
        except CleanmixError as damage:
            return damage
        for kind in self.kinds:
            entry = self._scan(documents) if kind == HITS else self._tokenize(documents)
            self.stages.cache.save(
                kind, self.stages.key(kind, self.unit), entry.arrays, entry.header
            )
        return None

    def _scan(self, documents: Documents) -> Entry:
        count = len(documents.rows)
        arrays: dict[str, NDArray[Any]] = {
            "rows": documents.rows,
            "words": np.zeros(count, np.int64),
            "dropped": np.zeros(count, np.bool_),
        }
        if self.stages.index_key:
            scan = _open_index(self.stages.cache, self.stages.index_key).scan(documents.text)
            arrays |= {"words": scan.words, "dropped": scan.dropped}
            if scan.hits.num_rows:
                arrays["hits"] = _table_bytes(scan.hits)
        others = {name: getattr(documents, name) for name in ("filtered", "empty", "skipped")}
        return Entry(arrays, others)

    def _tokenize(self, documents: Documents) -> Entry:
        from pipelines._stages.tokens.encoder import open_encoder

        assert self.tokenizer is not None
        tokens, lengths = open_encoder(self.tokenizer).encode(documents.text)
        return Entry({"tokens": tokens, "lengths": lengths, "hashes": _hashes(tokens, lengths)}, {})


def warm_up(tokenizer: TokenizerFiles | None) -> None:
    """What a new worker can load while the main process is still building the index."""
    from numba.core.registry import cpu_target

    cpu_target.target_context.refresh()
    if tokenizer:
        from pipelines._stages.tokens.encoder import open_encoder

        open_encoder(tokenizer).warm_up()


def hits_table(entry: Entry) -> pa.Table | None:
    import pyarrow as pa

    stored = entry.arrays.get("hits")
    # A copy, so that the table does not keep the entry mapped.
    return None if stored is None else pa.ipc.open_stream(stored.tobytes()).read_all()


def _table_bytes(table: pa.Table) -> NDArray[np.uint8]:
    import pyarrow as pa

    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8)


def _hashes(tokens: NDArray[Any], lengths: NDArray[np.int64]) -> NDArray[np.uint64]:
    """One for each document, by which a validation text is known under any source."""
    view, spans = tokens.data, pairwise([0, *np.cumsum(lengths).tolist()])
    digest = xxhash.xxh3_64_intdigest
    return np.fromiter((digest(view[a:b]) for a, b in spans), np.uint64, len(lengths))
