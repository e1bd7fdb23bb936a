"""Serve token shards to a trainer. Imports numpy and nothing heavy.

    feed = Feed("out/decay_mix")
    for batch in feed.batches(rank=rank, world_size=world_size):
        loss = model(batch.inputs, batch.targets)

`shards.torch` has the same as tensors, for a DataLoader.
"""

from shards._errors import ShardError
from shards._feed import Batch, Feed, Mix

__all__ = ["Batch", "Feed", "Mix", "ShardError"]
