"""Which sections a report has, in what order, and in which of its forms.

To add one, write a function of the report in `sections`, and name it in a table below. It then
appears in each form that its row lists, and in the page's contents.
"""

from collections.abc import Callable
from enum import Flag, auto

from decontam._report import duplicates, scores, sections, similar
from decontam._report.schema import Report
from decontam._report.text import Line, Section


class Form(Flag):
    TERMINAL = auto()
    MARKDOWN = auto()
    PAGE = auto()
    FILES = MARKDOWN | PAGE
    ALL = TERMINAL | FILES


_Outline = tuple[tuple[Callable[[Report], Section | None], Form], ...]

_RESULTS: _Outline = (
    (sections.clean, Form.ALL),
    (scores.scores_section, Form.ALL),
    (sections.removed, Form.ALL),
    (sections.filtered, Form.ALL),
    (duplicates.removed_section, Form.ALL),
    (duplicates.repeats_section, Form.ALL),
    (sections.touched, Form.ALL),
    (sections.compared, Form.TERMINAL | Form.MARKDOWN),  # the page has a chart
    (sections.frequent, Form.FILES),
    (similar.examined_section, Form.ALL),
    (similar.found_section, Form.ALL),
    (similar.spread_section, Form.ALL),
    (similar.pairs_section, Form.MARKDOWN),  # the other forms set the two texts side by side
)
_BACKGROUND: _Outline = (
    (sections.method, Form.FILES),
    (sections.matched, Form.ALL),
    (sections.limits, Form.FILES),
    (sections.pins, Form.FILES),
)


def opening(report: Report) -> list[Line]:
    """The paragraphs at the top, after any notices."""
    return [*sections.what_is_left(report), sections.summary(report), *similar.headline(report)]


def results(report: Report, form: Form) -> list[Section]:
    return _sections(_RESULTS, report, form)


def background(report: Report, form: Form) -> list[Section]:
    """What was done and to what, for one who cites or repeats it."""
    return _sections(_BACKGROUND, report, form)


def _sections(outline: _Outline, report: Report, form: Form) -> list[Section]:
    return [section for make, forms in outline if form in forms and (section := make(report))]
