import json
import os
import subprocess
import sys

import numpy as np
import pytest

from shards import Feed, ShardError
from support.mixes import make_chain
from support.needs import needs

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
]

RANK = """
import json, sys
from datetime import timedelta
from torch import distributed
from shards import Feed
from shards.torch import FeedLoader

folder, store, rank = sys.argv[1:]
distributed.init_process_group(
    "gloo", f"file://{store}", timedelta(seconds=120), world_size=2, rank=int(rank)
)
halves = [None, None]
mine = [each["inputs"].tolist() for each in FeedLoader(Feed(folder))]
distributed.all_gather_object(halves, mine)
print(json.dumps(halves))
distributed.destroy_process_group()
"""


@pytest.fixture(scope="module")
def decay(tmp_path_factory):
    needs(module="torch")
    return make_chain(tmp_path_factory.mktemp("out"))


def inputs_of(folder):
    return [batch.inputs.tolist() for batch in Feed(folder)]


def steps_of(loader):
    batches = iter(loader)
    try:
        return [each["step"] for each in batches]
    finally:
        if loader.num_workers:  # after an error, the garbage collector would wait 5 s for each
            batches._shutdown_workers()


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize("world_size", [1, 2, 8])
def test_ranks_join_into_the_global_batch_with_any_workers(decay, world_size, workers):
    from torch.utils.data import DataLoader

    from shards.torch import FeedDataset

    datasets = (FeedDataset(Feed(decay), rank=n, world_size=world_size) for n in range(world_size))
    ranks = [
        [b["inputs"].tolist() for b in DataLoader(d, batch_size=None, num_workers=workers)]
        for d in datasets
    ]
    assert [np.concatenate(parts).tolist() for parts in zip(*ranks, strict=True)] == inputs_of(
        decay
    )


def test_a_spawned_worker_opens_the_feed_again(decay):
    from shards.torch import FeedLoader

    loader = FeedLoader(Feed(decay), num_workers=1, multiprocessing_context="spawn")
    assert [each["inputs"].tolist() for each in loader] == inputs_of(decay)


def test_an_item_holds_the_batchs_arrays(decay):
    from shards.torch import FeedDataset

    feed = Feed(decay)
    feed.step = 11
    dataset, batch = FeedDataset(feed, positions=True, any_order=True), feed.batch(12)
    assert len(dataset) == len(list(dataset)) == 4 and len(dataset[1]) == 9
    for name, value in dataset[1].items():
        assert np.array_equal(value, getattr(batch, name))


def test_state_counts_batches_handed_over_and_not_those_prefetched(decay):
    import torch

    from shards.torch import FeedLoader

    seen, state, random = [], Feed(decay).state_dict(), torch.get_rng_state()
    for steps in (2, 7, 1, 5):
        loader = FeedLoader(Feed(decay), num_workers=2, prefetch_factor=4)
        loader.load_state_dict(state)
        assert len(loader) == 15 - len(seen)
        seen += [each["inputs"].tolist() for _, each in zip(range(steps), loader, strict=False)]
        state = loader.state_dict()
    assert seen == inputs_of(decay)
    assert torch.equal(random, torch.get_rng_state())


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loader_leaves_out_skipped_steps_and_follows_the_step_that_is_set(decay, workers):
    from shards.torch import FeedLoader

    feed, seen, inputs = Feed(decay, skip=[0, 4, 9, 14]), [], inputs_of(decay)
    loader = FeedLoader(feed, num_workers=workers)
    assert len(loader) == 11
    for batch in loader:
        seen.append(batch["step"])
        assert batch["inputs"].tolist() == inputs[batch["step"]]
        if batch["step"] == 5:
            feed.step += 3
    assert seen == [1, 2, 3, 5, 10, 11, 12, 13]
    assert (feed.step, len(loader)) == (15, 0)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("order", [[3, 12, 9, 5, 4, 0], range(1, 15, 2)])
def test_reading_out_of_order_is_refused_unless_it_is_asked_for(decay, order, workers):
    from torch.utils.data import DataLoader

    from shards.torch import FeedDataset

    def read(sampler, **options):
        dataset = FeedDataset(Feed(decay), **options)
        loader = DataLoader(dataset, batch_size=None, sampler=sampler, num_workers=workers)
        return steps_of(loader) + steps_of(loader)

    with pytest.raises(ShardError, match=r"out of order: step \d+ after step \d+"):
        read(order)
    assert read(order, any_order=True) == [*order, *order]
    assert read(range(15)) == [*range(15)] * 2


@pytest.mark.parametrize("workers", [0, 2])
def test_a_shuffling_loader_is_refused_and_a_resuming_one_is_not(decay, workers):
    import torch
    from torch.utils.data import DataLoader

    from shards.torch import FeedDataset

    dataset, options = FeedDataset(Feed(decay)), {"batch_size": None, "num_workers": workers}
    assert dataset[0]["step"] == 0
    resumed = DataLoader(dataset, sampler=range(6, 15), **options)
    assert [each["step"] for each in resumed] == [*range(6, 15)]
    chance = torch.Generator().manual_seed(0)
    with pytest.raises(ShardError, match="pass any_order=True"):
        steps_of(DataLoader(FeedDataset(Feed(decay)), shuffle=True, generator=chance, **options))


def test_what_would_reorder_or_repeat_rows_is_refused(decay, monkeypatch):
    from shards.torch import FeedLoader

    with pytest.raises(ShardError, match="Leave out shuffle"):
        FeedLoader(Feed(decay), shuffle=True)
    with pytest.raises(ShardError, match="both rank and world_size"):
        FeedLoader(Feed(decay), world_size=2)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ShardError, match="every process would get the same rows"):
        FeedLoader(Feed(decay))


def test_two_distributed_processes_get_disjoint_halves(decay, tmp_path):
    loopback = {**os.environ, "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    command = [sys.executable, "-c", RANK, decay, tmp_path / "store"]
    ranks = [subprocess.Popen([*command, n], stdout=subprocess.PIPE, env=loopback) for n in "01"]
    try:
        outputs = [json.loads(each.communicate(timeout=180)[0]) for each in ranks]
    finally:
        for each in ranks:
            each.kill()
    assert outputs[0] == outputs[1]
    for first, second, whole in zip(*outputs[0], inputs_of(decay), strict=True):
        assert (first, second) == (whole[:4], whole[4:])
        assert not set(map(tuple, first)) & set(map(tuple, second))
