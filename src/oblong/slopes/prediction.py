"""Predictions, their intervals, and each row's own coefficients.

A row's best linear predictor is μ + Σx (y - x'μ) / x'Σx (Griffiths, 1972).
"""

from collections.abc import Callable

import numpy as np

from oblong.core.inference import critical_value
from oblong.core.options import check_choice, check_fraction
from oblong.core.records import Array
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.passes import row_ranges
from oblong.core.threads import map_threads
from oblong.slopes.records import Variation
from oblong.slopes.units import row_variances

# Standardised residuals t are counted in even bins of t / (1 + |t|), which lies in (-1, 1).
_N_BINS = 512
_TINY_VARIANCE = 1e-200  # It only keeps 0 / 0 away.


def count_residuals(residuals: Array, variances: Array, weights: Array) -> Array:
    squeezed = residuals / (np.sqrt(np.maximum(variances, _TINY_VARIANCE)) + np.abs(residuals))
    bins = np.minimum((squeezed + 1) * (_N_BINS / 2), _N_BINS - 1).astype(np.intp)
    return np.bincount(bins, weights, _N_BINS).astype(float)


def _multipliers(counts: Array, level: float, distribution: str) -> Array:
    """The interval's two ends, in standard deviations from the mean."""
    check_choice("distribution", distribution, ("normal", "empirical", "any"))
    check_fraction("level", level)
    sides = np.array([-1.0, 1.0])
    if distribution == "normal":
        return sides * critical_value(level)
    if distribution == "any":
        return sides / np.sqrt(1 - level)
    shares = np.append(0, np.cumsum(counts)) / counts.sum()
    squeezed = np.interp((1 + sides * level) / 2, shares, np.linspace(-1, 1, len(shares)))
    return squeezed / (1 - np.abs(squeezed))


def _by_tiles(
    variation: Variation,
    means: Array,
    X: Matrix,
    y: Array | None,
    width: int,
    compute: Callable[[Matrix, Array], Array],
) -> Array:
    """Fill one row of results for each row of X, from ``compute(rows of X, their tile)``."""
    results, regressors = np.empty((X.n_rows, width)), variation.regressors
    means = np.append(variation.units.standard_means(means), variation.added_means)

    def fill(span: slice) -> None:
        part = X.select(span)
        with np.errstate(invalid="ignore"):
            for rows, Z in regressors.tiles(part, None if y is None else y[span], means):
                if not np.isfinite(Z[-1]).all():
                    part.check_finite(span.start)
                if regressors.added.size:
                    uncut, curve = _curve(variation, Z)
                    Z[-1] += uncut - curve
                results[span][rows] = compute(part.select(rows), Z)

    list(map_threads(fill, row_ranges(X.n_rows, X.n_columns)))
    return results


def _curve(variation: Variation, Z: Array) -> tuple[Array, Array]:
    """The sum of the added terms on each row of a tile, and the same kept within its limits."""
    assert variation.curve_limits is not None
    curve = variation.added_means @ Z[-1 - variation.added.size : -1]
    return curve, curve.clip(*variation.curve_limits)


def curved_prediction(variation: Variation, means: Array, X: Matrix) -> Array:
    # Without a response, a tile's residual is minus the fitted mean.
    residuals = _by_tiles(variation, means, X, None, 1, lambda _, Z: Z[-1:].T)[:, 0]
    return variation.units.centres[-1] - variation.units.scales[-1] * residuals


def prediction_interval(
    variation: Variation, means: Array, X: Matrix, level: float, distribution: str
) -> Array:
    units, spread = variation.units, variation.mean_covariance.copy()
    multipliers = _multipliers(variation.residual_counts, level, distribution)
    spread[np.ix_(variation.random, variation.random)] += variation.identified_set.covariance

    def limits(_: Matrix, Z: Array) -> Array:
        deviations = np.sqrt(np.maximum(row_variances(Z, spread), 0.0))
        standard = multipliers[:, None] * deviations - Z[-1]
        return (units.centres[-1] + units.scales[-1] * standard).T

    return _by_tiles(variation, means, X, None, 2, limits)


def row_coefficients(variation: Variation, means: Array, X: Matrix, y: Array) -> Array:
    """The best linear predictor μ + Σx r / x'Σx, with NaN where Σx is not identified.

    The intercept also takes the row's added terms, so that the coefficients reproduce y.
    """
    regressors, covariance = variation.regressors, variation.identified_set.covariance
    units, terms = regressors.random_units, variation.identified_set.terms
    original = units.coefficient_scales[:, None] * units.to_origin @ covariance[:, terms]
    original = variation.padded(original)
    unknown = variation.identified_set.relations.unidentified(units.to_origin, terms)

    def coefficients(part: Matrix, Z: Array) -> Array:
        random = regressors.random_part(Z)
        shares = Z[-1] / np.maximum(row_variances(random, covariance), _TINY_VARIANCE)
        predicted = (random[terms] * shares).T @ original.T
        predicted += means
        if regressors.added.size:
            predicted[:, 0] += units.scales[-1] * _curve(variation, Z)[1]
        if unknown.any():
            is_used = part.to_numpy()[:, variation.random[1:] - 1] != 0
            rows, columns = np.nonzero(unknown[0] + is_used @ unknown[1:].astype(float))
            predicted[rows, variation.random[columns]] = np.nan
        return predicted

    return _by_tiles(variation, means, X, y, len(means), coefficients)


def row_coefficient_errors(variation: Variation, means: Array, X: Matrix) -> Array:
    """The root mean squared error of that predictor: the diagonal of Σ - Σxx'Σ / x'Σx."""
    regressors, covariance = variation.regressors, variation.identified_set.covariance
    units = regressors.random_units
    original = variation.padded(units.coefficient_scales[:, None] * units.to_origin @ covariance)
    variances = units.original_covariance(covariance).diagonal()
    variances = variation.padded(
        np.where(np.isnan(variation.covariance.diagonal()), np.nan, variances)
    )

    def errors(_: Matrix, Z: Array) -> Array:
        Z = regressors.random_part(Z)
        spread = np.maximum(row_variances(Z, covariance), _TINY_VARIANCE)
        return np.sqrt(np.maximum(variances - ((original @ Z[:-1]) ** 2 / spread).T, 0.0))

    return _by_tiles(variation, means, X, None, len(means), errors)
