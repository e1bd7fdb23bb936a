"""Write a mix's shards on the workers, one task for each, going on from an interrupted run."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from pipelines._errors import CleanmixError
from pipelines._mix.folder import Staging, holds_intact
from pipelines._mix.trace import trace_name, write_trace
from pipelines._runtime.cache import Cache
from pipelines._runtime.tasks import Workers, run_tasks
from pipelines._stages.tokens import IDS, TOKENS
from pipelines._storage.files import Digests
from pipelines._streams.packing import PackedRows, PackedWindow
from pipelines._streams.shuffle import DocumentRun, ShuffledWindow, TokenReader, mapped_ids
from shards._manifest import Manifest, Shard, Share, Stored, stored
from shards._masks import joined_masks
from shards._rows import JoinedRows, Rows, row_bytes
from shards._schedule import Schedule
from shards._write import shard_steps, write_shard

Ordered = ShuffledWindow | PackedWindow

_ORDER, _DONE = "order", "done"


class DamagedTokensError(CleanmixError):
    """Some cached tokens were damaged, and have been deleted. Reading again makes them anew."""


@dataclass(frozen=True)
class CheckTask:
    label = "checking cached tokens"

    cache: Cache
    key: str

    def run(self) -> bool:
        return self.cache.has(IDS, self.key)


@dataclass(frozen=True)
class ShuffleTask:
    window: Ordered
    cache: Cache
    work: Cache  # where the order goes

    @property
    def label(self) -> str:
        return f"shuffling {self.window.source}"

    def run(self) -> None:
        order = self.window.order(self.cache)
        self.work.save(_ORDER, self.window.contents, order.arrays, order.header)


@dataclass(frozen=True)
class WrittenShard:
    shard: Shard
    trace: Stored
    part_tokens: dict[str, list[int]]  # by source, then by part


@dataclass(frozen=True)
class SourceSpan:
    """What one shard takes from one source's stream, and the windows that it lies in."""

    share: Share
    start: int
    stop: int
    windows: tuple[str, ...]


@dataclass(frozen=True)
class ShardTask:
    mix: Manifest  # with no files yet
    number: int
    counts: NDArray[np.integer]
    spans: tuple[SourceSpan, ...]
    folder: Path
    work: Cache
    cache: Cache

    @property
    def label(self) -> str:
        return f"shard {self.number} of {self.mix.name}"

    @property
    def size(self) -> int:
        return int(self.counts.sum(dtype=np.int64)) * row_bytes(self.mix.seq_len, self.mix.dtype)

    def run(self) -> WrittenShard:
        mix, ids_of = self.mix, mapped_ids(self.cache)
        rows, masks, runs, part_tokens = [], [], [], {}
        for span in self.spans:
            own_rows, own_masks, own_runs = self._read(span, ids_of)
            rows.append(own_rows)
            masks.append(own_masks)
            runs += [(span.share.name, run) for run in own_runs]
            part_tokens[span.share.name] = added(_part_tokens(run, span) for run in own_runs)
        masks = masks if mix.has_masks else []
        counts, trace = self.counts.astype(np.int64), self.folder / trace_name(self.number)
        shard = write_shard(self.folder, self.number, counts, rows, mix.seq_len, mix.dtype, masks)
        write_trace(trace, runs)
        written = WrittenShard(shard, stored(trace), part_tokens)
        self.work.save(_DONE, f"{self.number:05d}", {}, msgspec.to_builtins(written))
        return written

    def finished(self, digests: Digests) -> WrittenShard | None:
        """What an interrupted run wrote, if that is intact."""
        if not self.work.has(_DONE, key := f"{self.number:05d}"):
            return None
        done = msgspec.convert(self.work.load(_DONE, key).header, WrittenShard)
        return done if holds_intact(self.folder, (*done.shard.files, done.trace), digests) else None

    def _read(
        self, span: SourceSpan, ids_of: Callable[[str], NDArray[Any]]
    ) -> tuple[Rows, Rows, list[DocumentRun]]:
        """A source's rows, their masks, and the documents in them."""
        mix, orders = self.mix, [self.work.load(_ORDER, key) for key in span.windows]
        if span.share.packed:
            padding = np.dtype(mix.dtype).type(mix.eos)
            packed = PackedRows(orders, ids_of, span.start, mix.seq_len, padding)
            return packed.read, packed.masks, packed.runs(span.start, span.stop)
        reader = TokenReader(orders, ids_of, mix.dtype)
        rows = JoinedRows(reader.read, span.start, mix.seq_len).read
        runs = list(reader.runs(span.start, span.stop + 1))
        return rows, lambda first, count: joined_masks(rows(first, count), mix.eos, mix.bos), runs


def write_shards(
    workers: Workers,
    cache: Cache,
    mix: Manifest,
    schedule: Schedule,
    windows: Mapping[str, Sequence[Ordered]],
    staging: Staging,
) -> list[WrittenShard]:
    tasks = [
        ShardTask(mix, number, counts, spans, staging.folder, staging.work, cache)
        for number, (counts, spans) in enumerate(_shards(mix, schedule, windows))
    ]
    written = {task.number: old for task in tasks if (old := task.finished(staging.digests))}
    left = [task for task in tasks if task.number not in written]
    needed = {key for task in left for span in task.spans for key in span.windows}
    used = [each for own in windows.values() for each in own if each.contents in needed]
    require_sound_tokens(workers, cache, (unit.tokens_key for each in used for unit in each.units))
    staging.require_room(sum(task.size for task in left))
    shuffles = [ShuffleTask(each, cache, staging.work) for each in used]
    run_tasks(workers, shuffles, f"Shuffling {mix.name}")
    new = run_tasks(workers, left, f"Writing {mix.name}", attrgetter("size"), "bytes")
    written |= {task.number: result for task, result in zip(left, new, strict=True)}
    return [written[task.number] for task in tasks]


def require_sound_tokens(workers: Workers, cache: Cache, keys: Iterable[str]) -> None:
    """Choosing documents needs no ids, so only here are those of an earlier run checked."""
    tasks = [CheckTask(cache, key) for key in dict.fromkeys(keys) if not cache.is_checked(IDS, key)]
    damaged = 0
    for task, is_sound in zip(tasks, run_tasks(workers, tasks, "Checking tokens"), strict=True):
        if is_sound:
            cache.note_sound(IDS, task.key)
        else:
            cache.discard(TOKENS, task.key)
            damaged += 1
    if damaged:
        raise DamagedTokensError(f"The cached tokens of {damaged:,} units were damaged.")


def added(counts: Iterable[Sequence[int]]) -> list[int]:
    return [sum(each) for each in zip_longest(*counts, fillvalue=0)]


def _part_tokens(run: DocumentRun, span: SourceSpan) -> list[int]:
    stops = run.stops if span.share.packed else np.minimum(run.stops, span.stop)
    lengths = stops - np.maximum(run.starts, span.start)
    parts = np.array(run.order.header["parts"])[run.column("units")]
    return [int(tokens) for tokens in np.bincount(parts, weights=lengths)]


def _shards(
    mix: Manifest, schedule: Schedule, windows: Mapping[str, Sequence[Ordered]]
) -> Iterator[tuple[NDArray[np.integer], tuple[SourceSpan, ...]]]:
    """For each: the rows that each step takes of each source, and where those lie."""
    cursors = {share.name: share.cursor for share in mix.sources}
    # Of equal size, so that no worker is left alone with the last.
    shards = math.ceil(mix.steps / shard_steps(mix.rows, mix.seq_len, mix.dtype))
    steps = math.ceil(mix.steps / shards)
    for first in range(0, mix.steps, steps):
        counts, spans = schedule.counts(first, min(first + steps, mix.steps)), []
        for share, rows in zip(mix.sources, counts.sum(axis=0).tolist(), strict=True):
            start = cursors[share.name]
            stop = cursors[share.name] = start + rows * mix.seq_len
            keys = [w.contents for w in windows[share.name] if w.start <= stop and start < w.stop]
            spans.append(SourceSpan(share, start, stop, tuple(keys) if rows else ()))
        yield counts.astype(np.min_scalar_type(mix.rows)), tuple(spans)
