"""`report.html`: one file that asks nothing of the network.

Tables and charts are written here and need no script. The hits go in as columns of JSON, of
which the script draws one screenful at a time, so their number costs only the parsing.
"""

import base64
import functools
import hashlib
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from pathlib import Path

import jinja2
import msgspec
import numpy as np

from decontam._arrays import Ints, narrowed
from decontam._items import Item
from decontam._report import outline, sections, similar, text
from decontam._report.evidence import Excerpt, Quotes, fair_choice, item_lines
from decontam._report.hits import Hits
from decontam._report.opening import opening
from decontam._report.schema import ANY_RULE, Comparison, Report, exact_rules
from decontam._report.text import one_line, passage, percent

# Shares run from one item in ten thousand to all of them, so the shades are about logarithmic.
HEAT_EDGES = (0.001, 0.01, 0.05, 0.25)
HEAT_LABELS = ("none", "under 0.1%", "to 1%", "to 5%", "to 25%", "25% or more")

_REACHES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)

LISTED_HITS = 250_000
QUOTED_HITS = 10_000

_FOLDER = Path(__file__).with_name("page_files")
_COLUMNS = ("source", "file", "row", "eval", "item", "rule", "start", "end", "length")


@dataclass(frozen=True)
class Panel:
    """One eval set's comparisons, on an axis of its own that always shows zero."""

    eval_set: str
    rows: dict[str, Comparison]
    low: float
    high: float

    def x(self, difference: float) -> str:
        return f"{3 + 94 * (difference - self.low) / (self.high - self.low):.2f}%"


def heat(share: float) -> int:
    return 1 + bisect_right(HEAT_EDGES, share) if share else 0


def panels(report: Report, rule: str) -> list[Panel]:
    """One for each eval set of which either side of a comparison touches an item."""
    found = []
    for eval_set in report.evals:
        overlaps = {name: each.under(eval_set, rule) for name, each in report.sources.items()}
        rows = {name: each.control for name, each in overlaps.items() if each.control}
        if any(row.items or row.control_items for row in rows.values()):
            below = _REACHES[bisect_left(_REACHES, max(-row.low for row in rows.values()))]
            above = _REACHES[bisect_left(_REACHES, max(row.high for row in rows.values()))]
            found.append(Panel(eval_set, rows, -max(below, above / 5), max(above, below / 5)))
    return found


@functools.cache
def page_template() -> jinja2.Template:
    """Compiling it takes a tenth of a second, so a command may ask for it while it waits."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["name"] = one_line
    page, *_ = map(environment.get_template, ["page.html", *environment.list_templates(["html"])])
    return page


def render_page(report: Report, hits: Hits, quotes: Quotes) -> str:
    script = "".join((_FOLDER / name).read_text("utf-8") for name in ("words.js", "page.js"))
    rules = exact_rules(report.rules)
    listed = fair_choice(hits, narrowed(np.arange(len(hits))), LISTED_HITS)
    return page_template().render(
        report=report,
        rules=(ANY_RULE, *rules) if len(rules) > 1 else (ANY_RULE,),
        results=outline.results(report, "page"),
        background=outline.background(report),
        listed=len(listed),
        quoted=len(quotes),
        style=(_FOLDER / "page.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=_data(report, hits, listed, quotes),
        text=text,
        heat=heat,
        heat_labels=HEAT_LABELS,
        panels_of=panels,
        opening=opening(report),
        sections=sections,
        similar=similar,
    )


def _data(report: Report, hits: Hits, listed: Ints, quotes: Quotes) -> str:
    coverages, ranks = np.unique(hits.coverage[listed], return_inverse=True)
    names = hits.names | {"document": ("kept", "dropped"), "coverage": (*map(percent, coverages),)}
    data = {
        "total": len(hits),
        "mix": report.mix and one_line(report.mix),
        "rules": report.rules,
        "auditOnly": {
            "source": [each.audit_only for each in report.sources.values()],
            "eval": [each.audit_only for each in report.evals.values()],
        },
        "names": {key: [one_line(name) for name in given] for key, given in names.items()},
        **{name: getattr(hits, name)[listed].tolist() for name in _COLUMNS},
        "coverage": ranks.tolist(),
        "drops": hits.dropped[listed].view(np.uint8).tolist(),
        "document": hits.document_dropped[listed].view(np.uint8).tolist(),
        **({"piece": hits.piece[listed].tolist()} if hits.piece.any() else {}),
        **(_quoted(hits, listed, quotes) if quotes else {}),
    }
    # Inside a script element only "<" can end the data, and JSON has it only within strings.
    return msgspec.json.encode(data).decode().replace("<", "\\u003c")


def _quoted(hits: Hits, listed: Ints, quotes: Quotes) -> dict[str, object]:
    """Each excerpt and item once, and for each quoted hit the numbers of its own."""
    excerpts: dict[Excerpt, int] = {}
    items: dict[Item, int] = {}
    numbers = {}
    for position, hit in enumerate(listed.tolist()):
        if hit in quotes:
            item, excerpt = quotes[hit]
            numbers[position] = (
                items.setdefault(item, len(items)),
                excerpts.setdefault(excerpt, len(excerpts)),
            )
    return {
        "quotes": numbers,
        "excerpts": [[*map(passage, (each.before, each.match, each.after))] for each in excerpts],
        "items": [[*map(passage, item_lines(each))] for each in items],
    }
