"""Labelling rows by a fitted rule."""

import numpy as np

from oblong.clusters.kernels import scale_rows
from oblong.clusters.kmeans import assign, cached_ranges
from oblong.clusters.labelling import nearest_with_gaps
from oblong.clusters.noise import centre_rows
from oblong.clusters.records import ClusterRule
from oblong.core.linalg.scaling import Scaling
from oblong.core.records import Array
from oblong.core.rows.matrix import Matrix, check_finite, read_only
from oblong.core.threads import map_threads

# Fourth powers of scaled values must not overflow.
_LARGEST = 1e50


def predict_labels(X: Matrix, rule: ClusterRule) -> Array:
    """The group of each row, with an error that names any cell that cannot be used."""

    def label(rows: slice) -> Array:
        allow_nan = rule.metric is not None
        return label_rows(*scale(X.select(rows), rule.scaling, rows.start, allow_nan), rule)

    return np.concatenate(list(map_threads(label, cached_ranges(X.n_rows, X.n_columns))))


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
