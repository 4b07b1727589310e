"""Intervals for controls, and for several instrumented columns, under weak or many instruments.

Any combination of coefficients is θ + λ'δ, where δ is the change in the instrumented slopes, and
θ is what least squares on the controls gives once those slopes are fixed. The limits of λ'δ are
those of the subset Anderson-Rubin set (Guggenberger, Kleibergen, Mavroeidis and Chen, 2012):
the δ with v'Pv ≤ c v'Ωv, for v = (-δ, 1). We scale c by the ratio of the fit's variance of λ'δ to
the classical one, and keep it high enough for the set to hold LIML's own interval. The two parts'
half-widths add in squares. "Weak instruments" in docs/studies/fixed-effects.md has the coverage.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from oblong.core.records import Array
from oblong.linear.instruments.records import WeakSlopes

_LEAST_LOG_P, _HALVINGS = -700.0, 30  # The smallest double, and six digits of a p-value.
_NO_LOADING = 1e-9  # A share of the error: the rounding of columns that are orthogonal by design.


def with_subset_limits(
    weak: WeakSlopes,
    columns: dict[str, Any],
    gradients: Array,
    root: Array,
    df: Array,
    level: float,
) -> dict[str, Any]:
    """The columns of ``tidy()``, given a ``root`` of the coefficients' covariance."""
    loadings = gradients @ weak.changes
    instrumented = loadings @ (weak.coordinates @ root)
    rows = np.hypot.reduce(instrumented, axis=1) > _NO_LOADING * columns["std_error"]
    own = np.hypot.reduce((gradients @ root - instrumented)[rows], axis=1)
    variances = np.square(instrumented[rows]).sum(axis=1)
    limits = _limits(weak, loadings[rows], variances, own, df[rows])
    estimates = columns["estimate"][rows]

    centres, half_widths = limits(np.full(len(own), 1 - level))
    columns["conf_low"][rows] = estimates + centres - half_widths
    columns["conf_high"][rows] = estimates + centres + half_widths
    holds, misses = np.full(len(own), _LEAST_LOG_P), np.zeros(len(own))
    for _ in range(_HALVINGS):
        centres, half_widths = limits(np.exp(middle := (holds + misses) / 2))
        has_zero = ~(np.abs(estimates + centres) > half_widths)
        holds, misses = np.where(has_zero, middle, holds), np.where(has_zero, misses, middle)
    columns["p_value"][rows] = np.exp(misses)
    return columns


def _limits(
    weak: WeakSlopes, loadings: Array, variances: Array, own: Array, df: Array
) -> Callable[[Array], tuple[Array, Array]]:
    """From each test's size to its interval's centre, about the estimate, and half-width."""
    explained, unexplained = weak.explained, weak.unexplained
    strengths, noises = explained.diagonal()[:-1], unexplained.diagonal()[:-1]
    design_effects = np.maximum(variances / (loadings**2 @ (weak.variance / strengths)), 1)
    n_tested = weak.n_instruments - len(strengths) + 1

    def limits(sizes: Array) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            quantiles = special.stdtrit(df, sizes / 2)
            surplus = n_tested / special.fdtri(weak.df, n_tested, sizes)
            surplus -= special.stdtrit(weak.df, sizes / 2) ** 2
            critical = design_effects * quantiles**2
            critical += np.maximum(design_effects * surplus, weak.least_statistic)
            squares = strengths - np.outer(critical, noises)
            linear = explained[-1, :-1] - np.outer(critical, unexplained[-1, :-1])
            radii = (linear**2 / squares).sum(axis=1) - explained[-1, -1]
            radii = np.maximum(radii + critical * unexplained[-1, -1], 0)
            spread = radii * (loadings**2 / squares).sum(axis=1) + (quantiles * own) ** 2
            is_bounded = (squares > 0).all(axis=1)
            centres = (loadings * linear / squares).sum(axis=1)
            return np.where(is_bounded, centres, 0), np.where(is_bounded, np.sqrt(spread), np.inf)

    return limits
