"""The tables and sentences of the `similar` rule, for Markdown, the page and the terminal."""

from collections.abc import Iterator
from itertools import pairwise

from decontam._report.blocks import (
    Bullets,
    Grid,
    Line,
    Name,
    Paragraph,
    Section,
    counted,
    percent,
    rounded,
)
from decontam._report.records import Report
from decontam._report.similar_records import Pair, Resemblance, SimilarReport, Spread

Row = tuple[Line, ...]

PAIRS_TITLE = "Closest pairs"
PAIRS_NOTE = "Read both texts before you act. Documents that the exact rules kept come first."


def headline(report: Report) -> list[Line]:
    """The largest find in kept documents, for the top: the exact figures alone could mislead."""
    found = [(each.items_left / report.evals[e].items, s, e, each) for s, e, each in _each(report)]
    share, source, eval_set, each = max(found, key=lambda one: one[0], default=(0, "", "", None))
    if not (share and each):
        return []
    items = f" has passages similar to {counted(each.items_left, 'item')} of "
    rest = f" ({percent(share)}) that no rule drops. That is a lead to read, not proof."
    return [(Name(source), items, Name(eval_set), rest)]


def similar_sections(report: Report) -> list[Section]:
    if report.similar is None:
        return []
    sections = (_examined(report.similar), _found(report), _spread(report.similar, report))
    return [section for section in sections if section]


def quoted_pairs(report: Report, most: int | None = None) -> list[tuple[Line, Name, Name]]:
    """A caption, the item and the passage: `most` for each source and eval set, with evidence."""
    return [
        (_caption(source, eval_set, pair), Name(pair.item_text or ""), Name(pair.passage_text))
        for source, eval_set, each in _each(report)
        for pair in each.closest[:most]
        if pair.passage_text is not None
    ]


def pairs_section(report: Report, most: int) -> Section | None:
    rows: list[Row] = [*quoted_pairs(report, most)]
    grid = Grid(("Pair", "Item", "Passage"), "lll", rows)
    return Section(PAIRS_TITLE, [grid, Paragraph(PAIRS_NOTE)]) if rows else None


def _each(report: Report) -> Iterator[tuple[str, str, Resemblance]]:
    for source, sample in report.similar.sources.items() if report.similar else ():
        yield from ((source, eval_set, each) for eval_set, each in sample.evals.items())


def _examined(similar: SimilarReport) -> Section:
    settings = similar.settings
    rows: list[Row] = [
        (Name(name), f"{each.documents:,}", rounded(each.words), percent(each.share))
        for name, each in similar.sources.items()
    ]
    method = (
        f"A seeded sample of up to {settings.words:,} words of each source was examined. A "
        f"passage is similar to an item at a cosine of {settings.threshold:g} or more under ",
        *(Name(settings.repo), " (", Name(settings.file), " at ", Name(settings.commit[:12])),
        "). Only passages that share some words with an item are scored, so translations are "
        "missed.",
    )
    grid = Grid(("Source", "Documents", "Words", "Of words read"), "lrrr", rows)
    return Section("Examined for reworded copies", [grid, Paragraph(method)])


def _found(report: Report) -> Section:
    assert report.similar is not None
    title = "Items with a similar passage"
    rows: list[Row] = [
        (
            *(Name(source), Name(eval_set), f"{each.documents:,}", f"{each.items:,}"),
            *(percent(each.item_share), f"{each.items_left:,}"),
        )
        for source, eval_set, each in _each(report)
        if each.items
    ]
    if not rows:
        return Section(title, [Paragraph("None in the text examined, which is not proof of none.")])
    grid = Grid(("Source", "Eval set", "Documents", "Items", "Share", "Left"), "llrrrr", rows)
    advice = Bullets([report.similar.note, "decontam show --rule similar prints the pairs."])
    note = (
        "What is not listed is zero. Left counts the items that are similar to a document which "
        "no exact rule dropped."
    )
    return Section(title, [grid, advice, Paragraph(note)])


def _spread(similar: SimilarReport, report: Report) -> Section | None:
    def figures(spread: Spread) -> Row:
        return tuple(f"{count:,}" for count in (*spread.bands[1:], spread.items))

    control, rows = report.control and report.control.source, list[Row]()
    for source, eval_set, each in _each(report):
        names, beside = (Name(source), Name(eval_set)), each.control
        if beside and any(beside.source.bands[1:] + beside.control.bands[1:]):
            rows.append((*names, rounded(beside.words), *figures(beside.source)))
            rows.append((*names, "control", *figures(beside.control)))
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
    grid = Grid(("Source", "Eval set", "Words", *bands, "Similar"), "llrr" + "r" * len(bands), rows)
    return Section("Items by their best score", [grid, Paragraph(note)]) if rows else None


def _caption(source: str, eval_set: str, pair: Pair) -> Line:
    return (
        *(f"{pair.score:.3f}: ", Name(eval_set), f" item {pair.item} and ", Name(source), ", "),
        *(Name(pair.file), f" row {pair.row}, offsets {pair.start} to {pair.end}"),
        ", dropped by an exact rule" if pair.dropped else "",
    )
