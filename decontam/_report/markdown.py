"""`report.md`: a section to paste into a model card. Users' text goes only inside code spans."""

import re

from decontam._report import outline
from decontam._report.opening import opening
from decontam._report.schema import Report
from decontam._report.text import Block, Bullets, Grid, Line, Name, pieces


def render_markdown(report: Report) -> str:
    blocks: list[Block] = ["## Benchmark overlap", *opening_blocks(report)]
    for section in (*outline.results(report, "markdown"), *outline.background(report)):
        blocks += [f"### {section.title}", *section.blocks]
    return markdown_of(blocks)


def opening_blocks(report: Report) -> list[Block]:
    return [(f"{'> ' * bool(p.tone)}**{p.label}** ", p.line) for p in opening(report)]


def markdown_of(blocks: list[Block]) -> str:
    return "\n\n".join(map(_block, blocks)) + "\n"


def _block(block: Block) -> str:
    if isinstance(block, Bullets):
        return "\n".join(f"- {_line(line)}" for line in block.lines)
    if not isinstance(block, Grid):
        return _line(block)
    ruler = tuple("---:" if side == "r" else "---" for side in block.align)
    rows = (block.head, ruler, *block.rows)
    return "\n".join(f"| {' | '.join(map(_cell, row))} |" for row in rows)


def _cell(line: Line) -> str:
    # Renderers disagree on whether a backslash before an escaped bar undoes the escape.
    return _line(line).replace("\\|", "\\x5c|").replace("|", "\\|")


def _line(line: Line) -> str:
    return "".join(
        _code(str(piece)) if isinstance(piece, Name) else piece.replace("<", "&lt;")
        for piece in pieces(line)
    )


def _code(text: str) -> str:
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    pad = " " if not text or (text.strip(" ") and text != text.strip("` ")) else ""
    return f"{fence}{pad}{text}{pad}{fence}"
