"""Conversations from Parquet to shards, beside transformers' `apply_chat_template` with masks.

They are cut from the English corpus: a short question and a longer answer, one to three times.
Both sides use SmolLM2's tokenizer and ChatML, and two processes.
"""

import json
import random
import shutil
import tomllib
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import tomli_w
from huggingface_hub import hf_hub_download

from benchmarks import commands
from benchmarks.corpus import Corpus, corpus
from benchmarks.harness import Bench, Row, peer_python

_SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PEER = ["transformers==5.27.1", "jinja2", "pyarrow"]
# transformers makes masks only for a template that marks them.
_TEMPLATE = (
    "{% for turn in messages %}{{ '<|im_start|>' + turn['role'] + '\\n' }}"
    "{% if turn['role'] == 'assistant' %}"
    "{% generation %}{{ turn['content'] + '<|im_end|>' }}{% endgeneration %}"
    "{% else %}{{ turn['content'] + '<|im_end|>' }}{% endif %}{{ '\\n' }}{% endfor %}"
)
_BYTES_A_TOKEN = 4.2  # a little low, so that the run must read every conversation


def measure(bench: Bench) -> list[Row]:
    text = corpus(bench, "english", bench.megabytes / 10)
    folder, tokenizer = _conversations(bench, text), _tokenizer(bench)
    source = {"files": str(folder / "*.parquet"), "messages": "messages", "max_epochs": 2}
    mix = {"tokens": round(text.megabytes * 1e6 / _BYTES_A_TOKEN), "shares": {"chat": 1}}
    recipe = commands.write_recipe(bench, folder.name, {"chat": source}, mix | {"seq_len": 2048})
    own = {"tokenizer": {"path": str(tokenizer), "eos": commands.EOS}}
    recipe.write_text(tomli_w.dumps(tomllib.loads(recipe.read_text()) | own))
    peer = [peer_python(bench, "transformers", _PEER), commands.PEERS / "chat_template.py"]
    run = [commands.installed("datatrove"), "run", "mix", "--recipe", recipe, "--workers"]
    racers = {
        "ours": [*run, commands.WORKERS],
        "theirs": [*peer, tokenizer, commands.WORKERS, *sorted(folder.iterdir())],
    }
    seconds = commands.race(racers, commands.scratch(bench), min(bench.repeats, 3))
    size = f"{bench.megabytes / 10:,g} MB"
    return [
        Row(
            f"`datatrove run` on {size} of conversations", text.megabytes / seconds["ours"], "MB/s"
        ),
        Row(
            "The same, against `apply_chat_template` with masks",
            seconds["theirs"] / seconds["ours"],
            "x",
            at_least=5,
        ),
    ]


def _conversations(bench: Bench, text: Corpus) -> Path:
    folder = bench.work / f"conversations-{text.folder.name}"
    if not folder.exists():
        staging = folder.with_suffix(".partial")
        staging.mkdir(exist_ok=True)
        for file in text.files:
            rows = list(_cut(" ".join(pq.read_table(file)["text"].to_pylist())))
            table = pa.table({"messages": rows})
            pq.write_table(table, staging / file.name, row_group_size=1000, compression="zstd")
        staging.rename(folder)
    return folder


def _cut(text: str) -> Iterator[list[dict[str, str]]]:
    rng, at = random.Random(0), 0
    while at < len(text):
        turns = []
        for role, longest in [("user", 400), ("assistant", 1600)] * rng.randint(1, 3):
            start, at = at, at + rng.randint(20, longest)
            turns.append({"role": role, "content": text[start:at]})
        yield turns


def _tokenizer(bench: Bench) -> Path:
    folder = bench.work / "smollm2"
    if not (config := folder / "tokenizer_config.json").exists():
        folder.mkdir(exist_ok=True)
        shutil.copyfile(hf_hub_download(_SMOLLM2, "tokenizer.json"), folder / "tokenizer.json")
        config.write_text(json.dumps({"chat_template": _TEMPLATE}))
    return folder
