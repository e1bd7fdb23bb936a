"""The stages that validation adds: one gives its documents' texts, and one finds their copies."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from decontam._arrays import Ints, from_texts
from decontam._near import NearIndex, index_of, near_copies
from pipelines._read.documents import Documents
from pipelines._runtime.cache import Cache, Entry
from pipelines._runtime.keys import key_of
from pipelines._stages.basics import whole_rows
from pipelines._stages.own_text import FoundStage, OwnText

NEAR, NEAR_INDEX = "near", "near_index"


class FileKey(NamedTuple):
    """A row's number means the same row in all files with one key, whatever their names."""

    version: str  # a hash of its bytes
    layout: str  # what parts its rows
    records: str


@dataclass(frozen=True)
class ValidationDocument:
    source: str
    text: str
    own: str  # see `OwnText`
    tokens: int | None = None  # their hash, where no table has it
    # Where it is from. Earlier releases did not store that.
    part: int = 0
    file: str = ""
    row: int = -1
    piece: int = 0
    file_key: FileKey | None = None


def near_index(documents: Sequence[ValidationDocument]) -> tuple[NearIndex, Ints]:
    """Of the documents and of the whole rows that were split, with the document of each text."""
    texts = [(at, each.own, each.text) for at, each in enumerate(documents)]
    rows = groupby(texts, lambda text: _row_of(documents[text[0]]) or text[0])
    for numbers, owns, wholes in [zip(*pieces, strict=True) for _, pieces in rows]:
        texts += [(numbers[0], "".join(owns), "".join(wholes))] if len(numbers) > 1 else []
    numbers, owns, wholes = zip(*texts, strict=True)
    return index_of(from_texts(owns), from_texts(wholes)), np.array(numbers)


def _row_of(document: ValidationDocument) -> tuple[str, int, str, int] | None:
    return (document.source, document.part, document.file, document.row) if document.file else None


@dataclass(frozen=True)
class TextsStage(FoundStage):
    """No columns. The header has the `texts` of some documents, and what is their `own`."""

    name, takes_any_slice = "validation_texts", False

    own: OwnText
    documents: tuple[int, ...] = ()

    def run(self, documents: Documents) -> Entry:
        some = documents.take(np.array(self.documents))
        return Entry({}, {"texts": some.text.to_pylist(), "own": self.own.of(some).to_pylist()})


@dataclass(frozen=True)
class NearStage(FoundStage):
    """Columns: the `documents` that are near copies, and the validation document that each is `of`.

    A document is compared with and without its template's words, and also as part of a whole row.
    """

    name = NEAR

    own: OwnText
    index_key: str
    cache: Cache

    @property
    def key(self) -> str:
        return key_of(self.own, self.index_key)

    def run(self, documents: Documents) -> Entry:
        index, numbers = _last_index(self.cache.folder, self.index_key)
        own = self.own.of(documents)
        found = [near_copies(index, own)]
        if own is not documents.text:
            found.append(near_copies(index, documents.text))
        if documents.pieces is not None:
            wholes, rows = whole_rows(own, documents.rows)
            of_rows = np.full(len(wholes), -1)
            np.put(of_rows, *near_copies(index, wholes))
            found.append((pieces := np.flatnonzero(of_rows[rows] >= 0), of_rows[rows[pieces]]))
        copies, texts = map(np.concatenate, zip(*found, strict=True))
        return Entry({"documents": copies, "of": numbers[texts]}, {})

    def shared_entries(self) -> Iterable[tuple[str, str]]:
        return [(NEAR_INDEX, self.index_key)]


@functools.lru_cache(maxsize=1)
def _last_index(cache: Path, key: str) -> tuple[NearIndex, Ints]:
    """Mapped once for all units, which saves the page faults."""
    *arrays, numbers = Cache(cache).load(NEAR_INDEX, key).arrays.values()
    return NearIndex(*arrays), numbers
