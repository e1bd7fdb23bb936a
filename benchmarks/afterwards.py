"""After a first build: `verify`, and a change of the decay mix's shares on the warm cache."""

import json
import shutil
from pathlib import Path

from benchmarks import commands
from benchmarks.commands import WORKERS, clear, installed, scratch, timed
from benchmarks.corpus import corpus
from benchmarks.harness import Bench, Row

_STABLE, _DECAY = 0.9, 0.03  # of the corpus


def measure(bench: Bench) -> list[Row]:
    sizes = bench.megabytes / 10, bench.megabytes
    return [*(_verify(bench, megabytes) for megabytes in sizes), *_new_shares(bench)]


def _verify(bench: Bench, megabytes: float) -> Row:
    folder, text = scratch(bench), corpus(bench, "english", megabytes)
    run = commands.run_command(bench, text)
    verify = [installed("datatrove"), "verify", "mix", "--workers", WORKERS]
    times = []
    for _ in range(bench.repeats):
        clear(folder)
        times.append({"run": timed(run, folder)[0], "verify": timed(verify, folder)[0]})
    seconds = commands.best(times)
    what = f"`verify` against the run that built the mix, {megabytes:,g} MB"
    return Row(what, seconds["run"] / seconds["verify"], "x", at_least=1)


def _new_shares(bench: Bench) -> list[Row]:
    """The entries that are read are counted by damaging them all: each is then made again.

    A mix draws on whole windows, so the corpus is large enough for each source to have several.
    """
    megabytes = 4 * bench.megabytes
    folder, text = scratch(bench), corpus(bench, "english", megabytes)
    steps, half = commands.steps_in(bench, text), len(text.files) // 2
    files = {"a": text.files[:half], "b": text.files[half:]}
    sources = {name: {"files": list(map(str, own))} for name, own in files.items()}
    stable = {"steps": round(_STABLE * steps), "shares": {"a": 1, "b": 1}}

    def run(share: int) -> tuple[float, int]:
        decay = {"after": "mix", "steps": round(_DECAY * steps), "shares": {"a": share, "b": 10}}
        recipe = commands.write_recipe(bench, "shares", sources, stable, decay=decay)
        options = ["--recipe", recipe, "--workers", WORKERS, "--json"]
        seconds, printed = timed([installed("datatrove"), "run", "decay", *options], folder)
        return seconds, json.loads(printed)["tokenized"]

    clear(folder)
    first = run(10)[0]
    again = min(run(11 + number)[0] for number in range(bench.repeats))
    entries = list(folder.glob("out/cache/tokens/*/*"))
    for path in entries:
        _flip_first_byte(path)
    shutil.rmtree(folder / "out/decay")
    read = run(10)[1] / len(entries)
    clear(folder)
    what = f"New shares for a decay mix of 3% of {megabytes:,} MB: speed against the first run"
    return [
        Row(what, first / again, "x"),
        Row("The cached units whose ids that reads", 100 * read, "%", at_least=1, at_most=50),
    ]


def _flip_first_byte(path: Path) -> None:
    with path.open("r+b") as file:
        first = file.read(1)[0]
        file.seek(0)
        file.write(bytes([first ^ 1]))
