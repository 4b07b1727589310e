"""Errors for series whose noise is too persistent for any window of lags.

Cosine transforms of a series are nearly independent, and the k-th has a variance S_k that follows
its spectrum (Müller and Watson, Low-Frequency Econometrics, 2017). With Z_k those of a term's
weights on y, its variance is Σ Z_k² S_k. We fit the shapes S_k ∝ 1 / (c² + (πk)²) + floor, of an
autoregression near a unit root plus white noise, to the residuals' first transforms by restricted
likelihood. A term takes the largest variance of any shape that fits about as well as the best, if
that widens its interval. A drift is smoother than any of the shapes, so if a unit root fits, an
error is also at least the change in its term from adding the slowest cosines to the fit. "Series"
in docs/studies/fixed-effects.md has the rates that these constants reach.
"""

from dataclasses import replace

import numpy as np

from oblong.core.errors import Caution, quote_names
from oblong.core.inference import INTERCEPT, critical_values
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.linear.covariance.sandwich import Meat
from oblong.linear.scores import Scores

_N_COSINES, _MIN_COSINES = 40, 8
_MAX_POINTS = 2048  # Longer series are summed in runs, over which those cosines barely change.
# c runs from a random walk to white noise. A floor takes over past one of these frequencies.
_DECAYS, _FLOORS = (
    grid.ravel()
    for grid in np.meshgrid([0, 3, 6, 10, 16, 25, 40, 70, 150, 1e4], [np.inf, 10, 25, 60])
)
_IS_FLAT, _IS_RANDOM_WALK = _DECAYS > 1000, (_DECAYS == 0) & np.isinf(_FLOORS)
_NEAR_UNIT_ROOT = 6
_YEAR_LENGTHS = (4, 12, 52)
# In log likelihood: how far below the best a shape still fits, and how far it must beat a flat one.
_LIKELIHOOD_TOLERANCE, _MIN_LIKELIHOOD_GAIN = 1.0, 0.5
_LOW_FREQUENCY_SHARE = (
    0.1  # A direction with less of its variation in these cosines does not disturb them.
)
# A trend has 99.8% of its variation in three cosines, and a random walk 83% on average.
_TREND_COSINES, _TREND_SHARE = 3, 0.8


def allow_for_persistence(scores: Scores, meat: Meat, weights: Array, sums: Array) -> Meat:
    """``sums`` has each period's weighted sums of the whitened columns and of the residual."""
    solution, n_periods = scores.solution, len(weights)
    transforms = _cosine_transforms(
        sums / np.sqrt(weights)[:, None], min(_N_COSINES, n_periods - 1)
    )
    columns, residuals = transforms[:, :-1], transforms[1:, -1] / (solution.residual_norm or 1.0)
    if residuals @ residuals < 1e-12:  # The periods' own effects have taken them.
        return meat
    # The terms' unit directions. The intercept's is the mean's, which no column's zero moves.
    directions = solution.root[solution.kept]
    if solution.kept[0]:
        directions[0] = np.eye(solution.rank)[0]
    directions /= np.hypot.reduce(directions, axis=1)[:, None]
    shares = np.square(columns @ directions.T)
    is_trend = shares[: _TREND_COSINES + 1].sum(axis=0) > _TREND_SHARE
    drifts = np.abs(directions @ _change_from_trends(columns, residuals)) * ~is_trend

    if len(residuals) >= _MIN_COSINES:
        if (found := _persistent_errors(columns, residuals, shares, n_periods)) is None:
            return meat
        errors, df, may_have_unit_root = found
        errors = np.maximum(errors, drifts * may_have_unit_root)
    elif n_periods < scores.n_rows:  # A panel too short to rule a drift out, or to show a spectrum.
        errors, df, may_have_unit_root = drifts, n_periods - 1, False
    else:
        return meat
    errors *= solution.residual_norm
    assert meat.term_df is not None
    own, term_df = np.hypot.reduce(directions @ meat.root, axis=1), meat.term_df[solution.kept]
    is_wider = errors * critical_values(0.95, df) > own * critical_values(0.95, term_df)
    is_wider &= own > 0
    factors = np.divide(errors, own, np.ones(len(own)), where=is_wider)
    root = np.linalg.solve(directions, np.maximum(factors, 1)[:, None] * (directions @ meat.root))
    is_deciding = scores.deciding_terms[solution.kept]
    term_df[is_wider & is_deciding & (factors > 1)] = df

    withheld, all_df = np.zeros(len(solution.kept), dtype=bool), meat.term_df.copy()
    withheld[solution.kept] = may_have_unit_root & is_trend & is_deciding
    all_df[solution.kept] = term_df
    names = [[INTERCEPT, *scores.rows.labels][j] for j in np.flatnonzero(withheld)]
    withheld[0] = solution.kept[0] and withheld.any()  # The intercept moves with those slopes.
    all_df[withheld] = 0
    cautions = (
        [_spurious_regression_caution(names, is_panel=n_periods < scores.n_rows)]
        if names
        else [_WIDENED] * int((factors > 1)[is_deciding].any())
    )
    return replace(meat, root=root, term_df=all_df, withheld=withheld, cautions=tuple(cautions))


def _persistent_errors(
    columns: Array, residuals: Array, shares: Array, n_periods: int
) -> tuple[Array, int, bool] | None:
    """Each term's largest, their degrees of freedom, and whether the noise may be a random walk.

    None if a flat spectrum fits.
    """
    n_cosines = len(residuals)
    low_frequency, sizes, _ = np.linalg.svd(columns[1:], full_matrices=False)
    low_frequency = low_frequency[:, sizes**2 > _LOW_FREQUENCY_SHARE][:, : n_cosines // 2]
    spectra, df = _spectra(n_cosines, n_periods), n_cosines - low_frequency.shape[1]
    nuisances = np.hstack([low_frequency, _seasons(n_periods, n_cosines)])
    likelihoods = _restricted_likelihoods(spectra[:, 1:], nuisances, residuals)
    if likelihoods.max() < likelihoods[_IS_FLAT].max() + _MIN_LIKELIHOOD_GAIN:
        return None
    fits = likelihoods > likelihoods.max() - _LIKELIHOOD_TOLERANCE
    # The scale comes from the fit's own residuals, in which a spurious slope leaves its mark.
    scales = (residuals**2 / spectra[fits, 1:]).sum(axis=1) / df
    errors = np.sqrt((scales[:, None] * spectra[fits] @ shares).max(axis=0))
    may_have_unit_root = (fits & _IS_RANDOM_WALK).any() or _DECAYS[fits].max() <= _NEAR_UNIT_ROOT
    return errors, df, bool(may_have_unit_root)


def _change_from_trends(columns: Array, residuals: Array) -> Array:
    """That of the whitened coefficients, by Frisch and Waugh's theorem, given both transforms."""
    trends = columns[1 : _TREND_COSINES + 1]
    unexplained = (1 + 1e-8) * np.eye(len(trends)) - trends @ trends.T  # X may span a cosine.
    return trends.T @ np.linalg.solve(unexplained, residuals[: len(trends)])


def _cosine_transforms(series: Array, n_cosines: int) -> Array:
    """The first terms of the orthonormal DCT-II, with the mean's before them."""
    length = len(series)
    edges = np.linspace(0, length, min(length, _MAX_POINTS) + 1).astype(np.intp)
    angles = np.outer(np.arange(n_cosines + 1), np.pi * (edges[:-1] + edges[1:]) / (2 * length))
    transforms = np.cos(angles) @ np.add.reduceat(series, edges[:-1]) * np.sqrt(2 / length)
    transforms[0] /= np.sqrt(2)
    return transforms


def _seasons(n_periods: int, n_cosines: int) -> Array:
    """The transforms of yearly cycles, whose peak in the spectrum would pass for white noise."""
    lengths = [each for each in _YEAR_LENGTHS if _MIN_COSINES <= 2 * n_periods / each <= n_cosines]
    if not lengths:
        return np.empty((n_cosines, 0))
    angles = np.outer(np.arange(n_periods), 2 * np.pi / np.array(lengths))
    return _cosine_transforms(np.hstack([np.sin(angles), np.cos(angles)]), n_cosines)[1:]


def _spectra(n_cosines: int, n_periods: int) -> Array:
    """A row for each shape. The mean, whose variance has no bound, counts as half a frequency."""
    frequencies = 2 * n_periods * np.sin(np.pi * np.r_[0.5, 1 : n_cosines + 1] / (2 * n_periods))
    return 1 / np.add.outer(_DECAYS**2, frequencies**2) + 1 / (_DECAYS**2 + _FLOORS**2)[:, None]


def _restricted_likelihoods(spectra: Array, columns: Array, residuals: Array) -> Array:
    whitened = np.column_stack([columns, residuals]) / np.sqrt(spectra)[:, :, None]
    pivots = np.abs(np.linalg.qr(whitened)[1].diagonal(axis1=1, axis2=2))
    logs = np.log(np.maximum(pivots, 1e-300))
    df = len(residuals) - columns.shape[1]
    return -df * logs[:, -1] - logs[:, :-1].sum(axis=1) - np.log(spectra).sum(axis=1) / 2


_WIDENED = Caution(
    "note",
    "The noise is persistent, so the errors are wider than Newey and West's: they allow for the "
    "most persistent noise that fits the residuals.",
)


def _spurious_regression_caution(names: list[str], *, is_panel: bool) -> Caution:
    return Caution(
        "model",
        f"No standard error or p-value for {quote_names(names, 4)}: it trends, and the residuals "
        "may wander as a random walk does, so no test could tell a relation from a spurious "
        "regression. Fit the changes instead, as in diff(y) ~ diff(x), or add the lagged response. "
        f"For either, name the period in {option('panel')}."
        + " If the column differs among units, effects for the periods also do."
        * is_panel,
    )
