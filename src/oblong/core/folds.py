"""The one cross-validation splitter."""

import numpy as np

from oblong.core.records import Array
from oblong.core.rows.matrix import Matrix

_COMPARED_COLUMNS = 64  # Rows that agree in so many are then compared in all.


def split_folds(
    n_rows: int,
    n_folds: int,
    rng: np.random.Generator,
    *,
    strata: Array | None = None,
    clusters: Array | None = None,
) -> list[tuple[Array, Array]]:
    """Sorted (training, held-out) row numbers for even random folds, at most one per cluster.

    Rows of one cluster share a fold; without ``clusters`` each row is its own. Each value of
    ``strata``, such as a class, is spread evenly over the folds as far as the clusters allow.
    """
    members = np.arange(n_rows) if clusters is None else number_clusters(clusters)
    sizes = np.bincount(members)
    turn = rng.permutation(len(sizes))
    if strata is not None:
        turn[np.lexsort((turn, np.bincount(members, strata) / sizes))] = np.arange(len(sizes))
    n_folds = min(n_folds, len(sizes))
    fold = turn[members] % n_folds
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(n_folds)]


def without_rows(weights: Array, rows: Array | int) -> Array:
    """The weights of a fit that holds some rows out."""
    weights = weights.copy()
    weights[rows] = 0.0
    return weights


def number_clusters(ids: Array) -> Array:
    """Clusters numbered from 0 in order of appearance, so that their labels change nothing."""
    _, first, members = np.unique(ids, return_index=True, return_inverse=True)
    return first.argsort().argsort()[members]


def with_copies_merged(X: Matrix, y: Array, weights: Array) -> Array:
    """Move the weight of each exact copy of a row to its original, in a table wider than long.

    There a repeated row is no coincidence, and a copy in another fold would give its answer away.
    """
    if X.n_rows > 8 * X.n_columns:
        return weights
    values = X.to_numpy()
    some = np.column_stack([y, values[:, :: max(1, X.n_columns // _COMPARED_COLUMNS)]])
    rows = np.ascontiguousarray(some).view(f"V{some.itemsize * some.shape[1]}")[:, 0]
    _, first, members = np.unique(rows, return_index=True, return_inverse=True)
    originals = first[members]
    for row in np.flatnonzero(originals != np.arange(len(y))):
        if not np.array_equal(values[row], values[originals[row]], equal_nan=True):
            originals[row] = row
    merged = np.bincount(originals, weights, len(y))
    return merged if np.count_nonzero(merged) < X.n_columns else weights
