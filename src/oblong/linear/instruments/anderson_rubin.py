"""The test of Anderson and Rubin, which keeps its level however weak the instruments are.

At the true slope, the instruments explain nothing of the residual. The confidence set is the
slopes at which that passes a test, and it may be unbounded or empty. With g(b) the
instruments' coefficients for y - b x and V(b) their covariance, the statistic is g' V⁻¹ g
(Anderson and Rubin, 1949).
"""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy import special

from oblong.core.inference import HypothesisTest
from oblong.core.records import Array
from oblong.linear.instruments.records import InstrumentChecks, ReducedForm

Interval = tuple[float, float]


def _reference(form: ReducedForm) -> tuple[int, float, float]:
    """The statistic's F distribution and scale. A sandwich follows Hotelling's T²."""
    k = len(form.residual)
    df = form.df if form.is_classical else form.df - k + 1
    return k, df, k * form.df / df if df > 0 else np.inf


def _statistic(form: ReducedForm, t: float) -> float:
    gaps = form.residual - t * form.first_stage
    covariance = form.covariances[0] + t * (form.covariances[1] + t * form.covariances[2])
    return float(gaps @ np.linalg.pinv(covariance, hermitian=True) @ gaps)


def weak_test(
    checks: InstrumentChecks | None, gradient: Array, gap: float
) -> HypothesisTest | None:
    """Test that a function of the coefficients, estimated at ``gap``, is zero.

    None unless its ``gradient`` is in a weakly instrumented slope alone.
    """
    if checks is None or (form := checks.reduced_form) is None:
        return None
    if np.flatnonzero(gradient).tolist() != [checks.columns[0] + 1]:
        return None
    k, df, scale = _reference(form)
    if df <= 0:
        return HypothesisTest(np.nan, k, np.nan, 0)
    statistic = max(_statistic(form, -gap / gradient.sum() / form.unit), 0.0) / scale
    return HypothesisTest(statistic, k, float(special.fdtrc(k, df, statistic)), df)


def allowing_for_weakness(
    checks: InstrumentChecks | None, columns: dict[str, Any], gradients: Array, level: float
) -> dict[str, Any]:
    """Give such functions, among the columns of ``tidy()``, this p-value and the set's limits."""
    if checks is None or (form := checks.reduced_form) is None:
        return columns
    pieces = confidence_set(form, level)
    ends = np.array([pieces[0][0], pieces[-1][1]] if pieces else [np.nan, np.nan])
    for j, (estimate, gradient) in enumerate(zip(columns["estimate"], gradients, strict=True)):
        if test := weak_test(checks, gradient, estimate):
            limits = np.sort(estimate + gradient.sum() * (ends - form.estimate))
            columns["p_value"][j] = test.p_value
            columns["conf_low"][j], columns["conf_high"][j] = limits
    return columns


def confidence_set(form: ReducedForm, level: float = 0.95) -> list[Interval]:
    """Its pieces, in order."""
    k, df, scale = _reference(form)
    if df <= 0:
        return [(-np.inf, np.inf)]
    critical = scale * float(special.fdtri(k, df, level))
    edges = [-np.inf, *_crossings(form, critical), np.inf]
    pieces: list[Interval] = []
    for low, high in pairwise(edges):
        if _statistic(form, np.tan((np.arctan(low) + np.arctan(high)) / 2)) <= critical:
            pieces.append((pieces.pop()[0] if pieces and pieces[-1][1] == low else low, high))
    return [(form.estimate + a * form.unit, form.estimate + b * form.unit) for a, b in pieces]


def _crossings(form: ReducedForm, critical: float) -> Array:
    """Where g' V⁻¹ g is critical, ``critical * V - g g'`` is singular: a quadratic eigenproblem."""
    from scipy.linalg import eigvals

    a, b = form.residual, form.first_stage
    products = np.array([np.outer(a, a), -np.outer(a, b) - np.outer(b, a), np.outer(b, b)])
    constant, linear, square = critical * form.covariances - products
    zero, one = np.zeros_like(constant), np.eye(len(a))
    roots = eigvals(
        np.block([[zero, one], [-constant, -linear]]), np.block([[one, zero], [zero, square]])
    )
    # Rounding can split a double root into a complex pair, and an extra edge does no harm.
    return np.unique(roots[np.isfinite(roots)].real)
