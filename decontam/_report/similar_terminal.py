"""The closest pair of each source and eval set, side by side on a terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from decontam._report.blocks import flat
from decontam._report.records import Report
from decontam._report.similar_sections import PAIRS_TITLE, quoted_pairs


def render_pairs(report: Report) -> Iterator[RenderableType]:
    if pairs := quoted_pairs(report, 1):
        yield Text(f"\n{PAIRS_TITLE}", style="bold")
    for caption, item, passage in pairs:
        table = Table(box=None, expand=True, pad_edge=False, padding=(0, 2), header_style="dim")
        for title in ("Item", "Passage"):
            table.add_column(title, ratio=1, overflow="fold")
        table.add_row(Text(str(item)), Text(str(passage)))
        yield from (Text(flat(caption)), table)
