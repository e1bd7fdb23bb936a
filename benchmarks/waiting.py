"""What a user waits for when there is little to do."""

import tempfile
from pathlib import Path

from benchmarks.commands import clear, installed, race, run_command, scratch, timed, write_recipe
from benchmarks.corpus import corpus
from benchmarks.harness import Bench, Row

_SOURCES = 40


def measure(bench: Bench) -> list[Row]:
    folder, text = scratch(bench), corpus(bench, "english", bench.megabytes)
    helps = {name: [installed(name), "--help"] for name in ("datatrove", "decontam")}
    seconds = race(helps, folder, 5)
    rows = [Row("`--help`, of the slower command", max(seconds.values()), "s", at_most=0.5)]
    run = run_command(bench, text)
    timed(run, folder)
    again = min(timed(run, folder)[0] for _ in range(bench.repeats))
    clear(folder)
    rows.append(Row(f"A rerun with nothing to do, {bench.megabytes:,} MB", again, "s", at_most=2))
    return [*rows, _plan(bench, text.files), *_compiling()]


def _plan(bench: Bench, files: list[Path]) -> Row:
    names = [f"source_{number}" for number in range(_SOURCES)]
    sources = {
        # Each renders its text differently, so that none can use what was learnt of another.
        name: {"files": str(files[n % len(files)]), "text": f"{n} {{text}}", "max_epochs": 10**6}
        for n, name in enumerate(names)
    }
    mix = {"tokens": "1T", "shares": {name: n + 7 for n, name in enumerate(names)}}
    plan = [
        installed("datatrove"),
        "plan",
        "mix",
        "--recipe",
        write_recipe(bench, "plan", sources, mix),
    ]
    seconds = race({"plan": plan}, scratch(bench), 1)["plan"]
    return Row(f"`datatrove plan`, 1T tokens over {_SOURCES} sources", seconds, "s", at_most=10)


def _compiling() -> list[Row]:
    """The starter, twice from no output, in an installation that has never compiled the scan."""
    with tempfile.TemporaryDirectory() as name:
        folder, kernels = Path(name), Path(name) / "kernels"
        timed([installed("datatrove"), "init"], folder)
        run = [installed("datatrove"), "run", "decay_mix", "--workers", 2]
        first = timed(run, folder, NUMBA_CACHE_DIR=str(kernels))[0]
        compiled = _stamps(kernels)
        clear(folder)
        second = timed(run, folder, NUMBA_CACHE_DIR=str(kernels))[0]
        if not compiled:
            raise RuntimeError("The first run stored no compiled function.")
        again = len(_stamps(kernels) - compiled)
    return [
        Row("The starter, first run after installing", first, "s", at_most=60),
        Row("The starter, built again from nothing", second, "s"),
        Row("Functions compiled by that second run", again, "", at_most=0),
    ]


def _stamps(folder: Path) -> set[tuple[Path, int]]:
    return {(path, path.stat().st_mtime_ns) for path in folder.rglob("*.nbc")}
