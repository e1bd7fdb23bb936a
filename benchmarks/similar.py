"""How many reworded items the `similar` rule finds, and how much clean text it flags.

Runs `decontam scan` itself, for some minutes the first time; its cache stays in the work folder.
The threshold is chosen on the even rows of the data, and the figures are those of the odd rows.
"""

import json
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tomli_w
from numpy.typing import NDArray

import pipelines
from benchmarks.harness import Bench, Row
from decontam._similar import Model, cosines
from pipelines._findings.similar import similar_audit
from pipelines._recipe.model import Similar
from pipelines._workspace import open_workspace

REPHRASED = "corpora/math_gsm8k_rephrased.jsonl.zst"
GSM8K = "evals/gsm8k_test.jsonl.gz"
WIKIPEDIA = "corpora/wikipedia_en.jsonl.zst"

_CHOOSING, _REPORTED = slice(0, None, 2), slice(1, None, 2)
_THRESHOLDS = [hundredths / 100 for hundredths in range(70, 100)]
_OTHER_EVALS = {
    "arc_easy": "evals/arc_easy_test.jsonl.gz",
    "arc_challenge": "evals/arc_challenge_test.jsonl.gz",
    "piqa": "evals/piqa_validation.jsonl.gz",
}


def measure(bench: Bench) -> list[Row]:
    return [*_reworded(bench), *_false_hits(bench)]


def read_column(path: Path, name: str) -> list[str]:
    with pa.input_stream(str(path)) as stream:
        return [json.loads(line)[name] for line in stream.read().split(b"\n") if line]


def write_recipe(
    folder: Path, sources: Mapping[str, Any], evals: Mapping[str, Path], **similar: object
) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    tables = {
        "sources": dict(sources),
        "evals": {name: {"files": str(path.resolve())} for name, path in evals.items()},
        "decontam": {"audit": ["similar"], "similar": similar},
    }
    (folder / "sources.toml").write_text(tomli_w.dumps(tables), encoding="utf-8")
    return folder / "sources.toml"


def model_paths(recipe: Path) -> tuple[Path, Path]:
    """The graph and the tokenizer that the recipe names, downloaded."""
    workspace = open_workspace(recipe, recipe.parent / "out", None)
    graph, tokenizer, *_ = map(workspace.files.fetch, similar_audit(workspace).model_files())
    return graph, tokenizer


def _reworded(bench: Bench) -> list[Row]:
    folder, problems = (
        bench.work / "similar" / "reworded",
        read_column(bench.data / REPHRASED, "text"),
    )
    train = str((bench.data / "evals/gsm8k_train.jsonl.gz").resolve())
    sources = {
        **_planted(bench, problems, folder),
        "train": {"files": train, "text": "{question}"},
        "solved": {"files": train, "text": "Question: {question}\nAnswer: {answer}"},
    }
    recipe = write_recipe(folder, sources, {"gsm8k": bench.data / GSM8K}, threshold=_THRESHOLDS[0])
    report, hits = _scan(recipe)
    best = {name: np.zeros(report["sources"][name]["documents"]) for name in sources}
    for hit in hits:
        # A reworded problem is found only as the item that it rewords.
        if hit["source"] in ("train", "solved") or hit["item"] == hit["row"]:
            best[hit["source"]][hit["row"]] = max(best[hit["source"]][hit["row"]], hit["score"])
    model = Model(*model_paths(recipe))
    items = model.embed(read_column(bench.data / GSM8K, "question"))
    whole = cosines(model.embed(problems), items).diagonal() / 1000
    chosen = next(t for t in _THRESHOLDS if (best["train"][_CHOOSING] >= t).mean() <= 0.01)

    def share(scores: NDArray[np.float64]) -> float:
        return 100 * float((scores[_REPORTED] >= chosen).mean())

    default = float(Similar().threshold)
    return [
        Row("Threshold chosen on the other half", chosen, "cosine", default, default),
        Row("Reworded GSM8K problems found", share(best["alone"]), "%", at_least=93),
        Row("Found between two Wikipedia paragraphs", share(best["between"]), "%", at_least=90),
        Row("Found in the middle of a paragraph", share(best["inside"]), "%"),
        Row("Found with no first stage, each problem embedded whole", share(whole), "%"),
        Row("GSM8K training questions flagged", share(best["train"]), "%", at_most=1),
        Row("Flagged with their solutions", share(best["solved"]), "%", at_most=1),
    ]


def _planted(bench: Bench, problems: Sequence[str], folder: Path) -> dict[str, dict[str, str]]:
    articles, chance = read_column(bench.data / WIKIPEDIA, "text"), random.Random(0)
    paragraphs = [p for text in articles for p in text.split("\n") if 40 <= len(p.split()) <= 200]
    pages = [(chance.choice(paragraphs), text, chance.choice(paragraphs)) for text in problems]
    made = {
        "alone": problems,
        "between": ["\n".join(page) for page in pages],
        "inside": [" ".join(" ".join(page).split()) for page in pages],
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, texts in made.items():
        lines = (json.dumps({"text": text}) + "\n" for text in texts)
        (folder / f"{name}.jsonl").write_text("".join(lines), encoding="utf-8")
    return {name: {"files": f"{name}.jsonl"} for name in made}


def _false_hits(bench: Bench) -> list[Row]:
    """Every hit counts as false, though an encyclopedia does state the facts that items ask for."""
    sources = {"wikipedia": {"files": str((bench.data / WIKIPEDIA).resolve())}}
    evals = {name: bench.data / path for name, path in _OTHER_EVALS.items()}
    report, hits = _scan(
        write_recipe(bench.work / "similar" / "clean", sources, evals, words=10**9)
    )
    sample = report["similar"]["sources"]["wikipedia"]
    rows = [Row("Wikipedia examined", sample["words"] / 1e6, "M words")]
    for name, found in sample["evals"].items():
        rate = sum(hit["eval"] == name for hit in hits) / (sample["words"] / 1e6)
        rows += [
            Row(f"Wikipedia hits on {name}", rate, "per M words"),
            Row(
                f"Articles with one on {name}", 100 * found["documents"] / sample["documents"], "%"
            ),
            Row(f"Items of {name} with one", 100 * found["item_share"], "%"),
        ]
    return rows


def _scan(recipe: Path) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    folder = pipelines.scan(recipe=recipe, out=recipe.parent / "out").folder
    hits = pq.read_table(folder / "hits.parquet", filters=[("rule", "=", "similar")])
    return json.loads((folder / "report.json").read_bytes()), hits.to_pylist()
