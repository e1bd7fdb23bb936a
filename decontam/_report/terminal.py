"""The report on a terminal. A table too wide for it gets its names as headings, and cuts none."""

from collections.abc import Iterator, Mapping

from rich.cells import cell_len
from rich.console import RenderableType
from rich.text import Text

from decontam._report import sections, verdicts, wording
from decontam._report.blocks import Bullets, Grid, Paragraph, Section, counted, flat, listed
from decontam._report.records import Phrase, Report
from decontam._report.similar_sections import headline, similar_sections
from decontam._report.similar_terminal import render_pairs
from decontam._report.text import one_line

_MOST_PHRASES = 3
_FEWEST_DOCUMENTS = 3
_GAP = 2
_STYLES = {"more": "bold red", "audit_only": "bold yellow"}


def repeated_phrases(report: Report) -> list[Phrase]:
    """The phrases worth a line on the terminal."""
    return [p for p in report.phrases[:_MOST_PHRASES] if p.documents >= _FEWEST_DOCUMENTS]


def render_report(
    report: Report, phrase_texts: Mapping[str, str], width: int
) -> Iterator[RenderableType]:
    for line in wording.notices(report):
        yield Text(f"Not decontaminated. {flat(line)}", style="bold yellow")
    yield from (Text(flat(line)) for line in (wording.summary(report), *headline(report)))
    for section in (
        sections.removed(report),
        sections.filtered(report),
        sections.touched(report) if report.evals else None,
        verdicts.compared(report),
        sections.clean(report),
        *similar_sections(report),
    ):
        if section:
            yield from _section(section, width)
    yield from render_pairs(report)
    if phrases := repeated_phrases(report):
        yield Text("\nMost frequent phrases", style="bold")
    for phrase in phrases:
        counts = f"{counted(phrase.documents, 'document')}, {counted(phrase.items, 'item')}"
        yield Text(f"{phrase.id}  {counts} of {flat(listed(phrase.evals))}")
        if text := phrase_texts.get(phrase.id):
            yield Text(f"  “{one_line(text)}”")


def _section(section: Section, width: int) -> Iterator[Text]:
    yield Text(f"\n{section.title}", style="bold")
    # The notes under a table are for readers of the files.
    figures = [block for block in section.blocks if not isinstance(block, Paragraph)]
    for block in figures or section.blocks:
        if isinstance(block, Grid):
            yield from _table(block, width)
        else:
            lines = block.lines if isinstance(block, Bullets) else [block.line]
            yield from (Text(flat(line)) for line in lines)


def _table(grid: Grid, width: int) -> Iterator[Text]:
    rows = [[flat(cell) for cell in row] for row in (grid.head, *grid.rows)]
    widths = [max(map(cell_len, column)) + _GAP for column in zip(*rows, strict=True)]
    lifted, names = 0, grid.align.find("r")
    while lifted < names and _GAP * (lifted - 1) + sum(widths[lifted:]) > width:
        lifted += 1
    for before, row in zip([[], *rows], rows, strict=False):
        for depth in range(lifted if before else 0):
            if before is rows[0] or before[: depth + 1] != row[: depth + 1]:
                yield Text(" " * _GAP * depth + row[depth])
        line = Text(" " * _GAP * lifted, style="" if before else "dim")
        for cell, room, side in list(zip(row, widths, grid.align, strict=True))[lifted:]:
            spare = " " * (room - _GAP - cell_len(cell))
            line.append(cell + spare if side == "l" else spare + cell, _STYLES.get(cell))
            line.append(" " * _GAP)
        line.rstrip()
        yield line
