import math
import random

import pytest

from decontam._report.scores import Standing, score_of

CLEAN, GONE, LEFT = Standing.CLEAN, Standing.GONE, Standing.LEFT


def score(values, standings=None, metric="acc"):
    return score_of("task", metric, "none", values, standings or [CLEAN] * len(values), ())


def ends(interval):
    return pytest.approx((interval.low, interval.high), abs=5e-5)


def test_intervals_are_those_of_newcombes_worked_examples():
    """Statistics in Medicine 17 (1998): 857-872 for one share, and 873-890 for a difference."""
    assert ends(score([1] * 81 + [0] * 182).all) == (0.2553, 0.3662)
    assert ends(score([0] * 20).all) == (0, 0.1611)
    both = score([1] * 56 + [0] * 14 + [1] * 48 + [0] * 32, [GONE] * 70 + [CLEAN] * 80)
    assert ends(both.touched.less_clean) == (0.0524, 0.3339)


def test_other_means_get_students_interval_from_five_samples_on():
    five = score([1.0, 2.0, 3.0, 4.0, 5.0])
    assert five.all.high - 3 == pytest.approx(2.776 * math.sqrt(0.5), rel=0.001)
    assert not five.is_share
    assert (score([1.0, 2.0]).all.score, score([1.0, 2.0]).all.low) == (1.5, None)


@pytest.mark.parametrize("seed", range(20))
def test_each_subset_has_the_mean_of_its_own_samples(seed):
    rng = random.Random(seed)
    standings = rng.choices(list(Standing), k=rng.randint(1, 60))
    values = [rng.random() < 0.5 for _ in standings]
    found = score(values, standings)
    wanted = {"all": Standing, "clean": (CLEAN, Standing.UNCHECKED), "touched": (GONE, LEFT)}
    for name, kinds in (wanted | {"left": (LEFT,)}).items():
        own = [value for value, each in zip(values, standings, strict=True) if each in [*kinds]]
        estimate = getattr(found, name)
        assert (estimate.samples, estimate.score) == (
            len(own),
            sum(own) / len(own) if own else None,
        )
        if gap := estimate.less_clean:
            assert gap.difference == pytest.approx(estimate.score - found.clean.score)
            assert gap.low <= gap.difference + 1e-9 and gap.difference - 1e-9 <= gap.high
    assert found.all.samples == found.clean.samples + found.touched.samples + found.unmatched


def test_perplexities_are_aggregated_as_the_harness_does():
    pairs = [[-2.0, 1], [-4.0, 3], [-1.0, 1], [-6.0, 2], [-3.0, 1]]
    plain = score([pair[0] for pair in pairs], metric="perplexity").all
    assert plain.low < plain.score == pytest.approx(math.exp(16 / 5)) and plain.score < plain.high
    assert score(pairs, metric="word_perplexity").all.score == pytest.approx(math.exp(16 / 8))
    assert score(pairs, metric="bits_per_byte").all.score == pytest.approx(2 / math.log(2))


@pytest.mark.parametrize("values", [[[1, 0]], [["text", "text"]], ["1"], [None], [math.nan]])
def test_what_is_not_a_number_for_each_sample_has_no_score(values):
    assert score(values, metric="f1") is None
