"""Write a mix's shards on the workers, one task for each, going on from an interrupted run."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from pipelines._mix.demand import Demand
from pipelines._mix.folder import Staging, is_intact
from pipelines._mix.stream import ORDER, Shuffle, ShuffleTask
from pipelines._mix.trace import trace_name, write_trace
from pipelines._runtime.cache import Cache
from pipelines._runtime.progress import progress
from pipelines._select.waves import Waves
from pipelines._storage.files import Digests
from shards._for_pipelines import Shard, Stored, shard_steps, stored, write_shard

_DONE = "done"


@dataclass(frozen=True)
class Written:
    shard: Shard
    trace: Stored
    part_tokens: dict[str, dict[int, int]]  # by source, then by part


@dataclass(frozen=True)
class Span:
    """What one shard takes from one source's stream, and the windows that it lies in."""

    source: str
    start: int
    stop: int
    windows: tuple[str, ...]


@dataclass(frozen=True)
class ShardTask:
    label: str
    number: int
    counts: NDArray[np.integer]
    spans: tuple[Span, ...]
    seq_len: int
    dtype: str
    folder: Path
    work: Cache
    cache: Cache

    def run(self) -> Written:
        from pipelines._mix.gather import runs, stream_reader

        orders = [[self.work.load(ORDER, key) for key in span.windows] for span in self.spans]
        read = stream_reader(self.cache, orders, self.dtype)
        cursors = [span.start for span in self.spans]
        counts = self.counts.astype(np.int64)
        shard = write_shard(
            self.folder, self.number, counts, cursors, self.seq_len, self.dtype, read
        )
        held = [
            (span, run)
            for span, own in zip(self.spans, orders, strict=True)
            for run in runs(own, span.start, span.stop + 1)
        ]
        trace = self.folder / trace_name(self.number)
        write_trace(trace, ((span.source, run) for span, run in held))
        part_tokens: dict[str, Counter[int]] = {span.source: Counter() for span in self.spans}
        for span, run in held:
            lengths = np.minimum(run.stops, span.stop) - np.maximum(run.starts, span.start)
            parts = np.array(run.order.header["parts"])[run.column("units")]
            tokens = np.bincount(parts, weights=lengths).astype(np.int64).tolist()
            part_tokens[span.source].update(dict(enumerate(tokens)))
        written = Written(shard, stored(trace), {k: dict(v) for k, v in part_tokens.items()})
        self.work.save(_DONE, f"{self.number:05d}", {}, msgspec.to_builtins(written, str_keys=True))
        return written


def write_shards(
    waves: Waves,
    demand: Demand,
    shuffles: Mapping[str, Sequence[Shuffle]],
    dtype: str,
    staging: Staging,
) -> list[Written]:
    mix, workers, work = demand.mix, waves.workers, staging.work
    tasks = list(_tasks(demand, shuffles, dtype, staging, waves.workspace.cache))
    digests = waves.workspace.files.digests
    written = {t.number: old for t in tasks if (old := _finished(t, digests))}
    left = [task for task in tasks if task.number not in written]
    needed = {key for task in left for span in task.spans for key in span.windows}
    unordered = [
        s
        for own in shuffles.values()
        for s in own
        if s.key in needed and not work.has(ORDER, s.key)
    ]
    staging.require_room(sum(map(_size, left)))
    with progress(f"Shuffling {mix.name}", len(unordered)) as bar:
        workers.submit([ShuffleTask(each, work) for each in unordered], lambda *_: bar.advance())
        workers.wait()
    with progress(f"Writing {mix.name}", sum(map(_size, left)), "bytes") as bar:

        def done(task: ShardTask, result: Written) -> None:
            written[task.number] = result
            bar.advance(_size(task))

        workers.submit(left, done)
        workers.wait()
    return [written[task.number] for task in tasks]


def _tasks(
    demand: Demand,
    shuffles: Mapping[str, Sequence[Shuffle]],
    dtype: str,
    staging: Staging,
    cache: Cache,
) -> Iterator[ShardTask]:
    mix, cursors = demand.mix, dict(demand.cursors)
    # Of equal size, so that no worker is left alone with the last.
    shards = math.ceil(mix.steps / shard_steps(mix.rows, mix.seq_len, dtype))
    steps = math.ceil(mix.steps / shards)
    for number, first in enumerate(range(0, mix.steps, steps)):
        counts = demand.schedule.counts(first, min(first + steps, mix.steps))
        spans = []
        for source, rows in zip(mix.shares, counts.sum(axis=0).tolist(), strict=True):
            start = cursors[source]
            stop = cursors[source] = start + rows * mix.seq_len
            keys = [
                s.key for s in shuffles[source] if s.window.start <= stop and start < s.window.stop
            ]
            spans.append(Span(source, start, stop, tuple(keys) if rows else ()))
        small = counts.astype(np.min_scalar_type(mix.rows))
        label = f"shard {number} of {mix.name}"
        yield ShardTask(
            label,
            number,
            small,
            tuple(spans),
            mix.seq_len,
            dtype,
            staging.folder,
            staging.work,
            cache,
        )


def _finished(task: ShardTask, digests: Digests) -> Written | None:
    if not task.work.has(_DONE, key := f"{task.number:05d}"):
        return None
    done = msgspec.convert(task.work.load(_DONE, key).header, Written, str_keys=True)
    files = done.shard.tokens, done.shard.sources, done.trace
    return done if is_intact(task.folder, files, digests) else None


def _size(task: ShardTask) -> int:
    return int(task.counts.sum(dtype=np.int64)) * (task.seq_len + 1) * np.dtype(task.dtype).itemsize
