"""The negative binomial's shape θ, by maximum likelihood. The variance is μ + μ² / θ.

With ψ the digamma function, a row's score in θ is

    ψ(y + θ) - ψ(θ) - log(1 + μ / θ) + (μ - y) / (θ + μ).

Its expected derivative in the coefficients is zero, so the two are fitted in turn, and each has its
errors with the other held fixed (Lawless 1987; Venables and Ripley 2002, section 7.4).
"""

import operator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from oblong.core.errors import Caution, InputError
from oblong.core.ranges import ranges_of
from oblong.core.records import Array
from oblong.core.rows.block import Block, weighted
from oblong.generalized.estimate import Estimate, prepare
from oblong.generalized.families import NegativeBinomial
from oblong.generalized.likelihood import Likelihood, Predictor
from oblong.generalized.newton import maximise
from oblong.generalized.start import Start
from oblong.generalized.totals import ResponseTotals, draw_pilot, sum_response, tallied

_MAX_ROUNDS, _MAX_STEPS = 100, 100  # Only to end a search that has failed.
# In log θ, or in its standard errors if those are larger. Newton's last step leaves its square.
_TOLERANCE, _LAST_STEP = 1e-7, 3e-4
_LONGEST_STEP = 2.0
# Times the mean. The variance is then Poisson's to this share, and the score still has six digits.
_LARGEST_SHAPE = 1e4
_PILOT_ROWS_PER_COLUMN, _LEAST_PILOT, _ROWS_PER_PILOT_ROW = 300, 10_000, 8  # As in ``start``.
_TILE_ROWS = 2**14  # A few temporary arrays of this length stay in a second-level cache.


@dataclass(frozen=True)
class _Shape:
    """The best θ at some coefficients, the information in its logarithm, and the loss."""

    theta: float
    information: float
    loss: float


def fit_negative_binomial(likelihood: Likelihood, totals: ResponseTotals) -> Estimate:
    likelihood = _with_shape(likelihood, _first_shape(likelihood, totals))
    start, watch = prepare(likelihood, totals)
    shape = _best_shape(likelihood, start.parameters)
    for _ in range(_MAX_ROUNDS):
        start = replace(start, loss=shape.loss)
        likelihood, step = maximise(_with_shape(likelihood, shape.theta), start, watch)
        used, shape = _shape_of(likelihood), _best_shape(likelihood, step.parameters)
        change = 0.0 if used == shape.theta else abs(np.log(used) - np.log(shape.theta))
        if change * min(shape.information, 1.0) ** 0.5 < _TOLERANCE:
            break
        start = Start(step.parameters, shape.loss, True, step.fit)
    else:
        raise InputError("The dispersion did not converge, so there is no result.")
    error, cautions = used / shape.information**0.5, []
    if np.isinf(used):
        message = (
            "The counts vary no more than Poisson's, so theta is infinite and the fit is that."
        )
        error, cautions = np.nan, [Caution("note", message)]
    details = {"theta": used, "theta_error": error}
    return replace(Estimate.of(likelihood, step, watch), cautions=tuple(cautions), details=details)


def _with_shape(likelihood: Likelihood, theta: float) -> Likelihood:
    return replace(likelihood, family=NegativeBinomial("log", theta))


def _shape_of(likelihood: Likelihood) -> float:
    assert isinstance(likelihood.family, NegativeBinomial)
    return likelihood.family.theta


def _first_shape(likelihood: Likelihood, totals: ResponseTotals) -> float:
    """A long table's comes from a pilot, so that the start is found under nearly the right one."""
    size = max(_LEAST_PILOT, _PILOT_ROWS_PER_COLUMN * len(likelihood.rows.labels))
    if likelihood.effects.n_values or totals.n_rows < _ROWS_PER_PILOT_ROW * size:
        return 1.0
    rows = draw_pilot(likelihood.rows, likelihood.family, totals, size)
    pilot = replace(likelihood, rows=rows)
    start, _ = prepare(pilot, sum_response(rows, pilot.family))
    return _best_shape(pilot, start.parameters).theta


def _best_shape(likelihood: Likelihood, parameters: Array) -> _Shape:
    """Newton's method in log θ, inside a bracket."""
    largest = np.log(_LARGEST_SHAPE * max(likelihood.mean, 1.0))
    at, low, high = min(np.log(_shape_of(likelihood)), largest), -np.inf, np.inf
    for _ in range(_MAX_STEPS):
        summarise = partial(_derivatives, likelihood.predictor, parameters, np.exp(at))
        loss, score, information = likelihood.rows.reduce(summarise, operator.add, "Dispersion")
        if at == largest and score > 0:
            return _Shape(np.inf, 1.0, loss)
        low, high = (at, high) if score > 0 else (low, at)
        step = score / max(information - score, abs(score) / _LONGEST_STEP)
        if abs(step) < _LAST_STEP:
            return _Shape(float(np.exp(at + step)), max(information, _TOLERANCE), loss)
        at = min(at + step if low < at + step < high else (low + high) / 2, largest)
    raise InputError("The dispersion did not converge, so there is no result.")


def _derivatives(of: Predictor, parameters: Array, theta: float, block: Block) -> Array:
    """The loss, θ times the score, and θ² times the information."""
    [predictor], weights = of.values(block, parameters), block.total_weights
    if weights is not None:
        predictor[weights == 0] = 0.0
    values, counts = tallied(block.y, weights)
    first = special.digamma(values + theta) - special.digamma(theta)
    second = special.zeta(2, theta) - special.zeta(2, values + theta)
    sums = np.array([0.0, theta * (counts @ first), theta**2 * (counts @ second)])
    for rows in ranges_of(_TILE_ROWS, len(predictor)):
        y, means = block.y[rows], np.exp(predictor[rows])
        logarithms, shares = np.log1p(means / theta), theta / (theta + means)
        gaps = (means - y) * shares
        parts = (
            (y + theta) * logarithms - y * predictor[rows],
            gaps - theta * logarithms,
            (gaps - means) * shares,
        )
        sums += [weighted(part, None if weights is None else weights[rows]).sum() for part in parts]
    return sums
