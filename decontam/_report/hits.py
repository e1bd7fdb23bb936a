"""The hits as numpy columns, with names as numbers. One sort, and no object for each hit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from decontam._buffers import Ints, to_numbers, to_picks
from decontam._report.findings import Findings
from decontam._report.records import Place

_ORDER = ("source", "part", "file", "row", "eval", "item", "rule")


@dataclass(frozen=True)
class Hits:
    """`table`'s columns. `source`, `file`, `eval` and `rule` index the lists of names."""

    table: pa.Table
    sources: tuple[str, ...]
    files: tuple[str, ...]
    evals: tuple[str, ...]
    rules: tuple[str, ...]
    source: Ints
    part: Ints
    file: Ints
    row: Ints
    eval: Ints
    item: Ints
    rule: Ints
    start: Ints
    end: Ints
    coverage: NDArray[np.float64]
    dropped: NDArray[np.bool_]
    length: Ints
    phrase: NDArray[np.uint64]
    drawn: Ints
    document: Ints  # numbers the documents that have a hit, from 0
    stretch: Ints  # the same for runs that overlap in a document

    def __len__(self) -> int:
        return len(self.row)

    def place(self, hit: int) -> Place:
        source, file = self.sources[self.source[hit]], self.files[self.file[hit]]
        part, row, start, end = (int(c[hit]) for c in (self.part, self.row, self.start, self.end))
        return Place(source, part, file, row, start, end)

    def under(self, rules: Sequence[str]) -> NDArray[np.bool_]:
        return np.array([rule in rules for rule in self.rules], np.bool_)[self.rule]


def open_hits(findings: Findings) -> Hits:
    table = findings.hits.sort_by([(name, "ascending") for name in _ORDER])
    names = {
        "source": tuple(findings.sources),
        "file": tuple(table["file"].unique().to_pylist()),
        "eval": tuple(findings.evals),
        "rule": findings.rules.names,
    }
    columns: dict[str, Any] = {
        name: to_picks(table[name], names[name]) if name in names else to_numbers(table[name])
        for name in table.column_names
    }
    document = np.cumsum(changes(*(columns[name] for name in _ORDER[:4]))) - 1
    stretch = stretches(*(columns[edge] + (document << 32) for edge in ("start", "end")))
    return Hits(table, *names.values(), **columns, document=document, stretch=stretch)  # type: ignore[misc, arg-type]


def changes(*columns: NDArray[Any]) -> NDArray[np.bool_]:
    """Where a row differs from the one before it. The first row does."""
    changed = np.ones(len(columns[0]), np.bool_)
    changed[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return changed


def distinct(values: Ints) -> Ints:
    ordered = np.sort(values)
    return ordered[changes(ordered)]


def stretches(start: Ints, end: Ints) -> Ints:
    """A number for each half-open span, shared by those that are joined by overlaps."""
    order = np.argsort(start)
    opens = start[order][1:] >= np.maximum.accumulate(end[order])[:-1]
    numbers = np.zeros(len(order), np.int64)
    numbers[order[1:]] = np.cumsum(opens)
    return numbers
