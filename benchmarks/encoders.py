"""What gigatoken is worth: the whole run with and without it, and the encoder alone.

It earns its place among the dependencies only while the whole run is 1.3 times as fast.
"""

import os
import time
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from benchmarks import commands
from benchmarks.corpus import Corpus, corpus
from benchmarks.harness import Bench, Row
from pipelines._read.generators import BUILT_IN, find_generator
from pipelines._stages.tokens.encoder import open_json

_SWITCH = "CLEANMIX_ENCODER"
_CHOICES = {"auto": "gigatoken", "tokenizers": "tokenizers"}
_TEXTS = {"english": "English", "languages": "other languages"}


def measure(bench: Bench) -> list[Row]:
    command = commands.run_command(bench, corpus(bench, "english", bench.megabytes))
    racers = {choice: ["env", f"{_SWITCH}={choice}", *command] for choice in _CHOICES}
    seconds = commands.race(racers, commands.scratch(bench), min(bench.repeats, 2))
    what = f"`datatrove run`, {bench.megabytes:,} MB: with gigatoken against without"
    rows = [Row(what, seconds["tokenizers"] / seconds["auto"], "x", at_least=1.3)]
    for kind, name in _TEXTS.items():
        text = corpus(bench, kind, bench.megabytes / 10)
        rates, digests = zip(*(_encode(bench, text, choice) for choice in _CHOICES), strict=True)
        if len(set(digests)) > 1:
            raise RuntimeError(f"The encoders gave different ids for {text.folder}.")
        for library, rate in zip(_CHOICES.values(), rates, strict=True):
            rows.append(Row(f"Encoding with {library}, one core: {name}", rate, "MB/s"))
    return rows + [Row(f"Generating `{n}`, one core", _generate(n), "MB/s") for n in BUILT_IN]


def _encode(bench: Bench, text: Corpus, choice: str) -> tuple[float, str]:
    """MB/s from a cold start, and a digest of the ids. A second pass would only read a cache."""
    with mock.patch.dict(os.environ, {_SWITCH: choice}):
        encoder = open_json(commands.tokenizer(bench), commands.EOS, None)
    seconds, digest = 0.0, xxhash.xxh3_128()
    for path in text.files:
        documents = pq.read_table(path)["text"].cast(pa.large_string()).combine_chunks()
        start = time.perf_counter()
        tokens, _ = encoder.encode(documents)
        seconds += time.perf_counter() - start
        digest.update(tokens)
    return text.megabytes / seconds, digest.hexdigest()


def _generate(name: str) -> float:
    generated, start = find_generator(name, Path()), time.perf_counter()
    size = sum(generated.block(0, number).buffers()[2].size for number in range(40))
    return size / 1e6 / (time.perf_counter() - start)
