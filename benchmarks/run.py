"""The whole `datatrove run`, beside the least that any tool must do, and datatrove's steps."""

import json
from statistics import median

from benchmarks import commands
from benchmarks.commands import WORKERS, best, encode_command, race, rounds, run_command, scratch
from benchmarks.corpus import Corpus, corpus
from benchmarks.harness import Bench, Row, peer_python

_CHART = "From Parquet to tokens, two cores"
_DATATROVE = ["datatrove==0.10.1", "tokenizers==0.23.3", "xxhash<4", "spacy", "regex", "pyarrow"]
_SAMPLE_MEGABYTES = 3
_KINDS = {
    "english": "",
    "languages": " in five other languages",
    "sentences": " of one-sentence documents",
    "leaky": " with a leak in every fourth document",
}


def measure(bench: Bench) -> list[Row]:
    text, size = corpus(bench, "english", bench.megabytes), f"{bench.megabytes:,} MB"
    racers = {
        "floor": encode_command(bench, text),
        "ours": run_command(bench, text),
        "one file": run_command(bench, corpus(bench, "english", bench.megabytes, files=1)),
    }
    seconds = race(racers, scratch(bench), bench.repeats)
    ours, floor = text.megabytes / seconds["ours"], text.megabytes / seconds["floor"]
    filtering, tokenizing = _datatrove_rates(bench, text)
    theirs = WORKERS / (1 / filtering + 1 / tokenizing)
    return [
        Row(f"`datatrove run`, {size}", ours, "MB/s", chart=_CHART),
        Row(f"The baseline: only decoding and encoding, {size}", floor, "MB/s", chart=_CHART),
        Row("datatrove's n-gram filter, one core", filtering, "MB/s", in_manual=False),
        Row("datatrove's `DocumentTokenizer`, one core", tokenizing, "MB/s", in_manual=False),
        Row("datatrove's filter and tokenizer, doubled", theirs, "MB/s", chart=_CHART),
        Row("The run against datatrove's steps", ours / theirs, "x", at_least=100),
        Row(f"The run against the baseline, {size}", ours / floor, "x", at_least=0.9),
        Row("The same, in a single file", seconds["floor"] / seconds["one file"], "x"),
        *(_small_row(bench, kind) for kind in _KINDS),
        *_large_rows(bench),
    ]


def _large_rows(bench: Bench) -> list[Row]:
    """A gain is a ratio of two times, so it is taken within each round."""
    text, size = corpus(bench, "english", 4 * bench.megabytes), f"{4 * bench.megabytes:,} MB"
    racers = {
        "floor one": encode_command(bench, text, processes=1),
        "one": run_command(bench, text, workers=1),
        "floor": encode_command(bench, text),
        "ours": run_command(bench, text),
    }
    times = rounds(racers, scratch(bench), min(bench.repeats, 3))
    gains = [(each["one"] / each["ours"], each["floor one"] / each["floor"]) for each in times]
    seconds, share = best(times), median(ours / floor for ours, floor in gains)
    return [
        Row(f"The same, {size}", seconds["floor"] / seconds["ours"], "x", at_least=1),
        Row(f"Two workers against one, {size}, median", median(own for own, _ in gains), "x"),
        Row("That gain against the baseline's own, median", share, "x", at_least=0.9),
    ]


def _small_row(bench: Bench, kind: str) -> Row:
    text = corpus(bench, kind, bench.megabytes / 10)
    racers = {"ours": run_command(bench, text), "floor": encode_command(bench, text)}
    seconds = race(racers, scratch(bench), bench.repeats)
    what = f"The same, {bench.megabytes / 10:,g} MB{_KINDS[kind]}"
    return Row(what, seconds["floor"] / seconds["ours"], "x", 0.5 if kind == "english" else None)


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
