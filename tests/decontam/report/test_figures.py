import statistics
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from decontam import Rules
from decontam._report.figures import count_overlap, item_subsets
from decontam._report.hits import open_hits
from support.findings import findings_of, hit

RULES = ("13-gram", "short", "10-gram")
EVALS = {"quiz": 6, "exam": 9}

any_hit = st.builds(
    hit,
    source=st.sampled_from(["web", "wiki"]),
    part=st.integers(0, 1),
    file=st.sampled_from(["a.jsonl", "b.jsonl"]),
    row=st.integers(0, 2),
    eval=st.sampled_from(list(EVALS)),
    item=st.integers(0, 5),
    rule=st.sampled_from(RULES),
    coverage=st.sampled_from([0.25, 0.5, 0.75, 1.0]),
    dropped=st.booleans(),
    phrase=st.sampled_from([0, 1, 2, 3, 2**64 - 1]),
).map(lambda each: each | {"start": each["phrase"] % 10, "end": each["phrase"] % 10 + 1})


def document(each):
    return each["source"], each["part"], each["file"], each["row"]


def report_of(hits, **given):
    findings = findings_of(hits, **given)
    return count_overlap(findings, open_hits(findings))


@pytest.mark.slow
@settings(max_examples=60)
@given(
    st.lists(
        any_hit, max_size=40, unique_by=lambda h: (document(h), h["eval"], h["item"], h["rule"])
    )
)
def test_figures_equal_those_counted_with_sets(hits):
    findings = findings_of(hits, evals=EVALS)
    report = count_overlap(findings, open_hits(findings))
    gone = {document(each) for each in hits if each["dropped"]}
    for name, source in report.sources.items():
        for eval_set, size in EVALS.items():
            pair = [each for each in hits if (each["source"], each["eval"]) == (name, eval_set)]
            for rule in (*RULES, "any rule"):
                own = [each for each in pair if rule in (each["rule"], "any rule")]
                check_overlap(source.under(eval_set, rule), own, size, gone)
    for eval_set, size in EVALS.items():
        clean = sorted(set(range(size)) - {h["item"] for h in hits if h["eval"] == eval_set})
        left = sorted(
            {h["item"] for h in hits if h["eval"] == eval_set and document(h) not in gone}
        )
        subsets = item_subsets(findings, open_hits(findings))[eval_set]
        assert np.flatnonzero(~subsets.touched).tolist() == clean
        assert (np.flatnonzero(subsets.left).tolist(), report.evals[eval_set].left) == (
            left,
            len(left),
        )
        assert report.evals[eval_set].clean == len(clean) == size - report.evals[eval_set].touched


def check_overlap(overlap, hits, size, gone):
    best, phrases = defaultdict(float), defaultdict(list)
    for each in hits:
        best[each["item"]] = max(best[each["item"]], each["coverage"])
        phrases[f"{each['phrase']:016x}"].append(each)
    dropped = len({document(each) for each in hits if each["dropped"]})
    assert overlap.documents == len(set(map(document, hits)))
    assert (overlap.items, overlap.item_share) == (len(best), len(best) / size)
    assert overlap.items_left == len({h["item"] for h in hits if document(h) not in gone})
    assert (overlap.dropped, overlap.dropped_per_million) == (dropped, dropped * 1000)
    assert overlap.coverage.median == statistics.median(best.values() or [0])
    assert overlap.coverage.max == max(best.values(), default=0)
    assert overlap.coverage.items_half == sum(share >= 0.5 for share in best.values())
    assert overlap.coverage.items_whole == sum(share == 1 for share in best.values())
    counts = {
        key: (len(set(map(document, own))), len({each["item"] for each in own}))
        for key, own in phrases.items()
    }
    named = [(each.documents, each.items) for each in overlap.phrases]
    assert named == sorted(counts.values(), reverse=True)[:3]
    assert named == [counts[each.id] for each in overlap.phrases]


def test_the_same_item_number_in_two_eval_sets_is_two_items_of_a_phrase():
    hits = [hit(item=2, eval=name, phrase=7) for name in EVALS]
    (phrase,) = report_of(hits, evals=EVALS).phrases
    assert (phrase.documents, phrase.items, phrase.evals) == (1, 2, ("quiz", "exam"))


def test_variants_of_a_phrase_give_way_to_another_text_in_the_same_documents():
    spans = {1: (0, 20), 2: (0, 24), 3: (19, 30), 4: (30, 50)}
    hits = [
        hit(row=row, item=phrase, phrase=phrase, start=start, end=end)
        for phrase, (start, end) in spans.items()
        for row in range(10 - phrase)
    ]
    assert [(int(each.id), each.documents) for each in report_of(hits).phrases] == [(1, 9), (4, 6)]


def test_a_phrase_in_one_document_and_one_item_is_not_frequent():
    assert report_of([hit(), hit(rule="10-gram")]).phrases == ()


@pytest.mark.parametrize(("min_coverage", "flagged"), [(0, 2), (0.5, 1)])
def test_an_audit_only_source_counts_what_would_have_been_dropped(min_coverage, flagged):
    hits = [
        hit(row=0, coverage=0.5, dropped=False),
        hit(row=1, coverage=0.4, dropped=False),
        hit(row=2, rule="10-gram"),
    ]
    report = report_of(hits, audit_only=["web"], rules=Rules(min_coverage=min_coverage))
    web = report.sources["web"]
    assert (report.audit_only, web.flagged, web.dropped) == (("web",), flagged, 0)
    assert web.any_rule["quiz"].items_left == 1
