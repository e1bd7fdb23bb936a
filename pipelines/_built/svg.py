"""What the charts share: an SVG file with no script, in which a user's text stays text.

It has a background of its own, because a page that shows it may be dark.
"""

from collections.abc import Iterable
from html import escape
from pathlib import Path

from decontam._report.text import one_line
from pipelines._errors import CleanmixError
from pipelines._folders import local_folder

INK, FAINT = "#1f2328", "#59636e"
_LONGEST_NAME = 32


def chart_path(chart: str | Path | None) -> Path | None:
    path = None if chart is None else local_folder(chart, "--chart").expanduser()
    if path and (path.suffix.lower() != ".svg" or path.is_dir()):
        raise CleanmixError(f"--chart writes SVG, so {path} will not do. Name a file: shares.svg.")
    return path


def picture(title: str, width: int, height: int, shapes: Iterable[str]) -> str:
    return "\n".join(
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{width}" '
            f'height="{height}" viewBox="0 0 {width} {height}" '
            f'font-family="Helvetica, Arial, sans-serif" font-size="12" fill="{INK}">',
            f"<title>{title}</title>",
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        )
    )


def moved(x: float, y: float, shapes: Iterable[str]) -> list[str]:
    return [f'<g transform="translate({x} {y})">', *shapes, "</g>"]


def label(x: float, y: float, text: str, anchor: str = "start", more: str = "") -> str:
    return f'<text x="{x:.2f}" y="{y:.2f}" text-anchor="{anchor}" {more}>{xml_text(text)}</text>'


def shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"


def xml_text(text: str) -> str:
    # XML has no way to spell the last two code points of the first plane.
    return escape(one_line(text)).translate({0xFFFE: 0xFFFD, 0xFFFF: 0xFFFD})
