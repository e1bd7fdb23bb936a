"""Training a tokenizer: beside tokenizers 0.23 on one core, and its memory on a large sample.

With the default size the two samples have 50 MB and 2 GB, and the vocabulary has 32,768 tokens.
"""

import json
import os
import shutil
from pathlib import Path

from benchmarks import commands
from benchmarks.corpus import Corpus, corpus, read_field
from benchmarks.growth import private_peaks
from benchmarks.harness import Bench, Row, best_seconds, peer_python
from decontam._arrays import from_texts
from pipelines._vocabulary.design import Design
from pipelines._vocabulary.merges import learn_merges
from pipelines._vocabulary.words import count_words

_TOKENS = 32_768
_SPARE = 1.05  # of corpus, for the dropped documents and the text that is measured on


def measure(bench: Bench) -> list[Row]:
    small, large = bench.megabytes / 20, bench.megabytes * 2
    folder, text = commands.scratch(bench), corpus(bench, "english", large * _SPARE)
    train = ["--vocab-size", _TOKENS, "--to", "out/tokenizer"]
    command = _command(bench, "tokenizer", text, large, commands.WORKERS, *train)
    seconds = commands.race({"large": command}, folder, 1)["large"]
    return [
        *_beside_peer(bench, small, folder),
        Row(f"`datatrove tokenizer` on {large:,} MB, with its scan", seconds, "s"),
        Row(
            "Its peak private memory, all processes",
            private_peaks(command, folder)[0],
            "MB",
            at_most=3000,
        ),
    ]


def _beside_peer(bench: Bench, megabytes: float, folder: Path) -> list[Row]:
    python = peer_python(bench, "tokenizers", ["tokenizers==0.23.3"])
    text, sample = corpus(bench, "english", megabytes * _SPARE), folder / "out/sample.jsonl"
    train = ["--vocab-size", _TOKENS, "--to", "out/tokenizer"]
    command = _command(bench, "tokenizer", text, megabytes, 1, *train)
    cores, theirs, whole = os.sched_getaffinity(0), [], []
    os.sched_setaffinity(0, [min(cores)])
    commands.timed(_command(bench, "sample", text, megabytes, 1, "--to", sample), folder)
    texts, design = from_texts(read_field(sample)), Design.checked(_TOKENS, None, ())
    peer = [python, commands.PEERS / "train_bpe.py", sample, _TOKENS]
    for _ in range(bench.repeats):
        seconds, merges = json.loads(commands.timed(peer, TOKENIZERS_PARALLELISM="false")[1])
        theirs.append(seconds)
        shutil.rmtree(folder / "out/tokenizer", ignore_errors=True)
        whole.append(commands.timed(command, folder)[0])
    ours = best_seconds(
        lambda: design.tables(learn_merges(count_words(texts, None), design.merges)), bench.repeats
    )
    os.sched_setaffinity(0, cores)
    written = json.loads((folder / "out/tokenizer/tokenizer.json").read_bytes())
    if written["model"]["merges"] != merges:
        raise RuntimeError(f"The trainers gave different merges for {sample}.")
    commands.clear(folder)
    what = f"{_TOKENS:,} tokens on {megabytes:g} MB, one core"
    return [
        Row(f"{what}: from texts to the same merges", ours, "s"),
        Row("The same, against tokenizers 0.23.3", min(theirs) / ours, "x", at_least=3),
        Row(
            "The whole command, once scanned, against that training", min(theirs) / min(whole), "x"
        ),
    ]


def _command(
    bench: Bench, name: str, text: Corpus, megabytes: float, workers: int, *more: object
) -> commands.Command:
    sources = {"text": {"files": str(text.folder / "*.parquet")}}
    recipe = commands.write_recipe(
        bench, text.folder.name, sources, {"steps": 1, "shares": {"text": 1}}
    )
    options = ["--recipe", recipe, "--bytes", round(megabytes * 1e6), "--workers", workers]
    return [commands.installed("datatrove"), name, "mix", *options, *more]
