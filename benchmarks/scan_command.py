"""The whole `decontam scan`, which also reads, indexes and reports, beside a plain Python set."""

from functools import partial

from benchmarks.commands import eval_items, race, scan_command, scratch
from benchmarks.corpus import Corpus, corpus
from benchmarks.harness import Bench, Row, best_rates
from benchmarks.scan import plain_set

_SAMPLE_MEGABYTES = 10


def measure(bench: Bench) -> list[Row]:
    large, small = (corpus(bench, "english", mb) for mb in (bench.megabytes, bench.megabytes / 10))
    cases = {
        f"{bench.megabytes:,} MB, two workers": (large, 2),
        f"{bench.megabytes:,} MB, one worker": (large, 1),
        f"{bench.megabytes / 10:,g} MB, two workers": (small, 2),
    }
    rivals = {"plain": plain_set(eval_items(bench), large.sample(_SAMPLE_MEGABYTES))}
    rivals |= {name: partial(_rate, bench, *case) for name, case in cases.items()}
    rates = best_rates(rivals, bench.repeats)
    plain = rates.pop("plain")
    first, *others = rates
    return [
        Row(f"`decontam scan`, {first}", rates[first], "MB/s"),
        *(Row(f"The same, {name}", rates[name], "MB/s") for name in others),
        Row("A plain Python set, one core", plain, "MB/s"),
        Row(
            "That command against the plain set on one core", rates[first] / plain, "x", at_least=25
        ),
    ]


def _rate(bench: Bench, text: Corpus, workers: int) -> float:
    command = {"scan": scan_command(bench, text, workers)}
    return text.megabytes / race(command, scratch(bench), 1)["scan"]
