"""Bounds on the rows and columns that centres are trained on, and on the pull of outliers.

The bounds limit time, and the level does not depend on them.
"""

from typing import Any

import numpy as np

from oblong.clusters.kmeans import distances_to
from oblong.core.records import Array

# A bound on time, near the 50 principal components that single-cell tools keep by default.
MAX_AXES = 48
# With more columns than this, a valley must be borne out by several of them.
MANY_COLUMNS = 20
PREVIEW_ROWS = 1000
_POWER_STEPS = 3
_FEW_CELLS = 30_000  # Below this, threads only fight for the GIL.


def sample_size(n_rows: int) -> int:
    """How many rows centres are trained on."""
    return min(n_rows, max(3000, n_rows // 16), 20_000)


def most_threads(X: Array) -> int | None:
    return 1 if X.size < _FEW_CELLS else None


def sample_rows(n_rows: int, size: int, rng: np.random.Generator) -> Array:
    """The sorted numbers of at most ``size`` random rows."""
    return np.sort(rng.choice(n_rows, size, replace=False)) if size < n_rows else np.arange(n_rows)


def bounded_influence(X: Array) -> Array:
    """Weights that cap each row's share of the sum of squares, so outliers capture no centre.

    The bulk of the rows must lie around the origin.
    """
    return influence_weights(distances_to(X, np.zeros(X.shape[1])))


def influence_weights(distances: Array) -> Array:
    """Weights that cap squared distances at twice their ninth decile."""
    rank = int(0.9 * (len(distances) - 1) + 0.5)
    cap = 2 * np.partition(distances, rank)[rank]
    return cap / np.maximum(distances, cap) if cap > 0 else np.ones(len(distances))


def weighted_deviations(X: Array, weights: Array) -> Array:
    """The rows less their weighted mean, times the roots of their weights."""
    return np.sqrt(weights)[:, None] * (X - weights @ X / weights.sum())


def clustering_basis(X: Array, max_groups: int, rng: np.random.Generator) -> Array | None:
    """Enough principal axes to hold the centres, or None if X has few columns already."""
    width = max(MAX_AXES, 2 * max_groups)
    return leading_axes(X, width, rng) if X.shape[1] > width else None


def project(X: Array, basis: Array | None) -> Array:
    return X if basis is None else X @ basis


def leading_axes(X: Any, n_axes: int, rng: np.random.Generator, n_steps: int = 2) -> Array:
    """Nearly the leading principal axes of an array or operator, as orthonormal columns.

    This is block Krylov iteration (Musco and Musco, 2015). Plain subspace iteration takes as many
    products, but misses axes that stand only a little above the noise, as those of cell types do.
    """
    n_axes = min(n_axes, *X.shape)
    width = min(n_axes * (n_steps + 1), X.shape[0])
    scores, loadings = np.empty((X.shape[0], 0)), np.empty((X.shape[1], width))
    for start in range(0, width, n_axes):
        last = loadings[:, start - n_axes : start]
        block = X @ last if start else rng.standard_normal((X.shape[0], n_axes))
        scores = _orthonormal(np.hstack([scores, block]))
        loadings[:, start : start + n_axes] = X.T @ scores[:, start:]
    axes = loadings @ np.linalg.eigh(loadings.T @ loadings)[1][:, : -n_axes - 1 : -1]
    del loadings, last  # They are the largest arrays of a sparse fit.
    return _orthonormal(axes)


def _orthonormal(columns: Array) -> Array:
    from scipy.linalg import qr  # Slow to import, and few columns do without it.

    return qr(columns, mode="economic", check_finite=False)[0]


def principal_axes(X: Any, n_axes: int, rng: np.random.Generator) -> Array:
    """The leading principal axes of centred rows, as columns, the first one first."""
    # Up to this size, exact axes cost no more than the iteration.
    if not isinstance(X, np.ndarray) or min(X.shape) > 6 * MAX_AXES:
        return leading_axes(X, n_axes + 8, rng, _POWER_STEPS)[:, :n_axes]
    if len(X) < X.shape[1]:
        return _orthonormal(X.T @ np.linalg.eigh(X @ X.T)[1][:, : -n_axes - 1 : -1])
    return np.linalg.eigh(X.T @ X)[1][:, : -n_axes - 1 : -1]


def count_shared(squares: Array, total: float, n_rows: int, n_columns: int) -> int:
    """How many principal axes of standardised columns, with these sums of squares, they share.

    The spectrum of independent columns ends at the share (n^-1/2 + p^-1/2)^2 of the total
    (Marchenko and Pastur, 1967).
    """
    return int(np.sum(squares > total * (n_rows**-0.5 + max(n_columns, 1) ** -0.5) ** 2))


def robust_scales(X: Array) -> tuple[Array, Array, Array]:
    """Each column's median, standard deviation and range, with gross outliers clipped."""
    ordered = np.sort(X, axis=0)
    tenth = len(X) // 10
    medians, reach = ordered[len(X) // 2].copy(), 4 * (ordered[-1 - tenth] - ordered[tenth])
    reach[reach == 0] = np.inf
    ordered -= medians
    np.clip(ordered, -reach, reach, out=ordered)
    return medians, ordered.std(axis=0), ordered[-1] - ordered[0]
