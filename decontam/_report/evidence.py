"""The text behind hits, for a report with evidence and for `decontam show`.

Reads only the documents named, one file at a time, and keeps excerpts.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from decontam._arrays import Ints, changes
from decontam._items import Item
from decontam._report.findings import SimilarFindings
from decontam._report.hits import Hits
from decontam._report.public_names import with_each
from decontam._report.schema import Phrase, Place, Report
from decontam._report.text import ROW_START

CONTEXT = 200
LONGEST_MATCH = 2000
LONGEST_PHRASE = 300
_FEW = 25
_ROWS_AT_ONCE = 2000
_HITS_AT_ONCE = 1 << 20

ReadDocuments = Callable[[str, int, str, Sequence[int]], Sequence[str]]


class TextFinder(Protocol):
    """Where a report finds the eval items and the documents that its hits point to."""

    def items(self) -> Mapping[str, Sequence[Item]]: ...

    def documents(
        self, source: str, part: int, file: str, rows: Sequence[int]
    ) -> Sequence[str]: ...


@dataclass(frozen=True)
class Excerpt:
    """A matched run with what stands around it. "…" shows where text is left out."""

    before: str
    match: str
    after: str


Quotes = Mapping[int, tuple[Item, Excerpt]]  # by the number of the hit


def read_excerpts(
    places: Iterable[Place], read: ReadDocuments, context: int = CONTEXT
) -> dict[Place, Excerpt]:
    wanted: dict[tuple[str, int, str], dict[int, set[Place]]] = defaultdict(dict)
    for place in places:
        wanted[place.source, place.part, place.file].setdefault(place.row, set()).add(place)
    excerpts: dict[Place, Excerpt] = {}
    for file, by_row in wanted.items():
        rows = sorted(by_row)
        for at in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[at : at + _ROWS_AT_ONCE]
            for row, text in zip(some, read(*file, some), strict=True):
                excerpts |= {place: _cut(text, place, context) for place in by_row[row]}
    return excerpts


def fair_choice(hits: Hits, among: Ints, most: int) -> Ints:
    """Up to `most` hits. Each pair of a source and an eval set gives its best, then its next best.

    Kept and dropped documents are ranked apart, because the kept ones are few and matter most. An
    eval set that is audit_only gives a few, and more only when the others have none left.
    """
    best = np.zeros(0, np.int64)
    for first in range(0, len(among), _HITS_AT_ONCE):
        best = np.sort(np.append(best, among[first : first + _HITS_AT_ONCE]))
        groups = [each[best] for each in (hits.document_dropped, hits.eval, hits.source)]
        order = np.lexsort((-hits.length[best], -hits.coverage[best], *groups))
        opens = changes(*(each[order] for each in groups))
        turn = np.arange(len(order)) - np.flatnonzero(opens)[np.cumsum(opens) - 1]
        waits = hits.audit_only[best[order]] & (turn >= _FEW)
        best = best[order[np.lexsort((turn, waits))[:most]]]
    return best


def with_quotes(report: Report, hits: Hits, texts: TextFinder, most: int) -> tuple[Report, Quotes]:
    """The report with the text of every phrase, and up to `most` quotes."""
    items, phrases = texts.items(), list(report.phrases)
    for source in report.sources.values():
        for overlaps in (source.any_rule, *source.overlap.values()):
            phrases += (phrase for each in overlaps.values() for phrase in each.phrases)
    # Hits that differ only in their rule share one quote.
    shared = np.cumsum(opens := changes(hits.document, hits.eval, hits.item, hits.start, hits.end))
    chosen = fair_choice(hits, np.flatnonzero(opens), most)
    if report.protected:  # then the other eval sets get a tenth of the quotes at most
        is_other = hits.audit_only[chosen]
        chosen = chosen[~is_other | (np.cumsum(is_other) <= most // 10)]
    quoted = np.flatnonzero(np.isin(shared, shared[chosen], kind="table"))
    places = {hit: hits.place(hit) for hit in quoted.tolist()}
    excerpts = read_excerpts([*places.values(), *(p.example for p in phrases)], texts.documents)
    quotes = {
        hit: (items[hits.name("eval", hit)][hits.item[hit]], excerpts[place])
        for hit, place in places.items()
    }
    report = with_each(report, Phrase, lambda p: replace(p, text=phrase_text(excerpts[p.example])))
    return replace(report, evidence=True), quotes


def phrase_text(excerpt: Excerpt) -> str:
    return shortened(" ".join(excerpt.match.split()), LONGEST_PHRASE)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]} … {text[-(most // 2) :]}"


def _cut(text: str, place: Place, context: int) -> Excerpt:
    first = text.rfind(ROW_START, 0, place.start) + 1
    last = (text + ROW_START).index(ROW_START, min(place.end, len(text)))
    start, end = max(first, place.start - context), min(last, place.end + context)
    return Excerpt(
        before=("…" if start > first else "") + text[start : place.start],
        match=shortened(text[place.start : place.end], max(LONGEST_MATCH, context)),
        after=text[place.end : end] + ("…" if end < last else ""),
    )


def item_lines(item: Item) -> list[str]:
    """The question, then each choice or the answer, with a tick at the right one."""
    if not item.choices:
        return [item.question, *([f"✓ {item.answer}"] if item.answer else [])]
    marks = ("✓" if number == item.answer else "·" for number in range(len(item.choices)))
    return [item.question, *map("{} {}".format, marks, item.choices)]


@dataclass(frozen=True, kw_only=True)
class Found:
    """A document and an item, at the hit that covers most of the item.

    `rules` are all that they hit under, and `dropped` says whether one of those hits drops it.
    """

    place: Place
    eval: str
    item: int
    rules: tuple[str, ...] = ("similar",)
    coverage: float = 0.0
    dropped: bool = False
    score: float | None = None  # under the `similar` rule, which has no coverage
    document_dropped: bool  # for this item or for another
    audit_only: bool = False  # whether the eval set is
    piece: int = 0  # a match across a cut of `split` is a hit of each piece, at the same place


@dataclass(frozen=True, kw_only=True)
class Match(Found):
    eval_item: Item
    excerpt: Excerpt


def read_matches(found: Sequence[Found], texts: TextFinder, context: int) -> tuple[Match, ...]:
    items = texts.items()
    excerpts = read_excerpts((each.place for each in found), texts.documents, context)
    return tuple(
        Match(**vars(each), eval_item=items[each.eval][each.item], excerpt=excerpts[each.place])
        for each in found
    )


def best_found(hits: Hits, chosen: Ints, limit: int) -> tuple[int, list[Found]]:
    """How many pairs of a document and an item these hits make, and the first of them.

    Those of protected eval sets come first, each by its coverage.
    """
    pair = np.cumsum(changes(hits.document, hits.eval, hits.item))
    best = chosen[np.lexsort((-hits.length[chosen], -hits.coverage[chosen], pair[chosen]))]
    best, found = best[changes(pair[best])], []
    order = np.lexsort((-hits.length[best], -hits.coverage[best], hits.audit_only[best]))
    for hit in best[order[:limit]]:
        same = np.arange(*np.searchsorted(pair, [pair[hit], pair[hit] + 1]))
        each = Found(
            place=hits.place(hit),
            eval=hits.name("eval", hit),
            item=int(hits.item[hit]),
            rules=tuple(hits.names["rule"][rule] for rule in np.sort(hits.rule[same])),
            coverage=float(hits.coverage[hit]),
            dropped=bool(hits.dropped[same].any()),
            document_dropped=bool(hits.document_dropped[hit]),
            audit_only=bool(hits.audit_only[hit]),
            piece=int(hits.piece[hit]),
        )
        found.append(each)
    return len(best), found


def similar_found(similar: SimilarFindings, wanted: Mapping[str, object]) -> list[Found]:
    """Those with the `wanted` fields. Kept documents come first, each by its score."""
    found = []
    for source, examined in similar.sources.items():
        for h in examined.hits:
            at = Place(source, h.part, h.file, h.row, h.start, h.end)
            each = Found(place=at, eval=h.eval, item=h.item, score=h.score, document_dropped=h.gone)
            if wanted.items() <= (vars(at) | vars(each)).items():
                found.append(each)
    return sorted(found, key=lambda each: (each.document_dropped, -(each.score or 0)))
