"""`report.html`: one file that asks nothing of the network.

Tables and charts are written here and need no script. The hits go in as columns of JSON, of
which the script draws one screenful at a time, so their number costs only the parsing.
"""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import msgspec
import numpy as np

from decontam._buffers import Ints
from decontam._items import Item
from decontam._report import blocks, charts, sections, similar_sections, verdicts, wording
from decontam._report.evidence import Excerpt, fair_choice, item_lines
from decontam._report.hits import Hits
from decontam._report.records import ANY_RULE, Report, exact_rules
from decontam._report.text import one_line, plain

LISTED_HITS = 250_000
QUOTED_HITS = 10_000

_FOLDER = Path(__file__).with_name("page_files")
_COLUMNS = ("source", "file", "row", "eval", "item", "rule", "start", "end", "length")


@dataclass(frozen=True)
class Quotes:
    """Every item, and an excerpt for some of the hits."""

    items: Mapping[str, Sequence[Item]]
    excerpts: Mapping[int, Excerpt]


def render_page(report: Report, hits: Hits, quotes: Quotes | None) -> str:
    script = (_FOLDER / "page.js").read_text("utf-8")
    rules = exact_rules(report.rules)
    listed = fair_choice(hits, LISTED_HITS)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["name"] = one_line
    return environment.get_template("page.html").render(
        report=report,
        rules=(ANY_RULE, *rules) if len(rules) > 1 else (ANY_RULE,),
        listed=len(listed),
        quoted=len(quotes.excerpts) if quotes else 0,
        style=(_FOLDER / "page.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=_data(hits, listed, quotes),
        blocks=blocks,
        charts=charts,
        sections=sections,
        similar=similar_sections,
        verdicts=verdicts,
        wording=wording,
    )


def _data(hits: Hits, listed: Ints, quotes: Quotes | None) -> str:
    names = {"source": hits.sources, "file": hits.files, "eval": hits.evals, "rule": hits.rules}
    data = {
        "names": {key: [one_line(name) for name in given] for key, given in names.items()},
        **{name: getattr(hits, name)[listed].tolist() for name in _COLUMNS},
        # In thousandths, rounded down so that only the whole item shows as 100%.
        "coverage": np.floor(hits.coverage[listed] * 1000 + 1e-9).astype(np.int64).tolist(),
        "dropped": hits.dropped[listed].view(np.uint8).tolist(),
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
        if excerpt := quotes.excerpts.get(hit):
            item = quotes.items[hits.evals[hits.eval[hit]]][hits.item[hit]]
            numbers[position] = (
                items.setdefault(item, len(items)),
                excerpts.setdefault(excerpt, len(excerpts)),
            )
    return {
        "quotes": numbers,
        "excerpts": [
            [plain(each.before), plain(each.match), plain(each.after)] for each in excerpts
        ],
        "items": [[plain(line) for line in item_lines(each)] for each in items],
    }
