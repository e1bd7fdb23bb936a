"""The results as Markdown tables, and those of them that docs/performance.md shows."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.harness import Row

_START, _END = "<!-- python -m benchmarks -->", "<!-- end of benchmarks -->"
# For each part, the rows that a user would choose by: how each begins, and what the page calls it.
SHOWN: dict[str, dict[str, str | None]] = {
    "run": dict.fromkeys(("`datatrove run`", "That run", "The same", "With", "A run against")),
    "scan": {
        "cleanmix, English": "The scan alone, on one core",
        "cleanmix against decon": "That scan against Ai2's decon",
    },
    "scan_command": {"`decontam scan`": None},
    "hub": {
        "What that run fetches": "Fetched for 100M tokens, from 100 files of 2 GB",
        "A 1,000 MB run": None,
    },
    "packing": {"The same, against TRL": "Packing, against TRL's `pack_dataset`"},
    "conversations": {"The same": "Conversations to shards, against `apply_chat_template`"},
    "feed": {"Feed, copying": "`Feed`, copying each batch"},
    "suggest": {
        "RegMix, from 32": "Ranking RegMix's held-out runs, from 32 runs",
        "RegMix, from 32 runs: LightGBM": "The same with LightGBM",
    },
    "waiting": {"The starter, first": None},
}


def figure(value: float, unit: str) -> str:
    """Three significant digits, which is already more than a wall clock repeats."""
    text = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{text}×" if unit == "x" else f"{text} {unit}".rstrip()


def table(rows: Sequence[Row]) -> str:
    """For the terminal, with the targets."""
    lines = ["| Measure | Result | Target |", "|---|--:|---|"]
    for row in rows:
        limits = (("at least", row.at_least), ("at most", row.at_most))
        target = [f"{word} {figure(n, row.unit)}" for word, n in limits if n is not None]
        verdict = ", ".join(target) + ("" if row.met else ": **missed**")
        lines.append(f"| {row.what} | {figure(row.value, row.unit)} | {verdict} |")
    return "\n".join(lines)


def update(page: Path, results: Mapping[str, Sequence[Row]], machine: str) -> None:
    """Replace what lies between the page's two markers. `results` are by part."""
    text = page.read_text()
    marked = re.search(f"{_START}.*{_END}", text, re.DOTALL)
    if not marked:
        raise SystemExit(f"{page} needs the lines {_START} and {_END}.")
    lines = ["| Measure | Result |", "|---|--:|"]
    for part, shown in SHOWN.items():
        for start, name in shown.items():
            row = next(each for each in results[part] if each.what.startswith(start))
            lines.append(f"| {name or row.what} | {figure(row.value, row.unit)} |")
    block = "\n\n".join([_START, machine, "\n".join(lines), _END])
    page.write_text(text[: marked.start()] + block + text[marked.end() :])
