"""The whole `datatrove run`, beside the least that any tool must do, and datatrove's steps."""

import json

from benchmarks import commands
from benchmarks.commands import WORKERS, encode_command, race, run_command, scratch
from benchmarks.corpus import Corpus, corpus
from benchmarks.harness import Bench, Row, peer_python

_CHART = "From Parquet to tokens, two cores"
_DATATROVE = ["datatrove==0.10.1", "tokenizers==0.23.3", "xxhash<4", "spacy", "regex", "pyarrow"]
_SAMPLE_MEGABYTES = 3
_FLOOR = "only decoding and encoding"
_OTHERS = {
    "english": "English",
    "languages": "Chinese, Russian, French, German and Spanish",
    "sentences": "one sentence in each document",
    "leaky": "an eval item in every fourth document",
}


def measure(bench: Bench) -> list[Row]:
    many = corpus(bench, "english", bench.megabytes)
    single = corpus(bench, "english", bench.megabytes, files=1)
    racers = {
        "floor": encode_command(bench, many),
        "floor one": encode_command(bench, many, processes=1),
        "two": run_command(bench, many),
        "one": run_command(bench, many, workers=1),
        "single two": run_command(bench, single),
        "single one": run_command(bench, single, workers=1),
    }
    seconds = race(racers, scratch(bench), bench.repeats)
    ours, floor = many.megabytes / seconds["two"], many.megabytes / seconds["floor"]
    filtering, tokenizing = _datatrove_rates(bench, many)
    theirs = WORKERS / (1 / filtering + 1 / tokenizing)
    scaling = seconds["floor one"] / seconds["floor"]
    size = f"{bench.megabytes:,} MB"
    return [
        Row(f"cleanmix: `datatrove run`, {size}", ours, "MB/s", chart=_CHART),
        Row(f"Only decoding and encoding with tokenizers 1.0, {size}", floor, "MB/s", chart=_CHART),
        Row("datatrove's n-gram filter, one core", filtering, "MB/s"),
        Row("datatrove's `DocumentTokenizer`, one core", tokenizing, "MB/s"),
        Row(
            "datatrove's filter and tokenizer, doubled for two cores", theirs, "MB/s", chart=_CHART
        ),
        Row(f"`datatrove run` against {_FLOOR}", ours / floor, "x", at_least=0.6),
        Row("`datatrove run` against datatrove's steps", ours / theirs, "x", at_least=100),
        Row(f"Two workers against one, {size}", seconds["one"] / seconds["two"], "x", at_least=1.7),
        Row(
            f"Two workers against one, {size} in a single file",
            seconds["single one"] / seconds["single two"],
            "x",
            at_least=1.7,
        ),
        _large_row(bench),
        Row(f"For comparison, two processes against one, {_FLOOR}", scaling, "x"),
        *(row for kind in _OTHERS for row in _small_rows(bench, kind)),
    ]


def _large_row(bench: Bench) -> Row:
    """Each worker's start-up costs the same at any size, so the ratio rises with the data."""
    text = corpus(bench, "english", 4 * bench.megabytes)
    racers = {"two": run_command(bench, text), "one": run_command(bench, text, workers=1)}
    seconds = race(racers, scratch(bench), min(bench.repeats, 2))
    what = f"Two workers against one, {4 * bench.megabytes:,} MB"
    return Row(what, seconds["one"] / seconds["two"], "x", at_least=1.7)


def _small_rows(bench: Bench, kind: str) -> list[Row]:
    text = corpus(bench, kind, bench.megabytes / 10)
    racers = {"ours": run_command(bench, text), "floor": encode_command(bench, text)}
    seconds = race(racers, scratch(bench), min(bench.repeats, 2))
    what = f"`datatrove run`, {bench.megabytes / 10:,g} MB: {_OTHERS[kind]}"
    return [
        Row(what, text.megabytes / seconds["ours"], "MB/s"),
        Row(f"The same, against {_FLOOR}", seconds["floor"] / seconds["ours"], "x"),
    ]


def _datatrove_rates(bench: Bench, text: Corpus) -> tuple[float, float]:
    sample, path = text.sample(_SAMPLE_MEGABYTES), scratch(bench) / "sample.json"
    path.write_text(json.dumps(sample))
    python, script = peer_python(bench, "datatrove", _DATATROVE), "datatrove_steps.py"
    evals = scratch(bench) / "evals.json"
    evals.write_text(json.dumps([s for item in commands.eval_items(bench) for s in item.strings]))
    inputs = evals, path, commands.tokenizer(bench)
    index = bench.work / "peers" / "datatrove-index"
    seconds = json.loads(commands.timed([python, commands.PEERS / script, *inputs, index])[1])
    megabytes = sum(len(each.encode()) for each in sample) / 1e6
    return megabytes / seconds["filter"], megabytes / seconds["tokenizer"]
