"""Shares hold in every batch, and each source's documents are shuffled and used once an epoch."""

import math
import random
from collections import Counter
from fractions import Fraction

import numpy as np
import pyarrow.parquet as pq
import pytest

from pipelines import CleanmixError, CleanmixWarning
from shards import Feed
from support.projects import count_tokens, streams_of, texts

pytestmark = pytest.mark.usefixtures("small_windows")


def numbers(documents):
    return np.array([int(text.split()[1]) for text in documents])


def assert_exact_shares(feed, mix, shares):
    totals = Counter()
    for done, step in enumerate(range(mix.start, mix.stop), 1):
        rows = Counter(feed.sources[source] for source in feed.batch(step).sources)
        totals += rows
        for name, weight in shares.items():
            target = Fraction(weight, sum(shares.values())) * mix.rows
            assert math.floor(target) <= rows[name] <= math.ceil(target)
            assert abs(totals[name] - done * target) < 1


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_random_chains_keep_shares_and_use_each_document_once_an_epoch(project, sizes, seed):
    rng = random.Random(seed)
    sizes(WINDOW_TOKENS=rng.choice([300, 10**9]))
    sizes(SHARD_BYTES=rng.choice([2000, 2**28]))
    sizes(SMALL_BYTES=[0, 600, 2**20][seed % 3])
    sizes(BLOCK_BYTES=[200, 2**24][seed % 2])
    corpus = {
        name: project.source(
            name, texts(name, rng.randint(20, 150)), rng.randint(1, 20), max_epochs=99
        )
        for name in "abc"
    }
    project.write("more.jsonl", more := texts("more", rng.randint(1, 30)))
    project.tables["sources"]["c"] = {
        "parts": [{"files": "c/*"}, {"files": "more.jsonl"}],
        "max_epochs": 99,
    }
    corpus["c"] += more
    chain, earlier = {}, {}
    for name in ("first", "second", "main"):
        chain[name] = {source: rng.randint(2, 9) for source in rng.sample("abc", rng.randint(1, 3))}
        steps, shape = (
            rng.randint(5, 30),
            {"rows": rng.randint(3, 9), "seq_len": rng.randint(5, 30)},
        )
        project.mix(name, steps, chain[name], **shape, **earlier)
        earlier = {"after": name, "after_step": rng.choice([steps, rng.randint(1, steps)])}
    project.run()
    feed = Feed(project.out / "main")
    for mix in feed.mixes:
        assert_exact_shares(feed, mix, chain[mix.name])
    for source, served in project.documents().items():
        size = len(corpus[source])
        for start in range(0, len(served), size):
            epoch = served[start : start + size]
            assert len(set(epoch)) == len(epoch) and set(epoch) <= set(corpus[source])


def test_shares_are_of_tokens_not_of_documents(project):
    project.source("short", texts("short", 300, words=(4, 4)))
    project.source("long", texts("long", 10, words=(400, 400)))
    project.mix("main", 20, {"short": 50, "long": 50})
    project.run()
    assert_exact_shares(feed := Feed(project.out / "main"), feed.mixes[0], {"short": 1, "long": 1})
    assert {len(stream) for stream in streams_of(project.out / "main").values()} == {
        20 * 4 * 16 + 1
    }


def test_a_later_mix_goes_on_where_each_source_stopped(project):
    for name in "ab":
        project.source(name, texts(name, 400))
    project.mix("first", 10, {"a": 50, "b": 50})
    project.tables["batch"]["rows"] = 10
    project.mix("main", 10, {"a": 20, "b": 80}, after="first")
    project.mix("alone", 20, {"a": 50, "b": 50})
    project.run()
    project.run("alone")
    feed = Feed(project.out / "main")
    assert [list(feed.batch(step).sources).count(0) for step in (9, 10)] == [5, 2]
    chained, alone = streams_of(project.out / "main"), streams_of(project.out / "alone")
    for name in "ab":
        shared = min(len(chained[name]), len(alone[name]))
        assert np.array_equal(chained[name][:shared], alone[name][:shared])


def test_just_enough_data_is_used_once_and_a_token_less_is_an_error(project):
    project.tables["batch"] = {"rows": 256, "seq_len": 2}
    project.mix("main", 1001, dict.fromkeys("abc", 1))
    assert count_tokens(["7" * 10]) == 11
    for name in "abc":  # 85,418 or 85,419 rows each, and the last row's last target
        project.source(name, ["7" * (85_419 * 2)])
    sources = project.run().mixes[0].sources
    assert sorted(source.remainder for source in sources) == [0, 0, 2]
    tight = next(source.name for source in sources if source.remainder == 0)
    project.source(tight, ["7" * (85_419 * 2 - 1)])
    with pytest.raises(CleanmixError, match=r"170,839 tokens, but it has 170,838 .* 1.01 epochs"):
        project.run()


def test_stored_tokens_are_served_or_reported_as_the_remainder(project):
    lengths = [2, 15, 16, 17, 160]
    project.source("web", ["7" * (length - 1) for length in lengths])
    project.mix("main", 1, {"web": 1})
    (web,) = project.run().mixes[0].sources
    assert web.served == len(streams_of(project.out / "main")["web"]) == 129
    assert web.served + web.remainder == sum(lengths)


@pytest.mark.parametrize("seed", range(4))
def test_sorted_input_comes_out_shuffled_and_each_epoch_anew(project, seed):
    rows = project.source("web", texts("web", 1000, words=(0, 1)), files=5, max_epochs=3)
    project.tables["seed"] = seed
    project.mix("main", 2 * count_tokens(rows) // 128 + 1, {"web": 1})
    project.run()
    first, second = numbers(project.documents()["web"][:2000]).reshape(2, 1000)
    assert sorted(first) == sorted(second) == list(range(1000))
    for order, other in ((first, np.arange(1000)), (first, second), (first[1:], first[:-1])):
        assert abs(np.corrcoef(order, other)[0, 1]) < 0.12
    assert Counter(np.diff(first) % 1000).most_common(1)[0][1] < 12


def test_only_the_budget_is_read_and_it_is_no_prefix_of_the_listing(project):
    project.source("web", texts("web", 1000), files=100)
    project.mix("main", 30, {"web": 1})
    result = project.run()
    (web,) = result.mixes[0].sources
    assert not web.complete and result.tokenized < 25
    assert web.remainder < count_tokens(texts("web", 1000)) / 12
    assert numbers(project.documents()["web"]).max() > 700


def test_listed_order_reads_the_first_files(project):
    project.source("web", texts("web", 1000), files=100, order="listed")
    project.mix("main", 1, {"web": 1})
    assert project.run().mixes[0].sources[0].documents == 80
    assert numbers(project.documents()["web"]).max() < 80


def test_parts_are_interleaved_by_size_and_each_is_sampled(project):
    for name, files in (("large", 60), ("small", 20), ("tiny", 1)):
        project.source(name, texts(name, 10 * files, words=(9, 9)), files)
    project.tables["sources"] = {"web": {"parts": list(project.tables["sources"].values())}}
    project.mix("main", 60, {"web": 1})
    (web,) = project.run().mixes[0].sources
    large, small, tiny = (part.tokens for part in web.parts)
    assert large + small + tiny == web.tokens
    assert 2.4 < large / small < 3.6 and tiny > 0


def test_a_cap_under_one_epoch_holds(project):
    rows = project.source("web", texts("web", 400), files=40, max_epochs=0.25)
    steps = count_tokens(rows) // 4 // 128
    project.mix("main", steps - 1, {"web": 1})
    project.run()
    project.mix("main", steps + 1, {"web": 1})
    with pytest.raises(CleanmixError, match=r"max_epochs is 0\.25"):
        project.run()


def test_a_share_too_small_for_one_row_gets_a_warning(project):
    for name in "ab":
        project.source(name, texts(name, 50))
    project.mix("main", 1, {"a": 99.9, "b": 0.1})
    with pytest.warns(CleanmixWarning, match="too short to give b even one row"):
        project.run()


def test_the_trace_gives_the_row_behind_each_token(project):
    rows = project.source("web", texts("web", 40), files=4, max_epochs=2)
    project.mix("main", 12, {"web": 1})
    project.run()
    served = project.documents()["web"]
    pieces = pq.read_table(project.out / "main/00000.documents.parquet").to_pylist()
    assert len(served) > 40 and len(pieces) - len(served) in (0, 1)
    for number, (text, piece) in enumerate(zip(served, pieces, strict=False)):
        assert rows[10 * int(piece["file"][4:7]) + piece["row"]] == text
        assert piece["epoch"] == number // 40
        assert piece["stop"] - piece["start"] == count_tokens([text])


def test_overlapping_parts_get_a_warning(project):
    project.source("web", texts("web", 50), files=2)
    project.tables["sources"]["web"] = {"parts": [{"files": "web/*"}, {"files": "web/000.jsonl"}]}
    project.mix("main", 1, {"web": 1})
    with pytest.warns(CleanmixWarning, match="Two parts of web share rows of 1 file"):
        project.run()


def test_an_empty_last_file_does_not_hide_that_all_was_read(project):
    project.source("web", texts("web", 80), files=8, order="listed")
    (project.folder / "web/999.jsonl").write_text("\n")
    project.mix("main", 1, {"web": 1})
    assert project.run().mixes[0].sources[0].complete
