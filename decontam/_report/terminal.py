"""A report, and `decontam show`'s matches, on a terminal."""

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import islice

from rich.cells import cell_len
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from decontam._report import outline, sections
from decontam._report.duplicates import Copy, Duplicate
from decontam._report.evidence import Match, item_lines
from decontam._report.opening import Point, opening
from decontam._report.schema import Phrase, Place, Report, Scores
from decontam._report.scores import section_of
from decontam._report.similar import PAIRS_TITLE, quoted_pairs
from decontam._report.text import (
    Bullets,
    Grid,
    Section,
    counted,
    flat,
    joined,
    one_line,
    passage,
    percent,
)

_MOST_PHRASES = 3
_FEWEST_DOCUMENTS = 3
_GAP = 2
_MARK = "black on bright_yellow"
_TONES = {"good": "bold green", "bad": "bold red", None: "bold"}
_STYLES = {"more": "bold red", "audit_only": "bold yellow"}


def repeated_phrases(report: Report) -> list[Phrase]:
    """The phrases worth a line on the terminal."""
    return [p for p in report.phrases[:_MOST_PHRASES] if p.documents >= _FEWEST_DOCUMENTS]


def render_report(
    report: Report, phrase_texts: Mapping[str, str], width: int
) -> Iterator[RenderableType]:
    yield Text("\n\n").join(map(_point, points := opening(report)))
    for section in outline.results(report, "terminal"):
        yield from _section(section, width)
    yield from _closest_pairs(report)
    if phrases := repeated_phrases(report):
        yield Text("\nMost frequent phrases", style="bold")
    for phrase in phrases:
        counts = f"{counted(phrase.documents, 'document')}, {counted(phrase.items, 'item')}"
        yield Text(f"{phrase.id}  {counts} of {flat(joined(map(report.label, phrase.evals)))}")
        if text := phrase_texts.get(phrase.id):
            yield Text(f"  “{one_line(text)}”")
    yield from _section(sections.matched(report), width)
    # By now the first screen has scrolled away.
    yield from (Text("\n") + _point(point) for point in points if point.tone)


def _point(point: Point) -> Text:
    return Text.assemble((point.label, _TONES[point.tone]), " ", flat(point.line))


def render_scores(scores: Scores, width: int) -> Iterator[RenderableType]:
    return islice(_section(section_of(scores), width), 1, None)  # without the title


def _section(section: Section, width: int) -> Iterator[Text]:
    yield Text(f"\n{section.title}", style="bold")
    # The notes under a table are for readers of the files.
    figures = [block for block in section.blocks if isinstance(block, Grid | Bullets)]
    for block in figures or section.blocks:
        if isinstance(block, Grid):
            yield from _table(block, width)
        else:
            lines = block.lines if isinstance(block, Bullets) else [block]
            yield from (Text(flat(line)) for line in lines)


def _table(grid: Grid, width: int) -> Iterator[Text]:
    """If the table is too wide, its first columns become headings, so that no name is cut."""
    rows = [[flat(cell) for cell in row] for row in (grid.head, *grid.rows)]
    widths = [max(map(cell_len, column)) + _GAP for column in zip(*rows, strict=True)]
    headings, names = 0, grid.align.find("r")
    while headings < names and _GAP * (headings - 1) + sum(widths[headings:]) > width:
        headings += 1
    for before, row in zip([[], *rows], rows, strict=False):
        for depth in range(headings if before else 0):
            if before is rows[0] or before[: depth + 1] != row[: depth + 1]:
                yield Text(" " * _GAP * depth + row[depth])
        line = Text(" " * _GAP * headings, style="" if before else "dim")
        for cell, room, side in list(zip(row, widths, grid.align, strict=True))[headings:]:
            spare = " " * (room - _GAP - cell_len(cell))
            line.append(cell + spare if side == "l" else spare + cell, _STYLES.get(cell))
            line.append(" " * _GAP)
        line.rstrip()
        yield line


def _closest_pairs(report: Report) -> Iterator[RenderableType]:
    if pairs := quoted_pairs(report, 1):
        yield Text(f"\n{PAIRS_TITLE}", style="bold")
    for caption, item, closest in pairs:
        yield Text(flat(caption))
        yield from _texts(True, Item=Text(str(item)), Passage=Text(str(closest)))


def render_match(match: Match, beside: bool) -> Iterator[RenderableType]:
    place, excerpt = match.place, match.excerpt
    effect = "drops the document" if match.dropped else "reported only"
    where = f"{_place(place, match.piece)}, offsets {place.start} to {place.end}"
    yield Text(one_line(f"{match.eval} item {match.item} in {where}"), style="bold")
    measure = f"coverage {percent(match.coverage)}"
    if match.score is not None:
        measure, effect = f"score {match.score:.3f}", "a lead to read, not proof"
    if match.audit_only:
        effect += ", as the eval set is audit_only"
    if match.document_dropped and not match.dropped:
        effect += "; another hit drops the document"
    yield Text(f"{', '.join(match.rules)}; {measure}; {effect}")
    item = Text(passage("\n".join(item_lines(match.eval_item))))
    # The brackets keep the mark where there is no colour.
    marked = (f"⟦{passage(excerpt.match)}⟧", _MARK)
    document = Text.assemble(passage(excerpt.before), marked, passage(excerpt.after))
    yield from _texts(beside, Item=item, Document=document)


def render_duplicates(
    shown: Sequence[Duplicate], total: int, beside: bool
) -> Iterator[RenderableType]:
    for pair in shown:
        yield Text(f"Removed {_place(pair.removed, pair.removed.piece)}", style="bold")
        alike = "identical" if pair.identical else f"agreement {pair.agreement:.0%}"
        yield Text(f"Kept {_place(pair.kept, pair.kept.piece)}; {alike}")
        removed, kept = _differences(pair.removed, pair.kept)
        yield from _texts(beside, Removed=removed, Kept=kept)
        yield Text()
    if len(shown) < total:
        yield Text(f"{len(shown):,} of {counted(total, 'duplicate')}. Use --limit for more.")
    else:
        yield Text(f"{counted(total, 'duplicate')}." if total else "No duplicate matches.")
    if any(len(each.text) < each.length for pair in shown for each in (pair.removed, pair.kept)):
        yield Text("Long texts are cut short. Raise --context to see more.")


def _place(at: Copy | Place, piece: int) -> str:
    return one_line(f"{at.source}: {at.file}, row {at.row}{f', piece {piece}' if piece else ''}")


def _differences(*copies: Copy) -> list[Text]:
    """Both texts, with the words marked that the other lacks."""
    words = [re.findall(r"\s+|\S+", passage(copy.text)) for copy in copies]
    texts = [Text("…" * bool(copy.start)) for copy in copies]
    for kind, *edges in SequenceMatcher(None, words[0], words[1]).get_opcodes():
        for text, own, (start, stop) in zip(texts, words, (edges[:2], edges[2:]), strict=True):
            if (piece := "".join(own[start:stop])) and kind != "equal":
                text.append(f"⟦{piece}⟧", _MARK)
            else:
                text.append(piece)
    for text, copy in zip(texts, copies, strict=True):
        text.append("…" * (copy.start + len(copy.text) < copy.length))
    return texts


def _texts(beside: bool, **columns: Text) -> list[RenderableType]:
    """Side by side, or one under the other."""
    if not beside:
        return [line for title, text in columns.items() for line in (Text(f"{title}:"), text)]
    table = Table(box=None, expand=True, pad_edge=False, padding=(0, 2), header_style="dim")
    for title in columns:
        table.add_column(title, ratio=1, overflow="fold")
    table.add_row(*columns.values())
    return [table]
