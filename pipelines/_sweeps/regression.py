"""Predict a training's results from its shares, given a few dozen runs.

Each result is fitted by itself, as the mean of two fits that err in different ways. The first is a
scaling law in which every source adds to one effective amount of data. The second is a Gaussian
process, which assumes only that the result is smooth. Both have priors, so they can be fitted with
fewer runs than parameters. The law takes milliseconds; the process takes the cube of the runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import linalg, optimize, special
from scipy.spatial.distance import cdist

from pipelines._errors import CleanmixError

Floats = NDArray[np.float64]

_FEWEST_RUNS = 4
_MOST = {"runs": 1000, "sources": 200, "results": 200}
_SMALL_SHARE = 0.003  # added before a logarithm: shares much below it look alike
_LAW_ROUNDS, _STEPS_A_ROUND = 5, 10
# The mean and the deviation of the normal prior on each parameter but those of the sources.
_LAW_PRIORS = np.array(
    [
        (0, 100),  # c
        (np.log(2), 1.5),  # log a
        (np.log(0.2), 1),  # log b
        (1, 1),  # logit g
        (np.log(0.001), 2),  # log e
    ]
)
_PROCESS_PRIORS = np.array([(np.log(2), 1), (np.log(0.1), 1)])  # log amplitude, and log noise
_WEIGHT_DEVIATION, _INVERSE_LENGTH_PRIOR = 1.5, (-1.3, 1)


@dataclass(frozen=True)
class _Law:
    """y = c + a (S^-b - 1) / b, where S is the sum over the sources of t (share + e)^g."""

    parameters: Floats  # as in `_LAW_PRIORS`, and then each source's log t

    def predict(self, shares: Floats) -> Floats:
        return self.with_slopes(shares)[0]

    def with_slopes(self, shares: Floats) -> tuple[Floats, Floats]:
        """Also the derivative of each prediction by each parameter."""
        bounded = np.clip(self.parameters, -30, 30)
        c, g = bounded[0], special.expit(bounded[3])
        a, b, e = np.exp(bounded[[1, 2, 4]])
        terms = np.exp(bounded[5:]) * (shares + e) ** g
        log_sum = np.log(terms.sum(axis=1))
        power = np.exp(np.minimum(-b * log_sum, 30))
        rise = a * (power - 1) / b
        by_term = -(a * power / terms.sum(axis=1))[:, None] * terms
        slopes = (
            np.ones_like(rise),
            rise,
            -rise - a * power * log_sum,
            g * (1 - g) * (by_term * np.log(shares + e)).sum(axis=1),
            g * e * (by_term / (shares + e)).sum(axis=1),
            by_term,
        )
        return c + rise, np.column_stack(slopes)


def _fit_law(shares: Floats, y: Floats) -> _Law:
    """By Levenberg-Marquardt, with the noise estimated again after each round."""
    # A source starts with more weight the more the result falls as its share grows.
    falls = np.minimum(_standardised(np.log(shares + _SMALL_SHARE)).T @ y / len(y), 0)
    weights = np.exp(4 * falls**2)
    weights /= ((shares + 0.001) ** special.expit(1) @ weights).mean()
    means = np.r_[_LAW_PRIORS[:, 0], np.log(weights)]
    deviations = np.r_[_LAW_PRIORS[:, 1], np.full(len(weights), _WEIGHT_DEVIATION)]

    def errors(parameters: Floats, noise: float) -> Floats:
        misses = _Law(parameters).predict(shares) - y
        return np.concatenate([misses / noise, (parameters - means) / deviations])

    def slopes(parameters: Floats, noise: float) -> Floats:
        return np.vstack([_Law(parameters).with_slopes(shares)[1] / noise, np.diag(1 / deviations)])

    parameters, noise = means, 0.3
    for _ in range(_LAW_ROUNDS):
        found = optimize.least_squares(
            errors, parameters, slopes, method="lm", max_nfev=_STEPS_A_ROUND, args=(noise,)
        )
        # The runs that the fit has used up say nothing of the noise.
        used_up = (np.linalg.qr(found.jac)[0][: len(y)] ** 2).sum()
        squares = ((found.fun[: len(y)] * noise) ** 2).sum()
        parameters, noise = found.x, max(np.sqrt(squares / max(len(y) - used_up, 1)), 0.01)
    return _Law(parameters)


@dataclass(frozen=True)
class _Process:
    """A Gaussian process with a Matérn 5/2 kernel on the shares' logarithms."""

    logs: Floats  # of the shares that it was fitted to
    inverse_lengths: Floats
    weights: Floats  # of each of those runs

    def predict(self, shares: Floats) -> Floats:
        points = np.log(shares + _SMALL_SHARE) * self.inverse_lengths
        return _matern(cdist(points, self.logs * self.inverse_lengths))[0] @ self.weights


def _matern(distances: Floats) -> tuple[Floats, Floats]:
    """The correlations, and their derivatives by half the squared distance."""
    scaled = np.sqrt(5) * distances
    decay = np.exp(-scaled)
    return (1 + scaled + scaled**2 / 3) * decay, -5 / 3 * (1 + scaled) * decay


def _fit_process(shares: Floats, y: Floats) -> _Process:
    """By the marginal likelihood, with priors."""
    logs = np.log(shares + _SMALL_SHARE)
    scale = np.sqrt(logs.var(axis=0).sum()) or 1
    priors = np.vstack([_PROCESS_PRIORS, np.tile(_INVERSE_LENGTH_PRIOR, (shares.shape[1], 1))])
    means, deviations = priors.T

    def solved(parameters: Floats) -> tuple[float, Floats, _Process]:
        variance, noise = np.exp(2 * parameters[:2])
        inverse_lengths = np.exp(parameters[2:]) / scale
        points = logs * inverse_lengths
        correlations, slopes = _matern(cdist(points, points))
        factor = linalg.cho_factor(variance * correlations + noise * np.eye(len(y)))
        inverse = linalg.cho_solve(factor, np.eye(len(y)))
        weights = inverse @ y
        by_covariance = (inverse - np.outer(weights, weights)) / 2
        by_pair = variance * by_covariance * slopes
        gradient = np.r_[
            2 * variance * (by_covariance * correlations).sum(),
            2 * noise * np.trace(by_covariance),
            2 * (by_pair.sum(axis=0) @ points**2 - (by_pair @ points * points).sum(axis=0)),
        ]
        off = (parameters - means) / deviations
        cost = y @ weights / 2 + np.log(np.diag(factor[0])).sum() + off @ off / 2
        return (
            cost,
            gradient + off / deviations,
            _Process(logs, inverse_lengths, variance * weights),
        )

    # The bounds keep the covariance from becoming singular.
    bounds = optimize.Bounds(means - 4 * deviations, means + 4 * deviations)
    found = optimize.minimize(
        lambda parameters: solved(parameters)[:2], means, jac=True, bounds=bounds, tol=1e-5
    )
    return solved(found.x)[2]


@dataclass(frozen=True)
class LossModel:
    """What `fit_losses` returns."""

    _means: Floats
    _deviations: Floats
    _fits: tuple[tuple[_Law, _Process], ...]

    def predict(self, shares: ArrayLike) -> Floats:
        """From shares of shape [runs, sources], results of shape [runs, results]."""
        rows, sources = checked_shares(shares), self._fits[0][1].logs.shape[1]
        if rows.shape[1] != sources:
            raise CleanmixError(f"The fit has {sources} sources, and these shares {rows.shape[1]}.")
        each = [(law.predict(rows) + process.predict(rows)) / 2 for law, process in self._fits]
        return self._means + self._deviations * np.column_stack(each)


def fit_losses(shares: ArrayLike, losses: ArrayLike) -> LossModel:
    """Fit results of shape [runs, results] to shares of shape [runs, sources].

    Each run's shares must add up to 1 or to 100, to within 1%.
    """
    rows, results = checked_shares(shares), _matrix(losses, "losses", "results")
    if len(rows) != len(results):
        raise CleanmixError(f"There are {len(rows)} runs' shares, and {len(results)} runs' losses.")
    if len(rows) < _FEWEST_RUNS:
        raise CleanmixError(f"A fit needs at least {_FEWEST_RUNS} runs, and there are {len(rows)}.")
    for (what, most), count in zip(_MOST.items(), (*rows.shape, results.shape[1]), strict=True):
        if count > most:
            raise CleanmixError(f"A fit takes at most {most:,} {what}, and there are {count:,}.")
    fits = ((_fit_law(rows, y), _fit_process(rows, y)) for y in _standardised(results).T)
    return LossModel(results.mean(axis=0), results.std(axis=0), tuple(fits))


def checked_shares(shares: ArrayLike, runs: Sequence[str] = ()) -> Floats:
    """As fractions that add up to 1. `runs` are their names, for a message."""
    rows = _matrix(shares, "shares", "sources")
    for number, row in enumerate(rows):
        run, total = runs[number] if runs else f"run {number}", row.sum()
        if row.min() < 0:
            raise CleanmixError(f"{run} has a share of {row.min():g}. None may be below 0.")
        if min(round(abs(total / whole - 1), 9) for whole in (1, 100)) > 0.01:
            raise CleanmixError(
                f"The shares of {run} add up to {total:.6g}. They must add up to 1 or to 100, to "
                "within 1%. Is a source missing?"
            )
    return np.asarray(rows / rows.sum(axis=1, keepdims=True))


def _matrix(values: ArrayLike, name: str, columns: str) -> Floats:
    try:
        matrix = np.asarray(values, np.float64)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.ndim != 2 or not matrix.size:
        raise CleanmixError(f"{name} must be an array of numbers, of shape [runs, {columns}].")
    for run, column in np.argwhere(~np.isfinite(matrix))[:1]:
        raise CleanmixError(
            f"{name}[{run}, {column}] is {matrix[run, column]}, not a finite number."
        )
    return matrix


def _standardised(columns: Floats) -> Floats:
    """A column that never changes becomes zeros."""
    deviations = np.where(np.ptp(columns, axis=0) > 0, columns.std(axis=0), np.inf)
    return np.asarray((columns - columns.mean(axis=0)) / deviations)
