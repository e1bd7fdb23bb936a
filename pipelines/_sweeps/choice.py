"""Judge a fit on runs that it has not seen, and find the shares that it likes best.

A fit is only trusted between the runs that it was given. Outside them it keeps on promising gains
that a training does not find, so what is suggested is a blend of those runs.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special, stats

from pipelines._runtime.progress import progress
from pipelines._sweeps.regression import Floats, LossModel, fit_losses

FOLDS = 4
_PULL = 0.05  # towards the centre, for each nat of divergence from it
_LEAST_CENTRE = 0.001  # or the divergence would forbid a source that has no share there
_STEP = 1e-6

Aim = Callable[[Floats], Floats]  # the predicted aim of each row of shares


@dataclass(frozen=True)
class CheckedFit:
    model: LossModel  # fitted to all runs
    predicted: Floats  # each run's aim, by a fit that did not see it
    spearman: float
    r_squared: float


def checked_fit(shares: Floats, losses: Floats, weights: Floats) -> CheckedFit:
    # Runs with the same shares go in one fold, or a fit would have seen what it is asked.
    tables = np.unique(shares, axis=0, return_inverse=True)[1].ravel()
    folds = np.random.default_rng(0).permutation(tables.max() + 1)[tables] % FOLDS
    measured, predicted = losses @ weights, np.empty(len(shares))
    with progress("Fitting", FOLDS + 1) as bar:
        model = fit_losses(shares, losses)
        bar.advance()
        for is_unseen in (folds == fold for fold in range(FOLDS)):
            without = fit_losses(shares[~is_unseen], losses[~is_unseen])
            predicted[is_unseen] = without.predict(shares[is_unseen]) @ weights
            bar.advance()
    r_squared = 1 - ((predicted - measured) ** 2).mean() / measured.var()
    return CheckedFit(model, predicted, float(stats.spearmanr(predicted, measured)[0]), r_squared)


def best_blend(aim: Aim, corners: Floats, centre: Floats, largest: Floats) -> Floats | None:
    """The best weighted mean of the rows of `corners` that is within `largest`, if any is."""
    centre = np.maximum(centre, _LEAST_CENTRE)
    unit = aim(corners).std() + _PULL  # the solver expects costs of about 1

    def costs(rows: Floats) -> Floats:
        rows = np.maximum(rows, 0)
        rows /= rows.sum(axis=1, keepdims=True)
        divergences = special.rel_entr(rows, centre).sum(axis=1)
        return np.asarray((aim(rows) + _PULL * divergences) / unit)

    def cost_and_slopes(blend: Floats) -> tuple[float, Floats]:
        shares = blend @ corners
        here, *beside = costs(np.vstack([shares, shares + _STEP * np.eye(len(shares))]))
        return here, corners @ (np.array(beside) - here) / _STEP

    limits = (
        optimize.LinearConstraint(np.ones(len(corners)), 1, 1),
        optimize.LinearConstraint(corners.T, ub=largest),
    )
    found = [*corners]
    # The fit may have several valleys, so the search also starts beside each of the best corners.
    even, best = np.full(len(corners), 1 / len(corners)), np.argsort(costs(corners))[:3]
    for start in (even, *(0.9 * np.eye(len(corners))[best] + 0.1 * even)):
        blend = optimize.minimize(
            cost_and_slopes, start, jac=True, bounds=optimize.Bounds(0, 1), constraints=limits
        ).x.clip(0)  # the solver may pass its bounds by a rounding error
        found.append(blend @ corners / blend.sum())
    within = np.array([shares for shares in found if (shares <= largest + _STEP).all()])
    return within[np.argmin(costs(within))] if len(within) else None
