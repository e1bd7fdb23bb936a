import json
import pickle

import numpy as np
import pytest
from hypothesis import given, strategies as st

from shards import Feed, Mix, ShardError
from support.mixes import EOS, make_chain, make_mix, stream


@pytest.fixture(scope="module")
def decay(tmp_path_factory):
    return make_chain(tmp_path_factory.mktemp("out"))


def tokens_of(batches):
    return [batch.tokens.tolist() for batch in batches]


def assert_each_stream_is_unbroken(feed):
    cursors, streams = dict.fromkeys(feed.sources, 0), {n: stream(n) for n in feed.sources}
    for batch in feed.batches(0):
        for row, source in zip(batch.tokens, batch.sources, strict=True):
            name = feed.sources[source]
            assert np.array_equal(row, streams[name][cursors[name] :][: len(row)])
            cursors[name] += len(row) - 1


def test_a_chain_serves_each_source_on_from_where_it_stopped(decay):
    feed = Feed(decay)
    assert (len(feed), feed.sources) == (15, ["a", "c", "b"])
    assert [feed.mix_at(step).name for step in (0, 9, 10, 14)] == ["stable"] * 2 + ["decay"] * 2
    assert [batch.mix for batch in feed] == ["stable"] * 10 + ["decay"] * 5
    assert_each_stream_is_unbroken(feed)


def test_a_branch_with_other_rows_starts_at_its_step(tmp_path):
    stable = make_mix(tmp_path / "stable", {"a": 1, "b": 1}, 10)
    long = make_mix(
        tmp_path / "long", {"a": 1, "b": 4}, 4, after=stable, after_step=5, rows=2, seq_len=64
    )
    feed = Feed(long)
    assert feed.mixes == (
        Mix("stable", "stable-1", 0, 5, 8, 16),
        Mix("long", "long-1", 5, 9, 2, 64),
    )
    assert [batch.tokens.shape for batch in feed] == [(8, 17)] * 5 + [(2, 65)] * 4
    assert_each_stream_is_unbroken(feed)
    with pytest.raises(ShardError, match="2 rows of 'long' do not split over 4 ranks"):
        feed.batches(0, rank=0, world_size=4)


def test_tokens_are_a_read_only_view(decay):
    feed = Feed(decay)
    assert np.shares_memory(feed.batch(3).tokens, feed.batch(3, 1, 2).tokens)
    with pytest.raises(ValueError, match="read-only"):
        feed.batch(3).tokens[0, 0] = 1


@pytest.mark.parametrize("world_size", [1, 2, 8])
def test_ranks_join_into_the_global_batch(decay, world_size):
    feed = Feed(decay)
    for step in range(len(feed)):
        parts = [feed.batch(step, rank, world_size) for rank in range(world_size)]
        assert np.array_equal(np.concatenate([p.tokens for p in parts]), feed.batch(step).tokens)
        assert np.array_equal(np.concatenate([p.sources for p in parts]), feed.batch(step).sources)


def test_a_step_or_rank_that_does_not_exist_is_refused(decay):
    feed = Feed(decay)
    for step in (-1, 15):
        with pytest.raises(IndexError, match="0 to 14"):
            feed.batch(step)
    for rank, world_size in [(2, 2), (-1, 2), (0, 0), (0, 3)]:
        with pytest.raises(ShardError, match="rank"):
            feed.batch(0, rank, world_size)
    with pytest.raises(ShardError, match="has 15 steps"):
        feed.batches(16)


def test_three_stops_and_a_change_of_world_size_equal_an_unbroken_run(decay):
    seen, state = [], None
    for world_size, steps in [(4, 4), (2, 6), (1, 1), (2, 4)]:
        feeds = [Feed(decay) for _ in range(world_size)]
        for feed in feeds if state else ():
            feed.load_state_dict(json.loads(state))
        ranks = [feed.batches(rank=n, world_size=world_size) for n, feed in enumerate(feeds)]
        for _ in range(steps):
            seen.append(np.concatenate([next(rank).tokens for rank in ranks]).tolist())
        (state,) = {json.dumps(feed.state_dict()) for feed in feeds}
    assert seen == tokens_of(Feed(decay))
    assert not list(feeds[0])


def test_a_loop_that_was_left_goes_on_without_repeating(decay):
    feed = Feed(decay)
    assert [next(iter(feed)).step for _ in range(3)] == [0, 1, 2]
    assert [batch.step for batch in feed.batches(13)] == [13, 14]


@given(
    skip=st.lists(st.integers(0, 14)),
    start=st.integers(0, 15),
    jumps=st.lists(st.none() | st.integers(0, 20), max_size=8),
)
def test_a_loop_leaves_out_skipped_steps_and_follows_the_step_that_is_set(
    decay, skip, start, jumps
):
    wanted, step = [], start
    while step < 15:
        jump = None
        if step not in skip:
            jump = jumps[len(wanted)] if len(wanted) < len(jumps) else None
            wanted.append(step)
        step = step + 1 if jump is None else jump

    feed, seen, left = Feed(decay, skip=skip), [], iter(jumps)
    for batch in feed.batches(start):
        seen.append(batch.step)
        assert feed.step == batch.step + 1
        if (jump := next(left, None)) is not None:
            feed.step = jump
    assert seen == wanted
    assert feed.step == len(feed) == 15


def test_loading_a_state_inside_a_loop_rolls_it_back(decay):
    feed, seen = Feed(decay), []
    state = feed.state_dict()
    for batch in feed.batches(13):
        seen.append(batch.step)
        if seen == [13, 14]:
            feed.load_state_dict(state)
    assert seen == [13, 14, *range(15)]


def test_loops_over_one_feed_leave_each_other_alone(decay):
    feed = Feed(decay)
    ranks = [feed.batches(0, rank=rank, world_size=2) for rank in (0, 1)]
    steps = [(a.step, b.step, next(feed.batches(3)).step) for a, b in zip(*ranks, strict=True)]
    assert steps == [(step, step, 3) for step in range(15)]


def test_a_skipped_step_can_be_looked_at_and_stays_skipped_in_a_copy(decay):
    feed = Feed(decay, skip=np.arange(1, 14))
    assert np.array_equal(feed.batch(5).tokens, Feed(decay).batch(5).tokens)
    assert [batch.step for batch in pickle.loads(pickle.dumps(feed))] == [0, 14]


@pytest.mark.parametrize("step", [-1, 15, 2.5, "3", range(2)])
def test_skipping_what_is_no_step_is_refused(decay, step):
    with pytest.raises(ShardError, match="whole numbers from 0 to 14"):
        Feed(decay, skip=[step])


def test_a_negative_step_is_refused(decay):
    with pytest.raises(ShardError, match="Cannot start at step -1"):
        Feed(decay).step = -1


def test_state_from_another_build_is_refused(decay, tmp_path):
    stable = make_mix(tmp_path / "stable", {"a": 1, "c": 2}, 10)
    other = Feed(make_mix(tmp_path / "decay", {"a": 1}, 5, after=stable, build_id="decay-2"))
    with pytest.raises(ShardError, match=r"from build decay-1, but .* holds build decay-2"):
        other.load_state_dict(Feed(decay).state_dict())


def test_state_from_an_earlier_mix_loads_up_to_the_branch(tmp_path):
    stable = Feed(make_mix(tmp_path / "stable", {"a": 1}, 10))
    branch = Feed(make_mix(tmp_path / "early", {"a": 1}, 3, after=stable.folder, after_step=6))
    stable.step = 6
    branch.load_state_dict(stable.state_dict())
    assert [(batch.step, batch.mix) for batch in branch] == [(n, "early") for n in (6, 7, 8)]
    stable.step = 7
    with pytest.raises(ShardError, match="branches off at step 6"):
        branch.load_state_dict(stable.state_dict())


def test_state_from_another_branch_loads_while_both_have_served_the_same(tmp_path):
    stable = make_mix(tmp_path / "stable", {"a": 1}, 10)
    decay = Feed(make_mix(tmp_path / "decay", {"a": 1}, 5, after=stable))
    early = Feed(make_mix(tmp_path / "early", {"a": 1}, 3, after=stable, after_step=6))
    for saved, other in ((decay, early), (early, decay)):
        saved.step, other.step = 6, 0
        other.load_state_dict(saved.state_dict())
        assert other.step == 6
        saved.step = 7
        with pytest.raises(ShardError, match=rf"Open Feed.*{saved.folder.name}"):
            other.load_state_dict(saved.state_dict())


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (None, "not what Feed.state_dict"),
        ({"step": 3}, "not what Feed.state_dict"),
        ({"format": 1, "build_id": "decay-1", "step": "3"}, "not what Feed.state_dict"),
        ({"format": 1, "build_id": "decay-1", "step": 16}, "has 15 steps"),
        ({"format": 2}, "Upgrade cleanmix"),
    ],
)
def test_a_wrong_state_is_refused(decay, state, message):
    with pytest.raises(ShardError, match=message):
        Feed(decay).load_state_dict(state)


def test_validation_is_cut_into_rows_of_any_length(tmp_path):
    held_out = {"a": range(1, 41), "unmixed": range(101, 118)}
    feed = Feed(make_mix(tmp_path / "mix", {"a": 1}, 2, validation=held_out))
    batches = feed.validation()
    assert batches["a"].tokens.tolist() == [list(range(1, 18)), list(range(17, 34))]
    assert [feed.sources[n] for n in batches["unmixed"].sources] == ["unmixed"]
    assert feed.validation(13)["a"].targets.ravel().tolist() == list(range(2, 41))
    with pytest.raises(ShardError, match="'unmixed' have 17 tokens"):
        feed.validation(17)


@pytest.mark.parametrize("bos", [None, 9, EOS])
def test_validation_documents_are_whole_however_short(tmp_path, bos):
    opening = [] if bos is None else [bos]
    documents = [[*opening, *text, EOS] for text in ([5], range(10, 50), [6, 7])]
    held_out = {"a": np.concatenate(documents), "none": []}
    feed = Feed(make_mix(tmp_path / "mix", {"a": 1}, 2, bos=bos, validation=held_out))
    found = {name: [d.tolist() for d in own] for name, own in feed.validation_documents().items()}
    assert found == {"a": documents, "none": []}
