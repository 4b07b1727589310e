"""Wald tests and contrasts of a linear fit, under its own covariance.

For q restrictions R b = r, F = (R b - r)'(R V R')⁻¹(R b - r) / q. Where V is too noisy to invert,
the classical statistic takes the correction of Rao and Scott (1981). Weak instruments leave that
F without its distribution. The p-value is then Bonferroni's: q times the least of the restrictions'
own, each of which allows for them.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from oblong.core.errors import Caution, InputError, quote_names, warn_all
from oblong.core.inference import INTERCEPT, Contrast, HypothesisTest
from oblong.core.linalg.r_factor import invert_triangle, triangle_times, triangulate
from oblong.core.records import Array
from oblong.core.rows.variables import TermSpan
from oblong.linear.bootstrap import joint_p_value
from oblong.linear.covariance.sandwich import cholesky
from oblong.linear.estimates import (
    combination_columns,
    combination_df,
    degrees_of_freedom,
    fewest_df_to_invert,
    shown_terms,
)
from oblong.linear.instruments.anderson_rubin import weak_test
from oblong.linear.pooling import joint_degrees_of_freedom
from oblong.linear.records import LinearFit, Uncertainty, unshifted
from oblong.linear.restrictions import read_restrictions
from oblong.linear.solution import column_norms

_MIN_CHOLESKY_PIVOT = 1e-2  # Its square costs four digits of sixteen.


def wald_test(
    fit: LinearFit, terms: Sequence[TermSpan], hypothesis: Any, value: Any = 0.0
) -> HypothesisTest:
    matrix, constants = _restrictions(fit, terms, hypothesis)
    if np.shape(value) not in ((), (len(matrix),)):
        raise InputError(
            f"value must be one number, or one for each of {len(matrix)} restrictions."
        )
    discrepancies = matrix @ np.append(fit.intercept, fit.slopes) + constants - value
    if len(matrix) == 1 and (test := weak_test(fit.instruments, matrix[0], discrepancies[0])):
        return test
    errors, df = fit.uncertainty, _supported_df(fit, matrix)
    if (
        test := _f_test(
            errors, discrepancies, lambda root: matrix @ unshifted(root, errors.origin), df
        )
    ) is None:
        raise InputError(
            "These restrictions cannot be tested together: one follows from the others, or there "
            "are too few clusters or residuals to estimate their joint covariance."
        )
    return _by_bonferroni(test, fit, matrix, discrepancies) if _is_weak(fit) else test


def _is_weak(fit: LinearFit) -> bool:
    return fit.instruments is not None and fit.instruments.are_weak


def _by_bonferroni(
    test: HypothesisTest, fit: LinearFit, matrix: Array, discrepancies: Array
) -> HypothesisTest:
    p_values = combination_columns(fit, [""] * len(matrix), discrepancies, matrix)["p_value"]
    return replace(test, p_value=float(np.minimum(len(matrix) * p_values.min(), 1.0)))


def contrast(
    fit: LinearFit,
    terms: Sequence[TermSpan],
    combination: Any,
    level: float,
    at: Array | None = None,
) -> Contrast:
    matrix, constants = _restrictions(fit, terms, combination, at)
    if len(matrix) != 1:
        raise InputError(
            f"A contrast is one combination of coefficients, but this is {len(matrix):,}. Use "
            "wald_test to test several together."
        )
    name, df = combination if isinstance(combination, str) else "", _supported_df(fit, matrix)
    estimate = matrix @ np.append(fit.intercept, fit.slopes) + constants
    _, *columns = combination_columns(fit, [name], estimate, matrix, level).values()
    figures: list[Any] = [float(column[0]) for column in (*columns, df)]
    return Contrast(name, *figures)


def smooth_contrast(fit: LinearFit, terms: Sequence[TermSpan], text: Any, level: float) -> Contrast:
    """By the delta method: the contrast of the function's tangent at the estimates."""
    at = np.append(fit.intercept, fit.slopes)
    found = contrast(fit, terms, text, level, at)
    if not _is_weak(fit):
        return found
    # Weak instruments leave the estimates too far from the truth for a tangent to serve.
    message = "The instruments are too weak for the delta method, so this has no interval."
    warn_all([Caution("model", message)], stacklevel=4)
    return replace(found, p_value=np.nan, conf_low=np.nan, conf_high=np.nan)


def overall_test(fit: LinearFit) -> HypothesisTest | None:
    """The F test that the slopes explain nothing. It leaves out any that have no error."""
    if _is_weak(fit):
        return None  # It would rest on a standard error that weak instruments make misleading.
    if fit.profile is not None and fit.profile.overall is not None:
        return fit.profile.overall
    return joint_test(fit, np.arange(len(fit.labels)))


def nested_tests(
    fit: LinearFit, columns: Array
) -> tuple[HypothesisTest | None, HypothesisTest | None]:
    """``joint_test`` of some columns, and ``overall_test``.

    Where both take Rao and Scott's correction, those columns go first. The whitener is triangular,
    so their covariance is then a corner of the whole one, which halves the work.
    """
    errors, df = fit.uncertainty, degrees_of_freedom(fit)[1:]
    tested = np.flatnonzero(~np.isnan(df))
    is_inner = np.isin(tested, columns)
    inner, order = tested[is_inner], np.append(tested[is_inner], tested[~is_inner])
    is_plain = fit.constant is None and fit.profile is None and fit.instruments is None
    if is_plain and all(_is_too_noisy(errors, df[each]) for each in (inner, order)):
        assert errors.design_root is not None
        if (whitener := _whitener(errors.design_root[order + 1])) is not None:
            discrepancies, covariance = _whitened(
                whitener, fit.slopes[order], errors.root[order + 1]
            )
            k = len(inner)
            return (
                _rao_scott(discrepancies[:k], covariance[:k, :k], _joint_df(df[inner]), errors.df),
                _rao_scott(discrepancies, covariance, _joint_df(df[order]), errors.df),
            )
    return joint_test(fit, columns), overall_test(fit)


def joint_test(fit: LinearFit, columns: Array) -> HypothesisTest | None:
    """The F test that some columns of X add nothing to a constant and the others."""
    df = degrees_of_freedom(fit)[1:]
    columns = columns[~np.isnan(df[columns])]
    df, free = df[columns], None
    if fit.constant is not None and np.isin(np.flatnonzero(fit.constant), columns).all():
        free = fit.constant[columns]  # These columns hold the intercept, so may move along it.
        pivot = np.flatnonzero(free)[df[free != 0].argmax()]
        df = np.delete(df, pivot)

    def restrict(rows: Array) -> Array:
        rows = rows[1:][columns]
        if free is None:
            return rows
        return np.delete(rows - np.outer(free / free[pivot], rows[pivot]), pivot, axis=0)

    discrepancies = restrict(np.append(0.0, fit.slopes)[:, None]).ravel()
    test = _f_test(fit.uncertainty, discrepancies, restrict, df) if len(discrepancies) else None
    if test is None or not _is_weak(fit):
        return test
    return _by_bonferroni(test, fit, restrict(np.eye(len(fit.kept))), discrepancies)


def _restrictions(
    fit: LinearFit, terms: Sequence[TermSpan], given: Any, at: Array | None = None
) -> tuple[Array, Array]:
    """Rows of multipliers for the intercept and the slopes, and a constant to add to each."""
    labels, shown = shown_terms(fit)
    items = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
    if items and all(isinstance(item, str) for item in items):
        rows = read_restrictions(items, _positions(fit, terms), len(fit.kept), at)
    else:
        try:
            matrix = np.atleast_2d(np.asarray(given, dtype=np.float64))
        except (TypeError, ValueError) as error:
            raise InputError("Give the restrictions as text, or as rows of numbers.") from error
        if matrix.shape[1:] != (len(labels),):
            raise InputError(
                f"Each restriction needs {len(labels)} entries: one for each of "
                f"{quote_names(labels)}."
            )
        rows = np.zeros((len(matrix), len(fit.kept) + 1))
        rows[:, :-1][:, shown] = matrix
    if not np.isfinite(rows).all():
        raise InputError("The restrictions must hold finite numbers.")
    if dropped := _involved(fit, rows[:, :-1], ~fit.kept):
        raise InputError(f"{dropped} was dropped from the fit, so it cannot be tested.")
    if unbounded := _involved(fit, rows[:, :-1], ~fit.estimated):
        raise InputError(f"{unbounded} has no finite estimate, so it cannot be tested.")
    return rows[:, :-1], rows[:, -1]


def _positions(fit: LinearFit, terms: Sequence[TermSpan]) -> dict[str, list[int]]:
    """A formula's term stands for those of its columns that the summary's own test takes."""
    positions: dict[str, list[int]] = {}
    has_error = ~np.isnan(degrees_of_freedom(fit))
    for term in terms:
        columns = [j for j in range(term.start + 1, term.stop + 1) if j < len(fit.kept)]
        positions[term.name] = (
            positions.get(term.name, []) + [j for j in columns if has_error[j]] or columns
        )
    labels, shown = shown_terms(fit)
    return positions | {label: [j] for j, label in enumerate(labels, shown.start)}


def _involved(fit: LinearFit, matrix: Array, among: Array) -> str:
    labels = [INTERCEPT, *fit.labels]
    return quote_names([labels[j] for j in np.flatnonzero(matrix.any(axis=0) & among)])


def _supported_df(fit: LinearFit, matrix: Array) -> Array:
    df = combination_df(fit.uncertainty, matrix)
    if np.isnan(df).any():
        names = _involved(fit, matrix[np.isnan(df)], fit.kept)
        raise InputError(
            f"The data support no standard error for this use of {names}: it rests on a single "
            "row, cluster or period, whose residuals cannot show its noise."
        )
    return df


def _f_test(
    uncertainty: Uncertainty, discrepancies: Array, restrict: Callable[[Array], Array], df: Array
) -> HypothesisTest | None:
    """Test ``discrepancies = 0``; None if their covariance is singular.

    ``restrict`` maps a root for the coefficients of [1, X - origin] to one for the gaps.
    """
    root, count = restrict(uncertainty.root), len(discrepancies)
    joint_df = _joint_df(df)
    if _is_too_noisy(uncertainty, df):
        assert uncertainty.design_root is not None
        whitener = _whitener(restrict(uncertainty.design_root))
        if whitener is None:
            return None
        return _rao_scott(*_whitened(whitener, discrepancies, root), joint_df, uncertainty.df)
    n_tables = uncertainty.n_imputations if count > 1 else 0
    root, between = np.split(root, [root.shape[1] - n_tables], axis=1)
    if (whitener := _whitener(root)) is None:
        return None
    statistic = float(np.square(discrepancies @ whitener).mean())
    if (bootstrap := uncertainty.bootstrap) is not None:
        directions = restrict(unshifted(bootstrap.root, -uncertainty.origin))
        p_value = joint_p_value(bootstrap, directions, discrepancies)
        return HypothesisTest(statistic, count, p_value, joint_df)
    if n_tables:
        increase = float(np.square(between.T @ whitener).sum()) / count
        statistic /= 1 + increase
        joint_df = joint_degrees_of_freedom(increase, count, n_tables, uncertainty.df)
    if np.isinf(joint_df):
        return HypothesisTest.chi_square(statistic * count, count)
    p_value = float(special.fdtrc(count, joint_df, statistic))
    return HypothesisTest(statistic, count, p_value, joint_df)


def _joint_df(df: Array) -> float:
    return float(df[0] if (df == df[0]).all() else 1 / np.mean(1 / df))


def _is_too_noisy(uncertainty: Uncertainty, df: Array) -> bool:
    """Whether the covariance of estimates with these degrees of freedom should not be inverted."""
    return uncertainty.adjusted and len(df) > 1 and _joint_df(df) < fewest_df_to_invert(len(df))


def _whitener(root: Array) -> Array | None:
    """What makes estimates with this root of their covariance uncorrelated, with variance 1."""
    errors = column_norms(root.T)
    if len(root) > root.shape[1] or not (errors > 0).all():
        return None
    scaled = root / errors[:, None]
    lower = cholesky(scaled @ scaled.T)  # Far quicker than QR, where it keeps the digits.
    is_sound = lower is not None and lower.diagonal().min() > _MIN_CHOLESKY_PIVOT
    factor = lower.T if lower is not None and is_sound else triangulate(scaled.T)
    if np.abs(factor.diagonal()).min() < 1e-12:
        return None
    return invert_triangle(factor) / errors[:, None]


def _whitened(whitener: Array, discrepancies: Array, root: Array) -> tuple[Array, Array]:
    """The gaps and their covariance, on a common scale at which no square overflows."""
    root = triangle_times(whitener.T, root)
    scale = float(np.hypot.reduce(column_norms(root)))
    root /= scale
    # With one array on both sides, NumPy does half the work.
    return discrepancies @ whitener / scale, root @ root.T


def _rao_scott(
    discrepancies: Array, covariance: Array, df: float, most_df: float
) -> HypothesisTest:
    """The classical statistic, referred to the distribution that the robust covariance gives it.

    Both arguments are whitened as classical errors would have it. Only traces are needed.
    """
    trace = float(covariance.trace())
    # The covariance's own noise adds at least 1 / 2 df to the sum of its squares.
    squares = float(np.einsum("ij,ij->", covariance, covariance)) / trace**2 - 0.5 / df
    statistic = float(discrepancies @ discrepancies) / trace
    count = 1 / max(squares, 1 / len(discrepancies))
    denominator = float(min(count * df, most_df))
    p_value = float(special.fdtrc(count, denominator, statistic))
    return HypothesisTest(statistic, len(discrepancies), p_value, denominator, count)
