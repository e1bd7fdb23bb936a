"""What workers do for the `similar` rule: embed items, and compare a portion of text with them.

Each process opens the model once, and keeps the last unit that it read.
"""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from decontam._for_pipelines import LONGEST_PROBE, Lexicon, Model, Probes, compare
from pipelines._runtime.cache import Cache
from pipelines._select.similar import SIMILAR
from pipelines._units.unit import Unit

# A stretch runs on into the next, so that a passage across the cut is whole in one of them.
_OVERLAP = 2 * LONGEST_PROBE

_open_model = functools.lru_cache(maxsize=1)(Model)
_last_read: dict[str, Any] = {}


@dataclass(frozen=True)
class ItemsTask:
    label: str
    key: str
    cache: Cache
    model: tuple[Path, Path]
    probes: list[str]

    def run(self) -> None:
        vectors = _open_model(*self.model).embed(self.probes)
        self.cache.save(SIMILAR, self.key, {"vectors": vectors.ravel()}, {"probes": self.probes})


@dataclass(frozen=True)
class PortionTask:
    label: str
    key: str
    cache: Cache
    model: tuple[Path, Path]
    evals: tuple[tuple[str, ...], ...]  # for each eval set, the keys of its ItemsTasks
    unit: Unit
    places: list[tuple[int, int, int]]
    least: int

    def run(self) -> None:
        documents, texts, starts, lengths = _texts(self.unit), [], [], []
        whole = functools.cache(lambda number: documents[number].as_py())
        for number, piece, pieces in self.places:
            text = whole(number)
            start, end = len(text) * piece // pieces, len(text) * (piece + 1) // pieces
            texts.append(text[start : end + _OVERLAP])
            starts.append(start)
            lengths.append(end - start)
        evals = _open_probes(self.cache.folder, self.evals)
        pairs, passages = compare(texts, evals, _open_model(*self.model), self.least, lengths)
        for edge in ("start", "end"):
            pairs[edge] += np.array(starts)[pairs["text"]]
        arrays = {name: np.ascontiguousarray(pairs[name]) for name in pairs.dtype.names or ()}
        self.cache.save(SIMILAR, self.key, arrays, {"passages": passages})


def _texts(unit: Unit) -> Any:
    if unit.key not in _last_read:
        _last_read.clear()
        _last_read[unit.key] = unit.read().text
    return _last_read[unit.key]


@functools.lru_cache(maxsize=1)
def _open_probes(cache: Path, evals: tuple[tuple[str, ...], ...]) -> list[Probes]:
    opened = []
    for keys in evals:
        entries = [Cache(cache).load(SIMILAR, key) for key in keys]
        probes = [probe for entry in entries for probe in entry.header["probes"]]
        vectors = np.concatenate([entry.arrays["vectors"] for entry in entries])
        opened.append(Probes(Lexicon(probes), vectors.reshape(len(probes), -1)))
    return opened
