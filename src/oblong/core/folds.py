"""The one cross-validation splitter."""

import numpy as np

from oblong.core.records import Array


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


def number_clusters(ids: Array) -> Array:
    """Clusters numbered from 0 in order of appearance, so that their labels change nothing."""
    _, first, members = np.unique(ids, return_index=True, return_inverse=True)
    return first.argsort().argsort()[members]
