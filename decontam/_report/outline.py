"""Which sections a report has, in what order, and in which of its forms.

To add one, write a function of the report in `sections`, and call it below. It then appears in
each form, and in the page's contents.
"""

from typing import Literal

from decontam._report import duplicates, scores, sections, similar
from decontam._report.schema import Report
from decontam._report.text import Section

Form = Literal["terminal", "markdown", "page"]


def results(report: Report, form: Form) -> list[Section]:
    found = [
        sections.steps(report),
        sections.held(report),
        sections.clean(report),
        scores.section_of(report.scores) if report.scores else None,
        sections.removed(report),
        sections.filtered(report),
        duplicates.section(report),
        sections.touched(report),
        sections.compared(report) if form != "page" else None,  # the page has a chart
        sections.frequent(report) if form != "terminal" else None,
        *similar.sections(report),
        # The other forms set the two texts side by side.
        similar.pairs_section(report) if form == "markdown" else None,
    ]
    return list(filter(None, found))


def background(report: Report) -> list[Section]:
    """What was done and to what, for one who cites or repeats it."""
    makers = sections.method, sections.matched, sections.limits, sections.pins
    return [make(report) for make in makers]
