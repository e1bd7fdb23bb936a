"""Does a source touch more of an eval set than the control does? A few sorts of the hits.

Both are cut to the same number of words, and every item is then touched by both, by neither or
by one. The interval is Bonett and Price's for paired shares, with one change. Items are not
independent: one quotation or preamble can touch hundreds, and taking those as hundreds of
observations would find differences between two halves of one source. So the items that one
stretch of text touches count as one observation, weighted by their number.
"""

import math
from statistics import NormalDist

import numpy as np

from decontam._buffers import Ints
from decontam._report.hits import Hits, changes, distinct, stretches
from decontam._report.records import Comparison, Verdict

CONFIDENCE = 0.95


def compare(
    hits: Hits, own: Ints, control: Ints, *, words: int, items: int, eval_sets: int
) -> Comparison:
    """`own` and `control` are hits on one eval set of `items` items.

    The interval is widened so that a source's intervals on all `eval_sets` hold together.
    """
    own, control = own[hits.drawn[own] <= words], control[hits.drawn[control] <= words]
    touched, control_touched = distinct(hits.item[own]), distinct(hits.item[control])
    only_own = own[~np.isin(hits.item[own], control_touched, kind="table")]
    only_control = control[~np.isin(hits.item[control], touched, kind="table")]
    sizes = np.concatenate([_stretch_sizes(hits, only_own), _stretch_sizes(hits, only_control)])
    gap = len(touched) - len(control_touched)
    low, high = interval(gap, int(sizes @ sizes), items, eval_sets)
    verdict: Verdict = "more" if low > 0 else "less" if high < 0 else "no difference"
    return Comparison(
        words=words,
        items=len(touched),
        share=len(touched) / items,
        control_items=len(control_touched),
        control_share=len(control_touched) / items,
        difference=gap / items,
        low=low,
        high=high,
        verdict=verdict,
    )


def interval(gap: int, squares: int, items: int, eval_sets: int) -> tuple[float, float]:
    """`gap` is a difference of counts; `squares` sums the squared sizes of its observations."""
    z = NormalDist().inv_cdf(1 - (1 - CONFIDENCE) / 2 / eval_sets)
    # One imagined item on each side keeps the interval from collapsing at small counts.
    size = items + 2
    margin = z * math.sqrt(squares + 2 - gap * gap / size)
    # Rounded because the last bits of z may differ between platforms.
    return round(max(-1.0, (gap - margin) / size), 9), round(min(1.0, (gap + margin) / size), 9)


def _stretch_sizes(hits: Hits, chosen: Ints) -> Ints:
    """Give each item to its longest run, join runs that overlap, and count each one's items."""
    best = chosen[np.lexsort((hits.drawn[chosen], -hits.length[chosen], hits.item[chosen]))]
    best = best[changes(hits.item[best])]
    # `drawn` counts words through the whole source, so runs of two documents never overlap.
    return np.bincount(stretches(hits.drawn[best] - hits.length[best], hits.drawn[best]))
