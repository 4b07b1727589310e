"""The errors of a linear fit's coefficients and of their combinations, where it has any.

With V the covariance, a combination g'b has the variance g'Vg. Its degrees of freedom are
1 / Σ (sⱼ / νⱼ), where term j has νⱼ of its own and the share sⱼ of Σ gⱼ² Vⱼⱼ: a weighted harmonic
mean, which is never above Satterthwaite's (1946) 1 / Σ (sⱼ² / νⱼ).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oblong.core.inference import INTERCEPT, estimate_columns
from oblong.core.records import Array
from oblong.linear.bootstrap import with_bootstrap
from oblong.linear.instruments.anderson_rubin import allowing_for_weakness
from oblong.linear.instruments.subset import with_subset_limits
from oblong.linear.records import LinearFit, Uncertainty, unshifted
from oblong.linear.solution import column_norms

# An estimate has no error if more than this share of its variance is hidden from the residuals.
# Less makes the error at most 0.5% too small.
_MAX_HIDDEN_SHARE = 0.01


def shown_terms(fit: LinearFit) -> tuple[list[str], slice]:
    """The terms that users see, and their part of a vector that starts with the intercept."""
    shown = slice(0 if fit.kept[0] else 1, None)
    return [INTERCEPT, *fit.labels][shown], shown


def coefficient_columns(fit: LinearFit) -> dict[str, Any]:
    """The columns of ``tidy()``."""
    terms, shown = shown_terms(fit)
    values = np.where(fit.estimated, np.append(fit.intercept, fit.slopes), np.nan)
    columns = estimate_columns(
        terms, values[shown], standard_errors(fit)[shown], degrees_of_freedom(fit)[shown]
    )
    if (profile := fit.profile) is not None:
        found = (profile.statistics, profile.p_values, profile.lower, profile.upper)
        for name, cells in zip(
            ("statistic", "p_value", "conf_low", "conf_high"), found, strict=True
        ):
            columns[name] = np.where(np.isnan(cells[shown]), columns[name], cells[shown])
    if (bootstrap := fit.uncertainty.bootstrap) is not None:
        columns["p_value"] = bootstrap.placebo[shown].copy()
    elif fit.instruments is None:
        return columns
    return _by_inversion(fit, columns, np.eye(len(values))[shown], 0.95)


def combination_columns(
    fit: LinearFit, names: Sequence[str], values: Array, gradients: Array, level: float = 0.95
) -> dict[str, Any]:
    """The same for functions of the coefficients, given their gradients in intercept and slopes."""
    df = combination_df(fit.uncertainty, gradients)
    errors = column_norms((gradients @ fit.uncertainty.coefficient_root).T)
    columns = estimate_columns(names, values, np.where(np.isnan(df), np.nan, errors), df, level)
    return _by_inversion(fit, columns, gradients, level)


def _by_inversion(
    fit: LinearFit, columns: dict[str, Any], gradients: Array, level: float
) -> dict[str, Any]:
    """With the p-values and limits of any test that the fit has in place of Student's."""
    columns = with_bootstrap(fit.uncertainty.bootstrap, columns, gradients, level)
    if fit.instruments is not None and (weak := fit.instruments.weak_slopes) is not None:
        root, df = fit.uncertainty.coefficient_root, combination_df(fit.uncertainty, gradients)
        columns = with_subset_limits(weak, columns, gradients, root, df, level)
    return allowing_for_weakness(fit.instruments, columns, gradients, level)


def standard_errors(fit: LinearFit) -> Array:
    """For the intercept and each column; NaN if it was dropped or the data support no error."""
    errors = column_norms(fit.uncertainty.coefficient_root.T)
    return np.where(np.isnan(degrees_of_freedom(fit)), np.nan, errors)


def degrees_of_freedom(fit: LinearFit) -> Array:
    """Those of Student's t for the intercept and each column; NaN where there is no error."""
    return np.where(fit.estimated, coefficient_df(fit.uncertainty), np.nan)


def coefficient_df(uncertainty: Uncertainty) -> Array:
    df = uncertainty.term_df
    df = np.full(len(uncertainty.root), float(uncertainty.df)) if df is None else df
    if uncertainty.n_confined and (root := uncertainty.design_root) is not None:
        intercept = root[:1] - uncertainty.origin @ root[1:]  # The other rows need no copy.
        hidden = np.append(is_hidden(uncertainty, intercept), is_hidden(uncertainty, root[1:]))
        df = np.where(hidden, np.nan, df)
    return np.where(df > 0, df, np.nan)


def combination_df(uncertainty: Uncertainty, matrix: Array) -> Array:
    """The same for each row of a matrix, whose columns are the intercept and the slopes."""
    df = pooled_df(uncertainty, matrix)
    if uncertainty.n_confined and (root := uncertainty.design_root) is not None:
        df[is_hidden(uncertainty, matrix @ unshifted(root, uncertainty.origin))] = np.nan
    return df


def pooled_df(uncertainty: Uncertainty, matrix: Array) -> Array:
    """The harmonic mean of the terms' own, weighted by the variance that each brings to a row."""
    if (term_df := uncertainty.term_df) is None:
        return np.full(len(matrix), uncertainty.df if uncertainty.df > 0 else np.nan, float)
    shares = _shares(matrix * column_norms(uncertainty.coefficient_root.T))
    inverse = shares @ (1 / np.where(term_df > 0, term_df, 1.0))
    with np.errstate(divide="ignore"):  # A row of zeros, under a known dispersion.
        df = 1 / np.maximum(inverse, 1 / uncertainty.df)
    return np.where(matrix[:, term_df == 0].any(axis=1), np.nan, df)


def fewest_df_to_invert(n_restrictions: int) -> float:
    """What a robust covariance needs for a Wald test at 5% to reject at most about 7% of the time.

    Inverting it inflates the statistic by about q / df, which is q^1.5 / df times its spread.
    """
    return 5 * n_restrictions**1.5


def is_hidden(uncertainty: Uncertainty, design_rows: Array) -> Array:
    """Whether estimates, as combinations of the rows of ``design_root``, rest on one group."""
    hidden = column_norms(design_rows[:, : uncertainty.n_confined].T)
    return hidden > _MAX_HIDDEN_SHARE**0.5 * column_norms(design_rows.T)


def _shares(parts: Array) -> Array:
    """Each entry's share of its row's sum of squares."""
    norms = column_norms(parts.T)
    return np.square(parts / np.where(norms > 0, norms, 1.0)[:, None])
