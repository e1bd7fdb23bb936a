"""The `similar` rule as a stage: compare some excerpts of a unit's text with the eval items.

Each process opens the model once. The items' vectors are computed first, by tasks of their own.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from decontam._items import LONGEST_PROBE
from decontam._similar import Lexicon, Model, Probes, compare
from pipelines._read.documents import Documents
from pipelines._read.unit import Unit
from pipelines._runtime.cache import Cache, Entry
from pipelines._runtime.keys import key_of
from pipelines._stages.stage import Stage, variant_key

SIMILAR = "similar"
SIMILAR_VERSION = 1  # raise it when passages, probes or scores change


@dataclass(frozen=True)
class SimilarStage(Stage):
    """Gives a row for each close pair of a passage and an item, not for each document."""

    name, verb, takes_any_slice = SIMILAR, "embed", False

    eval_keys: tuple[str, ...]  # for each eval set, a hash of its items and the model
    least: int  # the lowest score to keep, in thousandths
    cache: Cache
    model: tuple[Path, ...] = ()  # the graph and the tokenizer
    item_entries: tuple[tuple[str, ...], ...] = ()  # for each eval set, the keys of its vectors
    # For each excerpt: its document, its number among that document's excerpts, and their count.
    excerpts: tuple[tuple[int, int, int], ...] = ()

    @property
    def key(self) -> str:
        return key_of(self.eval_keys, self.least)

    def entry_key(self, unit: Unit) -> str:
        return variant_key(key_of(self.key, unit.key), self.excerpts)

    def shared_entries(self) -> Iterable[tuple[str, str]]:
        return [(SIMILAR, key) for key in self.eval_keys]

    def run(self, documents: Documents) -> Entry:
        texts, starts, lengths = [], [], []
        whole = functools.cache(lambda number: documents.text[number].as_py())
        for document, number, count in self.excerpts:
            text = whole(document)
            start, end = len(text) * number // count, len(text) * (number + 1) // count
            # Each runs on into the next, so that a passage across the cut is whole in one of them.
            texts.append(text[start : end + 2 * LONGEST_PROBE])
            starts.append(start)
            lengths.append(end - start)
        probes = _open_probes(self.cache.folder, self.item_entries)
        pairs, passages = compare(texts, probes, _open_model(*self.model), self.least, lengths)
        for edge in ("start", "end"):
            pairs[edge] += np.array(starts)[pairs["text"]]
        arrays = {name: np.ascontiguousarray(pairs[name]) for name in pairs.dtype.names or ()}
        return Entry(arrays, {"passages": passages})


@dataclass(frozen=True)
class ItemsTask:
    label: str
    key: str
    cache: Cache
    model: tuple[Path, ...]
    probes: list[str]

    def run(self) -> None:
        vectors = _open_model(*self.model).embed(self.probes)
        self.cache.save(SIMILAR, self.key, {"vectors": vectors.ravel()}, {"probes": self.probes})


@functools.lru_cache(maxsize=1)
def _open_model(graph: Path, tokenizer: Path) -> Model:
    return Model(graph, tokenizer)


@functools.lru_cache(maxsize=1)
def _open_probes(cache: Path, item_entries: tuple[tuple[str, ...], ...]) -> list[Probes]:
    opened = []
    for keys in item_entries:
        entries = [Cache(cache).load(SIMILAR, key) for key in keys]
        probes = [probe for entry in entries for probe in entry.header["probes"]]
        vectors = np.concatenate([entry.arrays["vectors"] for entry in entries])
        opened.append(Probes(Lexicon(probes), vectors.reshape(len(probes), -1)))
    return opened
