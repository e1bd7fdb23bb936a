"""The tables of a report, each with the sentences that explain it."""

from decontam._report.blocks import (
    Grid,
    Line,
    Name,
    Paragraph,
    Section,
    listed,
    percent,
    rate,
    rounded,
)
from decontam._report.findings import PinnedInput
from decontam._report.records import Phrase, Report

_MOST_PINS = 4


def removed(report: Report) -> Section:
    rows: list[tuple[Line, ...]] = [
        (
            Name(name),
            "all" if source.complete else "part",
            f"{source.documents:,}",
            rounded(source.words),
            "audit_only" if source.audit_only else f"{source.dropped:,}",
            rate(source.dropped_per_million),
        )
        for name, source in report.sources.items()
    ]
    head = ("Source", "Read", "Documents", "Words", "Dropped", "Per million")
    return Section("Documents dropped", [Grid(head, "llrrrr", rows)])


def filtered(report: Report) -> Section | None:
    rows: list[tuple[Line, ...]] = [
        (Name(name), Name(step), f"{documents:,}")
        for name, source in report.sources.items()
        for step, documents in source.filtered_by.items()
        if documents
    ]
    grid = Grid(("Source", "Step", "Documents"), "llr", rows)
    return Section("Documents filtered out", [grid]) if rows else None


def touched(report: Report) -> Section:
    rows: list[tuple[Line, ...]] = [
        (
            *(Name(source), Name(eval_set), rule, f"{each.documents:,}", f"{each.items:,}"),
            *(percent(each.item_share), percent(each.coverage.median), f"{each.items_left:,}"),
        )
        for source, found in report.sources.items()
        for eval_set, by_rule in found.overlap.items()
        for rule, each in by_rule.items()
        if each.items
    ]
    if not rows:
        return Section("Items touched", [Paragraph("No source touches any item.")])
    head = ("Source", "Eval set", "Rule", "Documents", "Items", "Share", "Coverage", "Left")
    note = (
        "What is not listed is zero. Coverage is the median over the touched items. Left counts "
        "the items that are still touched once the dropped documents are gone."
    )
    return Section("Items touched", [Grid(head, "lllrrrrr", rows), Paragraph(note)])


def clean(report: Report) -> Section | None:
    rows: list[tuple[Line, ...]] = [
        (Name(name), *(f"{n:,}" for n in (each.items, each.unchecked, each.touched, each.clean)))
        for name, each in report.evals.items()
    ]
    note = (
        "An item is clean when no source touches it, before anything is dropped. clean.json lists "
        "the clean items, so that a model can be scored on those alone, and the unchecked ones."
    )
    grid = Grid(("Eval set", "Items", "Unchecked", "Touched", "Clean"), "lrrrr", rows)
    return Section("Clean subsets", [grid, Paragraph(note)]) if rows else None


def frequent(report: Report) -> Section | None:
    rows: list[tuple[Line, ...]] = [
        (_phrase(p), f"{p.words:,}", f"{p.documents:,}", f"{p.items:,}", listed(p.evals))
        for p in report.phrases
    ]
    note = "A phrase in many documents or many items may be boilerplate rather than a leak."
    if report.evidence:
        note += " These are quoted from the benchmarks: think twice before publishing them."
    else:
        note += " Phrases are named by id here; decontam show --phrase ID prints one."
    grid = Grid(("Phrase", "Words", "Documents", "Items", "Eval sets"), "lrrrl", rows)
    return Section("Most frequent phrases", [grid, Paragraph(note)]) if rows else None


def pins(report: Report) -> Section:
    rows = [
        row
        for name, source in report.sources.items()
        for row in _pin_rows(("source ", Name(name)), source.pins, source.license)
    ]
    for name, each in report.evals.items():
        rows += _pin_rows(("eval set ", Name(name)), each.pins)
    if report.tokenizer:
        rows += _pin_rows("tokenizer", (report.tokenizer,))
    build = ("Build ", Name(report.build_id), f", seed {report.seed}.")
    grid = Grid(("Input", "From", "Commit or hash", "Licence"), "llll", rows)
    return Section("Pins", [grid, Paragraph(build)])


def _phrase(phrase: Phrase) -> Name:
    return Name(phrase.id if phrase.text is None else phrase.text)


def _pin_rows(
    label: Line, pins: tuple[PinnedInput, ...], license: str | None = None
) -> list[tuple[Line, ...]]:
    shown = pins if len(pins) <= _MOST_PINS else pins[: _MOST_PINS - 1]
    cells: list[tuple[Line, Line]] = [(Name(pin.name), Name(pin.version)) for pin in shown]
    if len(pins) > len(shown):
        cells.append((f"{len(pins) - len(shown):,} more, in report.json", ""))
    first = (label, *(cells[0] if cells else ("", "")), Name(license) if license else "")
    return [first, *(("", *rest, "") for rest in cells[1:])]
