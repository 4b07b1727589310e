"""Hermann and Holzmann's procedure: the adaptive lasso of squared residuals on v(x).

It minimises |z - Vθ|² / n + 2 alpha Σ |θⱼ| / |θ̃ⱼ|, where θ̃ is least squares.
"""

import numpy as np
from scipy.linalg import solve_triangular

from oblong.core.records import Array
from oblong.slopes.entries import entries_of
from oblong.slopes.lasso import adaptive_path
from oblong.slopes.moments import GramFit
from oblong.slopes.records import AdaptivePath
from oblong.slopes.units import StandardUnits


def fit_published(
    fit: GramFit, residual_squares: float, n_rows: float, units: StandardUnits, alpha: float | None
) -> tuple[AdaptivePath, Array]:
    """Penalise the entries at the user's origin. ``fit`` is on centred columns, and of full rank.

    The sums are taken about the centre, where they are accurate, and only their factor is moved.
    The second result is the bread: it takes the sums of z v(x) to the selected entries' refit.
    """
    size = len(units.centres)
    entries, count = entries_of(size), len(fit.kept)
    to_centre = entries.congruence(units.from_origin, fit.kept, slice(None))
    factor = fit.factor @ to_centre
    initial = entries.moved(units.to_origin, fit.coefficients(count))
    path = adaptive_path(factor, fit.effects, initial, residual_squares, n_rows, alpha)

    estimate = path.coefs[path.chosen]
    support = np.flatnonzero(estimate)
    inverse = solve_triangular(np.linalg.qr(factor[:, support], mode="r"), np.eye(len(support)))
    bread = np.zeros((len(support), count))
    bread[:, fit.kept] = inverse @ (to_centre[:, support] @ inverse).T
    return path, bread


def semidefinite_part(covariance: Array) -> Array:
    """The nearest covariance matrix with the same zero rows, for weights and predictions."""
    block = np.ix_(*[covariance.any(axis=0)] * 2)
    values, axes = np.linalg.eigh(covariance[block])
    nearest = np.zeros_like(covariance)
    nearest[block] = axes * np.maximum(values, 0) @ axes.T
    return nearest
