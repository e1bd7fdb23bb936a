"""The whole `datatrove run`, beside the least that any tool must do, and a datatrove pipeline."""

import json

from benchmarks import commands
from benchmarks.commands import PEERS, WORKERS, encode_command, race, run_command, scratch, timed
from benchmarks.corpus import Corpus, corpus
from benchmarks.harness import Bench, Row, peer_python

_DATATROVE = ["datatrove==0.10.1", "tokenizers==0.23.3", "xxhash<4", "spacy", "regex", "pyarrow"]


def measure(bench: Bench) -> list[Row]:
    size = f"{bench.megabytes:,} MB"
    rate, ratio = against_baseline(bench, corpus(bench, "english", bench.megabytes))
    leaky, small = (
        against_baseline(bench, corpus(bench, "leaky", megabytes))[1]
        for megabytes in (bench.megabytes, bench.megabytes / 10)
    )
    return [
        Row(f"`datatrove run`, {size} of Parquet to shards", rate, "MB/s"),
        Row("That run against only decoding and encoding", ratio, "x", at_least=0.9),
        Row("The same, with a leak in every fourth document", leaky, "x", at_least=0.3),
        Row(f"With those leaks, on {bench.megabytes / 10:,g} MB", small, "x", at_least=0.3),
        _against_datatrove(bench),
    ]


def against_baseline(bench: Bench, text: Corpus) -> tuple[float, float]:
    """The run's MB/s, and its speed as a fraction of the baseline's."""
    racers = {"ours": run_command(bench, text), "baseline": encode_command(bench, text)}
    seconds = race(racers, scratch(bench), bench.repeats)
    return text.megabytes / seconds["ours"], seconds["baseline"] / seconds["ours"]


def _against_datatrove(bench: Bench) -> Row:
    """The corpus is small, as datatrove takes minutes over it. Its index is built beforehand."""
    text = corpus(bench, "english", megabytes := bench.megabytes / 20)
    script = peer_python(bench, "datatrove", _DATATROVE), PEERS / "datatrove_run.py"
    evals, index = scratch(bench) / "evals.json", bench.work / "peers" / "datatrove-index"
    evals.write_text(json.dumps([s for item in commands.eval_items(bench) for s in item.strings]))
    timed([*script, "index", index, evals])
    theirs = [*script, "run", index, text.folder, commands.tokenizer(bench), WORKERS]
    seconds = race({"theirs": theirs, "ours": run_command(bench, text)}, scratch(bench), 1)
    what = f"A run against datatrove's filter and tokenizer, both whole, on {megabytes:,g} MB"
    return Row(what, seconds["theirs"] / seconds["ours"], "x", at_least=10)
