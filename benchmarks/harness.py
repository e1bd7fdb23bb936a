"""What the parts of the benchmark share. A part is a module with `measure(bench) -> list[Row]`."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Bench:
    data: Path  # holds corpora/ and evals/
    work: Path  # for what is built once and kept: corpora and the peers' environments
    megabytes: int = 1000  # of text in the large corpus
    repeats: int = 5


@dataclass(frozen=True)
class Row:
    """One line of the table. A ratio has the unit "x", and only compares figures of one run."""

    what: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool:
        low = self.at_least is None or self.value >= self.at_least
        return low and (self.at_most is None or self.value <= self.at_most)


def best_seconds(work: Callable[[], object], repeats: int) -> float:
    """The shortest wall time: other programs can only ever add to it."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def best_rates(rivals: Mapping[str, Callable[[], float]], repeats: int) -> dict[str, float]:
    """The highest rate that each gives. They take turns, so that a slow minute falls on all."""
    rounds = [{name: rate() for name, rate in rivals.items()} for _ in range(repeats)]
    return {name: max(each[name] for each in rounds) for name in rivals}


def peer_python(bench: Bench, name: str, packages: Sequence[str], version: str = "") -> Path:
    """The Python of a peer's own environment, made on first use. `version` is like "3.12"."""
    folder = bench.work / "peers" / name
    python, stamp = folder / "bin" / "python", folder / "packages.txt"
    wanted = "\n".join([version, *packages])
    if stamp.exists() and stamp.read_text() == wanted:
        return python
    base = shutil.which(f"python{version}") if version else sys.executable
    if base is None:
        raise SystemExit(f"The peer {name} needs python{version} on the PATH.")
    environment = {**os.environ, "PYENV_VERSION": version} if version else None
    subprocess.run([base, "-m", "venv", "--clear", folder], check=True, env=environment)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    stamp.write_text(wanted)
    return python
