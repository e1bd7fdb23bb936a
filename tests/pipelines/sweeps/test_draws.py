import random
from fractions import Fraction

import pytest

from pipelines._sweeps.draws import draw


def table(**shares):
    return {name: Fraction(share, 100) for name, share in shares.items()}


@pytest.mark.parametrize("seed", range(5))
def test_eight_draws_see_each_of_five_sources_small_and_large(seed):
    centre = table(web=65, code=18, books=7, wiki=7, math=3)
    largest = table(web=100, code=100, books=100, wiki=12, math=100)
    draws = [draw(centre, largest, seed, number) for number in range(8)]
    for source, share in centre.items():
        tried = [each[source] for each in draws]
        assert min(tried) < share / 3
        assert max(tried) > min(share + (1 - share) / 4, 0.85 * largest[source])


@pytest.mark.parametrize("seed", range(30))
def test_draws_add_up_differ_and_stay_within_the_largest_shares(seed):
    rng = random.Random(seed)
    weights = [rng.randint(1, 10 ** rng.randint(1, 2)) for _ in range(rng.randint(2, 12))]
    centre = {str(n): Fraction(each, sum(weights)) for n, each in enumerate(weights)}
    largest = {name: min(share * rng.choice([1, 2, 99]), 1) for name, share in centre.items()}
    largest[max(centre, key=centre.get)] = Fraction(1)
    draws = [draw(centre, largest, seed, number) for number in range(8)]
    for shares in draws:
        assert sum(shares.values()) == 1
        assert all(0 < shares[name] <= largest[name] for name in centre)
    assert len({tuple(each.values()) for each in draws}) >= 7


def test_caps_that_leave_no_room_give_the_only_shares_that_fit():
    centre = {"a": Fraction(1, 3), "b": Fraction(2, 3)}
    assert draw(centre, centre, 0, 0) == centre
