"""The `similar` rule's speed beside the plain way: whole texts, one by one, at full precision."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.harness import Bench, Row, best_seconds
from benchmarks.similar import GSM8K, REPHRASED, WIKIPEDIA, model_paths, read_column, write_recipe
from decontam._similar import Lexicon, Model, Probes, _open_tokenizer, compare
from pipelines._stages.similar import SIMILAR

_CORES = 2
_PROBLEMS = 150
_ARTICLES = 40
_PARAGRAPHS = 60

Embed = Callable[[Sequence[str]], NDArray[np.float32]]


def measure(bench: Bench) -> list[Row]:
    folder, evals = bench.work / "similar" / "speed", {"gsm8k": bench.data / GSM8K}
    sources = {"reworded": {"files": str((bench.data / REPHRASED).resolve())}}
    full = model_paths(write_recipe(folder, sources, evals, file="onnx/model.onnx"))
    recipe = write_recipe(folder, sources, evals)
    model = Model(*model_paths(recipe))
    problems = read_column(bench.data / REPHRASED, "text")
    questions = read_column(bench.data / GSM8K, "question")
    probes = Probes(Lexicon(questions), model.embed(questions))
    alone, shared = _plain(*full, threads=1), _plain(*full, threads=_CORES)

    def ours(texts: Sequence[str], cores: int = 1) -> float:
        def work() -> None:
            shares = [texts[first::cores] for first in range(cores)]
            list(pool.map(lambda share: compare(share, [probes], model, 600), shares))

        # Threads stand in for workers that have started. ONNX Runtime releases the GIL.
        with ThreadPoolExecutor(cores) as pool:
            return best_seconds(work, max(2, bench.repeats))

    def command() -> None:
        shutil.rmtree(folder / "out" / "cache" / SIMILAR, ignore_errors=True)
        script = f"import pipelines; pipelines.scan(workers={_CORES})"
        subprocess.run([sys.executable, "-c", script], cwd=folder, check=True)

    some = problems[:_PROBLEMS]
    plain, rule = len(some) / best_seconds(lambda: alone(some), 2), len(some) / ours(some)
    plain_both = len(some) / best_seconds(lambda: shared(some), max(2, bench.repeats))
    rule_both = len(some) / ours(some, _CORES)
    whole = (len(problems) + len(questions)) / best_seconds(command, 2)

    articles = read_column(bench.data / WIKIPEDIA, "text")[:_ARTICLES]
    paragraphs = [line for text in articles for line in text.split("\n") if line][:_PARAGRAPHS]
    every = _words(paragraphs) / best_seconds(lambda: model.embed(paragraphs), 2)
    staged = _words(articles) / ours(articles)
    return [
        Row("Plain embedding, one core", plain, "problems/s"),
        Row("The similar rule, one core", rule, "problems/s"),
        Row("The similar rule against plain embedding, one core", rule / plain, "x", at_least=2),
        Row("Plain embedding, two cores", plain_both, "problems/s"),
        Row("The similar rule, two cores", rule_both, "problems/s"),
        Row("The same against plain embedding, two cores", rule_both / plain_both, "x", at_least=2),
        Row("All of decontam scan, with start-up and the items", whole, "problems/s"),
        Row("The similar rule on Wikipedia against GSM8K, one core", staged, "words/s"),
        Row("The first stage against embedding every paragraph", staged / every, "x"),
    ]


def _plain(graph: Path, tokenizer_file: Path, threads: int) -> Embed:
    """Without the padding that the model's tokenizer asks for, which would slow it further."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(str(graph), options, ["CPUExecutionProvider"])
    tokenizer = _open_tokenizer(tokenizer_file)

    def embed(texts: Sequence[str]) -> NDArray[np.float32]:
        vectors = []
        for text in texts:
            ids = np.array([tokenizer.encode(text).ids], np.int64)
            feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            mean = session.run(None, feed)[0][0].mean(axis=0)
            vectors.append(mean / np.linalg.norm(mean))
        return np.stack(vectors)

    return embed


def _words(texts: Sequence[str]) -> int:
    return sum(len(text.split()) for text in texts)
