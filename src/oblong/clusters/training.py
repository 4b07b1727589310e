"""Bounds on the rows and columns that centres are trained on, and on the pull of outliers."""

import numpy as np
from scipy.linalg import qr

from oblong.clusters.kmeans import distances_to
from oblong.core.records import Array

MAX_AXES = 48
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
    distances = distances_to(X, np.zeros(X.shape[1]))
    rank = int(0.9 * (len(X) - 1) + 0.5)
    cap = 2 * np.partition(distances, rank)[rank]
    return cap / np.maximum(distances, cap) if cap > 0 else np.ones(len(X))


def clustering_basis(X: Array, max_groups: int, rng: np.random.Generator) -> Array | None:
    """Enough principal axes to hold the centres, or None if X has few columns already."""
    width = max(MAX_AXES, 2 * max_groups)
    return leading_axes(X, width, rng) if X.shape[1] > width else None


def project(X: Array, basis: Array | None) -> Array:
    return X if basis is None else X @ basis


def leading_axes(X: Array, n_axes: int, rng: np.random.Generator) -> Array:
    """Orthonormal columns that nearly span the leading principal axes, by subspace iteration."""
    sketch = rng.standard_normal((len(X), min(n_axes, *X.shape)))
    for _ in range(2):
        sketch = qr(X @ (X.T @ sketch), mode="economic", check_finite=False)[0]
    return qr(X.T @ sketch, mode="economic", check_finite=False)[0]


def principal_axes(X: Array, n_axes: int, rng: np.random.Generator) -> Array:
    """The leading principal axes of centred rows, as columns, the first one first."""
    # Up to this width, the exact axes cost no more than the iteration.
    basis = leading_axes(X, n_axes + 6, rng) if X.shape[1] > 4 * MAX_AXES else None
    reduced = project(X, basis)
    axes = np.linalg.eigh(reduced.T @ reduced)[1][:, : -n_axes - 1 : -1]
    return axes if basis is None else basis @ axes


def robust_scales(X: Array) -> tuple[Array, Array, Array]:
    """Each column's median, standard deviation and range, with gross outliers clipped."""
    ordered = np.sort(X, axis=0)
    tenth = len(X) // 10
    medians, reach = ordered[len(X) // 2].copy(), 4 * (ordered[-1 - tenth] - ordered[tenth])
    reach[reach == 0] = np.inf
    ordered -= medians
    np.clip(ordered, -reach, reach, out=ordered)
    return medians, ordered.std(axis=0), ordered[-1] - ordered[0]
