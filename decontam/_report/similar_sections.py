"""The tables and sentences of the `similar` rule, for Markdown, the page and the terminal."""

from collections.abc import Iterator
from itertools import pairwise

from decontam._report.blocks import (
    Block,
    Bullets,
    Grid,
    Line,
    Name,
    Paragraph,
    Section,
    percent,
    rounded,
)
from decontam._report.records import Report
from decontam._report.similar_records import Pair, Resemblance, SimilarReport, Spread

Row = tuple[Line, ...]


def similar_sections(report: Report, pairs: int | None = None) -> list[Section]:
    """With evidence, up to `pairs` are quoted for each source and eval set."""
    similar = report.similar
    if similar is None:
        return []
    sections = [_found(similar), _spread(similar, report), _closest(similar, pairs)]
    return [section for section in sections if section]


def _each(similar: SimilarReport) -> Iterator[tuple[str, str, Resemblance]]:
    for source, sample in similar.sources.items():
        yield from ((source, eval_set, each) for eval_set, each in sample.evals.items())


def _found(similar: SimilarReport) -> Section:
    settings = similar.settings
    examined: list[Row] = [
        (Name(name), f"{each.documents:,}", rounded(each.words), percent(each.share))
        for name, each in similar.sources.items()
    ]
    found: list[Row] = [
        (
            *(Name(source), Name(eval_set), f"{each.documents:,}", f"{each.items:,}"),
            *(percent(each.item_share), f"{each.items_left:,}"),
        )
        for source, eval_set, each in _each(similar)
        if each.items
    ]
    head = ("Source", "Eval set", "Documents", "Items", "Share", "Left")
    none = Bullets(["No item has a close passage in the text examined."])
    method = (
        f"A seeded sample of up to {settings.words:,} words of each source was examined. A "
        f"passage is close to an item at a cosine of {settings.threshold:g} or more under ",
        *(Name(settings.repo), " (", Name(settings.file), " at ", Name(settings.commit[:12])),
        "). Only passages that share some words with an item are scored, so translations are "
        "missed. What is not listed is zero. Left counts the items close to a document that no "
        "exact rule dropped. hits.parquet has each pair, and decontam show --rule similar "
        "prints them.",
    )
    blocks: list[Block] = [
        Bullets([similar.note]),
        Grid(("Examined", "Documents", "Words", "Of words read"), "lrrr", examined),
        Grid(head, "llrrrr", found) if found else none,
        Paragraph(method),
    ]
    return Section("Items with a similar passage", blocks)


def _spread(similar: SimilarReport, report: Report) -> Section | None:
    def figures(spread: Spread) -> Row:
        return tuple(f"{count:,}" for count in (*spread.bands[1:], spread.items))

    control, rows = report.control and report.control.source, list[Row]()
    for source, eval_set, each in _each(similar):
        names, beside = (Name(source), Name(eval_set)), each.control
        if beside and any(beside.source.bands[1:] + beside.control.bands[1:]):
            rows.append((*names, rounded(beside.words), *figures(beside.source)))
            rows.append(("↳ control", "", "", *figures(beside.control)))
        elif not beside and source != control and any(each.bands[1:]):
            words = rounded(similar.sources[source].words)
            rows.append((*names, words, *figures(Spread(each.items, each.bands))))
    bands = [f"{low:g}–{high:g}" for low, high in pairwise((*similar.band_edges, 1))]
    note: tuple[str | Name, ...] = (
        "Each item is counted by the score of its closest passage. Items below "
        f"{similar.band_edges[0]:g} are left out, and so are rows of zeros. ",
    )
    if control:
        note += ("The source and the control, ", Name(control), ", are cut to the same words. ")
        note += ("A source on an eval set's subject scores higher without holding a copy.",)
    else:
        note += ("Name a control to see what other text scores in as many words.",)
    grid = Grid(("Source", "Eval set", "Words", *bands, "Close"), "llrr" + "r" * len(bands), rows)
    return Section("Items by their best score", [grid, Paragraph(note)]) if rows else None


def _closest(similar: SimilarReport, most: int | None) -> Section | None:
    rows = [
        _pair(source, eval_set, pair)
        for source, eval_set, each in _each(similar)
        for pair in each.closest[:most]
        if pair.passage_text is not None
    ]
    grid = Grid(("Score", "Item", "Passage"), "rll", rows)
    note = "Read both before you act. Documents that the exact rules kept come first."
    return Section("Closest pairs", [grid, Paragraph(note)]) if rows else None


def _pair(source: str, eval_set: str, pair: Pair) -> Row:
    where = f" row {pair.row}, {pair.start}–{pair.end}{', dropped' if pair.dropped else ''}: "
    return (
        f"{pair.score:.3f}",
        (Name(eval_set), f" item {pair.item}: ", Name(pair.item_text or "")),
        (Name(source), " in ", Name(pair.file), where, Name(pair.passage_text or "")),
    )
