"""The `similar` rule's part of a report: its figures, then its tables and sentences."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import pyarrow as pa

from decontam._items import Item, probe_of
from decontam._report.evidence import TextFinder, read_excerpts
from decontam._report.findings import BANDS, Examined, Findings, SimilarFindings, SimilarHit
from decontam._report.schema import (
    Beside,
    Pair,
    Place,
    Report,
    Resemblance,
    Sample,
    SimilarReport,
    Spread,
)
from decontam._report.text import (
    Bullets,
    Cells,
    Line,
    Name,
    Section,
    counted,
    percent,
    rounded,
    table,
)

CLOSEST = 10
_PAIRS_IN_A_TABLE = 3
NOTE = (
    "Resemblance is a lead to read, not proof: two texts on one subject can score as high as a "
    "reworded copy. Nothing was dropped for it."
)
PAIRS_TITLE = "Closest pairs"
PAIRS_NOTE = "Read both texts before you act. Documents that the exact rules kept come first."


def count_similar(
    findings: Findings, words: int | None, texts: TextFinder | None
) -> SimilarReport | None:
    """`words` is the most that a comparison with the control may cover."""
    if findings.similar is None:
        return None
    sources, items = {}, texts.items() if texts else {}
    for name, examined in findings.similar.sources.items():
        read = findings.sources[name]
        control = findings.similar.sources.get(findings.control or "")
        other = control if name != findings.control else None
        evals = {
            eval_set: _resemblance(examined, other, eval_set, found.items, words)
            for eval_set, found in findings.evals.items()
        }
        if texts is not None:
            evals = {key: _quoted(each, name, items[key], texts) for key, each in evals.items()}
        sources[name] = Sample(
            documents=examined.documents,
            words=examined.words,
            share=examined.words / read.words if read.words else 1.0,
            complete=read.complete and examined.words == read.words,
            passages=examined.passages,
            evals=evals,
        )
    return SimilarReport(NOTE, findings.similar.settings, BANDS, sources)


def _quoted(
    found: Resemblance, source: str, items: Sequence[Item], texts: TextFinder
) -> Resemblance:
    places = [Place(source, p.part, p.file, p.row, p.start, p.end) for p in found.closest]
    excerpts = read_excerpts(places, texts.documents, context=0)
    passages = (" ".join(excerpts[place].match.split()) for place in places)
    closest = (
        replace(pair, item_text=probe_of(items[pair.item]), passage_text=passage)
        for pair, passage in zip(found.closest, passages, strict=True)
    )
    return replace(found, closest=tuple(closest))


def similar_hits(findings: SimilarFindings, schema: pa.Schema) -> pa.Table:
    """The rule's hits, which have a `score` and none of the columns about runs of words."""
    rows = [
        {"source": source, "rule": "similar", "dropped": False, "document_dropped": hit.gone}
        | {name: getattr(hit, name) for name in hit.__struct_fields__}
        for source, examined in findings.sources.items()
        for hit in examined.hits
    ]
    return pa.Table.from_pylist(rows, schema)


def with_similar_counts(summary: dict[str, Any]) -> dict[str, Any]:
    """List the rule beside the others in `report.json`, where programs look for every rule."""
    for source, sample in summary["similar"]["sources"].items() if summary["similar"] else ():
        for eval_set, each in sample["evals"].items():
            counts = {name: each[name] for name in ("documents", "items")}
            summary["sources"][source]["overlap"][eval_set]["similar"] = counts
    return summary


def _resemblance(
    examined: Examined, control: Examined | None, eval_set: str, items: int, most: int | None
) -> Resemblance:
    def spread(of: Examined, words: int) -> Spread:
        reached = of.reached[eval_set]
        above = [items, *(bisect_right(drawn, words) for drawn in reached.bands), 0]
        return Spread(
            bisect_right(reached.threshold, words), tuple(a - b for a, b in pairwise(above))
        )

    hits, whole = [h for h in examined.hits if h.eval == eval_set], spread(examined, examined.words)
    beside = None
    if control and (words := min(examined.words, control.words, most or examined.words)):
        beside = Beside(words, spread(examined, words), spread(control, words))
    return Resemblance(
        documents=len({(hit.part, hit.file, hit.row) for hit in hits}),
        items=whole.items,
        item_share=whole.items / items,
        items_left=len({hit.item for hit in hits if not hit.gone}),
        bands=whole.bands,
        control=beside,
        closest=_closest(hits),
    )


def _closest(hits: list[SimilarHit]) -> tuple[Pair, ...]:
    """One for an item, and kept documents first: the exact rules already show the others."""
    pairs: dict[int, Pair] = {}
    for h in sorted(hits, key=lambda hit: hit.gone):
        pairs.setdefault(
            h.item, Pair(h.item, h.score, h.part, h.file, h.row, h.start, h.end, h.gone)
        )
        if len(pairs) == CLOSEST:
            break
    return tuple(pairs.values())


def largest_find(report: Report) -> Line:
    """In kept documents, for the first screen, where the exact figures alone could mislead."""
    found = [
        (each.items_left / report.evals[eval_set].items, source, eval_set, each.items_left)
        for source, eval_set, each in _each(report)
        if each.items_left and eval_set in report.protected and source not in report.unused
    ]
    if not found:
        return ()
    share, source, eval_set, left = max(found, key=lambda each: each[0])
    items = f" has passages similar to {counted(left, 'item')} of "
    rest = f" ({percent(share)}) that no rule drops. That is a lead to read, not proof."
    return Name(source), items, Name(eval_set), rest


def quoted_pairs(report: Report, most: int | None = None) -> list[tuple[Line, Name, Name]]:
    """A caption, the item and the passage: `most` for each source and eval set, with evidence."""
    return [
        (_caption(s, report.label(e), pair), Name(pair.item_text or ""), Name(pair.passage_text))
        for s, e, each in _each(report)
        for pair in each.closest[:most]
        if pair.passage_text is not None
    ]


def pairs_section(report: Report) -> Section | None:
    rows: list[Cells] = [*quoted_pairs(report, _PAIRS_IN_A_TABLE)]
    return table(PAIRS_TITLE, ("Pair", "Item", "Passage"), "lll", rows, PAIRS_NOTE)


def _each(report: Report) -> Iterator[tuple[str, str, Resemblance]]:
    samples = report.similar.sources if report.similar else {}
    return ((s, e, samples[s].evals[e]) for s, e in report.pairs() if s in samples)


def sections(report: Report) -> list[Section | None]:
    if (similar := report.similar) is None:
        return []
    return [_examined(similar), _found(report), _spread(report, similar)]


def _examined(similar: SimilarReport) -> Section | None:
    settings = similar.settings
    rows: list[Cells] = [
        (Name(name), each.documents, rounded(each.words), percent(each.share))
        for name, each in similar.sources.items()
    ]
    method = (
        f"A seeded sample of up to {settings.words:,} words of each source was examined. A "
        f"passage is similar to an item at a cosine of {settings.threshold:g} or more under ",
        (Name(settings.repo), " (", Name(settings.file), " at ", Name(settings.commit[:12])),
        "). Only passages that share some words with an item are scored, so translations are "
        "missed.",
    )
    head = ("Source", "Documents", "Words", "Of words read")
    return table("Examined for reworded copies", head, "lrrr", rows, method)


def _found(report: Report) -> Section:
    title = "Items with a similar passage"
    head = ("Source", "Eval set", "Documents", "Items", "Share", "Left")
    rows: list[Cells] = [
        (Name(s), report.label(e), r.documents, r.items, percent(r.item_share), r.items_left)
        for s, e, r in _each(report)
        if r.items
    ]
    advice = Bullets([NOTE, "decontam show --rule similar prints the pairs."])
    note = (
        "What is not listed is zero. Left counts the items that are similar to a document which "
        "no exact rule dropped."
    )
    none = Section(title, ["None in the text examined, which is not proof of none."])
    return table(title, head, "llrrrr", rows, advice, note) or none


def _spread(report: Report, similar: SimilarReport) -> Section | None:
    control, rows = report.control and report.control.source, list[Cells]()
    for source, eval_set, each in _each(report):
        names, beside = (Name(source), report.label(eval_set)), each.control
        if beside and any(beside.source.bands[1:] + beside.control.bands[1:]):
            for words, own in ((rounded(beside.words), beside.source), ("control", beside.control)):
                rows.append((*names, words, *own.bands[1:], own.items))
        elif not beside and source != control and any(each.bands[1:]):
            words = rounded(similar.sources[source].words)
            rows.append((*names, words, *each.bands[1:], each.items))
    bands = [f"{low:g}–{high:g}" for low, high in pairwise((*similar.band_edges, 1))]
    note: tuple[Line, ...] = (
        "Each item is counted by the score of its closest passage. Items below "
        f"{similar.band_edges[0]:g} are left out, and so are rows of zeros. ",
    )
    if control:
        note += ("The source and the control, ", Name(control), ", are cut to the same words. ")
        note += ("A source on an eval set's subject scores higher without holding a copy.",)
    else:
        note += ("Name a control to see what other text scores in as many words.",)
    head = ("Source", "Eval set", "Words", *bands, "Similar")
    return table("Items by their best score", head, "llrr" + "r" * len(bands), rows, note)


def _caption(source: str, eval_set: Line, pair: Pair) -> Line:
    return (
        (f"{pair.score:.3f}: ", eval_set, f" item {pair.item} and ", Name(source), ", "),
        (Name(pair.file), f" row {pair.row}, offsets {pair.start} to {pair.end}"),
        ", dropped by an exact rule" if pair.dropped else "",
    )
