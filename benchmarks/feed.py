"""Feed and the shard writer against bare copies of the same bytes, and the cost of a schedule.

The shards hold random tokens in batches of 256 x 1,024 from ten sources, in the page cache.
"""

import random
import shutil
from fractions import Fraction
from pathlib import Path

import numpy as np

from benchmarks.harness import Bench, Row, best_seconds
from shards import Feed
from shards._disk import whole
from shards._manifest import Manifest, Share, write_manifest
from shards._rows import JoinedRows
from shards._schedule import Schedule
from shards._write import shard_steps, write_shard

ROWS, SEQ_LEN, SOURCES, SHARDS = 256, 1024, 10, 2
STEPS = shard_steps(ROWS, SEQ_LEN, "uint16")


def measure(bench: Bench) -> list[Row]:
    folder = bench.work / "feed"
    try:
        return [*_writing(bench, folder), *_serving(bench, folder), _scheduling()]
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _writing(bench: Bench, folder: Path) -> list[Row]:
    stream = np.random.default_rng(0).integers(0, 50_257, STEPS * ROWS * (SEQ_LEN + 1), np.uint16)
    share = Fraction(1, SOURCES)
    schedule = Schedule([share] * SOURCES, ROWS, SHARDS * STEPS)
    cursors = np.arange(SOURCES) * (len(stream) // SOURCES)
    rows = [JoinedRows(lambda a, b: stream[a:b], int(start), SEQ_LEN).read for start in cursors]
    shards = {}

    def write(number: int = 0) -> None:
        counts = schedule.counts(number * STEPS, (number + 1) * STEPS)
        shards[number] = write_shard(folder, number, counts, rows, SEQ_LEN, "uint16")

    def write_bare() -> None:
        with whole(folder / "bare") as file:
            file.write(stream.data)

    ours, bare = best_seconds(write, bench.repeats), best_seconds(write_bare, bench.repeats)
    for number in range(1, SHARDS):
        write(number)
    totals = schedule.totals(SHARDS * STEPS).tolist()
    manifest = Manifest(
        name="feed",
        build_id="benchmark",
        parent=None,
        steps=SHARDS * STEPS,
        rows=ROWS,
        seq_len=SEQ_LEN,
        dtype="uint16",
        vocab_size=50_257,
        eos=50_256,
        bos=None,
        ramp_steps=0,
        sources=tuple(Share(str(n), str(share), str(share), t, 0) for n, t in enumerate(totals)),
        shards=tuple(shards.values()),
    )
    write_manifest(manifest, folder)
    return [
        Row("Writing a shard, flushed to disk", stream.nbytes / ours / 1e6, "MB/s"),
        Row("Writing a shard, against one flushed write of as many bytes", bare / ours, "x"),
    ]


def _serving(bench: Bench, folder: Path) -> list[Row]:
    feed = Feed(folder)
    shape = (STEPS, ROWS, SEQ_LEN + 1)
    maps = [np.memmap(path, "<u2", "r", shape=shape) for path in sorted(folder.glob("*.bin"))]

    def serve() -> None:
        for batch in feed.batches(0):
            np.array(batch.tokens)

    def copy_bare() -> None:
        for each in maps:
            for step in range(STEPS):
                np.array(each[step])

    def step_seconds(step: int) -> float:
        return best_seconds(lambda: [np.array(feed.batch(step).tokens) for _ in range(200)], 20)

    repeats = bench.repeats + 2  # the first pass of each maps the pages in
    ours, bare = best_seconds(serve, repeats), best_seconds(copy_bare, repeats)
    growth = step_seconds(len(feed) - 1) / step_seconds(0)
    return [
        Row("Feed, copying each batch", len(feed) * ROWS * SEQ_LEN / ours / 1e6, "M tokens/s"),
        Row("Feed, against copying from a bare numpy.memmap", bare / ours, "x", at_least=0.5),
        Row("Time of Feed's last step, against its first", growth, "x", at_most=1.5),
    ]


def _scheduling() -> Row:
    chance = random.Random(0)
    tables = [[chance.randint(1, 10**9) for _ in range(40)] for _ in range(2)]
    shares, before = ([Fraction(each, sum(table)) for each in table] for table in tables)
    steps = 10**12 // (ROWS * SEQ_LEN)
    seconds = best_seconds(lambda: Schedule(shares, ROWS, steps, before, steps), 2)
    return Row("Scheduling 1T tokens over 40 sources, all of it a ramp", seconds, "s")
