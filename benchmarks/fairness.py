"""How evenly a mix samples a source, at the real size of units and windows.

Each document starts with its number, and the files are sorted by it. The shares are counted from
the traces beside the shards.
"""

import json
import shutil
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import tomli_w

import pipelines
from benchmarks.commands import Command, installed, race, scratch
from benchmarks.corpus import corpus
from benchmarks.harness import Bench, Row
from pipelines._stages.tokens.encoder import open_json

_CHARACTERS = 1400  # about 300 tokens
_GPT2 = {"repo": "openai-community/gpt2", "eos": "<|endoftext|>"}
_SMOLLM2 = {"repo": "HuggingFaceTB/SmolLM2-135M-Instruct", "eos": "<|endoftext|>"}
_SMALL_FILES, _SMALL_CHARACTERS = 20_000, 550


def measure(bench: Bench) -> list[Row]:
    folder = bench.work / "corpora" / "sorted"
    if not (folder / "done").exists():
        _write_files(bench, folder)
    rows = [*_one_file(folder), *_four_files(folder), *_small_part(folder), *_validation(folder)]
    return [*rows, *_small_files(bench, folder)]


def _one_file(folder: Path) -> Iterator[Row]:
    with (folder / "one.jsonl").open("rb") as file:
        count = sum(1 for _ in file)
    for mix, trace in _build(folder, {"files": "one.jsonl"}, stable="180M", decay="10M").items():
        shares = _shares(trace, np.array(trace["row"]) * 20 // count, 20)
        what = f"twentieth of a sorted 1 GB file, in the {mix} mix"
        yield Row(f"The smallest {what}", shares.min(), "%", at_least=2)
        yield Row(f"The largest {what}", shares.max(), "%", at_most=10)


def _four_files(folder: Path) -> Iterator[Row]:
    trace = _build(folder, {"files": "four-*.jsonl"}, stable="40M")["stable"]
    shares = _shares(trace, np.unique(trace["file"].to_pylist(), return_inverse=True)[1], 4)
    yield Row("The smallest of four 200 MB files, in 40M tokens", shares.min(), "%", at_least=20)
    yield Row("The largest of them", shares.max(), "%", at_most=30)


def _small_part(folder: Path) -> Iterator[Row]:
    # With the four files as well, the source has several windows.
    parts = [{"files": ["one.jsonl", "four-*.jsonl"]}, {"files": "part.jsonl"}]
    for mix, trace in _build(folder, {"parts": parts}, stable="180M", decay="10M").items():
        share = _shares(trace, np.array(trace["part"]), 2)[1]
        yield Row(f"A part of 1.2%, in the {mix} mix", share, "%", at_least=0.9, at_most=1.5)


def _validation(folder: Path) -> Iterator[Row]:
    chosen = []
    for tokenizer in (_GPT2, _SMOLLM2):
        source = {"files": "four-*.jsonl", "validation_documents": 20}
        _build(folder, source, tokenizer, scale=0.5, stable="1M")
        mix = folder / "out" / "stable"
        ids = np.fromfile(mix / "validation" / "00000.bin", "<u2")
        text = open_json(mix / "tokenizer.json", tokenizer["eos"], None).decode(ids)
        chosen.append(set(text.split(tokenizer["eos"])[:-1]))
    common = len(chosen[0] & chosen[1])
    yield Row(
        "Of 20 validation documents, those that two tokenizers share", common, "", at_least=20
    )


def _small_files(bench: Bench, folder: Path) -> Iterator[Row]:
    commands: dict[str, Command] = {}
    for name, files, tokens in (("small", "small/*.txt", "2M"), ("large", "one.jsonl", "190M")):
        recipe = _recipe(folder, name, {"files": files}, _GPT2, {"stable": tokens})
        commands[name] = [installed("datatrove"), "run", "stable", "--recipe", recipe]
    seconds = race(commands, scratch(bench), bench.repeats)
    _build(folder, {"files": "small/*.txt"}, stable="2M")
    cached = (path for path in (folder / "out" / "cache").rglob("*") if path.is_file())
    size = sum(path.stat().st_blocks * 512 for path in cached if "hub" not in path.parts)
    ratio = seconds["small"] / seconds["large"]
    yield Row("Time for 20,000 text files of 11 MB, against one of 1 GB", ratio, "x", at_most=0.5)
    yield Row("Their cache", size / 1e6, "MB", at_most=30)
    shutil.rmtree(folder / "out")


def _shares(trace: pa.Table, groups: np.ndarray, count: int) -> np.ndarray:
    tokens = np.bincount(groups, pc.subtract(trace["stop"], trace["start"]), count)
    return 100 * tokens / tokens.sum()


def _build(
    folder: Path, source: dict, tokenizer: dict = _GPT2, scale: float | None = None, **tokens: str
) -> dict[str, pa.Table]:
    """Each mix's trace."""
    out = folder / "out"
    shutil.rmtree(out, ignore_errors=True)
    recipe = _recipe(folder, "sources", source, tokenizer, tokens)
    pipelines.run([*tokens][-1], recipe=recipe, out=out, scale=scale)
    return {mix: pq.read_table(sorted(out.glob(f"{mix}/*.documents.parquet"))) for mix in tokens}


def _recipe(folder: Path, name: str, source: dict, tokenizer: dict, tokens: dict[str, str]) -> Path:
    mixes = {mix: {"tokens": count, "shares": {"web": 1}} for mix, count in tokens.items()}
    if "decay" in mixes:
        mixes["decay"]["after"] = "stable"
    tables = {
        "tokenizer": tokenizer,
        "batch": {"rows": 64, "seq_len": 1024},
        "evals": {"quiz": {"files": "quiz.jsonl", "question": "{question}"}},
        "sources": {"web": source},
        "mixes": mixes,
    }
    (path := folder / f"{name}.toml").write_text(tomli_w.dumps(tables))
    return path


def _write_files(bench: Bench, folder: Path) -> None:
    (folder / "small").mkdir(parents=True, exist_ok=True)
    question = "Which of the seven lighthouse keepers rowed out first when the ferry was lost?"
    (folder / "quiz.jsonl").write_text(json.dumps({"question": question}))
    files = corpus(bench, "english", 1000).files
    texts = (
        text for file in chain(files, files) for text in pq.read_table(file)["text"].to_pylist()
    )
    documents = (f"{number} {text}" for number, text in enumerate(_pieces(texts)))
    sizes = {"one": 1000, **{f"four-{n}": 200 for n in range(4)}, "part": 1800 * 1.2 / 98.8}
    for name, megabytes in sizes.items():
        with (folder / f"{name}.jsonl").open("w") as file:
            written = 0
            while written < megabytes * 1e6:
                written += file.write(json.dumps({"text": next(documents)}) + "\n")
    for number in range(_SMALL_FILES):
        (folder / "small" / f"{number}.txt").write_text(next(documents)[:_SMALL_CHARACTERS])
    (folder / "done").touch()


def _pieces(texts: Iterable[str]) -> Iterator[str]:
    for text in texts:
        yield from (text[at : at + _CHARACTERS] for at in range(0, len(text), _CHARACTERS))
