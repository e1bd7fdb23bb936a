"""Measure cleanmix beside its peers. Use a quiet Linux machine with at least two cores.

Each part runs in a new process, on two cores, and its ratios compare only figures of that run.
The first run also builds the corpora and the peers' environments. Exits with 1 if a target is
missed.
"""

import argparse
import compileall
import importlib
import multiprocessing
import os
import platform
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

import msgspec

from benchmarks import page
from benchmarks.harness import Bench, Row

HERE = Path(__file__).resolve().parent
PARTS = {
    "scan": "The scan, on one core",
    "scan_command": "The whole scan command",
    "run": "The whole run",
    "shapes": "The whole run against the baseline, on other corpora",
    "afterwards": "After a build",
    "growth": "Ten times the data",
    "fairness": "A fair sample",
    "hub": "Reading from the Hub",
    "waiting": "Waiting",
    "duplicates": "Duplicates",
    "conversations": "Conversations",
    "prepare": "Preparing documents, on one core",
    "encoders": "Encoders",
    "lists": "Reading lists",
    "vocabulary": "Training a tokenizer",
    "packing": "Packing",
    "feed": "Serving batches",
    "changes": "A change in mid-training",
    "sweep": "Sweeps",
    "suggest": "Choosing shares",
    "similar_speed": "The similar rule",
}
# Their figures are on other pages of the docs.
ON_REQUEST = {
    "control": "The control comparison: false verdicts",
    "disguises": "The rules: disguised copies that are dropped",
    "false_hits": "The rules: hits in ordinary text",
    "report_memory": "The report: memory at its limit of hits",
    "similar": "The similar rule: accuracy",
}


def main() -> int:
    arguments = _arguments()
    work = arguments.work.resolve()
    bench = Bench(arguments.data.resolve(), work, arguments.megabytes, arguments.repeats)
    results = work / "results" / f"{bench.megabytes}mb"
    results.mkdir(parents=True, exist_ok=True)
    parts = arguments.parts or ([] if arguments.write else list(PARTS))
    lacking = [p for p in page.SHOWN if p not in parts and not (results / f"{p}.json").exists()]
    if arguments.write and lacking:
        raise SystemExit(f"--write rewrites the whole table, so also run: {' '.join(lacking)}")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    # pip does this for the peers. An editable install may never have been allowed to.
    for package in ("pipelines", "decontam", "shards"):
        compileall.compile_dir(HERE.parent / package, quiet=1)
    missed = False
    for part in parts:
        print(f"Measuring {part}...", end="", file=sys.stderr, flush=True)
        start = time.monotonic()
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            rows = process.submit(importlib.import_module(f"benchmarks.{part}").measure, bench)
        print(f" {time.monotonic() - start:.0f} s", file=sys.stderr)
        stored = msgspec.json.encode(rows.result(), enc_hook=float)  # for NumPy's numbers
        (results / f"{part}.json").write_bytes(stored)
        print(f"### {(PARTS | ON_REQUEST)[part]}\n\n{page.table(rows.result())}\n", flush=True)
        missed |= not all(row.met for row in rows.result())
    if arguments.write:
        latest = {
            part: msgspec.json.decode((results / f"{part}.json").read_bytes(), type=list[Row])
            for part in page.SHOWN
        }
        page.update(HERE.parent / "docs" / "performance.md", latest, _machine())
    return int(missed)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    listed = f"default: {', '.join(PARTS)}; on request: {', '.join(ON_REQUEST)}"
    parser.add_argument("parts", nargs="*", metavar="PART", help=listed)
    parser.add_argument("--data", type=Path, required=True, help="holds corpora/ and evals/")
    parser.add_argument("--work", type=Path, default=HERE / "work", help="needs about 15 GB")
    parser.add_argument("--megabytes", type=int, default=1000, help="of text in the large corpus")
    parser.add_argument("--repeats", type=int, default=5, help="the best time of so many counts")
    parser.add_argument(
        "--write", action="store_true", help="put the latest results in docs/performance.md"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - {*PARTS, *ON_REQUEST}:
        parser.error(f"no such part: {', '.join(sorted(unknown))} ({listed})")
    if not all((arguments.data / name).is_dir() for name in ("corpora", "evals")):
        parser.error(
            f"--data: {arguments.data} has no corpora/ and evals/; see docs/performance.md"
        )
    if min(arguments.megabytes, arguments.repeats) < 1:
        parser.error("--megabytes and --repeats must be 1 or more")
    return arguments


def _machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numba", "pyarrow", "tokenizers"))
    return (
        f"Measured on {len(os.sched_getaffinity(0))} cores of "
        f"{model[1] if model else platform.machine()}, with Python {platform.python_version()}, "
        f"{libraries}. MB are of UTF-8 text."
    )


if __name__ == "__main__":
    sys.exit(main())
