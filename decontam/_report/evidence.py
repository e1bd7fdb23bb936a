"""The text behind hits, for a report with evidence and for `decontam show`.

Reads only the documents named, one file at a time, and keeps excerpts.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from decontam._buffers import Ints
from decontam._items import Item
from decontam._report.arrays import changes
from decontam._report.findings import SimilarFindings, SimilarHit
from decontam._report.hits import Hits
from decontam._report.public_names import with_each
from decontam._report.schema import Phrase, Place, Report

CONTEXT = 200
LONGEST_MATCH = 2000
LONGEST_PHRASE = 300
# Separates a document from the text of its whole row, in which `scan --keep` finds hits too.
ROW_START = "\uffff"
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


def fair_choice(hits: Hits, most: int) -> Ints:
    """Up to `most` hits. Each pair of a source and an eval set gives its best, then its next best.

    Kept and dropped documents are ranked apart, because the kept ones are few and matter most.
    """
    best = np.zeros(0, np.int64)
    for first in range(0, len(hits), _HITS_AT_ONCE):
        best = np.append(best, np.arange(first, min(first + _HITS_AT_ONCE, len(hits))))
        best.sort()
        groups = [each[best] for each in (hits.document_dropped, hits.eval, hits.source)]
        order = np.lexsort((-hits.length[best], -hits.coverage[best], *groups))
        opens = changes(*(each[order] for each in groups))
        turn = np.arange(len(order)) - np.flatnonzero(opens)[np.cumsum(opens) - 1]
        best = best[order[np.argsort(turn, kind="stable")[:most]]]
    return best


def phrase_places(report: Report) -> list[Place]:
    phrases = [
        phrase
        for source in report.sources.values()
        for overlaps in (source.any_rule, *source.overlap.values())
        for overlap in overlaps.values()
        for phrase in overlap.phrases
    ]
    return [phrase.example for phrase in (*report.phrases, *phrases)]


def with_phrase_texts(report: Report, excerpts: Mapping[Place, Excerpt]) -> Report:
    def quoted(phrase: Phrase) -> Phrase:
        return replace(phrase, text=phrase_text(excerpts[phrase.example]))

    return replace(with_each(report, Phrase, quoted), evidence=True)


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


@dataclass(frozen=True)
class Match:
    """A document and an item, at the hit that covers most of the item.

    `rules` are all that they hit under, and `dropped` says whether one of those hits drops it.
    """

    place: Place
    eval: str
    item: int
    rules: tuple[str, ...]
    coverage: float
    dropped: bool
    eval_item: Item
    excerpt: Excerpt
    score: float | None = None  # under the `similar` rule, which has no coverage
    document_dropped: bool = False  # for this item or for another
    piece: int = 0  # a match across a cut of `split` is a hit of each piece, at the same place


def ranked(hits: Hits, chosen: Ints) -> Ints:
    """The best of the hits `chosen` for each document and item, highest coverage first."""
    pair = _pairs(hits)
    best = chosen[np.lexsort((-hits.length[chosen], -hits.coverage[chosen], pair[chosen]))]
    best = best[changes(pair[best])]
    return best[np.lexsort((-hits.length[best], -hits.coverage[best]))]


def read_matches(hits: Hits, shown: Ints, texts: TextFinder, context: int) -> tuple[Match, ...]:
    items, pair = texts.items(), _pairs(hits)
    excerpts = read_excerpts(map(hits.place, shown), texts.documents, context)

    def match(hit: int) -> Match:
        same = np.arange(*np.searchsorted(pair, [pair[hit], pair[hit] + 1]))
        place, eval_set, item = hits.place(hit), hits.evals[hits.eval[hit]], int(hits.item[hit])
        return Match(
            place=place,
            eval=eval_set,
            item=item,
            rules=tuple(hits.rules[rule] for rule in np.sort(hits.rule[same])),
            coverage=float(hits.coverage[hit]),
            dropped=bool(hits.dropped[same].any()),
            eval_item=items[eval_set][item],
            excerpt=excerpts[place],
            document_dropped=bool(hits.document_dropped[hit]),
            piece=int(hits.piece[hit]),
        )

    return tuple(map(match, shown))


def _pairs(hits: Hits) -> Ints:
    return np.cumsum(changes(hits.document, hits.eval, hits.item))


def ranked_similar(
    similar: SimilarFindings, source: str | None, wanted: Mapping[str, object]
) -> list[tuple[str, SimilarHit]]:
    """The hits with the `wanted` fields (None is any). Kept documents first, then by score."""
    hits = [
        (name, hit)
        for name, examined in similar.sources.items()
        if source in (None, name)
        for hit in examined.hits
        if all(value in (None, getattr(hit, field)) for field, value in wanted.items())
    ]
    return sorted(hits, key=lambda each: (each[1].gone, -each[1].score))


def read_similar(
    shown: Sequence[tuple[str, SimilarHit]], texts: TextFinder, context: int
) -> tuple[Match, ...]:
    places = [Place(source, h.part, h.file, h.row, h.start, h.end) for source, h in shown]
    items, excerpts = texts.items(), read_excerpts(places, texts.documents, context)
    return tuple(
        Match(
            place=place,
            eval=hit.eval,
            item=hit.item,
            rules=("similar",),
            coverage=0.0,
            dropped=False,
            eval_item=items[hit.eval][hit.item],
            excerpt=excerpts[place],
            score=hit.score,
            document_dropped=hit.gone,
        )
        for place, (_, hit) in zip(places, shown, strict=True)
    )
