"""The memory of `decontam report` at its limit of hits, which shrinks with --megabytes.

The hits are made up. Those of a shared preamble compress well. Scattered ones are the worst case:
each has a document and a phrase of its own, and every column is wide.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.commands import installed, scratch
from benchmarks.growth import private_peaks
from benchmarks.harness import Bench, Row
from decontam import Rules
from decontam._arrays import from_names
from decontam._report.findings import (
    HITS,
    EvalFindings,
    Findings,
    SourceFindings,
    parquet_bytes,
)
from pipelines._commands.report import REPORTED_HITS
from pipelines._findings.stored import findings_files

_ITEMS, _PREAMBLE_ITEMS, _FILES, _DOCUMENTS = 100_000, 2000, 500, 10**8
_FULL_MEGABYTES = 1000


def measure(bench: Bench) -> list[Row]:
    count = REPORTED_HITS * min(bench.megabytes, _FULL_MEGABYTES) // _FULL_MEGABYTES
    rows, out = [], bench.work / "hits"
    for name, scattered in (("hits of one preamble", False), ("scattered hits", True)):
        _save(_hits(count, scattered), out / "mix")
        command = [installed("decontam"), "report", "--out", out]
        peak, _ = private_peaks(command, scratch(bench))
        rows.append(Row(f"Peak private memory, {count:,} {name}", peak, "MB", at_most=1500))
    return rows


def _hits(count: int, scattered: bool) -> pa.Table:
    rng, number, zeros = np.random.default_rng(0), np.arange(count), np.zeros(count, np.int64)

    def drawn(below: int) -> np.ndarray:
        return rng.integers(0, below, count) if scattered else zeros

    row, start = number if scattered else number // _PREAMBLE_ITEMS, drawn(90_000)
    files = [f"data/{each:05}.parquet" for each in range(_FILES)]
    columns = {
        "source": from_names(["web"], zeros),
        "part": zeros,
        "piece": zeros,
        "file": from_names(files, row * _FILES // (row[-1] + 1)),
        "row": row,
        "eval": from_names(["quiz"], zeros),
        "item": drawn(_ITEMS) if scattered else number % _PREAMBLE_ITEMS,
        "rule": from_names(["13-gram"], zeros),
        "start": start,
        "end": start + 80 + drawn(800),
        "coverage": (1 + drawn(200)) / (200 + drawn(200)),
        "dropped": zeros == 0,
        "length": 15 + drawn(100),
        "phrase": drawn(2**63),
        "drawn": 200 + row + drawn(10**10),
    }
    return pa.table(columns)


def _save(hits: pa.Table, folder: Path) -> None:
    counts = (_DOCUMENTS, _DOCUMENTS, _DOCUMENTS, 0, 0, 0, 0, 0, 10**10)
    sources = dict.fromkeys(("web", "wiki"), SourceFindings(*counts, True, False, None, ()))
    evals = {"quiz": EvalFindings(_ITEMS, (), (), fields={"question": "{question}"})}
    stored = parquet_bytes([hits.select(HITS.names)], HITS)
    findings = Findings(
        scope="scan",
        mix=None,
        build_id="",
        seed=0,
        rules=Rules(),
        control="wiki",
        unicode_version="",
        tokenizer=None,
        evals=evals,
        sources=sources,
        hits=stored,
    )
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in findings_files(findings).items():
        (folder / name).write_bytes(content)
