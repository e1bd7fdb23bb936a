"""Each source's share over the steps of a chain, as stacked bands in an SVG with no script.

It has a background of its own, because a page that shows it may be dark.
"""

from collections.abc import Iterator, Sequence
from html import escape
from itertools import count, cycle

from decontam._report.text import one_line
from pipelines._built.contents import Phase

_LEFT, _WIDTH, _HEIGHT = 52, 660, 380  # of the plot
_LINE = 17
_LETTER = 7  # the usual width of one, since an SVG cannot measure its text
_LONGEST_NAME = 32
_INK, _FAINT = "#1f2328", "#59636e"
# Light enough for dark text. Neighbours differ in lightness too, for those who confuse hues.
_COLOURS = (
    *("#77aadd", "#f2dd8c", "#4fbf9f", "#ffc2cd", "#b0b03a", "#b5e6ff", "#ee8866", "#dddddd"),
    *("#b596d9", "#cdea9c", "#d9a441", "#a6ebdd", "#e08ab8", "#ffd6ad", "#93a3b5", "#e3d1fa"),
)


def shares_chart(phases: Sequence[Phase], sources: Sequence[str]) -> str:
    """`sources` are stacked from the bottom up."""
    headings = _heading_rows(phases)
    top = 14 + _LINE * (max(headings) + 1)
    colours = dict(zip(sources, cycle(_COLOURS), strict=False))
    width = _WIDTH + 56 + _LETTER * max(len(_short(name)) for name in sources)
    width = max(width, *(round(_x(phases, p.first_step) + _room(p.name)) for p in phases)) + _LEFT
    height = top + max(_HEIGHT + 50, _LINE * len(sources) + 10)
    shapes = (
        *(shape for phase in phases for shape in _bands(phases, phase, colours)),
        *(s for pair in zip(phases, headings, strict=True) for s in _heading(phases, *pair)),
        *_axes(phases),
        *_legend(colours),
    )
    return "\n".join(
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{width}" '
            f'height="{height}" viewBox="0 0 {width} {height}" '
            f'font-family="Helvetica, Arial, sans-serif" font-size="12" fill="{_INK}">',
            "<title>Each source's share of a batch, over the steps</title>",
            '<rect width="100%" height="100%" fill="white"/>',
            f'<g transform="translate({_LEFT} {top})">',
            *shapes,
            "</g></svg>\n",
        )
    )


def _bands(phases: Sequence[Phase], phase: Phase, colours: dict[str, str]) -> Iterator[str]:
    corners = sorted({0, min(phase.ramp_steps, phase.steps), phase.steps})
    xs = [_x(phases, phase.first_step + step) for step in corners]
    floor, labels = [0.0] * len(corners), []
    for source, colour in colours.items():
        shares = [phase.share_after(step, source) for step in corners]
        if not any(shares):
            continue
        ceiling = [below + share for below, share in zip(floor, shares, strict=True)]
        outline = [*zip(xs, floor, strict=True), *zip(xs[::-1], ceiling[::-1], strict=True)]
        points = " ".join(f"{x:.2f},{_y(share):.2f}" for x, share in outline)
        yield (
            f'<polygon points="{points}" fill="{colour}"><title>{_quoted(source)}</title></polygon>'
        )
        # A label goes where the band is level, which is after the ramp.
        is_level = phase.ramp_steps < phase.steps and shares[-1] * _HEIGHT >= 11
        figure = f"{shares[-1] * 100:.3g}%"
        texts = f"{_short(source)} {figure}", figure
        fitting = [text for text in texts if _LETTER * len(text) <= xs[-1] - xs[-2]]
        if is_level and fitting:
            middle = _y(floor[-1] + shares[-1] / 2) + 4
            labels.append(_text((xs[-2] + xs[-1]) / 2, middle, fitting[0], "middle"))
        floor = ceiling
    yield from labels


def _heading_rows(phases: Sequence[Phase]) -> list[int]:
    """How many lines up each mix's name goes, so that a short mix's passes over the next."""
    rows: list[int] = []
    for number, phase in reversed(list(enumerate(phases))):
        end = _x(phases, phase.first_step) + _room(phase.name)
        later = zip(phases[number + 1 :], rows, strict=True)
        under = (row for each, row in later if _x(phases, each.first_step) < end)
        rows.insert(0, max(under, default=-1) + 1)
    return rows


def _heading(phases: Sequence[Phase], phase: Phase, row: int) -> Iterator[str]:
    x, y = _x(phases, phase.first_step), -_LINE * (row + 1)
    # The first mix's line ends above the plot, or it could hide a very short mix.
    yield f'<path d="M{x:.2f} {y}V{_HEIGHT if x else 0}" stroke="{_INK}" stroke-width="0.8"/>'
    yield _text(x + 5, y + 11, _short(phase.name), more='font-weight="bold"')


def _axes(phases: Sequence[Phase]) -> Iterator[str]:
    steps, faint = phases[-1].first_step + phases[-1].steps, f'fill="{_FAINT}"'
    for percent in range(0, 101, 25):
        yield f'<path d="M-4 {_y(percent / 100)}H0" stroke="{_FAINT}"/>'
        yield _text(-8, _y(percent / 100) + 4, f"{percent}%", "end", faint)
    round_numbers = (digit * 10**power for power in count() for digit in (1, 2, 5))
    for step in range(0, steps + 1, next(each for each in round_numbers if steps <= 8 * each)):
        yield f'<path d="M{_x(phases, step):.2f} {_HEIGHT}v4" stroke="{_FAINT}"/>'
        yield _text(_x(phases, step), _HEIGHT + 18, f"{step:,}", "middle", faint)
    yield _text(_WIDTH / 2, _HEIGHT + 38, "Step", "middle", faint)


def _legend(colours: dict[str, str]) -> Iterator[str]:
    for row, (source, colour) in enumerate(reversed(colours.items())):
        y = row * _LINE
        yield f'<rect x="{_WIDTH + 18}" y="{y}" width="12" height="12" fill="{colour}"/>'
        yield _text(_WIDTH + 36, y + 10, _short(source))


def _x(phases: Sequence[Phase], step: int) -> float:
    return _WIDTH * step / (phases[-1].first_step + phases[-1].steps)


def _y(share: float) -> float:
    return _HEIGHT * max(1 - share, 0)


def _text(x: float, y: float, text: str, anchor: str = "start", more: str = "") -> str:
    return f'<text x="{x:.2f}" y="{y:.2f}" text-anchor="{anchor}" {more}>{_quoted(text)}</text>'


def _room(name: str) -> int:
    return _LETTER * len(_short(name)) + 12


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"


def _quoted(text: str) -> str:
    # XML has no way to spell the last two code points of the first plane.
    return escape(one_line(text)).translate({0xFFFE: 0xFFFD, 0xFFFF: 0xFFFD})
