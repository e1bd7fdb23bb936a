"""A first look at a source: some of the documents that its own steps keep, or that they remove.

It needs no eval set and no tokenizer, and caches nothing of its own. A user's code may be slow, so
it gets the start of a unit, and more only while too few documents are found and there is time.
"""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise

import numpy as np

from decontam._arrays import Ints
from pipelines._read.catalog import Catalog
from pipelines._read.documents import Documents, edges_of
from pipelines._read.unit import Unit
from pipelines._runtime.cache import Cache
from pipelines._stages.stage import Steps, Table
from pipelines._streams.fates import fates_of
from pipelines._streams.order import units_in_order

_MOST_UNITS = 16  # so that a `where` that matches nothing does not download the whole source
_FIRST_BYTES = 1 << 18
_SECONDS = 10


@dataclass(frozen=True)
class Document:
    """A removed one has its text as the step that removed it saw it."""

    part: int
    file: str
    row: int
    text: str
    piece: int = 0
    removed_by: str | None = None
    reason: str | None = None  # as a datatrove filter gives it


@dataclass
class RowCounts:
    rows: int = 0
    lost: Counter[str] = field(default_factory=Counter)  # in reading
    tried: int = 0  # the rows that went through the source's own steps
    filtered_by: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class _Group:
    """The documents that one step removes, or with no step those that are kept."""

    step: str | None
    documents: Documents
    places: Ints


def preview(
    catalog: Catalog, own: Sequence[Steps], cache: Cache, limit: int, *, removed: bool
) -> tuple[tuple[Document, ...], RowCounts]:
    """Reads a unit of every part, since each has its own template. Parts and steps take turns."""
    parts, seen, deadline = len(catalog.spec.parts), RowCounts(), time.monotonic() + _SECONDS
    found: dict[tuple[int, str | None], list[Document]] = {}
    for number, unit in enumerate(islice(units_in_order(catalog), _MOST_UNITS + parts), 1):
        catalog.fetch(unit)
        read, steps = next(unit.versions()), own[unit.part]
        for some in _growing(read) if steps.pins else [read]:
            groups = list(_groups(unit, some, steps, cache))
            shown = [each for each in groups if bool(each.step) == removed]
            is_late = bool(steps.pins) and time.monotonic() > deadline
            if is_late or sum(len(each.places) for each in shown) >= limit:
                break
        lost = Counter(filtered=read.filtered, empty=read.empty, skipped=read.skipped)
        seen.rows, seen.lost = seen.rows + len(read.rows) + lost.total(), seen.lost + lost
        seen.tried += len(some.rows) if steps.edits or steps.gates else 0
        seen.filtered_by += Counter({each.step: len(each.places) for each in groups if each.step})
        for each in shown:
            found.setdefault((unit.part, each.step), []).extend(_first(unit, each, limit))
        if number >= parts and (is_late or sum(map(len, found.values())) >= limit):
            break
    lists = [found[key] for key in sorted(found, key=lambda key: key[0])]
    turns = sorted((n, at) for at, own in enumerate(lists) for n in range(len(own)))
    return tuple(lists[at][n] for n, at in turns[:limit]), seen


def _growing(documents: Documents) -> Iterator[Documents]:
    edges, size = edges_of(documents.text), _FIRST_BYTES
    while (count := int(np.searchsorted(edges, edges[0] + size))) < len(documents.rows):
        yield documents[:count]
        size *= 2
    yield documents


def _groups(unit: Unit, unedited: Documents, steps: Steps, cache: Cache) -> Iterator[_Group]:
    after = unedited
    for before, after in pairwise(unit.versions(unedited)):
        for step in after.removed.keys() - before.removed.keys():
            places = np.flatnonzero(np.isin(before.rows, after.removed[step]))
            yield _Group(step, replace(before, reasons=after.reasons), places)
    table = Table(unit, steps.stages if steps.gates else (), cache)
    table.compute(after)
    fates = fates_of(table, len(after.rows), steps.gates)
    yield from (_Group(step, after, np.flatnonzero(fates.of(step))) for step in fates.names)
    yield _Group(None, after, np.flatnonzero(fates.kept))


def _first(unit: Unit, group: _Group, limit: int) -> Iterator[Document]:
    some = group.documents.take(group.places[:limit])
    places, texts = unit.row_map.places(some.rows), some.spelled().to_pylist()
    for at, row in enumerate(some.rows.tolist()):
        piece = 0 if some.pieces is None else int(some.pieces[at])
        yield Document(unit.part, *places[at], texts[at], piece, group.step, some.reasons.get(row))
