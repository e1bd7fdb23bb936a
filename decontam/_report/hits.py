"""The hits as numpy columns, and their most frequent phrases. Makes no object for each hit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from decontam._buffers import Ints, to_numbers, to_picks
from decontam._report.findings import Findings
from decontam._report.schema import Phrase, Place

_ORDER = ("source", "part", "file", "row", "eval", "item", "rule")

# Of a text that recurs, the runs that match one item or another differ by a word or two. This
# many candidates are tried for each place, so that such variants do not fill the list.
_TRIES = 20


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
    stretch: Ints  # numbers the groups of runs that overlap within a document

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


def top_phrases(hits: Hits, chosen: Ints, most: int) -> tuple[Phrase, ...]:
    """The phrases in the most documents, then the most items. `chosen` must be sorted."""
    if not len(chosen):
        return ()
    chosen = chosen[np.argsort(hits.phrase[chosen], kind="stable")]
    opens = changes(hits.phrase[chosen])
    group, edges = np.cumsum(opens) - 1, np.append(np.flatnonzero(opens), len(chosen))
    documents = _distinct_in(group, hits.document[chosen])
    items = _distinct_in(group, hits.item[chosen] * len(hits.evals) + hits.eval[chosen])
    phrases, named = list[Phrase](), np.zeros(len(hits), np.bool_)
    for at in np.lexsort((chosen[opens], -items, -documents))[: most * _TRIES]:
        own = chosen[edges[at] : edges[at + 1]]
        if len(phrases) < most and named[hits.stretch[own]].mean() <= 0.5:
            named[hits.stretch[own]] = True
            phrases.append(_phrase(hits, own, int(documents[at]), int(items[at])))
    return tuple(phrases)


def _phrase(hits: Hits, own: Ints, documents: int, items: int) -> Phrase:
    return Phrase(
        id=f"{hits.phrase[own[0]]:016x}",
        words=int(hits.length[own[0]]),
        documents=documents,
        items=items,
        evals=tuple(hits.evals[each] for each in distinct(hits.eval[own])),
        example=hits.place(own[0]),
    )


def _distinct_in(group: Ints, values: Ints) -> Ints:
    span = int(values.max()) + 1
    return np.bincount(distinct(group * span + values) // span)
