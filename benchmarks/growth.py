"""How time and memory grow with ten times the data."""

import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.commands import Command, clear, race, run_command, scratch
from benchmarks.corpus import corpus
from benchmarks.harness import Bench, Row

_SAMPLE_SECONDS = 0.01


def measure(bench: Bench) -> list[Row]:
    sizes = {f"{size:,g} MB": size for size in (bench.megabytes / 10, bench.megabytes)}
    racers = {name: run_command(bench, corpus(bench, "english", mb)) for name, mb in sizes.items()}
    small, large = sizes
    seconds = race(racers, scratch(bench), min(bench.repeats, 2))
    peaks = {name: private_peaks(command, scratch(bench)) for name, command in racers.items()}
    (total_small, one_small), (total_large, one_large) = peaks.values()
    against = f"{large} against {small}"
    return [
        Row(f"Time, {against}", seconds[large] / seconds[small], "x", at_most=11),
        Row(f"Peak private memory of all processes, {large}", total_large, "MB"),
        Row(f"The same, {against}", total_large / total_small, "x", at_most=1.25),
        Row(f"Peak private memory of the largest process, {large}", one_large, "MB", at_most=1500),
        Row(f"The same, {against}", one_large / one_small, "x", at_most=1.25),
    ]


def private_peaks(command: Command, folder: Path) -> tuple[float, float]:
    """In MB, of all processes together and of one. Mapped files are the system's to reclaim."""
    clear(folder)
    total = one = 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen([str(each) for each in command], cwd=folder, **quiet) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                uses = [each.memory_info() for each in (process, *process.children(recursive=True))]
                private = [use.rss - use.shared for use in uses]
                total, one = max(total, sum(private)), max(one, *private)
            time.sleep(_SAMPLE_SECONDS)
    clear(folder)
    if process.returncode:
        raise RuntimeError(f"{command} failed")
    return total / 1e6, one / 1e6
