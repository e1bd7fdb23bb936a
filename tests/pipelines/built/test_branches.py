import shutil
from fractions import Fraction

import numpy as np

import pipelines
from shards import Feed


def test_a_ramp_moves_from_the_earlier_shares_within_the_exact_bounds(project):
    feed, behind = Feed(project.out / "main"), 0
    for step, batch in enumerate(feed.batches(7)):
        way = min(1, (step + Fraction(1, 2)) / 4)
        target = 8 * (Fraction(1, 4) + (Fraction(2, 3) - Fraction(1, 4)) * way)
        rows = int((batch.sources == feed.sources.index("books")).sum())
        behind += target - rows
        assert abs(target - rows) < 1 and abs(behind) < 1
    assert step == 5


def test_branches_serve_the_same_shards_of_the_mix_before_them(project):
    project.mix("late", 2, {"web": 1}, after="first", rows=4, seq_len=40)
    project.mix("early", 2, {"books": 1}, after="first", after_step=2)
    shutil.rmtree(project.out / "main")
    written = {path: path.stat().st_ino for path in (project.out / "first").glob("*.bin")}
    first = Feed(project.out / "first")
    for name, branch in [("main", 7), ("late", 8), ("early", 2)]:
        assert [each.built for each in project.run(name).mixes] == [False, True]
        feed = Feed(project.out / name)
        assert feed.mixes[1].start == branch
        assert all(
            np.array_equal(feed.batch(n).tokens, first.batch(n).tokens) for n in range(branch)
        )
        assert np.array_equal(feed.validation(16)["web"].tokens, first.validation()["web"].tokens)
        assert pipelines.verify(name, out=project.out).ok
    assert {path: path.stat().st_ino for path in written} == written
