"""A model's scores on all, clean, touched and left items: the figures, then their table.

Rights and wrongs get Wilson's interval, other means Student's, and a difference Newcombe's, which
is made from the intervals of its two sides.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from decontam._arrays import Mask
from decontam._report.figures import CONFIDENCE
from decontam._report.schema import Estimate, Gap, LeftOut, Score, Scores
from decontam._report.text import Bullets, Cells, Grid, Line, Name, Section, counted, joined, points

_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
_FEWEST_FOR_A_SPREAD = 5


class Standing(IntEnum):
    """Of a sample. One that matches several items takes the highest."""

    UNMATCHED = 0
    UNCHECKED = 1  # counts as clean, as in clean.json
    CLEAN = 2
    GONE = 3  # touched, but only by dropped documents
    LEFT = 4


# The harness's metrics that are not means, as functions of a mean of log-likelihoods.
_FROM_MEAN: dict[str, Callable[[float], float]] = dict.fromkeys(
    ("perplexity", "word_perplexity", "byte_perplexity"),
    lambda mean: math.exp(min(-mean, 700)),  # the end of a wide interval must not overflow
)
_FROM_MEAN["bits_per_byte"] = lambda mean: -mean / math.log(2)
_WEIGHTED = ("word_perplexity", "byte_perplexity", "bits_per_byte")


@dataclass(frozen=True)
class _Values:
    """A score is `finish` of the sum of the `values` over the sum of the `weights`."""

    values: NDArray[np.float64]
    weights: NDArray[np.float64]
    finish: Callable[[float], float] | None
    are_shares: bool
    are_binary: bool


def score_of(
    task: str,
    metric: str,
    filter: str,
    logged: Sequence[Any],
    standings: Sequence[Standing],
    evals: tuple[str, ...],
) -> Score | None:
    """`logged` has each sample's value. None if they are not the numbers that a mean needs."""
    if (scored := _values(metric, logged)) is None:
        return None
    standing = np.array(standings)
    is_clean = (standing == Standing.CLEAN) | (standing == Standing.UNCHECKED)
    clean, rest = _estimate(scored, is_clean), _estimate(scored, ~is_clean)

    def beside_clean(chosen: Mask) -> Estimate:
        own = _estimate(scored, chosen)
        return replace(own, less_clean=None if scored.finish else _gap(own, clean))

    # All the samples include the clean ones, so their gap is a part of that of the others.
    gap = None if scored.finish else _gap(rest, clean, rest.samples / len(standing))
    return Score(
        task=task,
        metric=metric,
        filter=filter,
        evals=evals,
        is_share=scored.are_shares,
        unmatched=int((standing == Standing.UNMATCHED).sum()),
        unchecked=int((standing == Standing.UNCHECKED).sum()),
        all=replace(_estimate(scored, np.ones(len(standing), np.bool_)), less_clean=gap),
        clean=clean,
        touched=beside_clean(standing >= Standing.GONE),
        left=beside_clean(standing == Standing.LEFT),
    )


def _values(metric: str, logged: Sequence[Any]) -> _Values | None:
    pairs = logged if metric in _WEIGHTED else [[value, 1] for value in logged]
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        return None
    if not all(isinstance(n, int | float) and math.isfinite(n) for pair in pairs for n in pair):
        return None
    values, weights = np.array(pairs, np.float64).T
    finish = _FROM_MEAN.get(metric)
    are_shares = finish is None and bool(((values >= 0) & (values <= 1)).all())
    return _Values(values, weights, finish, are_shares, are_shares and not (values % 1).any())


def _estimate(scored: _Values, chosen: Mask) -> Estimate:
    values, weights = scored.values[chosen], scored.weights[chosen]
    count, weight = len(values), math.fsum(weights)
    if not weight:
        return Estimate(count)
    mean, finish = math.fsum(values) / weight, scored.finish or float
    if scored.are_binary:
        centre, scale = mean + _Z**2 / 2 / count, 1 + _Z**2 / count
        margin = _Z * math.sqrt(mean * (1 - mean) / count + (_Z / 2 / count) ** 2)
        ends = [(centre - margin) / scale, (centre + margin) / scale]
    elif count >= _FEWEST_FOR_A_SPREAD:
        squares = math.fsum((values - mean * weights) ** 2)
        margin = _student(count - 1) * math.sqrt(squares * count / (count - 1)) / weight
        ends = [mean - margin, mean + margin]
    else:
        return Estimate(count, finish(mean))
    if scored.are_shares:
        ends = [min(max(end, 0.0), 1.0) for end in ends]
    low, high = sorted(_rounded(finish(end)) for end in ends)
    return Estimate(count, finish(mean), low, high)


def _student(freedom: int) -> float:
    from scipy.special import stdtrit  # slow to import, and a scan's report has no scores

    return float(stdtrit(freedom, (1 + CONFIDENCE) / 2))


def _gap(own: Estimate, clean: Estimate, part: float = 1.0) -> Gap | None:
    if own.score is None or own.low is None or own.high is None:
        return None
    if clean.score is None or clean.low is None or clean.high is None:
        return None
    gap = own.score - clean.score
    low = gap - math.hypot(own.score - own.low, clean.high - clean.score)
    high = gap + math.hypot(own.high - own.score, clean.score - clean.low)
    return Gap(gap * part, _rounded(low * part), _rounded(high * part))


def _rounded(value: float) -> float:
    """The last bits of a quantile may differ between platforms."""
    return round(value, 9)


def section_of(scores: Scores) -> Section:
    rows = [row for score in scores.rows for row in _rows(score)]
    head = ("Task", "Metric", "Items", "Count", "Score", f"{scores.confidence:.0%} interval")
    grid = Grid((*head, "Less clean"), "lllrrrr", rows)
    lines: list[Line] = [(joined(_names(each), " "), ": ", each.reason) for each in scores.left_out]
    unmatched = {each.task: each for each in scores.rows if each.unmatched}
    lines += [
        (
            Name(task),
            f": {each.unmatched:,} of {counted(each.all.samples, 'sample')} matched no item of "
            "any eval set. Such samples count only under all.",
        )
        for task, each in unmatched.items()
    ]
    lines.append("Touched items may also be easier or harder, so a gap does not prove its cause.")
    version = (" ", Name(scores.harness_version)) if scores.harness_version else ()
    note = (
        "From the samples that lm-evaluation-harness",
        version,
        " logged, joined to the items by their text. Touched is before dropping, left is after, "
        "and unchecked items count as clean. Less clean is a row's score less the clean score, "
        "with its interval, in percentage points for a share. Each interval holds alone, so among "
        f"many rows about {1 - scores.confidence:.0%} miss. Rows of no items are left out.",
    )
    return Section("Scores", [grid, Bullets(lines), note])


def _rows(score: Score) -> Iterator[Cells]:
    def shown(value: float) -> str:
        if score.is_share:
            return f"{value:.2%}"
        return f"{value:,.0f}" if 1000 <= value < 10**9 else f"{value:.4g}"

    def signed(value: float) -> str:
        return points(value) if score.is_share else f"{value:+.3g}"

    subsets = {"all": score.all, "clean": score.clean, "touched": score.touched, "left": score.left}
    if score.clean.samples == score.all.samples:
        subsets = {"all clean": score.all}
    for name, each in subsets.items():
        if each.score is None:
            continue
        gap = each.less_clean
        ends = [shown(end) for end in (each.low, each.high) if end is not None]
        less = f"{signed(gap.difference)} ({signed(gap.low)} to {signed(gap.high)})" if gap else ""
        yield *_names(score), name, each.samples, shown(each.score), " to ".join(ends), less


def _names(of: Score | LeftOut) -> tuple[Name, Name]:
    return Name(of.task), Name(of.metric if of.filter == "none" else f"{of.metric},{of.filter}")
