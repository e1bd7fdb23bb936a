"""The evidence for suggested shares, as an SVG: one plot of the fit, and one for each source."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pipelines._built.svg import FAINT, label, moved, picture, shortened
from pipelines._sweeps.choice import Aim
from pipelines._sweeps.regression import Floats

_SIDE, _LEFT, _TOP, _BELOW, _ACROSS = 220, 64, 34, 50, 3
_RUN, _FIT = "#2f6db3", "#c2571a"


@dataclass(frozen=True)
class _Plot:
    title: str
    x_name: str
    x: Floats  # of each run
    line: tuple[Floats, Floats]
    mark: float | None = None  # an x to draw a dashed line at


def evidence_chart(
    sources: Sequence[str],
    shares: Floats,
    measured: Floats,
    predicted: Floats,
    aim: Aim,
    suggested: Floats | None,
) -> str:
    ends = np.array([measured.min(), measured.max()])
    plots = [
        _Plot("Predicted against measured", "predicted without the run", predicted, (ends,) * 2)
    ]
    around = shares.mean(axis=0) if suggested is None else suggested
    for number, source in enumerate(sources):
        # This share moves through the range that was tried, and the others keep their proportions.
        own = np.linspace(shares[:, number].min(), shares[:, number].max(), 50)
        others = np.delete(around, number) + 1e-9
        rows = np.insert(np.outer(1 - own, others / others.sum()), number, own, axis=1)
        mark = None if suggested is None else 100 * suggested[number]
        line = 100 * own, aim(rows)
        plots.append(_Plot(shortened(source), "share, %", 100 * shares[:, number], line, mark))
    legend = "Each dot is a run's measured aim. Lines are the fit, and dashes the suggestion."
    width, height = _LEFT + _SIDE + 16, _TOP + _SIDE + _BELOW
    shapes = [label(_LEFT, 20, legend, more=f'fill="{FAINT}"')]
    for number, plot in enumerate(plots):
        row, column = divmod(number, _ACROSS)
        shapes += moved(column * width + _LEFT, row * height + _TOP + 24, _shapes(plot, measured))
    return picture("How the shares move the aim", _ACROSS * width, (row + 1) * height + 24, shapes)


def _shapes(plot: _Plot, measured: Floats) -> Iterator[str]:
    x_range, y_range = (
        (each.min(), each.max()) for each in map(np.append, (plot.x, measured), plot.line)
    )

    def x_of(values: Floats | float) -> Floats:
        return np.asarray(np.interp(values, x_range, (8, _SIDE - 8)))

    def y_of(values: Floats | float) -> Floats:
        return np.asarray(np.interp(values, y_range, (_SIDE - 8, 8)))

    faint = f'fill="{FAINT}"'
    yield label(0, -8, plot.title, more='font-weight="bold"')
    yield f'<rect width="{_SIDE}" height="{_SIDE}" fill="none" stroke="{FAINT}"/>'
    yield label(_SIDE / 2, _SIDE + 34, plot.x_name, "middle", faint)
    for x, y in zip(np.linspace(*x_range, 3), np.linspace(*y_range, 3), strict=True):
        yield label(float(x_of(x)), _SIDE + 16, f"{x:.4g}", "middle", faint)
        yield label(-6, float(y_of(y)) + 4, f"{y:.4g}", "end", faint)
    for x, y in zip(x_of(plot.x), y_of(measured), strict=True):
        yield f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{_RUN}" opacity="0.7"/>'
    points = (
        f"{x:.1f},{y:.1f}" for x, y in zip(x_of(plot.line[0]), y_of(plot.line[1]), strict=True)
    )
    yield f'<polyline points="{" ".join(points)}" fill="none" stroke="{_FIT}" stroke-width="2"/>'
    if plot.mark is not None:
        yield f'<path d="M{x_of(plot.mark):.1f} 0V{_SIDE}" stroke="{_FIT}" stroke-dasharray="4"/>'
