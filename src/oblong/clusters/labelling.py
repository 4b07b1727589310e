"""Rules that label any row, with or without gaps, from the groups found in a sample.

A row x takes the centre c that minimises (x - c)' S^-1 (x - c), where S is the covariance within
groups (Fisher's linear discriminant), kept as a diagonal plus leading axes.
"""

import numpy as np

from oblong.clusters.kmeans import best_scores, cheapest_merge, group_means, group_sums, kmeans_path
from oblong.clusters.mixture import shrinkage
from oblong.clusters.records import GroupMetric
from oblong.clusters.training import (
    MAX_AXES,
    bounded_influence,
    clustering_basis,
    principal_axes,
    project,
    robust_scales,
)
from oblong.core.records import Array

# One centre stands for each group if that keeps this share of every group's rows in it.
_FAITHFUL = 0.92
# A row's own level, as a factor so large that it is as good as unknown.
_ANY_LEVEL = 1e3


def renumber(labels: Array) -> Array:
    """The same groups, numbered from 0 with none left out."""
    return (np.cumsum(np.bincount(labels) > 0) - 1)[labels]


def fit_metric(X: Array, labels: Array, n_groups: int, rng: np.random.Generator) -> GroupMetric:
    """The groups' means, and the covariance within them, shrunk as in ``discriminants``."""
    medians, deviations, _ = robust_scales(X)
    deviations[deviations == 0] = 1.0
    weights = bounded_influence((X - medians) / deviations)
    centres, totals = group_sums(X, weights, labels.astype(np.int32), n_groups)
    centres /= np.maximum(totals, 1e-300)[:, None]
    residuals = np.sqrt(weights / weights.sum())[:, None] * (X - centres[labels])
    # The second term keeps a column that is constant within groups from deciding alone.
    spreads = np.sqrt((residuals**2).sum(axis=0) + 0.1 * deviations**2 / len(X))
    residuals /= spreads
    width, trace = X.shape[1], np.vdot(residuals, residuals)
    if not trace > 1e-20:
        return GroupMetric(centres, spreads, np.zeros((width, 0)))
    axes = principal_axes(residuals, min(MAX_AXES, max(len(X) // 4, 1)), rng)
    leading = ((residuals @ axes) ** 2).sum(axis=0) / trace
    n_rest = width - len(leading)
    variances = np.append(leading, np.full(n_rest, (1 - leading.sum()) / max(n_rest, 1)))
    variances = np.maximum(variances, 1e-10)
    share = shrinkage(variances @ variances, width, float(max(len(X) - n_groups, 1)))
    variances = (1 - share) * variances + share * np.exp(np.log(variances).mean())
    floor = variances.min()
    loadings = axes * np.sqrt(variances[: len(leading)] / floor - 1)
    return GroupMetric(centres, spreads * np.sqrt(floor * trace), loadings)


def nearest_centres(X: Array, metric: GroupMetric) -> Array:
    return best_scores(X, *metric.linear_scores())


def nearest_with_gaps(X: Array, metric: GroupMetric, center_rows: bool) -> Array:
    """Each row's nearest centre, by the marginal law of the cells that it has."""
    seen, loadings = ~np.isnan(X), metric.loadings
    if center_rows:
        level = 1 / metric.spreads
        loadings = np.column_stack([loadings, _ANY_LEVEL * level / level.mean()])
    rows, centres = np.where(seen, X, 0) / metric.spreads, metric.centres / metric.spreads
    distances = seen @ (centres**2).T - 2 * rows @ centres.T
    # By Woodbury's identity, less what the factors explain of each difference from a centre.
    shown = loadings.T * seen[:, None, :]
    projections = (rows @ loadings)[:, :, None] - shown @ centres.T
    factors = np.linalg.solve(shown @ loadings + np.eye(loadings.shape[1]), projections)
    return (distances - (projections * factors).sum(axis=1) - 2 * metric.biases).argmin(axis=1)


def settle_groups(
    X: Array, cells: Array, owners: Array, rng: np.random.Generator, n_steps: int = 2
) -> tuple[GroupMetric, Array]:
    """Centres for groups of cells, and each centre's group, after a few rounds of relabelling.

    A curved group keeps a centre for each of its cells.
    """
    groups, n_groups = owners[cells], owners.max() + 1
    metric = fit_metric(X, groups, n_groups, rng)
    labels = nearest_centres(X, metric)
    if (np.bincount(groups, labels == groups) < _FAITHFUL * np.bincount(groups)).any():
        metric = fit_metric(X, cells, len(owners), rng)
        groups, labels = cells, nearest_centres(X, metric)
    else:
        owners = np.arange(n_groups)
    for _ in range(n_steps):
        if (labels == groups).all() or not np.bincount(labels, minlength=len(owners)).all():
            break
        moved = fit_metric(X, labels, len(owners), rng)
        groups, labels = labels, nearest_centres(X, moved)
        if np.bincount(labels, minlength=len(owners)).all():
            metric = moved
    return metric, owners


def regroup(
    X: Array, groups: Array, n_clusters: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Cells and their owners for a chosen count: the groups found, merged or cut by k-means."""
    groups = renumber(groups).astype(np.int32)
    sizes = np.bincount(groups)
    X = project(X, clustering_basis(X, n_clusters, rng))
    if n_clusters <= len(sizes):
        owners = np.arange(len(sizes), dtype=np.int32)
        for size in range(len(sizes), n_clusters, -1):
            merged = owners[groups]
            owners = cheapest_merge(group_means(X, merged, size), np.bincount(merged))[0][owners]
        return groups, owners
    extra = n_clusters - len(sizes)
    paths = [kmeans_path(X[groups == k], min(extra + 1, n), rng) for k, n in enumerate(sizes)]
    for _ in range(extra):
        max(paths, key=lambda path: path[0].cost - path[1].cost if path[1:] else -np.inf).pop(0)
    cells = np.empty(len(X), np.intp)
    for k, path in enumerate(paths):
        cells[groups == k] = k * n_clusters + path[0].labels
    cells = renumber(cells)
    return cells, np.arange(cells.max() + 1)
