"""Run cleanmix and its peers as a user would: whole commands, start-up included, from no cache."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tomli_w

from benchmarks.corpus import Corpus
from benchmarks.harness import Bench
from decontam import Item
from pipelines._filter import read_eval_sets

PEERS = Path(__file__).parent / "peers"
WORKERS = 2
EOS = "<|endoftext|>"
_GPT2 = "openai-community/gpt2", "607a30d783dfa663caf39e06633721c8d4cfcd7e"
_ROWS, _SEQ_LEN = 256, 1024
_EVALS = {
    "arc_challenge": "arc_challenge_test",
    "arc_easy": "arc_easy_test",
    "gsm8k": "gsm8k_test",
    "mmlu": "mmlu_test",
    "piqa": "piqa_validation",
}

Command = Sequence[object]


def installed(name: str) -> Path:
    return Path(sys.executable).parent / name


def timed(command: Command, cwd: Path | None = None, **environment: str) -> tuple[float, str]:
    """Wall seconds, and standard output."""
    words = [str(each) for each in command]
    start = time.perf_counter()
    done = subprocess.run(
        words, cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} failed:\n{done.stderr}")
    return time.perf_counter() - start, done.stdout


def rounds(commands: Mapping[str, Command], folder: Path, repeats: int) -> list[dict[str, float]]:
    """Each one's time in each round. They take turns, so that a slow minute falls on them all."""
    times: list[dict[str, float]] = [{} for _ in range(repeats)]
    for own in times:
        for name, command in commands.items():
            clear(folder)
            own[name] = timed(command, folder)[0]
    clear(folder)
    return times


def race(commands: Mapping[str, Command], folder: Path, repeats: int) -> dict[str, float]:
    """The best time of each."""
    return best(rounds(commands, folder, repeats))


def best(times: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: min(each[name] for each in times) for name in times[0]}


def clear(folder: Path) -> None:
    """Delete the output and the cache, and let the disk catch up before the clock starts."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    os.sync()


def scratch(bench: Bench) -> Path:
    folder = bench.work / "commands"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def tokenizer(bench: Bench) -> Path:
    path = bench.work / "gpt2" / "tokenizer.json"
    if not path.exists():
        from huggingface_hub import hf_hub_download

        hf_hub_download(_GPT2[0], path.name, revision=_GPT2[1], local_dir=path.parent)
    return path


def encode_command(bench: Bench, corpus: Corpus, processes: int = WORKERS) -> Command:
    return [sys.executable, PEERS / "decode_encode.py", tokenizer(bench), processes, *corpus.files]


def write_recipe(
    bench: Bench, name: str, sources: dict[str, Any], mix: dict[str, Any], **later: dict[str, Any]
) -> Path:
    recipe = {
        "tokenizer": {"path": str(tokenizer(bench)), "eos": EOS},
        "batch": {"rows": _ROWS, "seq_len": _SEQ_LEN},
        "sources": sources,
        "evals": _evals(bench),
        "mixes": {"mix": mix, **later},
    }
    path = scratch(bench) / f"{name}.toml"
    path.write_text(tomli_w.dumps(recipe))
    return path


def steps_in(bench: Bench, corpus: Corpus) -> int:
    tokens = corpus.folder / "tokens.txt"
    if not tokens.exists():
        tokens.write_text(timed(encode_command(bench, corpus))[1])
    return -(-int(tokens.read_text()) // (_ROWS * _SEQ_LEN))


def recipe_for(bench: Bench, corpus: Corpus) -> Path:
    """Asks for as many tokens as the corpus has, so all of it is read and as much is written."""
    # A second epoch makes up for the dropped documents.
    source = {"files": str(corpus.folder / "*.parquet"), "max_epochs": 3}
    mix = {"steps": steps_in(bench, corpus), "shares": {"text": 1}}
    return write_recipe(bench, corpus.folder.name, {"text": source}, mix)


def run_command(bench: Bench, corpus: Corpus, workers: int = WORKERS) -> Command:
    recipe = recipe_for(bench, corpus)
    return [installed("datatrove"), "run", "mix", "--recipe", recipe, "--workers", workers]


def scan_command(bench: Bench, corpus: Corpus, workers: int = WORKERS) -> Command:
    recipe = recipe_for(bench, corpus)
    return [installed("decontam"), "scan", "--recipe", recipe, "--workers", workers]


def eval_items(bench: Bench) -> list[Item]:
    """The items of the recipes above, for the peers."""
    return [item for items in read_eval_sets(_evals(bench)).values() for item in items]


def _evals(bench: Bench) -> dict[str, dict[str, str]]:
    return {n: {"files": str(bench.data / "evals" / f"{f}.jsonl.gz")} for n, f in _EVALS.items()}
