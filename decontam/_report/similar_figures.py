"""Count what the `similar` rule found, and quote its closest pairs. Only quoting reads text."""

from bisect import bisect_right
from dataclasses import replace
from itertools import pairwise
from typing import Any

import pyarrow as pa

from decontam._report.evidence import Texts, read_excerpts
from decontam._report.findings import Findings
from decontam._report.records import Place
from decontam._report.similar_records import (
    Beside,
    Pair,
    Resemblance,
    Sample,
    SimilarReport,
    Spread,
)
from decontam._similar.findings import BANDS, Examined, SimilarHit
from decontam._similar.probes import probe_of

CLOSEST = 10
NOTE = (
    "Resemblance is a lead to read, not proof: two texts on one subject can score as high as a "
    "reworded copy. Nothing was dropped for it."
)


def count_similar(
    findings: Findings, words: int | None, texts: Texts | None
) -> SimilarReport | None:
    """`words` is the most that a comparison with the control may cover."""
    if findings.similar is None:
        return None
    sources = {}
    for name, examined in findings.similar.sources.items():
        read = findings.sources[name]
        control = findings.similar.sources.get(findings.control or "")
        other = control if name != findings.control else None
        sources[name] = Sample(
            documents=examined.documents,
            words=examined.words,
            share=examined.words / read.words if read.words else 1.0,
            complete=read.complete and examined.words == read.words,
            passages=examined.passages,
            evals={
                eval_set: _resemblance(examined, other, eval_set, found.items, words)
                for eval_set, found in findings.evals.items()
            },
        )
    report = SimilarReport(NOTE, findings.similar.settings, BANDS, sources)
    return report if texts is None else _quoted(report, texts)


def _quoted(report: SimilarReport, texts: Texts) -> SimilarReport:
    def place(source: str, pair: Pair) -> Place:
        return Place(source, pair.part, pair.file, pair.row, pair.start, pair.end)

    def quoted(source: str, eval_set: str, each: Resemblance) -> Resemblance:
        pairs = (
            replace(
                pair,
                item_text=probe_of(items[eval_set][pair.item]),
                passage_text=" ".join(excerpts[place(source, pair)].match.split()),
            )
            for pair in each.closest
        )
        return replace(each, closest=tuple(pairs))

    places = [
        place(source, pair)
        for source, sample in report.sources.items()
        for each in sample.evals.values()
        for pair in each.closest
    ]
    items, excerpts = texts.items(), read_excerpts(places, texts.documents, context=0)
    sources = {
        source: replace(sample, evals={k: quoted(source, k, v) for k, v in sample.evals.items()})
        for source, sample in report.sources.items()
    }
    return replace(report, sources=sources)


def with_similar_hits(table: pa.Table, findings: Findings) -> pa.Table:
    """Add the rule's hits, which have a `score` and none of the columns about runs of words."""
    if findings.similar is None:
        return table
    rows = [
        {"source": source, "rule": "similar", "dropped": False}
        | {name: getattr(hit, name) for name in hit.__struct_fields__}
        for source, examined in findings.similar.sources.items()
        for hit in examined.hits
    ]
    added = pa.Table.from_pylist(rows, table.schema.append(pa.field("score", pa.float64())))
    return pa.concat_tables([table, added], promote_options="default")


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
