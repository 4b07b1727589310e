"""Column statistics and principal axes of CSR rows, which are never centred in memory.

With Z = (X - 1 c') / s, the products are Z v = X (v / s) - c'(v / s) and Z'u = (X'u - c 1'u) / s.
"""

from typing import Any

import numpy as np

from oblong.clusters.kernels import add_sparse_rows
from oblong.clusters.training import influence_weights, principal_axes
from oblong.core.records import Array


def sparse_scales(X: Any) -> tuple[Array, Array, Array]:
    """Each column's mean, standard deviation and range."""
    (n_rows, n_columns), columns, cells = X.shape, X.indices, X.data.astype(np.float64)
    n_zeros = n_rows - np.bincount(columns, minlength=n_columns)
    means = np.bincount(columns, cells, n_columns) / n_rows
    squares = np.bincount(columns, (cells - means[columns]) ** 2, n_columns) + n_zeros * means**2
    lowest, highest = np.where(n_zeros, 0, np.inf), np.where(n_zeros, 0, -np.inf)
    np.minimum.at(lowest, columns, cells)
    np.maximum.at(highest, columns, cells)
    return means, np.sqrt(squares / n_rows) * (highest > lowest), highest - lowest


def sparse_steps(X: Any) -> Array:
    """Each column's smallest step from zero, or 0 if it has no zeros or nothing else."""
    steps, sizes = np.full(X.shape[1], np.inf), np.abs(X.data, dtype=np.float64)
    np.minimum.at(steps, X.indices, np.where(sizes > 0, sizes, np.inf))
    has_zeros = np.bincount(X.indices, minlength=X.shape[1]) < X.shape[0]
    return np.where(has_zeros & (steps < np.inf), steps, 0)


def sparse_group_means(X: Any, labels: Array, n_groups: int) -> Array:
    """Each group's mean row, and zeros for an empty group."""
    sums = np.zeros((n_groups, X.shape[1]))
    add_sparse_rows(X.data, X.indices, X.indptr, labels, sums)
    return sums / np.maximum(np.bincount(labels, minlength=n_groups), 1)[:, None]


def sparse_axes(
    X: Any, centre: Array, scale: Array, n_axes: int, rng: np.random.Generator
) -> tuple[Array, Array, float]:
    """The rows on the leading axes of Z, those axes, and Z's sum of squares.

    Distant rows are weighted down, as in a dense table.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.linalg import LinearOperator

    # Single precision halves the time of the products, and scaled cells need no more.
    cells = (X.data / scale[X.indices]).astype(np.float32)
    scaled, shift = csr_array((cells, X.indices, X.indptr), shape=X.shape), centre / scale
    squares = csr_array((np.square(cells, dtype=np.float64), X.indices, X.indptr), shape=X.shape)
    distances = squares.sum(axis=1) - 2 * (scaled @ shift) + shift @ shift
    weights = influence_weights(distances)
    roots = np.sqrt(weights)[:, None]

    def times(axes: Array) -> Array:
        return scaled @ axes.astype(np.float32, order="C") - shift @ axes

    def transposed_times(scores: Array) -> Array:
        scores = roots * scores
        product = np.outer(shift, -scores.sum(axis=0))
        product += scaled.T @ scores.astype(np.float32, order="C")
        return product

    weighted = LinearOperator(
        X.shape,
        times,
        matmat=lambda axes: roots * times(axes),
        rmatmat=transposed_times,
        dtype=float,
    )
    basis = principal_axes(weighted, n_axes, rng)
    return times(basis), basis, float(weights @ distances)
