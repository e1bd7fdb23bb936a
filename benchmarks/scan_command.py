"""The whole `decontam scan`, which also reads, indexes and reports, beside a plain Python set."""

from benchmarks.commands import eval_items, race, scan_command, scratch
from benchmarks.corpus import corpus
from benchmarks.harness import Bench, Row
from benchmarks.scan import plain_set_rate

_SAMPLE_MEGABYTES = 10


def measure(bench: Bench) -> list[Row]:
    large, small = (corpus(bench, "english", mb) for mb in (bench.megabytes, bench.megabytes / 10))
    cases = {
        f"{bench.megabytes:,} MB, two workers": (large, 2),
        f"{bench.megabytes:,} MB, one worker": (large, 1),
        f"{bench.megabytes / 10:,g} MB, two workers": (small, 2),
    }
    racers = {name: scan_command(bench, *case) for name, case in cases.items()}
    seconds = race(racers, scratch(bench), bench.repeats)
    rates = {name: text.megabytes / seconds[name] for name, (text, _) in cases.items()}
    plain = plain_set_rate(eval_items(bench), large.sample(_SAMPLE_MEGABYTES))
    first, *others = rates
    return [
        Row(f"`decontam scan`, {first}", rates[first], "MB/s"),
        *(Row(f"The same, {name}", rates[name], "MB/s", in_manual=False) for name in others),
        Row("A plain Python set, one core", plain, "MB/s", in_manual=False),
        Row(
            "That command against the plain set on one core", rates[first] / plain, "x", at_least=25
        ),
    ]
