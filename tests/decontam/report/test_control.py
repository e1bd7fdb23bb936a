import math
import random

import pytest

from decontam import DecontamError
from decontam._report import sections
from decontam._report.figures import count_overlap
from decontam._report.hits import open_hits
from decontam._report.text import flat
from support.findings import findings_of, hit


def report_of(hits, words=None, **given):
    findings = findings_of(hits, **{"control": "wiki", "evals": {"quiz": 1000}, **given})
    return count_overlap(findings, open_hits(findings), words)


def compared(hits, words=None, **given):
    return report_of(hits, words, **given).sources["web"].any_rule["quiz"].control


def one_each(source, items):
    return [hit(source, row, item) for row, item in enumerate(items)]


def test_independent_items_get_the_bonett_price_interval():
    result = compared(one_each("web", range(70)) + one_each("wiki", range(30, 85)))
    own, other = (40 - 10 + 1) / 1002, (15 + 1) / 1002
    margin = 1.959964 * math.sqrt((own + other - (own - other) ** 2) / 1002)
    assert (result.items, result.control_items, result.difference) == (70, 55, 0.015)
    assert (result.share, result.control_share) == (0.07, 0.055)
    assert (result.low, result.high) == pytest.approx((own - other - margin, own - other + margin))


@pytest.mark.parametrize(
    ("own", "other", "verdict"),
    [(0, 0, "no difference"), (5, 0, "no difference"), (6, 0, "more"), (0, 6, "less")],
)
def test_the_verdict_turns_where_an_exact_sign_test_does(own, other, verdict):
    assert compared(one_each("web", range(own)) + one_each("wiki", range(other))).verdict == verdict


def test_items_that_both_touch_are_no_evidence_either_way():
    alone = compared(one_each("web", range(8)))
    shared = compared(one_each("web", range(808)) + one_each("wiki", range(8, 808)))
    assert (shared.low, shared.high, shared.verdict) == (alone.low, alone.high, "more")


def test_the_larger_side_is_cut_to_the_words_of_the_smaller():
    hits = one_each("web", range(500)) + one_each("wiki", range(500, 550))
    result = compared(hits, sources={"web": 1000, "wiki": 100})
    assert (result.words, result.items, result.control_items) == (10_000, 100, 50)


@pytest.mark.parametrize(
    ("budget", "words", "items"), [(249, 249, 2), (250, 250, 3), (10**9, 10**5, 9)]
)
def test_a_hit_counts_when_its_run_ends_within_the_budget(budget, words, items):
    result = compared(one_each("web", range(9)), budget)
    assert (result.words, result.items) == (words, items)


@pytest.mark.parametrize("budget", [0, -1, 1.5, "5M", True])
def test_a_budget_must_be_a_positive_whole_number(budget):
    with pytest.raises(DecontamError, match="whole number of words"):
        compared([], budget)


def test_one_phrase_in_many_items_is_one_observation():
    hits = [hit("web", row, item, phrase=1) for row in range(20) for item in range(200)]
    result = compared(hits)
    assert (result.share, result.verdict) == (0.2, "no difference")


def test_one_document_that_holds_many_items_is_many_observations():
    hits = [hit("web", 0, item, drawn=15 * (item + 1)) for item in range(200)]
    assert compared(hits).verdict == "more"


@pytest.mark.slow
def test_samples_of_one_source_rarely_differ_though_items_come_in_clusters():
    generator = random.Random(0)
    passages = [range(at, at + generator.choice([1, 1, 2, 20])) for at in range(0, 1000, 20)]
    wrong = 0
    for _ in range(100):
        hits = [
            hit(source, row, item)
            for source in ("web", "wiki")
            for row, items in enumerate(passages)
            if generator.random() < 0.3
            for item in items
        ]
        wrong += compared(hits).verdict != "no difference"
    # A true rate of 5% passes 10 in about one seed of 90. Counting items singly gives over 40.
    assert wrong <= 10


def test_more_eval_sets_widen_each_interval():
    hits = one_each("web", range(7))
    evals = {"quiz": 1000, **dict.fromkeys("abcd", 10)}
    assert (compared(hits).verdict, compared(hits, evals=evals).verdict) == (
        "more",
        "no difference",
    )


def test_a_source_without_words_is_not_called_equal():
    report = report_of([], sources={"web": 0, "wiki": 10})
    assert report.sources["web"].any_rule["quiz"].control is None
    assert list(map(flat, sections.control_summary(report))) == [
        "Not compared, as one side has no words: web."
    ]


def test_a_difference_under_one_rule_alone_is_named():
    loose = [hit(source, n, n, rule="10-gram") for source in ("web", "wiki") for n in range(50)]
    report = report_of(loose + one_each("web", range(50)))
    (line,) = map(flat, sections.control_summary(report))
    assert line == "web touches more of quiz (13-gram) than wiki does."
