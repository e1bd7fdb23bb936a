"""The hits as numpy columns, and their most frequent phrases. Makes no object for each hit.

Each column of whole numbers has the narrowest type that holds it, which keeps a hit to about 50
bytes. Widen a column before you multiply it.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from decontam._arrays import Ints, Mask, changes, distinct, from_names, narrowed, overlap_groups
from decontam._report.findings import HITS, HITS_AT_ONCE, NAMED, Findings
from decontam._report.schema import Phrase, Place

_ORDER = ("source", "part", "file", "row", "piece", "eval", "item", "rule")

# A text that recurs gives many phrases that differ by a word or two, and only one of them is
# listed. So this many candidates are tried for each place in the list.
_TRIES = 20


@dataclass(frozen=True)
class Hits:
    """Those of the exact rules, in the order of `_ORDER`. The `NAMED` columns index `names`."""

    names: dict[str, tuple[str, ...]]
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
    piece: Ints
    document: Ints  # numbers the documents that have a hit, from 0
    document_dropped: Mask  # by this hit or by another
    audit_only: Mask  # whether the eval set is
    passage: Ints  # numbers the groups of runs that overlap within a document

    def __len__(self) -> int:
        return len(self.row)

    def place(self, hit: int) -> Place:
        part, row, start, end = (int(c[hit]) for c in (self.part, self.row, self.start, self.end))
        return Place(self.name("source", hit), part, self.name("file", hit), row, start, end)

    def having(self, column: str, names: Collection[str]) -> Mask:
        """Which hits have one of these names in a column of names."""
        numbers: Ints = getattr(self, column)
        return np.array([name in names for name in self.names[column]], np.bool_)[numbers]

    def name(self, column: str, hit: int) -> str:
        return self.names[column][int(getattr(self, column)[hit])]

    def tables(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """These columns, with names for numbers, some rows at a time."""
        for first in range(0, len(self), HITS_AT_ONCE):
            some = {key: getattr(self, key)[first : first + HITS_AT_ONCE] for key in columns}
            yield pa.table(some | {k: from_names(own, some[k]) for k, own in self.names.items()})


def open_hits(findings: Findings) -> Hits:
    file = pq.ParquetFile(pa.BufferReader(findings.hits), read_dictionary=NAMED)
    names = {
        "source": tuple(findings.sources),
        "file": tuple(sorted(_stored(file, "file").dictionary.to_pylist())),
        "eval": tuple(findings.evals),
        "rule": findings.rules.names,
    }
    columns = {name: _column(file, name, names.get(name)) for name in HITS.names}
    order = np.lexsort([_by_name(columns[name], names.get(name)) for name in reversed(_ORDER)])
    for name, column in columns.items():
        columns[name] = column[order]
    del order
    document = narrowed(np.cumsum(changes(*(columns[name] for name in _ORDER[:5]))) - 1)
    gone = np.isin(document, document[columns["dropped"]], kind="table")
    passage = overlap_groups(
        *(columns[at] + (document.astype(np.int64) << 32) for at in ("start", "end"))
    )
    audit_only = np.array([each.audit_only for each in findings.evals.values()], np.bool_)
    derived = {"document_dropped": gone, "audit_only": audit_only[columns["eval"]]}
    return Hits(names, **columns, **derived, document=document, passage=passage)


def _stored(file: pq.ParquetFile, name: str) -> pa.Array:
    return file.read([name], use_threads=False)[name].combine_chunks()


def _column(file: pq.ParquetFile, name: str, names: Sequence[str] | None) -> NDArray[Any]:
    if name not in file.schema.names:  # older findings have no `piece`
        return np.zeros(file.metadata.num_rows, np.int8)
    stored = _stored(file, name)
    if names is not None:
        return np.take(_places_in(names, stored.dictionary.to_pylist()), np.asarray(stored.indices))
    return narrowed(np.asarray(stored)) if stored.type == pa.int64() else np.array(stored)


def _places_in(names: Sequence[str], wanted: Sequence[str]) -> Ints:
    places = {name: place for place, name in enumerate(names)}
    return narrowed(np.array([places[name] for name in wanted], np.int64))


def _by_name(column: NDArray[Any], names: Sequence[str] | None) -> NDArray[Any]:
    """A column that sorts as its names do."""
    return column if names is None else _places_in(sorted(names), names)[column]


def top_phrases(hits: Hits, chosen: Ints, most: int) -> tuple[Phrase, ...]:
    """The phrases in the most documents, then the most items. `chosen` must be sorted."""
    if not len(chosen):
        return ()
    chosen = chosen[np.argsort(hits.phrase[chosen], kind="stable")]
    opens = changes(hits.phrase[chosen])
    edges = narrowed(np.flatnonzero(np.append(opens, True)))
    # Within a phrase the hits are still in order, so those of one document are neighbours.
    documents = np.add.reduceat(opens | changes(hits.document[chosen]), edges[:-1], dtype=np.int32)
    items = np.add.reduceat(_new_items(hits, chosen, opens), edges[:-1], dtype=np.int32)
    phrases, named = list[Phrase](), np.zeros(len(hits), np.bool_)
    for at in np.lexsort((chosen[opens], -items, -documents))[: most * _TRIES].tolist():
        own = chosen[edges[at] : edges[at + 1]]
        if len(phrases) < most and named[hits.passage[own]].mean() <= 0.5:
            named[hits.passage[own]] = True
            phrases.append(_phrase(hits, own, int(documents[at]), int(items[at])))
    return tuple(phrases)


def _new_items(hits: Hits, chosen: Ints, opens: Mask) -> Mask:
    """Within each group that `opens` marks off, as many Trues as it has distinct items."""
    key: Ints = np.cumsum(opens, dtype=np.int64)
    for column in (hits.eval, hits.item):
        key *= int(column.max()) + 1
        key += column[chosen]
    key.sort()
    return changes(key)


def _phrase(hits: Hits, own: Ints, documents: int, items: int) -> Phrase:
    return Phrase(
        id=f"{hits.phrase[own[0]]:016x}",
        words=int(hits.length[own[0]]),
        documents=documents,
        items=items,
        evals=tuple(hits.names["eval"][each] for each in distinct(hits.eval[own])),
        example=hits.place(own[0]),
    )
