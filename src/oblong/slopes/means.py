"""The fit of the means, with each row weighted by the inverse of its variance, and their errors.

μ = (X'WX)⁻¹X'Wy for W = diag(1 / x'Σx): the feasible estimator of Hildreth and Houck (1968).
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from oblong.core.errors import Caution
from oblong.core.linalg.r_factor import RFactor, invert_triangle, triangulate
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.linear.estimates import coefficient_df
from oblong.linear.solution import Solution, solve
from oblong.slopes.curvature import CurvatureSearch
from oblong.slopes.lasso import path_cautions, slope_path, with_unpenalised
from oblong.slopes.moments import r_factor_of
from oblong.slopes.sample import Tiles, WeightedColumns, WeightedRows
from oblong.slopes.units import precisions

# Of the range of the added terms' sum. Products of outliers would otherwise be predicted absurdly.
_EXTRAPOLATION = 0.5


@dataclass(frozen=True)
class MeansFit:
    """In standard units. ``r_factor`` is the factor of the columns and the response."""

    coefficients: Array
    r_factor: RFactor
    weighting: Array


@dataclass(frozen=True)
class MeanErrors:
    """The final coefficients and their covariance given X.

    ``averaging`` is what the covariance of [1, X]'s gains from averaging a curve over a sample.
    ``df`` has Student's degrees of freedom for each of those, or is None for the normal law.
    """

    coefficients: Array
    covariance: Array
    averaging: Array | None
    df: Array | None
    n_clusters: tuple[int, ...]
    cautions: list[Caution]


def _mean_tiles(columns: WeightedColumns, means: Array, weighting: Array, block: Block) -> Tiles:
    for Z, weights in columns.tiles(block, means):
        yield Z, weights * precisions(columns.regressors.random_part(Z), weighting)


def fit_means(
    sample: WeightedRows,
    start: Array,
    weighting: Array,
    curvature: CurvatureSearch | None = None,
    covariance: Array | None = None,
) -> MeansFit:
    """Residuals from ``start`` stand in for y, so that no large terms cancel.

    ``curvature`` also looks for missing terms, above all in the slopes that ``covariance`` varies.
    """
    regression = partial(_mean_tiles, sample.columns, start, weighting)
    if curvature is None or covariance is None:
        gram = sample.gram(regression, "Fitting the means")
    else:
        gram = curvature.gram(sample, regression, sample.regressors.random[covariance.any(axis=0)])
    r_factor = r_factor_of(gram, sample.n_rows)
    coefficients = start + solve(r_factor).coefficients
    r_factor.factor[:-1, -1] += r_factor.factor[:-1, :-1] @ start
    return MeansFit(coefficients, r_factor, weighting)


def mean_errors(sample: WeightedRows, fit: MeansFit, sparse: bool) -> MeanErrors:
    """With ``sparse``, the adaptive lasso first sets some of X's slopes to zero."""
    size, n_own = sample.regressors.size, len(sample.ranges)
    coefficients, cautions = fit.coefficients.copy(), []
    solution = replace(solve(fit.r_factor), coefficients=np.zeros(size))
    if sparse:
        order, n_added = [0, *range(n_own, size), *range(1, n_own)], size - n_own
        factor = triangulate(fit.r_factor.factor[:, [*order, -1]])
        path = slope_path(factor[n_added:, n_added:], sample.size)
        coefficients[order] = with_unpenalised(factor, path.coefs[path.chosen])
        kept = (coefficients != 0) | (np.arange(size) == 0)
        solution, cautions = restricted(solution, fit.r_factor, kept), path_cautions(path)
    regression = partial(_mean_tiles, sample.columns, fit.coefficients, fit.weighting)
    # HC0 serves a few columns on alike rows. Rare dummies, weights and clusters need more care.
    is_plain = sample.is_simple and n_own == len(sample.regressors.random)
    found, more = sample.sandwich(regression, solution, "hc0" if is_plain else "auto")
    return MeanErrors(
        coefficients,
        found.root @ found.root.T,
        _averaging_covariance(sample, coefficients) if size > n_own else None,
        None if is_plain else coefficient_df(found)[:n_own],
        found.n_groups,
        [*cautions, *more],
    )


def restricted(solution: Solution, r_factor: RFactor, kept: Array) -> Solution:
    """The solution with the bread of a fit on the ``kept`` columns alone."""
    root = np.zeros((len(kept), kept.sum()))
    root[kept] = invert_triangle(triangulate(r_factor.factor[:, :-1][:, kept]))
    return replace(solution, root=root, kept=kept)


def curve_limits(sample: WeightedRows, coefficients: Array) -> Array:
    """How far the added terms may move a prediction: somewhat beyond what they do to any row."""
    low, high = sample.range_of(partial(_curve_values, sample.columns, coefficients))
    return np.array([low, high]) + _EXTRAPOLATION * np.array([low - high, high - low])


def _curve_values(columns: WeightedColumns, coefficients: Array, block: Block) -> Tiles:
    size = columns.regressors.added.size
    for Z, weights in columns.tiles(block, coefficients):
        yield coefficients[None, -size:] @ Z[-1 - size : -1], weights


def _averaging_covariance(sample: WeightedRows, coefficients: Array) -> Array:
    """Where the mean is curved, another sample of X would have other average slopes."""
    positions, n_own = sample.regressors.added.positions, len(sample.ranges)
    deviations = partial(_slope_deviations, sample.columns, coefficients)
    covariance = np.zeros((n_own, n_own))
    of_positions, _ = sample.covariance_of_sums(deviations, len(positions))
    covariance[np.ix_(positions, positions)] = of_positions
    kept = (coefficients[:n_own] != 0) | (np.arange(n_own) == 0)
    return covariance * np.outer(kept, kept) / sample.size**2


def _slope_deviations(columns: WeightedColumns, coefficients: Array, block: Block) -> Tiles:
    """How far each row's curve, and its slopes, are from the line of their averages."""
    added = columns.regressors.added
    assert added.linear_parts is not None
    positions, curve = added.positions, coefficients[-added.size :]
    averages = curve @ added.linear_parts[:, positions]
    for Z, weights in columns.tiles(block, coefficients):
        deviations = np.repeat(-averages[:, None], Z.shape[1], axis=1)
        for number, position, values in added.derivatives(Z):
            deviations[positions.searchsorted(position)] += curve[number] * values
        deviations[0] = curve @ Z[-1 - added.size : -1]
        yield deviations, weights
