"""Encodes with gigatoken, about twice as fast, wherever its ids are those of tokenizers.

The two libraries follow different versions of Unicode, so each character is tried on both when it
first appears, and a document that holds a disputed one goes to tokenizers. Costs a second copy of
the vocabulary and a cache of words, which is emptied when it has grown by 128 MiB.
"""

import functools
import importlib.util
import itertools
import os
import platform
import sys
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from pipelines._buffers import from_texts
from pipelines._errors import CleanmixError
from pipelines._tokenize.engine import Engine, Ids, JsonEngine, Library
from pipelines._tokenize.layout import Layout
from pipelines._tokenize.shapes import for_gigatoken, probe_text, probe_tokenizer

_WORTH_LOADING = 2**20  # bytes of text
_MOST_GROWTH = 2**27
_MEMORY = Path("/proc/self/statm")
_UNTRIED, _DISPUTED, _AGREED = range(3)


def fastest_engine(layout: Layout) -> Engine:
    choice = os.environ.get("CLEANMIX_ENCODER") or "auto"
    if choice not in ("auto", "tokenizers"):
        raise CleanmixError(f"CLEANMIX_ENCODER is {choice!r}. Available: auto, tokenizers.")
    reference = JsonEngine(layout)
    # It has other code for other processors, and that has not been compared.
    is_tried = (sys.platform, platform.machine()) == ("linux", "x86_64") and _MEMORY.exists()
    is_wanted = choice == "auto" and is_tried and _is_installed()
    tables = for_gigatoken(layout.sealed, layout.vocab_size) if is_wanted else None
    return GigaEngine(layout, tables, reference) if tables else reference


def _is_installed() -> bool:
    """In the version that was compared, whatever else the environment asked for."""
    spec = importlib.util.find_spec("gigatoken")
    folder = spec and spec.origin and Path(spec.origin).parents[1]
    return bool(folder and (folder / "gigatoken-0.10.0.dist-info").is_dir())


class GigaEngine:
    def __init__(self, layout: Layout, tables: dict[str, Any], reference: JsonEngine) -> None:
        self._reference, self._json = reference, msgspec.json.encode(tables)
        self._characters = Characters(layout.sealed)
        self._eos_text, self._vocab_size = layout.eos_text.encode(), layout.vocab_size
        self._eos = layout.eos
        self._tokenizer: Any = None
        self._bytes = self._growth = 0

    def encode(self, text: pa.LargeStringArray) -> Ids:
        self._bytes += text.nbytes
        if self._bytes < _WORTH_LOADING:
            return self._reference.encode(text)
        documents = text.view(pa.large_binary()).to_pylist()
        # With the marker between them, documents take one call and come back already closed.
        joined = self._eos_text.join([*documents, b""])
        disputed: set[int] = set()
        if len(places := self._characters.find_disputed(joined)):
            ends = np.cumsum([len(each) + len(self._eos_text) for each in documents])
            disputed.update(ends.searchsorted(places, "right").tolist())
            kept = (b"" if number in disputed else each for number, each in enumerate(documents))
            joined = self._eos_text.join([*kept, b""])
        ids = self._encode(joined)
        if ids.max() >= self._vocab_size:  # a byte that the vocabulary lacks
            disputed.update(np.cumsum(ids == self._eos)[ids >= self._vocab_size].tolist())
        if not disputed:
            return ids
        again = sorted(disputed)
        right = self._reference.encode(from_texts(documents[number].decode() for number in again))
        parts = self._split(ids)
        for number, part in zip(again, self._split(right), strict=True):
            parts[number] = part
        return np.concatenate(parts)

    def decode(self, ids: Sequence[int]) -> str:
        return self._reference.decode(ids)

    def load(self) -> None:
        if self._tokenizer is None or self._growth > _MOST_GROWTH:
            self._tokenizer, self._growth = None, 0
            self._tokenizer = _load(self._json)

    def _split(self, ids: Ids) -> list[Ids]:
        ends = (np.flatnonzero(ids == self._eos) + 1).tolist()
        return [ids[start:stop] for start, stop in itertools.pairwise([0, *ends])]

    def _encode(self, joined: bytes) -> Ids:
        self.load()
        before = _resident_bytes()
        ids: Ids = self._tokenizer.encode(joined)
        self._growth += _resident_bytes() - before
        return ids


class Characters:
    """Remembers which characters both libraries take for the same kind: letter, digit or space."""

    def __init__(self, tables: dict[str, Any]) -> None:
        self._probe = probe_tokenizer(tables)
        self._verdicts = np.zeros(sys.maxunicode + 1, np.uint8)

    def find_disputed(self, utf8: bytes) -> Ids:
        """The offset of each character on which they do not agree."""
        data = np.frombuffer(utf8, np.uint8)
        wide = data[data > 0x7F].tobytes().decode()
        points = np.frombuffer(wide.encode("utf-32-le"), np.uint32)
        verdicts = self._verdicts.take(points)
        if verdicts.min(initial=_AGREED) == _UNTRIED:
            self._try(list(map(chr, set(points[verdicts == _UNTRIED].tolist()))))
            verdicts = self._verdicts.take(points)
        if verdicts.min(initial=_AGREED) == _AGREED:
            return np.empty(0, np.int64)
        return np.flatnonzero(data >= 0xC0).compress(verdicts == _DISPUTED)

    def _try(self, new: list[str]) -> None:
        is_agreed = self._agree("".join(new))
        for each in new:
            self._verdicts[ord(each)] = _AGREED if is_agreed or self._agree(each) else _DISPUTED

    def _agree(self, characters: str) -> bool:
        kinds = set(map(unicodedata.category, characters))
        if self._probe["normalizer"] and kinds & {"Mn", "Mc", "Me", "Cn"}:
            return False  # how a mark combines depends on its neighbours, which no probe can cover
        library, giga = self._both
        text = probe_text(characters)
        return np.array_equal(library.encode([text])[0], giga.encode(text))

    @functools.cached_property
    def _both(self) -> tuple[Library, Any]:
        library = Library(self._probe)
        tables = for_gigatoken(self._probe, len(self._probe["model"]["vocab"]))
        return library, _load(msgspec.json.encode(tables))


def _load(json: bytes) -> Any:
    import gigatoken

    return gigatoken.Tokenizer.from_json(json).backend


def _resident_bytes() -> int:
    return int(_MEMORY.read_bytes().split()[1]) * os.sysconf("SC_PAGE_SIZE")
