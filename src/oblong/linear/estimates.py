"""Standard errors, Wald tests and prediction intervals of a linear fit."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from oblong.core.errors import InputError, quote_names
from oblong.core.inference import INTERCEPT, HypothesisTest
from oblong.core.linalg.tiles import design_tiles
from oblong.core.linalg.triangle import triangulate
from oblong.core.records import Array
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.passes import row_ranges
from oblong.core.threads import map_threads
from oblong.linear.records import LinearFit
from oblong.linear.solution import column_norms


def shown_terms(fit: LinearFit) -> tuple[list[str], slice]:
    """The terms that users see, and their part of a vector that starts with the intercept."""
    shown = slice(0 if fit.kept[0] else 1, None)
    return [INTERCEPT, *fit.labels][shown], shown


def standard_errors(fit: LinearFit) -> Array:
    """For the intercept and each column, with NaN for those that were dropped."""
    return np.where(fit.kept, column_norms(fit.uncertainty.coefficient_root.T), np.nan)


def wald_test(fit: LinearFit, hypothesis: Any, value: Any = 0.0) -> HypothesisTest:
    terms, shown = shown_terms(fit)
    matrix, offsets = _restrictions(hypothesis, terms)
    if np.shape(value) not in ((), (len(matrix),)):
        raise InputError(
            f"value must be one number, or one for each of {len(matrix)} restrictions."
        )
    if dropped := [terms[j] for j in np.flatnonzero(matrix.any(axis=0) & ~fit.kept[shown])]:
        raise InputError(
            f"{quote_names(dropped)} was dropped from the fit, so it cannot be tested."
        )
    gaps = matrix @ np.append(fit.intercept, fit.slopes)[shown] - offsets - value
    test = _f_test(gaps, matrix @ fit.uncertainty.coefficient_root[shown], fit.uncertainty.df)
    if test is None:
        raise InputError(
            "These restrictions cannot be tested together: one follows from the others, or there "
            "are too few clusters or residuals to estimate their joint covariance."
        )
    return test


def _restrictions(hypothesis: Any, terms: Sequence[str]) -> tuple[Array, Array | float]:
    items = [hypothesis] if isinstance(hypothesis, str) else list(hypothesis)
    if items and all(isinstance(item, str) for item in items):
        if all(item in terms for item in items):
            return np.array([[term == item for term in terms] for item in items], dtype=float), 0.0
        from formulaic.errors import FormulaicError
        from formulaic.utils.constraints import LinearConstraints

        try:
            parsed = LinearConstraints.from_spec(_parseable(items), variable_names=terms)
        except (FormulaicError, KeyError, RuntimeError, ValueError) as error:
            raise InputError(
                f"Cannot read {quote_names(items)} as linear restrictions on {quote_names(terms)}. "
                "Write them like 'a = b' or '2 * `dose (mg)` + b = 1'."
            ) from error
        return parsed.constraint_matrix, parsed.constraint_values
    matrix = np.atleast_2d(np.asarray(hypothesis, dtype=np.float64))
    if matrix.shape[1:] != (len(terms),):
        raise InputError(
            f"Each restriction needs {len(terms)} entries: one for each of {quote_names(terms)}."
        )
    return matrix, 0.0


def _parseable(equations: list[str]) -> list[str]:
    """Bracket each right-hand side, because formulaic takes ``= -`` for one operator."""
    return [
        re.sub(r"(`[^`]*`)|=((?:`[^`]*`|[^,])*)", lambda m: m[1] or f"=({m[2]})", text)
        for text in equations
    ]


def _f_test(gaps: Array, root: Array, df: float) -> HypothesisTest | None:
    """Test ``gaps = 0``, given a root of their covariance; None if that is singular."""
    errors = column_norms(root.T)
    if len(gaps) > root.shape[1] or not (errors > 0).all():
        return None
    factor = triangulate((root / errors[:, None]).T)
    if np.abs(factor.diagonal()).min() < 1e-12:
        return None
    statistic = np.square(np.linalg.solve(factor.T, gaps / errors)).mean()
    return HypothesisTest(
        float(statistic), len(gaps), float(special.fdtrc(len(gaps), df, statistic)), df
    )


def overall_test(fit: LinearFit) -> HypothesisTest | None:
    """The F test that every slope is zero."""
    kept = fit.kept[1:]
    if not kept.any():
        return None
    return _f_test(fit.slopes[kept], fit.uncertainty.root[1:][kept], fit.uncertainty.df)


def fitted_variances(fit: LinearFit, X: Matrix) -> Array:
    """The variance of the fitted mean at each row."""
    variances, shift = np.empty(X.n_rows), np.append(fit.uncertainty.origin, 0.0)

    def fill(rows: slice) -> None:
        for within, tile in design_tiles(X.select(rows), shift):
            spread = tile[:, :-1] @ fit.uncertainty.root
            variances[rows][within] = np.einsum("ij,ij->i", spread, spread)

    list(map_threads(fill, row_ranges(X.n_rows, X.n_columns)))
    return variances
