"""Labelling rows by a fitted rule."""

from dataclasses import replace

import numpy as np

from oblong.clusters.kernels import scale_rows
from oblong.clusters.kmeans import assign, cached_ranges
from oblong.clusters.labelling import nearest_with_gaps
from oblong.clusters.noise import centre_rows
from oblong.clusters.records import ClusterRule
from oblong.core.linalg.scaling import Scaling
from oblong.core.ranges import ranges_of
from oblong.core.records import Array
from oblong.core.rows.matrix import Matrix, check_finite, read_only
from oblong.core.threads import map_threads

# Fourth powers of scaled values must not overflow.
_LARGEST = 1e50
_SPARSE_ROWS = 4096


def predict_labels(X: Matrix, rule: ClusterRule) -> Array:
    """The group of each row, with an error that names any cell that cannot be used."""
    if X.sparse is not None and not rule.center_rows and np.isfinite(X.sparse.data.sum()):
        return _sparse_labels(X, rule)

    def label(rows: slice) -> Array:
        allow_nan = rule.metric is not None
        return label_rows(*scale(X.select(rows), rule.scaling, rows.start, allow_nan), rule)

    return np.concatenate(list(map_threads(label, cached_ranges(X.n_rows, X.n_columns))))


def _sparse_labels(X: Matrix, rule: ClusterRule) -> Array:
    """The rule with its scaling moved into the coefficients, so that zeros stay zeros."""
    coefficients = np.ascontiguousarray((rule.directions / rule.scaling.scale).T)
    offsets = rule.offsets + rule.scaling.mean @ coefficients

    def label(rows: slice) -> Array:
        return rule.owners[(X.sparse[rows] @ coefficients - offsets).argmax(axis=1)]

    return np.concatenate(list(map_threads(label, ranges_of(_SPARSE_ROWS, X.n_rows))))


def scale(
    X: Matrix, scaling: Scaling, first_row: int = 0, allow_nan: bool = True
) -> tuple[Array, bool]:
    """A scaled, C-ordered copy of X, and whether it has gaps."""
    scaled, has_gaps = np.empty((X.n_rows, X.n_columns)), False
    for rows in cached_ranges(*scaled.shape):
        values = read_only(np.ascontiguousarray(X.select(rows).to_numpy()))
        if not scale_rows(values, scaling.mean, scaling.scale, _LARGEST, scaled[rows]):
            check_finite(values, X.names, allow_nan=allow_nan, first_row=first_row + rows.start)
            has_gaps = True
    return scaled, has_gaps


def label_rows(scaled: Array, has_gaps: bool, rule: ClusterRule) -> Array:
    """The group of each scaled row, or -1 for a row with no values."""
    Z = centre_rows(scaled) if rule.center_rows else scaled
    labels = rule.owners[assign(Z, rule.directions, rule.offsets)]
    if has_gaps and (metric := rule.metric):
        gaps = np.isnan(Z)
        gappy = np.flatnonzero(gaps.any(axis=1))
        width = max(Z.shape[1], len(metric.centres)) * (metric.loadings.shape[1] + 1)
        for part in cached_ranges(len(gappy), width, fewest=1):
            rows = gappy[part]
            labels[rows] = rule.owners[nearest_with_gaps(Z[rows], metric, rule.center_rows)]
        labels[gaps.all(axis=1)] = -1
    return labels


def largest_first(rule: ClusterRule, labels: Array) -> tuple[ClusterRule, Array, Array]:
    """The rule, the labels and the groups' sizes, with the largest group numbered 0."""
    sizes = np.bincount(labels + 1, minlength=rule.owners.max() + 2)[1:]
    order = np.argsort(-sizes, kind="stable")
    numbers = np.append(np.argsort(order), -1).astype(np.int32)
    return replace(rule, owners=numbers[rule.owners]), numbers[labels], sizes[order]
