"""Which sections a report has, in what order, and in which of its forms.

To add one, write a function of the report in `sections`, and name it in a table below. It then
appears in each form that its row lists, and in the page's contents.
"""

from collections.abc import Callable
from enum import Flag, auto

from decontam._report import duplicates, scores, sections, similar
from decontam._report.schema import Report
from decontam._report.text import Line, Section


class Medium(Flag):
    TERMINAL = auto()
    MARKDOWN = auto()
    PAGE = auto()
    FILES = MARKDOWN | PAGE
    ALL = TERMINAL | FILES


_Outline = tuple[tuple[Callable[[Report], Section | None], Medium], ...]

_RESULTS: _Outline = (
    (sections.clean, Medium.ALL),
    (scores.scores_section, Medium.ALL),
    (sections.removed, Medium.ALL),
    (sections.filtered, Medium.ALL),
    (duplicates.removed_section, Medium.ALL),
    (duplicates.repeats_section, Medium.ALL),
    (sections.touched, Medium.ALL),
    (sections.compared, Medium.TERMINAL | Medium.MARKDOWN),  # the page has a chart
    (sections.frequent, Medium.FILES),
    (similar.examined_section, Medium.ALL),
    (similar.found_section, Medium.ALL),
    (similar.spread_section, Medium.ALL),
    (similar.pairs_section, Medium.MARKDOWN),  # the other forms set the two texts side by side
)
_BACKGROUND: _Outline = (
    (sections.method, Medium.FILES),
    (sections.matched, Medium.ALL),
    (sections.limits, Medium.FILES),
    (sections.pins, Medium.FILES),
)


def opening(report: Report) -> list[Line]:
    """The paragraphs at the top, after any notices."""
    return [*sections.what_is_left(report), sections.summary(report), *similar.headline(report)]


def results(report: Report, form: Medium) -> list[Section]:
    return _sections(_RESULTS, report, form)


def background(report: Report, form: Medium) -> list[Section]:
    """What was done and to what, for one who cites or repeats it."""
    return _sections(_BACKGROUND, report, form)


def _sections(outline: _Outline, report: Report, form: Medium) -> list[Section]:
    return [section for make, forms in outline if form in forms and (section := make(report))]
