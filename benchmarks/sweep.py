"""A sweep of 64 runs over five sources, against the mixes that its runs would otherwise be.

Each source could fill the full mix alone, which makes the sweep as large as it can be.
"""

import tomllib
from pathlib import Path

import numpy as np
import tomli_w

from benchmarks import commands
from benchmarks.commands import WORKERS, clear, installed, scratch, timed
from benchmarks.corpus import corpus
from benchmarks.harness import Bench, Row, best_rates, best_seconds
from shards import Feed

RUNS, SOURCES = 64, 5


def measure(bench: Bench) -> list[Row]:
    folder, text = scratch(bench), corpus(bench, "english", bench.megabytes)
    steps = max(1, commands.steps_in(bench, text) // (2 * SOURCES))
    sources = {
        f"text{number}": {"files": list(map(str, text.files[number::SOURCES]))}
        for number in range(SOURCES)
    }
    mix = {"steps": steps, "shares": dict(zip(sources, (50, 25, 15, 7, 3), strict=True))}
    recipe = commands.write_recipe(bench, "sweep", sources, mix)

    def run(name: str, runs: int) -> float:
        sweeps = {"search": {"like": "mix", "runs": runs, "steps": steps}}
        recipe.write_text(tomli_w.dumps(tomllib.loads(recipe.read_text()) | {"sweeps": sweeps}))
        command = [installed("datatrove"), "run", name, "--recipe", recipe, "--workers", WORKERS]
        return timed(command, folder)[0]

    clear(folder)
    first = run("search", RUNS)
    run("mix", RUNS)
    disk = _bytes_in(folder / "out/search") / (RUNS * _bytes_in(folder / "out/mix"))
    more = min(run("search", (2 + number) * RUNS) for number in range(bench.repeats))
    feeds = {name: Feed(folder / "out" / name) for name in ("search/run-01", "mix")}
    rivals = {name: lambda feed=feed: _tokens_a_second(feed) for name, feed in feeds.items()}
    of_run, of_mix = best_rates(rivals, bench.repeats).values()
    clear(folder)
    return [
        Row(f"Disk of a sweep of {RUNS} runs, against {RUNS} mixes", disk, "x", at_most=0.1),
        Row(f"{RUNS} more runs, as a whole command", more, "s", at_most=10),
        Row(f"{RUNS} more runs: speed against the first {RUNS}", first / more, "x"),
        Row("A run's feed, copying each batch", of_run / 1e6, "M tokens/s", at_least=100),
        Row("A run's feed, against a mix's", of_run / of_mix, "x"),
    ]


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*"))


def _tokens_a_second(feed: Feed) -> float:
    def serve() -> None:
        for batch in feed.batches(0):
            np.array(batch.tokens)

    return len(feed) * feed.mixes[-1].rows * feed.mixes[-1].seq_len / best_seconds(serve, 3)
