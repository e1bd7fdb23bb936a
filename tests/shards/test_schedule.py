import random
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
import xxhash
from hypothesis import given, settings, strategies as st

from shards import ShardError, _schedule
from shards._schedule import MAX_SOURCES, MAX_STEPS, Schedule, arrange


def exact(weights):
    return [Fraction(each) / sum(weights) for each in weights]


def targets(shares, rows, step, ramp_from=None, ramp_steps=0):
    if step >= ramp_steps:
        return [share * rows for share in shares]
    way = (step + Fraction(1, 2)) / ramp_steps
    return [(a + (b - a) * way) * rows for a, b in zip(ramp_from, shares, strict=True)]


def check(shares, rows, steps, ramp_from=None, ramp_steps=0):
    """Holds a schedule against the bounds, one Fraction at a time."""
    schedule = Schedule(shares, rows, steps, ramp_from, ramp_steps)
    behind = [0] * len(shares)
    for step, counts in enumerate(schedule.counts(0, steps).tolist()):
        assert sum(counts) == rows
        for source, target in enumerate(targets(shares, rows, step, ramp_from, ramp_steps)):
            behind[source] += target - counts[source]
            assert abs(target - counts[source]) < 1
            assert abs(behind[source]) < 1
    return schedule


def hard_table(chance, digits=3):
    """Equal large shares among small ones, which all fall due together."""
    large = [chance.randint(10**digits // 2, 10**digits)] * 4
    return exact(large + [chance.randint(1, 10**digits // 16) for _ in range(4)])


def handover(chance):
    """One group of equal sources ramps to another, in a batch that is nearly one row for each."""
    old, new = chance.randint(3, 7), chance.randint(3, 7)
    shares, before = exact([0] * old + [1] * new), exact([1] * old + [0] * new)
    return shares, old + new + chance.choice([-1, -1, 1]), 30, before, chance.randint(2, 15)


@pytest.mark.slow
def test_hard_tables_keep_every_bound():
    chance = random.Random(0)
    for _ in range(40):
        check(hard_table(chance), chance.choice([1, 3]), 60)
        check(hard_table(chance), 3, 60, hard_table(chance), chance.randint(1, 60))


def test_some_hard_tables_need_the_repair_and_keep_every_bound_with_it(monkeypatch):
    chance = random.Random(1)
    repaired = [case for case in (handover(chance) for _ in range(100)) if check(*case).repairs]
    assert len(repaired) >= 8
    monkeypatch.setattr("shards._schedule.repair", lambda *_: None)
    for case in repaired:
        with pytest.raises(AssertionError):
            check(*case)


def test_the_repair_mends_whatever_a_random_choice_of_rows_leads_to(monkeypatch):
    chance, signs = random.Random(2), []

    def careless(targets, ahead, start, stop):
        sources, unit = range(len(targets.rate)), targets.unit
        for step in range(start, stop):
            options, size = [], 0
            for s, up in zip(
                sources, np.unpackbits(ahead[step], bitorder="little").tolist(), strict=False
            ):
                before, after = targets.owed(s, step), targets.owed(s, step + 1)
                count = after // unit - before // unit - up
                allowed = (0, 1) if after % unit else (0,)
                options.append(
                    [b for b in allowed if abs((count + b) * unit - after + before) < unit]
                )
                size += Fraction(after % unit, unit)
            picks = [chance.choice(each) for each in options]
            ahead[step + 1] = np.packbits(picks, bitorder="little")
            signs.append(int(size) - sum(picks))
            yield step, signs[-1]

    monkeypatch.setattr("shards._schedule.round_steps", careless)
    for _ in range(25):
        check(
            hard_table(chance), chance.randint(1, 9), 40, hard_table(chance), chance.choice([0, 30])
        )
        check(*handover(chance))
    assert sum(n > 0 for n in signs) > 200 and sum(n < 0 for n in signs) > 200


def tables(sources, largest):
    weights = st.lists(st.integers(0, largest), min_size=sources, max_size=sources)
    return weights.filter(any).map(exact)


@pytest.mark.slow
@settings(max_examples=150)
@given(st.data(), st.integers(1, 10), st.sampled_from([3, 12, 10**40]), st.integers(1, 9))
def test_any_fractions_keep_every_bound(data, sources, largest, rows):
    # Small weights make targets that are whole in mid-ramp; huge ones pass 64 bits.
    shares, before = data.draw(tables(sources, largest)), data.draw(tables(sources, largest))
    check(shares, rows, 40, before, data.draw(st.integers(0, 25)))


@given(
    st.lists(st.integers(1, 40), min_size=2, max_size=9), st.integers(1, 70), st.integers(1, 150)
)
def test_more_steps_of_constant_shares_leave_the_earlier_ones(weights, rows, steps):
    shares = [Fraction(weight, sum(weights)) for weight in weights]
    longer = Schedule(shares, rows, 3 * steps)
    assert longer.repairs == 0
    assert np.array_equal(Schedule(shares, rows, steps).counts(0, steps), longer.counts(0, steps))


def test_a_share_next_to_a_whole_row_is_not_taken_for_one():
    for hair in (Fraction(1, 2**61), Fraction(1, 2**62), Fraction(1, 2**64), Fraction(1, 10**70)):
        half, third = Fraction(1, 2), Fraction(1, 3)
        check([half - hair, half + hair], 2, 20)
        check([third - hair, third, third, hair], 1, 30)


def test_a_period_that_follows_a_ramp_is_tiled_within_the_bounds():
    chance = random.Random(2)
    for _ in range(40):
        shares = exact([chance.randint(1, 6) for _ in range(5)])
        before = exact([chance.randint(0, 1000) for _ in range(5)])
        schedule = check(shares, 2, 150, before, 7)
        assert len(schedule._ahead) < 150


def test_a_tenth_of_a_percent_of_64_rows_is_64_rows_in_1000_steps():
    assert check(exact([1, 999]), 64, 1000).totals(1000).tolist() == [64, 63_936]


def test_thirds_never_ask_for_more_than_the_ceiling():
    assert sorted(check(exact([1, 1, 1]), 256, 1001).totals(1001)) == [85_418, 85_419, 85_419]


def test_any_range_agrees_with_the_whole():
    schedule = Schedule(exact([3, 5, 9]), 4, 200, exact([1, 0, 0]), 30)
    whole = schedule.counts(0, 200)
    for start, stop in [(0, 0), (0, 1), (29, 31), (47, 200), (199, 200), (200, 200)]:
        assert np.array_equal(schedule.counts(start, stop), whole[start:stop])
        assert np.array_equal(schedule.totals(stop), whole[:stop].sum(axis=0))
    with pytest.raises(IndexError):
        schedule.totals(201)


def test_the_longest_periodic_mix_costs_one_period():
    schedule = Schedule(exact([45, 12, 43]), 256, MAX_STEPS)
    assert len(schedule._ahead) == 26
    assert schedule.totals(2_000_000_000).tolist() == [n * 5_120_000_000 for n in (45, 12, 43)]


def test_the_most_sources_all_get_their_rows():
    counts = Schedule(exact([1] * MAX_SOURCES), 1024, 4).counts(0, 4)
    assert (counts.sum(axis=0) == 1).all() and (counts.sum(axis=1) == 1024).all()


def test_the_order_of_rows_is_fixed_for_good():
    shares = exact([4001, 2503, 977, 61, 13, 7])
    counts = Schedule(shares, 8, 500, exact([1] * 6), 99).counts(0, 500)
    assert xxhash.xxh3_64_hexdigest(arrange(counts).astype("<u2").tobytes()) == "6c646eb64640517e"


@pytest.mark.slow
def test_the_compiled_loop_gives_the_same_counts(monkeypatch):
    chance = random.Random(3)
    cases = [(hard_table(chance, d), 3, 200, hard_table(chance, d), 50) for d in (3, 30) * 10]
    cases += [
        (s, rows, 200, b, ramp) for s, rows, _, b, ramp in (handover(chance) for _ in range(50))
    ]
    plain = [Schedule(*case).counts(0, 200) for case in cases]
    monkeypatch.setattr(_schedule, "_COMPILE_ABOVE", -1)
    for case, counts in zip(cases, plain, strict=True):
        assert np.array_equal(Schedule(*case).counts(0, 200), counts)


@pytest.mark.slow
@pytest.mark.parametrize("ramp_steps", [0, 3_000_000])
def test_a_trillion_tokens_over_40_sources_that_never_repeat(ramp_steps):
    chance = random.Random(4)
    shares, before = (exact([chance.randint(1, 10**9) for _ in range(40)]) for _ in range(2))
    steps = 10**12 // (256 * 1024)
    Schedule(shares, 256, 5000)
    tracemalloc.start()
    schedule = Schedule(shares, 256, steps, before, ramp_steps)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32 * 2**20
    for total, a, b in zip(schedule.totals(steps).tolist(), before, shares, strict=True):
        assert abs(total - 256 * ((a + b) / 2 * ramp_steps + b * (steps - ramp_steps))) < 1
    for step in [*range(0, steps, 50_021), steps - 1]:
        counts = schedule.counts(step, step + 1)[0].tolist()
        wanted = targets(shares, 256, step, before, ramp_steps)
        assert sum(counts) == 256
        assert all(abs(a - b) < 1 for a, b in zip(counts, wanted, strict=True))


def test_a_mix_past_the_limits_is_refused_at_once():
    with pytest.raises(ShardError, match="do not repeat within"):
        Schedule(exact([10**20 + 1, 10**20 + 2]), 1, MAX_STEPS)
    with pytest.raises(ShardError, match="add up to 1"):
        Schedule([Fraction(1, 2)], 1, 1)


@given(st.integers(0, 7), st.sampled_from([1, 3, 5, 9]), st.integers(1, 9), st.data())
def test_each_half_quarter_and_so_on_has_the_floor_or_the_ceiling(twos, odd, sources, data):
    rows, shares = odd << twos, data.draw(tables(sources, 1000))
    counts = Schedule(shares, rows, 3).counts(0, 3)
    for batch, wanted in zip(arrange(counts), counts, strict=True):
        assert np.array_equal(np.bincount(batch, minlength=sources), wanted)
        for size in (odd << n for n in range(twos + 1)):
            for piece in batch.reshape(-1, size):
                got = np.bincount(piece, minlength=sources).tolist()
                assert all(abs(n - share * size) < 1 for n, share in zip(got, shares, strict=True))
