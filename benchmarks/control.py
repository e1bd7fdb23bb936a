"""How often the control comparison finds a difference between two random halves of one source.

It should be 5% at most. Beside it is the rate when every item is taken as independent.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.harness import Bench, Row
from decontam import Index, Item, Rules, Scan
from decontam._report.figures import count_overlap, interval
from decontam._report.findings import HITS, EvalFindings, Findings, SourceFindings
from decontam._report.hits import open_hits

SPLITS = 1000
CORPORA = {"wikipedia_en": "{text}", "math_llm_adapters": "{instruction}\n{output}"}


def measure(bench: Bench) -> list[Row]:
    def items(name: str, question: str) -> list[Item]:
        rows = _rows(bench.data / f"evals/{name}.jsonl.gz")
        return [Item(question.format_map(row), row.get("choices", ())) for row in rows]

    evals = {
        "gsm8k": items("gsm8k_test", "{question}"),
        "mmlu": items("mmlu_test", "{question}"),
        "svamp": items("svamp", "{Body} {Question}"),
    }
    index, rows = Index(evals), []
    sizes = {name: EvalFindings(len(each), (), ()) for name, each in evals.items()}
    for name, text in CORPORA.items():
        documents = _rows(bench.data / f"corpora/{name}.jsonl.zst")
        scan = index.scan([text.format_map(row) for row in documents])
        found = [_differs(_halves(scan, sizes, seed)) for seed in range(SPLITS)]
        ours, naive = 100 * np.mean(found, axis=0)
        rows.append(Row(f"`{name}`: halves found to differ", float(ours), "%", at_most=5))
        rows.append(Row(f"`{name}`: the same with items taken as independent", float(naive), "%"))
    return rows


def _rows(path: Path) -> list[dict[str, Any]]:
    with pa.input_stream(str(path)) as stream:
        return [json.loads(line) for line in stream.read().split(b"\n") if line]


def _halves(scan: Scan, evals: dict[str, EvalFindings], seed: int) -> Findings:
    order = np.random.default_rng(seed).permutation(len(scan.words))
    source, before, sources = np.empty(len(order), "U1"), np.empty(len(order), np.int64), {}
    for name, half in zip("ab", np.array_split(order, 2), strict=True):
        words, count = scan.words[half], len(half)
        source[half], before[half] = name, np.cumsum(words) - words
        counts = (count, count, count, 0, 0, 0, 0, 0, int(words.sum()))
        sources[name] = SourceFindings(*counts, True, False, None, ())
    hits = {name: scan.hits[name].to_numpy() for name in scan.hits.column_names}
    row = hits["document"]
    hits |= {"source": source[row], "part": 0 * row, "file": source[row], "row": row}
    hits["drawn"] = before[row] + hits["word"] + hits["length"]
    table = pa.table(hits).select(HITS.names).cast(HITS)
    return Findings(
        scope="scan",
        mix=None,
        build_id="",
        seed=seed,
        rules=Rules(),
        control="a",
        unicode_version="",
        tokenizer=None,
        evals=evals,
        sources=sources,
        hits=table,
    )


def _differs(findings: Findings) -> tuple[bool, bool]:
    """Whether any eval set gets a verdict other than "no difference": ours, then the naive one."""
    hits, ours, naive = open_hits(findings), False, False
    for name, overlap in count_overlap(findings, hits).sources["b"].any_rule.items():
        assert overlap.control is not None
        ours |= overlap.control.verdict != "no difference"
        counted = hits.having("eval", [name]) & (hits.drawn <= overlap.control.words)
        a, b = (set(hits.item[counted & (hits.source == side)].tolist()) for side in range(2))
        low, high = interval(
            len(b) - len(a), len(a ^ b), findings.evals[name].items, len(findings.evals)
        )
        naive |= not low <= 0 <= high
    return ours, naive
