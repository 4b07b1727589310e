"""A one-sided bound and a test for each coefficient that separation leaves infinite.

The likelihood still has a supremum. With D(b) the least deviance when the coefficient is held at b,
less the least of all, D(0) is the likelihood-ratio statistic, and the 95% interval runs from
infinity to where D(b) is 3.84. Under robust errors D is divided by the other terms' mean ratio of
robust to classical variance (Rao and Scott's first-order correction).
"""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from oblong.core.inference import HypothesisTest, critical_value, two_sided_p_values
from oblong.core.records import Array
from oblong.core.rows.block import Block, weighted
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.memory import HeldRows
from oblong.generalized.estimate import Estimate, likelihood_of, maximum_likelihood
from oblong.generalized.families import Family
from oblong.generalized.likelihood import Likelihood, Predictor
from oblong.generalized.separation import TIE, CompleteSeparationError, limits
from oblong.generalized.totals import ResponseTotals, sum_response
from oblong.linear.estimates import degrees_of_freedom
from oblong.linear.records import LinearFit, ProfileIntervals
from oblong.linear.scores import Scores

# A bound takes about seven refits, each of which costs at least what 200,000 cells do. These many
# cells, summed over the terms, take a few seconds. Further terms hold the other coefficients fixed.
_MOST_REFITTED_CELLS, _LEAST_REFIT_CELLS = 6e6, 2e5
_FARTHEST = 64.0  # A predictor that has moved so far and changed nothing has no bound.


def with_bounds(
    whole: Likelihood, estimate: Estimate, totals: ResponseTotals, scores: Scores, fit: LinearFit
) -> LinearFit:
    """``whole`` still has the separated rows."""
    estimate, separated = estimate.plain or estimate, estimate.separated
    assert separated is not None
    whole = replace(whole, family=estimate.likelihood.family)
    terms, columns = np.flatnonzero(separated.unbounded[1:]), np.flatnonzero(fit.kept[1:])
    if not len(terms):
        return fit
    least, inflation = _deviance(estimate), _inflation(estimate, totals, scores, fit)
    X, y, weights, predictor = _separated_rows(whole, estimate, terms)
    sides, critical = limits(separated.directions)[1:], critical_value(0.95) ** 2 * inflation
    n_refitted = _MOST_REFITTED_CELLS // (totals.n_rows * len(fit.kept) + _LEAST_REFIT_CELLS)
    found = np.full((4, len(fit.kept)), np.nan)

    # These separate all the rows on which they are not zero, so other terms' refits can skip those.
    is_lone = estimate.fit.factor.norms[terms] <= TIE * np.abs(X).max(axis=0)
    is_lone &= (X * sides[terms] * whole.family.sides(y)[:, None] >= 0).all(axis=0)

    def refitted(j: int, value: float) -> float:
        gone = terms[is_lone & (terms != j)]
        free = np.setdiff1d(columns, [j, *gone])
        change = partial(_with_offset, free, gone, j, value)
        return _least_deviance(whole, whole.fit_intercept, free, change) - least

    def alone(k: int, value: float) -> float:
        rows = (X[:, k] != 0) & (np.count_nonzero(X, axis=1) == 1)
        losses = whole.family.loss.values(y[rows], predictor[rows] + value * X[rows, k])
        return 2 * float(weights[rows] @ losses)

    for k, j in enumerate(terms.tolist()):
        if (k >= n_refitted and not is_lone[k]) or not (side := sides[j]):
            continue
        excess = cache(partial(refitted, j) if k < n_refitted else partial(alone, k))
        root = side * np.sqrt(max(excess(0.0), 0.0) / inflation)
        bound = _crossing(excess, critical, -side / (np.abs(X[:, k]).max() or 1.0))
        ends = sorted([bound, side * np.inf])
        found[:, j + 1] = root, two_sided_p_values(root, np.inf), *ends
    has_constant = whole.fit_intercept or fit.constant is not None
    null = _least_deviance(whole, has_constant, columns[:0], _without_columns)
    df = len(columns) - (fit.constant is not None)
    overall = HypothesisTest.chi_square(max(null - least, 0.0) / inflation, df) if df else None
    name = "likelihood ratios, for separated terms"
    return replace(
        fit, profile=ProfileIntervals(name, found[0], found[1], found[2], found[3], overall)
    )


def _inflation(estimate: Estimate, totals: ResponseTotals, scores: Scores, fit: LinearFit) -> float:
    if fit.uncertainty.cov_type == "classical":
        return 1.0
    known = scores.solution.kept & ~np.isnan(degrees_of_freedom(replace(fit, unbounded=None)))
    if known.any():
        found = float(np.square(scores.error_ratios(fit.uncertainty.root)[known]).mean())
    else:
        found = estimate.assessment.pearson / max(scores.df, 1)
    return max(found, totals.mean_weight * totals.is_whole, np.finfo(np.float64).tiny)


def _crossing(excess: Callable[[float], float], critical: float, unit: float) -> float:
    """Where the deviance, which rises along ``unit`` and is nearly exponential, is critical."""
    from scipy.optimize import brentq

    def gap(steps: float) -> float:
        return float(np.log(max(excess(steps * unit + 0.0) / critical, TIE)))

    near, far = 0.0, -np.sign(gap(0.0)) * max(abs(gap(0.0)), 1.0) if gap(0.0) > -4 else 4.0
    while gap(far) * gap(near) > 0:
        if abs(far) > _FARTHEST:
            return float(np.sign(far * unit) * np.inf)
        near, far = far, 2 * far
    return float(unit * brentq(gap, near, far, xtol=1e-6))


def _deviance(estimate: Estimate) -> float:
    """The rows that a fit leaves out are fitted exactly, so they add nothing."""
    summarise = partial(_least_loss, estimate.likelihood.family)
    return 2 * (estimate.assessment.loss - estimate.likelihood.rows.reduce(summarise, operator.add))


def _least_loss(family: Family, block: Block) -> float:
    return float(weighted(family.least_losses(block.y), block.total_weights).sum())


def _least_deviance(
    whole: Likelihood, fit_intercept: bool, free: Array, change: Callable[[Block], Block]
) -> float:
    """That of the rows under a ``change`` that leaves only the ``free`` columns."""
    variables = replace(whole.rows.variables, labels=[whole.rows.labels[j] for j in free], terms=())
    rows = whole.rows.map(change, variables, copies=len(free) > 0)
    rows = HeldRows(rows) if len(free) else rows
    totals = sum_response(rows, whole.family)
    try:
        likelihood = likelihood_of(rows, whole.family, totals, fit_intercept)
        return _deviance(maximum_likelihood(likelihood, totals))
    except CompleteSeparationError:
        return 0.0


def _without_columns(block: Block) -> Block:
    return replace(block, X=Matrix(np.empty((len(block.y), 0)), len(block.y)))


def _with_offset(free: Array, gone: Array, column: int, value: float, block: Block) -> Block:
    X = block.X.to_numpy()
    offset = value * X[:, column] + (0.0 if block.offset is None else block.offset)
    weights = ~X[:, gone].any(axis=1) * (1.0 if block.weights is None else block.weights)
    return replace(block, X=Matrix(X[:, free], len(X)), offset=offset, weights=np.asarray(weights))


def _separated_rows(whole: Likelihood, estimate: Estimate, terms: Array) -> tuple[Array, ...]:
    """Their values of the terms, their responses and weights, and their finite stand-ins."""
    assert estimate.separated is not None
    directions, parameters = estimate.separated.directions, estimate.fit.parameters
    summarise = partial(_moved_rows, whole.predictor, directions, parameters, terms)
    parts = whole.rows.reduce(summarise, operator.add, "Bounding")
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def _moved_rows(
    of: Predictor, directions: Array, parameters: Array, terms: Array, block: Block
) -> list[tuple[Array, ...]]:
    """With absorbed effects, a direction has only its part in the columns."""
    weights = block.weights_or_ones
    moved = limits(replace(of, add_effects=None).changes(block, directions))
    rows = np.flatnonzero((moved != 0) & (weights > 0))
    X = block.X.select(rows).to_numpy()[:, terms] if len(rows) else np.empty((0, len(terms)))
    return [(X, block.y[rows], weights[rows], of.values(block, parameters)[0][rows])]
