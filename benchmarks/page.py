"""The results as Markdown tables and an SVG chart, and their place in docs/performance.md."""

import html
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.harness import Row

_START, _END = "<!-- python -m benchmarks -->", "<!-- end of benchmarks -->"
_WIDTH, _LABELS, _BARS, _LINE = 860, 420, 330, 24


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


def chart(rows: Sequence[Row]) -> str:
    """A panel of bars for each title. The scale is linear, so a bar's length is its speed."""
    shapes, y = [], 0
    for title in dict.fromkeys(row.chart for row in rows if row.chart):
        bars = [row for row in rows if row.chart == title]
        y += _LINE + 10
        shapes.append(f'<text x="12" y="{y}" font-weight="bold">{html.escape(title)}</text>')
        for row in bars:
            y += _LINE
            length = math.ceil(_BARS * row.value / max(each.value for each in bars))
            label, value = row.what.replace("`", ""), figure(row.value, row.unit)
            shapes += [
                f'<text x="{_LABELS - 8}" y="{y}" text-anchor="end">{html.escape(label)}</text>',
                f'<rect x="{_LABELS}" y="{y - 13}" width="{length}" height="17" fill="#2f6f9f"/>',
                f'<text x="{_LABELS + length + 6}" y="{y}">{html.escape(value)}</text>',
            ]
    frame = f'viewBox="0 0 {_WIDTH} {y + _LINE}" font-family="sans-serif" font-size="13"'
    paper = '<rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', paper, *shapes, "</svg>\n"]
    )


def update(page: Path, sections: Mapping[str, Sequence[Row]], machine: str) -> None:
    """Replace what lies between the page's two markers, and draw the chart beside the page."""
    text = page.read_text()
    marked = re.search(f"{_START}.*{_END}", text, re.DOTALL)
    if not marked:
        raise SystemExit(f"{page} needs the lines {_START} and {_END}.")
    picture = page.with_suffix(".svg")
    picture.write_text(chart([row for rows in sections.values() for row in rows]))
    lines = ["| Measure | Result |", "|---|--:|"]
    for title, rows in sections.items():
        lines.append(f"| **{title}** ||")
        lines += (
            f"| {row.what} | {figure(row.value, row.unit)} |" for row in rows if row.in_manual
        )
    image = f"![Speeds of cleanmix and its peers, as in the table below]({picture.name})"
    block = "\n\n".join([_START, machine, image, "\n".join(lines), _END])
    page.write_text(text[: marked.start()] + block + text[marked.end() :])
