"""Count the hits for each source, eval set and rule, and compare each source with the control.

Reads no text; the cost is a few sorts of the hits.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from importlib.metadata import version
from itertools import product
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from decontam._arrays import Ints, Mask, changes, distinct, narrowed, overlap_groups
from decontam._errors import DecontamError
from decontam._report.findings import Findings, Setup
from decontam._report.hits import Hits, top_phrases
from decontam._report.schema import (
    Comparison,
    Control,
    Coverage,
    EvalReport,
    Overlap,
    Phrase,
    Report,
    SourceReport,
    exact_rules,
)

PHRASES, PHRASES_OF_EACH = 10, 3
CONFIDENCE = 0.95


@dataclass(frozen=True)
class _Tally:
    findings: Findings
    hits: Hits
    control: Control | None
    pairs: dict[tuple[str, str], Ints]  # the hits of each source and eval set

    def chosen(self, source: str, eval_set: str, rule: str | None) -> Ints:
        pair = self.pairs[source, eval_set]
        rules = self.findings.rules.names
        return pair if rule is None else pair[self.hits.rule[pair] == rules.index(rule)]


def count_overlap(findings: Findings, hits: Hits, words: int | None = None) -> Report:
    repeated = _repeated(hits)
    tally = _Tally(findings, hits, _control(findings, words), _pairs(hits))
    subsets = item_subsets(findings, hits)
    return Report(
        **{each.name: getattr(findings, each.name) for each in fields(Setup)},
        audit_only=tuple(name for name, source in findings.sources.items() if source.audit_only),
        control=tally.control,
        hits=len(hits),
        evals={
            name: EvalReport(
                items=found.items,
                unchecked=len(found.unchecked),
                touched=int(subsets[name].touched.sum()),
                clean=int((~subsets[name].touched).sum()),
                pins=found.pins,
                left=int(subsets[name].left.sum()),
                fields=found.fields,
                audit_only=found.audit_only,
            )
            for name, found in findings.evals.items()
        },
        sources={name: _source(tally, name) for name in findings.sources},
        phrases=repeated,
        cleanmix_version=version("cleanmix"),
        scanned_with=findings.cleanmix_version,
    )


def _repeated(hits: Hits) -> tuple[Phrase, ...]:
    """Those of the protected eval sets first."""
    phrases: dict[str, Phrase] = {}
    for among in (~hits.audit_only, hits.audit_only):
        for each in top_phrases(hits, narrowed(np.flatnonzero(among)), PHRASES):
            if each.documents > 1 or each.items > 1:
                phrases.setdefault(each.id, each)
    return tuple(phrases.values())[:PHRASES]


@dataclass(frozen=True)
class Subsets:
    """For each item of an eval set. One that is `left` is touched by a document that was kept."""

    touched: Mask
    left: Mask
    unchecked: Mask


def item_subsets(
    findings: Findings, hits: Hits, sources: Collection[str] = ()
) -> dict[str, Subsets]:
    """By the hits of `sources`, or of all in use. What earlier steps held is always left."""
    is_used = hits.having("source", sources or findings.sources.keys() - findings.unused)
    subsets = {}
    for number, (name, found) in enumerate(findings.evals.items()):
        own = is_used & (hits.eval == number)
        touched, left, unchecked = np.zeros((3, found.items), np.bool_)
        touched[hits.item[own]] = True
        left[hits.item[own & ~hits.document_dropped]] = True
        for each in findings.held:
            if each.eval == name and (not sources or each.source in sources):
                touched[each.item] = left[each.item] = True
        unchecked[list(found.unchecked)] = True
        subsets[name] = Subsets(touched, left, unchecked)
    return subsets


def _control(findings: Findings, words: int | None) -> Control | None:
    if words is not None and (isinstance(words, bool) or not isinstance(words, int) or words < 1):
        raise DecontamError(f"--words is {words!r:.80}. Give a whole number of words, 1 or more.")
    return None if findings.control is None else Control(findings.control, words, CONFIDENCE)


def _pairs(hits: Hits) -> dict[tuple[str, str], Ints]:
    names = list(product(hits.names["source"], evals := hits.names["eval"]))
    key = narrowed(hits.source.astype(np.int64) * len(evals) + hits.eval)
    edges = np.cumsum(np.bincount(key, minlength=len(names)))
    order = narrowed(np.argsort(key, kind="stable"))
    return dict(zip(names, np.split(order, edges), strict=False))


def _source(tally: _Tally, name: str) -> SourceReport:
    evals, rules, found = tally.findings.evals, tally.findings.rules, tally.findings.sources[name]
    return SourceReport(
        **vars(found),
        flagged=flagged(tally.findings, tally.hits, name, rules.drop),
        dropped_per_million=_per_million(found.dropped, found.documents),
        overlap={
            eval_set: {rule: _overlap(tally, name, eval_set, rule) for rule in exact_rules(rules)}
            for eval_set in evals
        },
        any_rule={eval_set: _overlap(tally, name, eval_set, None) for eval_set in evals},
    )


def flagged(findings: Findings, hits: Hits, source: str, rules: Sequence[str]) -> int:
    """How many of the source's documents these rules would drop."""
    dropping = hits.having("rule", rules) & (hits.coverage >= findings.rules.min_coverage)
    dropping &= hits.having("source", [source]) & ~hits.audit_only
    return len(distinct(hits.document[dropping]))


def _overlap(tally: _Tally, source: str, eval_set: str, rule: str | None) -> Overlap:
    hits, chosen = tally.hits, tally.chosen(source, eval_set, rule)
    best = np.full(tally.findings.evals[eval_set].items, -1.0)
    np.maximum.at(best, hits.item[chosen], hits.coverage[chosen])
    best = best[best >= 0]
    dropped = len(distinct(hits.document[chosen[hits.dropped[chosen]]]))
    return Overlap(
        documents=len(distinct(hits.document[chosen])),
        items=len(best),
        item_share=len(best) / tally.findings.evals[eval_set].items,
        items_left=len(distinct(hits.item[chosen[~hits.document_dropped[chosen]]])),
        dropped=dropped,
        dropped_per_million=_per_million(dropped, tally.findings.sources[source].documents),
        coverage=_coverage(best),
        phrases=top_phrases(hits, chosen, PHRASES_OF_EACH),
        control=_comparison(tally, source, eval_set, rule),
    )


def _coverage(best: NDArray[np.float64]) -> Coverage:
    median, most = (float(np.median(best)), float(best.max())) if len(best) else (0.0, 0.0)
    return Coverage(median, most, int((best >= 0.5).sum()), int((best >= 1).sum()))


def _per_million(count: int, documents: int) -> float:
    return count * 1_000_000 / documents if documents else 0.0


def _comparison(tally: _Tally, source: str, eval_set: str, rule: str | None) -> Comparison | None:
    """The interval is Bonett and Price's for paired shares, with one change.

    One quotation can touch hundreds of items, and taking those as independent would find
    differences between two halves of one source. So the items that one passage touches count as
    one observation, weighted by their number.
    """
    findings, hits, control = tally.findings, tally.hits, tally.control
    if control is None or source == control.source:
        return None
    both = source, control.source
    words = min(findings.sources[name].words for name in both)
    if not (words := min(words, control.words or words)):
        return None
    chosen = (tally.chosen(name, eval_set, rule) for name in both)
    own, other = (each[hits.drawn[each] <= words] for each in chosen)
    touched, control_touched = distinct(hits.item[own]), distinct(hits.item[other])
    only_own = own[~np.isin(hits.item[own], control_touched, kind="table")]
    only_control = other[~np.isin(hits.item[other], touched, kind="table")]
    sizes = np.concatenate([_passage_sizes(hits, only_own), _passage_sizes(hits, only_control)])
    gap, items = len(touched) - len(control_touched), findings.evals[eval_set].items
    low, high = interval(gap, int(sizes @ sizes), items, len(findings.evals))
    return Comparison(
        words=words,
        items=len(touched),
        share=len(touched) / items,
        control_items=len(control_touched),
        control_share=len(control_touched) / items,
        difference=gap / items,
        low=low,
        high=high,
        verdict="more" if low > 0 else "less" if high < 0 else "no difference",
    )


def interval(gap: int, squares: int, items: int, eval_sets: int) -> tuple[float, float]:
    """`gap` is a difference of counts; `squares` sums the squared sizes of its observations.

    It is widened so that a source's intervals on all `eval_sets` hold together.
    """
    z = NormalDist().inv_cdf(1 - (1 - CONFIDENCE) / 2 / eval_sets)
    # One imagined item on each side keeps the interval from collapsing at small counts.
    size = items + 2
    margin = z * math.sqrt(squares + 2 - gap * gap / size)
    # Rounded because the last bits of z may differ between platforms.
    return round(max(-1.0, (gap - margin) / size), 9), round(min(1.0, (gap + margin) / size), 9)


def _passage_sizes(hits: Hits, chosen: Ints) -> Ints:
    """Give each item to its longest run, join runs that overlap, and count each one's items."""
    best = chosen[np.lexsort((hits.drawn[chosen], -hits.length[chosen], hits.item[chosen]))]
    best = best[changes(hits.item[best])]
    # `drawn` counts words through the whole source, so runs of two documents never overlap.
    return np.bincount(overlap_groups(hits.drawn[best] - hits.length[best], hits.drawn[best]))
