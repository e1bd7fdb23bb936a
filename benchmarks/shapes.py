"""The whole run against only decoding and encoding, on corpora of other sizes and kinds."""

from statistics import median

from benchmarks.commands import best, encode_command, rounds, run_command, scratch
from benchmarks.corpus import corpus
from benchmarks.harness import Bench, Row
from benchmarks.run import against_baseline

_KINDS = {
    "english": "",
    "languages": " in five other languages",
    "sentences": " of one-sentence documents",
}


def measure(bench: Bench) -> list[Row]:
    small, one_file = bench.megabytes / 10, corpus(bench, "english", bench.megabytes, files=1)
    corpora = {f"{small:,g} MB{said}": corpus(bench, kind, small) for kind, said in _KINDS.items()}
    corpora[f"{bench.megabytes:,} MB in a single file"] = one_file
    rows = [Row(what, against_baseline(bench, text)[1], "x") for what, text in corpora.items()]
    return [*rows, *_large_rows(bench)]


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
        Row(size, seconds["floor"] / seconds["ours"], "x", at_least=1),
        Row(f"Two workers against one, {size}, median", median(own for own, _ in gains), "x"),
        Row("That gain against the baseline's own, median", share, "x", at_least=0.9),
    ]
