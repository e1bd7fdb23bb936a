"""An item beside a document that hits it, for `decontam show`. Reads only the documents shown."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from decontam._buffers import Ints
from decontam._items import Item
from decontam._report.blocks import percent
from decontam._report.evidence import Excerpt, Texts, item_lines, read_excerpts
from decontam._report.hits import Hits, changes
from decontam._report.records import Place
from decontam._report.text import one_line, plain


@dataclass(frozen=True)
class Match:
    """A document and an item, at the hit that covers most of the item.

    `rules` are all that they hit under, and `dropped` says whether one of those hits drops it.
    """

    place: Place
    eval: str
    item: int
    rules: tuple[str, ...]
    coverage: float
    dropped: bool
    eval_item: Item
    excerpt: Excerpt
    score: float | None = None  # under the `similar` rule, which has no coverage


def ranked(hits: Hits, chosen: Ints) -> Ints:
    """The best of the hits `chosen` for each document and item, highest coverage first."""
    pair = _pairs(hits)
    best = chosen[np.lexsort((-hits.length[chosen], -hits.coverage[chosen], pair[chosen]))]
    best = best[changes(pair[best])]
    return best[np.lexsort((-hits.length[best], -hits.coverage[best]))]


def read_matches(hits: Hits, shown: Ints, texts: Texts, context: int) -> tuple[Match, ...]:
    items, pair = texts.items(), _pairs(hits)
    excerpts = read_excerpts(map(hits.place, shown), texts.documents, context)

    def match(hit: int) -> Match:
        same = np.arange(*np.searchsorted(pair, [pair[hit], pair[hit] + 1]))
        place, eval_set, item = hits.place(hit), hits.evals[hits.eval[hit]], int(hits.item[hit])
        return Match(
            place=place,
            eval=eval_set,
            item=item,
            rules=tuple(hits.rules[rule] for rule in np.sort(hits.rule[same])),
            coverage=float(hits.coverage[hit]),
            dropped=bool(hits.dropped[same].any()),
            eval_item=items[eval_set][item],
            excerpt=excerpts[place],
        )

    return tuple(map(match, shown))


def render_match(match: Match, beside: bool) -> Iterator[RenderableType]:
    place, excerpt = match.place, match.excerpt
    effect = "drops the document" if match.dropped else "reported only"
    where = f"{place.source}: {place.file}, row {place.row}, offsets {place.start} to {place.end}"
    yield Text(one_line(f"{match.eval} item {match.item} in {where}"), style="bold")
    measure = f"coverage {percent(match.coverage)}"
    if match.score is not None:
        measure, effect = f"score {match.score:.3f}", "a lead to read, not proof"
    yield Text(f"{', '.join(match.rules)}; {measure}; {effect}")
    item = Text(_text("\n".join(item_lines(match.eval_item))))
    # The brackets keep the mark where there is no colour.
    marked = (f"⟦{_text(excerpt.match)}⟧", "black on bright_yellow")
    document = Text.assemble(_text(excerpt.before), marked, _text(excerpt.after))
    if beside:
        table = Table(box=None, expand=True, pad_edge=False, padding=(0, 2), header_style="dim")
        table.add_column("Item", ratio=1, overflow="fold")
        table.add_column("Document", ratio=1, overflow="fold")
        table.add_row(item, document)
        yield table
    else:
        yield from (Text("Item:"), item, Text("Document:"), document)


def _text(text: str) -> str:
    return plain(text.replace("\r\n", "\n"))


def _pairs(hits: Hits) -> Ints:
    return np.cumsum(changes(hits.document, hits.eval, hits.item))
