"""A feed as tensors, for `torch.utils.data.DataLoader`. Needs PyTorch.

    loader = FeedLoader(Feed("out/decay_mix"), num_workers=2)
    for batch in loader:
        loss = model(batch["inputs"], batch["targets"])

An item is one rank's whole batch and depends on its step alone, so workers cannot change the order.
"""

import os
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from shards._errors import ShardError
from shards._feed import Feed, StepNumbers

try:
    import torch
    from torch import distributed
    from torch.utils.data import DataLoader, Dataset, get_worker_info
except ModuleNotFoundError as error:
    error.add_note("shards.torch needs PyTorch: pip install torch")
    raise

__all__ = ["FeedDataset", "FeedLoader"]


class FeedDataset(Dataset[dict[str, Any]]):
    """Item i is this rank's batch of the i-th step from `start` that the feed does not skip.
    Load it with `batch_size=None`. Reading it out of order is an error, unless `any_order`.

    `start` is by default the feed's `step`. Without `rank` and `world_size`, they are those of this
    process in `group`, or in the whole `torch.distributed` world. `positions` adds `position_ids`,
    `cu_seqlens` and `max_seqlen`.
    """

    def __init__(
        self,
        feed: Feed,
        *,
        start: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        group: "distributed.ProcessGroup | None" = None,
        positions: bool = False,
        any_order: bool = False,
    ) -> None:
        self.feed, self.positions, self._any_order = feed, positions, any_order
        self.start = feed.step if start is None else feed._position(start)
        self.rank, self.world_size = _place(rank, world_size, group)
        feed._check_world(self.start, self.rank, self.world_size)
        self._steps = feed._steps(self.start)
        self._last_read: dict[int, int] = {}  # by process, as a forked worker inherits this

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, index: int) -> dict[str, Any]:
        step = self._steps[index]
        if not self._any_order:
            self._require_order(index % len(self))
        batch = self.feed.batch(step, self.rank, self.world_size)
        item = {
            "inputs": torch.from_numpy(batch.inputs),
            "targets": torch.from_numpy(batch.targets),
            "loss_mask": torch.from_numpy(batch.loss_mask),
            "sources": torch.from_numpy(batch.sources),
            "step": batch.step,
            "mix": batch.mix,
        }
        if self.positions:
            item["position_ids"] = torch.from_numpy(batch.position_ids)
            item["cu_seqlens"] = torch.from_numpy(batch.cu_seqlens)
            item["max_seqlen"] = batch.max_seqlen
        return item

    def _require_order(self, index: int) -> None:
        """Of n workers, each reads every n-th item, and begins a new pass among the first n."""
        worker = get_worker_info()
        stride = worker.num_workers if worker else 1
        # A script may look at item 0, and then resume anywhere.
        last = self._last_read.get(os.getpid()) or index
        self._last_read = {os.getpid(): index}
        if index >= stride and index - last not in (0, stride):
            raise ShardError(
                f"FeedDataset is being read out of order: step {self._steps[index]:,} after step "
                f"{self._steps[last]:,}. A sampler that shuffles puts later mixes among earlier "
                "ones, and one that splits over ranks loses steps. Use FeedLoader, or "
                "shards.transformers.FeedTrainer, or pass any_order=True if you mean it."
            )


class FeedLoader:
    """Iterates a `FeedDataset` through a DataLoader, and moves the feed's `step` as batches are
    handed over, so that its state never counts those that workers have only prefetched.

    Other keywords, such as `num_workers` and `pin_memory`, go to the DataLoader.
    """

    def __init__(
        self,
        feed: Feed,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        group: "distributed.ProcessGroup | None" = None,
        positions: bool = False,
        **options: Any,
    ) -> None:
        ordering = {"batch_size", "shuffle", "sampler", "batch_sampler", "in_order"}
        if given := sorted(ordering & options.keys()):
            raise ShardError(f"The mix fixes the batches and their order. Leave out {given[0]}.")
        self.feed, self._options = feed, options
        self.rank, self.world_size = _place(rank, world_size, group)
        self._dataset = partial(
            FeedDataset, feed, rank=self.rank, world_size=self.world_size, positions=positions
        )

    def __len__(self) -> int:
        """The steps that are left."""
        return len(self.feed._steps(self.feed.step))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        yield from self.feed._walk(self.feed.step, self.feed._jumps, self._load)

    def _load(self, steps: StepNumbers) -> Iterator[dict[str, Any]]:
        # With no generator of its own, a DataLoader draws from the model's at each resume.
        options = {"generator": torch.Generator(), **self._options}
        yield from DataLoader(self._dataset(start=steps.start), batch_size=None, **options)

    def state_dict(self) -> dict[str, Any]:
        return self.feed.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.feed.load_state_dict(state)


def _place(
    rank: int | None, world_size: int | None, group: "distributed.ProcessGroup | None"
) -> tuple[int, int]:
    if rank is not None and world_size is not None and group is None:
        return rank, world_size
    if rank is not None or world_size is not None:
        raise ShardError("Give both rank and world_size, or a group, or none of them.")
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(group), distributed.get_world_size(group)
    if os.environ.get("WORLD_SIZE", "1") not in ("", "1"):
        raise ShardError(
            "WORLD_SIZE is set, but torch.distributed is not initialized, so every process would "
            "get the same rows. Call init_process_group first, or give rank and world_size."
        )
    return 0, 1
