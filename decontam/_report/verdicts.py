"""The control comparison in words and as a table."""

from collections.abc import Iterator

from decontam._report.blocks import (
    Block,
    Bullets,
    Grid,
    Line,
    Name,
    Paragraph,
    Section,
    listed,
    percent,
    pieces,
    points,
    rounded,
)
from decontam._report.records import Comparison, Report, SourceReport


def compared(report: Report) -> Section | None:
    if report.control is None or not report.evals:
        return None
    rows: list[tuple[Line, ...]] = [
        (
            (Name(name), f", {rounded(each.words)} words"),
            against,
            percent(each.share),
            percent(each.control_share),
            f"{points(each.difference)} ({interval(each)})",
            each.verdict,
        )
        for name, source in report.sources.items()
        for against, each in _comparisons(source)
        if each.items or each.control_items
    ]
    blocks: list[Block] = [Bullets(summary(report))]
    if rows:
        head = ("Source", "Eval set", "Share", "Control", "Difference", "Verdict")
        blocks.append(Grid(head, "llrrrl", rows))
    left_out = (
        "A row counts all rules together, unless it names one that differs alone. Where neither "
        "side touches an item, the row is left out."
    )
    return Section("Against the control", [*blocks, Paragraph(f"{method(report)} {left_out}")])


def summary(report: Report) -> list[Line]:
    assert report.control is not None
    control, lines = Name(report.control.source), list[Line]()
    others = {
        name: list(_comparisons(source))
        for name, source in report.sources.items()
        if name != control.given
    }
    for name, comparisons in others.items():
        evals = [against for against, each in comparisons if each.verdict == "more"]
        if more := [piece for against in evals for piece in (", ", *pieces(against))][1:]:
            lines.append((Name(name), " touches more of ", *more, " than ", control, " does."))
    if len(lines) < sum(map(bool, others.values())):
        other = "other " if lines else ""
        lines.append((f"No {other}source touches clearly more than ", control, " does."))
    if unread := listed(name for name, comparisons in others.items() if not comparisons):
        lines.append(("Not compared, as one side has no words: ", *unread, "."))
    return lines or [("There is no other source to compare with ", control, ".")]


def method(report: Report) -> str:
    assert report.control is not None
    budget = f", up to {report.control.words:,}" if report.control.words else ""
    return (
        "A source touches more items the more of it is read. So each source and the control are "
        f"cut to the same number of words, in the seeded order: all that the smaller has{budget}. "
        "The difference is in percentage points of the eval set. A source's intervals hold "
        f"together at {report.control.confidence:.0%} confidence, and items touched by one stretch "
        "of text count as one observation. “No difference” means that the interval includes zero, "
        "not that the source is clean."
    )


def interval(comparison: Comparison) -> str:
    return f"{points(comparison.low)} to {points(comparison.high)}"


def _comparisons(source: SourceReport) -> Iterator[tuple[Line, Comparison]]:
    """For each eval set, all rules together, then any rule that alone finds a difference."""
    for eval_set, together in source.any_rule.items():
        if together.control is None:
            continue
        yield Name(eval_set), together.control
        for rule, alone in source.overlap[eval_set].items():
            if alone.control and alone.control.verdict not in (
                together.control.verdict,
                "no difference",
            ):
                yield (Name(eval_set), f" ({rule})"), alone.control
