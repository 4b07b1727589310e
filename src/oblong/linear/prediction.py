"""Predictions of a linear fit and their intervals, for the rows where the data support them.

The fitted mean at x has the variance x'Vx, and a new response adds that of its own noise.
"""

import warnings
from collections.abc import Sequence

import numpy as np

from oblong.core.errors import DataWarning, quote_names
from oblong.core.inference import critical_value, critical_values
from oblong.core.linalg.tiles import design_tiles
from oblong.core.linalg.vector_products import product_tiles
from oblong.core.records import Array
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.passes import row_ranges
from oblong.core.rows.variables import TermSpan
from oblong.core.threads import map_threads
from oblong.linear.estimates import is_hidden, pooled_df
from oblong.linear.noise import NORMAL_SCORES, deviations_at, interpolate_quantiles
from oblong.linear.records import RELATION_TOLERANCE, LinearFit, Noise

_INVERSE_DF = np.linspace(0, 1, 129) ** 2
_TILE_ROWS = 4096


def blank_inestimable(fit: LinearFit, terms: Sequence[TermSpan], X: Matrix, values: Array) -> Array:
    """Write NaN for the rows that break a relation among the fit's categories or products.

    Among plain columns such a break only warns, since folds of cross-validation often hold one.
    """
    if (relations := fit.relations) is None:
        return values
    is_cell = np.zeros(len(fit.kept), dtype=bool)
    for term in terms:
        is_cell[term.start + 1 : term.stop + 1] = bool(term.categories) or len(term.factors) > 1
    is_strict = relations.vectors[is_cell].any(axis=0)
    is_broken = np.zeros(len(relations.slack), dtype=bool)
    for rows, tile in design_tiles(X, np.zeros(len(fit.kept))):
        sizes = np.abs(tile[:, :-1]) @ np.abs(relations.vectors) * RELATION_TOLERANCE
        breaks = np.abs(tile[:, :-1] @ relations.vectors) > relations.slack + sizes
        values[rows][breaks[:, is_strict].any(axis=1)] = np.nan
        is_broken |= breaks.any(axis=0)
    dropped = np.array(fit.labels, dtype=object)[~fit.kept[1:]]
    for among, result in (
        (is_strict, "Their predictions are not estimable, so they are NaN."),
        (~is_strict, "Their predictions take its slope for zero."),
    ):
        if len(names := dropped[is_broken & among]):
            warnings.warn(
                "Some rows have a combination of values that the fit never saw, and need the "
                f"dropped {quote_names(list(names))}. {result}",
                DataWarning,
                stacklevel=4,
            )
    return values


def mean_half_widths(fit: LinearFit, X: Matrix, level: float) -> Array:
    """Of the interval for the fitted mean at each row; NaN where the data support none."""
    (variances, df), uncertainty = _mean_variances(fit, X), fit.uncertainty
    if uncertainty.term_df is not None:
        return np.sqrt(variances) * _quantiles(level, df)
    return np.where(
        np.isnan(df), np.nan, np.sqrt(variances) * critical_value(level, uncertainty.df)
    )


def response_limits(
    fit: LinearFit, X: Matrix, fitted: Array, level: float, weights: Array | None
) -> Array:
    """For a new response at each row, with half of the misses on each side."""
    variances, df = _mean_variances(fit, X)
    noise, divisor = _noise_of(fit, weights)
    squares = deviations_at(noise, fitted) ** 2
    if noise.quantiles is not None:  # They hold what other rows' outliers do to the fitted mean.
        variances *= np.minimum(squares / np.mean(noise.deviations**2), 1)
    with np.errstate(divide="ignore"):
        total = variances + squares / divisor
    normal = critical_value(level) * np.array([-1, 1])
    if noise.quantiles is not None:
        multiples = interpolate_quantiles(normal, NORMAL_SCORES, noise.quantiles)
    elif fit.uncertainty.term_df is None:
        multiples = critical_value(level, fit.uncertainty.df) * np.sign(normal)
    else:  # Satterthwaite's degrees of freedom.
        noise_df = np.interp(fitted, noise.fitted, noise.df)
        share = np.divide(variances, total, np.zeros(len(total)), where=total > 0)
        inverse = share**2 / np.where(np.isnan(df), noise_df, df) + (1 - share) ** 2 / noise_df
        multiples = np.outer(_quantiles(level, 1 / inverse), np.sign(normal))
    limits = fitted[:, None] + np.sqrt(total)[:, None] * multiples
    return np.maximum(limits, 0.0) if fit.never_negative else limits


def _quantiles(level: float, df: Array) -> Array:
    """Student's quantile takes microseconds, so it is interpolated, to four digits or more."""
    grid = critical_values(level, 1 / np.maximum(_INVERSE_DF, 1e-300))
    return np.exp(np.interp(1 / df, _INVERSE_DF, np.log(grid)))


def _mean_variances(fit: LinearFit, X: Matrix) -> tuple[Array, Array]:
    """The fitted mean's variance at each row, and its degrees of freedom: NaN if unsupported."""
    uncertainty, variances = fit.uncertainty, np.empty(X.n_rows)
    df = np.full(X.n_rows, float(uncertainty.df))

    def fill(rows: slice) -> None:
        part = X.select(rows)
        if uncertainty.term_df is not None:
            for within, tile in design_tiles(part, np.zeros(len(uncertainty.root))):
                df[rows][within] = pooled_df(uncertainty, tile[:, :-1])
        for within, shifted in product_tiles(part, uncertainty.origin, _TILE_ROWS):
            spread = shifted.times(uncertainty.root)
            variances[rows][within] = np.einsum("ij,ij->i", spread, spread)
            if uncertainty.n_confined and uncertainty.design_root is not None:
                spread = shifted.times(uncertainty.design_root)
                df[rows][within][is_hidden(uncertainty, spread)] = np.nan
                # For a new response, the part that the residuals hide is taken as classical.
                hidden = uncertainty.sigma * spread[:, : uncertainty.n_confined]
                variances[rows][within] += np.isnan(df[rows][within]) * np.vecdot(hidden, hidden)

    list(map_threads(fill, row_ranges(X.n_rows, X.n_columns)))
    return variances, df


def _noise_of(fit: LinearFit, weights: Array | None) -> tuple[Noise, Array | float]:
    """And what divides its variance. Without weights, a row is like those of the fit."""
    if weights is None and fit.unweighted_noise is not None:
        return fit.unweighted_noise, 1.0
    df = max(fit.n_rows - fit.kept.sum(), 1)
    even = Noise(np.zeros(1), np.array([fit.uncertainty.sigma]), np.array([df]))
    return fit.noise or even, fit.typical_weight if weights is None else weights
