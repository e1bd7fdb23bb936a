"""Each source's share over the steps of a chain, as stacked bands in an SVG."""

from collections.abc import Iterator, Sequence
from itertools import count, cycle

from pipelines._built.contents import Phase
from pipelines._built.svg import FAINT, INK, label, moved, picture, shortened, xml_text

_LEFT, _WIDTH, _HEIGHT = 52, 660, 380  # of the plot
_LINE = 17
_LETTER = 7  # the usual width of one, since an SVG cannot measure its text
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
    width = _WIDTH + 56 + _LETTER * max(len(shortened(name)) for name in sources)
    width = max(width, *(round(_x(phases, p.first_step) + _room(p.name)) for p in phases)) + _LEFT
    height = top + max(_HEIGHT + 50, _LINE * len(sources) + 10)
    shapes = (
        *(shape for phase in phases for shape in _bands(phases, phase, colours)),
        *(s for pair in zip(phases, headings, strict=True) for s in _heading(phases, *pair)),
        *_axes(phases),
        *_legend(colours),
    )
    title = "Each source's share of a batch, over the steps"
    return picture(title, width, height, moved(_LEFT, top, shapes))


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
        title = f"<title>{xml_text(source)}</title>"
        yield f'<polygon points="{points}" fill="{colour}">{title}</polygon>'
        # A label goes where the band is level, which is after the ramp.
        is_level = phase.ramp_steps < phase.steps and shares[-1] * _HEIGHT >= 11
        figure = f"{shares[-1] * 100:.3g}%"
        texts = f"{shortened(source)} {figure}", figure
        fitting = [text for text in texts if _LETTER * len(text) <= xs[-1] - xs[-2]]
        if is_level and fitting:
            middle = _y(floor[-1] + shares[-1] / 2) + 4
            labels.append(label((xs[-2] + xs[-1]) / 2, middle, fitting[0], "middle"))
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
    yield f'<path d="M{x:.2f} {y}V{_HEIGHT if x else 0}" stroke="{INK}" stroke-width="0.8"/>'
    yield label(x + 5, y + 11, shortened(phase.name), more='font-weight="bold"')


def _axes(phases: Sequence[Phase]) -> Iterator[str]:
    steps, faint = phases[-1].first_step + phases[-1].steps, f'fill="{FAINT}"'
    for percent in range(0, 101, 25):
        yield f'<path d="M-4 {_y(percent / 100)}H0" stroke="{FAINT}"/>'
        yield label(-8, _y(percent / 100) + 4, f"{percent}%", "end", faint)
    round_numbers = (digit * 10**power for power in count() for digit in (1, 2, 5))
    for step in range(0, steps + 1, next(each for each in round_numbers if steps <= 8 * each)):
        yield f'<path d="M{_x(phases, step):.2f} {_HEIGHT}v4" stroke="{FAINT}"/>'
        yield label(_x(phases, step), _HEIGHT + 18, f"{step:,}", "middle", faint)
    yield label(_WIDTH / 2, _HEIGHT + 38, "Step", "middle", faint)


def _legend(colours: dict[str, str]) -> Iterator[str]:
    for row, (source, colour) in enumerate(reversed(colours.items())):
        y = row * _LINE
        yield f'<rect x="{_WIDTH + 18}" y="{y}" width="12" height="12" fill="{colour}"/>'
        yield label(_WIDTH + 36, y + 10, shortened(source))


def _x(phases: Sequence[Phase], step: int) -> float:
    return _WIDTH * step / (phases[-1].first_step + phases[-1].steps)


def _y(share: float) -> float:
    return _HEIGHT * max(1 - share, 0)


def _room(name: str) -> int:
    return _LETTER * len(shortened(name)) + 12
