"""The geometry of the page's heat map and control chart."""

from bisect import bisect_right
from dataclasses import dataclass

from decontam._report.records import Comparison, Report

# Shares run from one item in ten thousand to all of them, so the shades are about logarithmic.
HEAT_EDGES = (0.001, 0.01, 0.05, 0.25)
HEAT_LABELS = ("none", "under 0.1%", "to 1%", "to 5%", "to 25%", "25% or more")

_REACHES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)


@dataclass(frozen=True)
class Panel:
    """One eval set's comparisons, on an axis of its own that always shows zero."""

    eval_set: str
    rows: dict[str, Comparison]
    low: float
    high: float

    def x(self, difference: float) -> str:
        return f"{3 + 94 * (difference - self.low) / (self.high - self.low):.2f}%"


def heat(share: float) -> int:
    return 1 + bisect_right(HEAT_EDGES, share) if share else 0


def panels(report: Report, rule: str) -> list[Panel]:
    """One for each eval set of which either side of a comparison touches an item."""
    found = []
    for eval_set in report.evals:
        overlaps = {name: each.under(eval_set, rule) for name, each in report.sources.items()}
        rows = {name: each.control for name, each in overlaps.items() if each.control}
        if any(row.items or row.control_items for row in rows.values()):
            below = _reach(max(-row.low for row in rows.values()))
            above = _reach(max(row.high for row in rows.values()))
            found.append(Panel(eval_set, rows, -max(below, above / 5), max(above, below / 5)))
    return found


def _reach(extent: float) -> float:
    return next(reach for reach in _REACHES if reach >= extent)
