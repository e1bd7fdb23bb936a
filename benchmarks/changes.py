"""What a change in the middle of a training costs, after a frozen mix of ten million documents."""

import shutil
import tracemalloc
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import tomli_w

import pipelines
from benchmarks.commands import EOS, WORKERS, installed, timed
from benchmarks.harness import Bench, Row, best_seconds
from pipelines._mix.earlier import Builds
from pipelines._mix.past.history import History
from pipelines._recipe.chain import chain_of
from pipelines._workspace import open_workspace

_STARTER = Path(pipelines.__file__).parent / "_templates/starter/starter-data"
_FILES = 20
_LATER_STEPS = 16


def measure(bench: Bench) -> list[Row]:
    documents = 10_000 * bench.megabytes
    folder = bench.work / f"changes-{documents}"
    recipe = _frozen(folder, documents)
    quiz = {"files": str(_STARTER / "quiz.jsonl"), "question": "{question} {answer}"}
    web = recipe["sources"]["web"] | {"files": ["web/*.parquet", "more.parquet"]}
    recipes = {
        "nothing": recipe,
        "a new eval set": recipe | {"evals": recipe["evals"] | {"new": quiz}},
        "a new file": recipe | {"sources": {"web": web}},
    }
    seconds = {name: _run_rest(folder, tables) for name, tables in recipes.items()}
    plain = seconds.pop("nothing")

    workspace = open_workspace(folder / "sources.toml", folder / "out", None)
    chain = Builds(workspace, folder / "out", False).after_frozen(
        chain_of(workspace.recipe, "rest")
    )
    history = History.before(folder / "out", chain[0])
    assert history
    one_pass = best_seconds(lambda: history.past(workspace, chain), min(bench.repeats, 2))
    tracemalloc.start()
    past = history.past(workspace, chain)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert past[0].served
    return [
        *(
            Row(f"The next mix after {name}, against no change", own / plain, "x")
            for name, own in seconds.items()
        ),
        Row("The next mix with no change", plain, "s"),
        Row(f"One pass over the trace of {documents:,} documents", one_pass, "s"),
        Row("Memory that it keeps, for each row", 8 * held / documents, "bits", at_most=2),
        Row("Its peak in NumPy arrays", peak / 1e6, "MB"),
    ]


def _frozen(folder: Path, documents: int) -> dict[str, Any]:
    """The recipe of a frozen mix that serves about so many short documents. It is built once."""
    rows = documents * 21 // 20 // _FILES
    recipe: dict[str, Any] = {
        "tokenizer": {"path": str(_STARTER / "tokenizer.json"), "eos": EOS},
        "batch": {"rows": 64, "seq_len": 1024},
        "sources": {"web": {"files": "web/*.parquet"}},
        "evals": {"quiz": {"files": str(_STARTER / "quiz.jsonl"), "question": "{question}"}},
        "mixes": {"stable": {"steps": 1, "shares": {"web": 1}}},
    }
    recipe["evals"]["quiz"]["allow_unchecked"] = True
    (folder / "web").mkdir(parents=True, exist_ok=True)
    for number, name in enumerate([*(f"web/{n:02}" for n in range(_FILES)), "more"]):
        if not (path := folder / f"{name}.parquet").exists():
            numbers = pa.array(np.arange(rows) + number * rows + 10**8).cast(pa.string())
            texts = pc.binary_join_element_wise("the river", numbers, " ")
            pq.write_table(pa.table({"text": texts}), path, row_group_size=100_000)
    (folder / "sources.toml").write_text(tomli_w.dumps(recipe))
    plan = pipelines.plan("stable", recipe=folder / "sources.toml", out=folder / "out")
    tokens = round((plan.sources[0].supply or 0) / (rows * _FILES)) * documents
    recipe["mixes"] = {
        "stable": {"tokens": tokens, "shares": {"web": 1}, "frozen": True},
        "rest": {"after": "stable", "steps": _LATER_STEPS},
    }
    _run(folder, recipe, "stable")
    return recipe


def _run_rest(folder: Path, recipe: dict[str, Any]) -> float:
    """With the cache as the frozen mix left it."""
    cached = set((folder / "out/cache").rglob("*"))
    seconds = _run(folder, recipe, "rest")
    shutil.rmtree(folder / "out/rest")
    for path in set((folder / "out/cache").rglob("*")) - cached:
        if path.is_file():
            path.unlink()
    return seconds


def _run(folder: Path, recipe: dict[str, Any], mix: str) -> float:
    (folder / "sources.toml").write_text(tomli_w.dumps(recipe))
    return timed([installed("datatrove"), "run", mix, "--workers", WORKERS], folder)[0]
