"""Filling from the nearest rows: on the factors for a whole source, or on the cells themselves.

The other fillings are linear in the cells that a row has. These follow clusters and curves. A
gap gets the mean of its column over the k rows of least Σ (zⱼ - z'ⱼ)², summed over the cells that
its row has (Troyanskaya and others, 2001). `studies.ablation` varies the constants.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from oblong.blocks.kernels import neighbour_means, smallest_positions
from oblong.blocks.patterns import Layout, spans
from oblong.blocks.records import NearestRows, NeighbourDonors
from oblong.core.ranges import ranges_within
from oblong.core.records import Array
from oblong.core.threads import map_threads

_NEIGHBOURS = 5  # As in scikit-learn's KNNImputer.
_MOST_DONORS = 1000  # More lie nearer, but slow each fill and enlarge a saved model.
# A gap looks this far down its row's neighbours for those that have its column.
_SEARCHED = 32
_FEW, _MANY = 2, 8
# The variance, in standard units, that a donor's filled cell is taken to have left.
_FILLED_VARIANCE = 0.3
_DISTANCE_CELLS = 2**21  # 8 MB of distances at a time.


def nearest_filling(donors: NearestRows) -> Callable[[Array, Array], Array]:
    """From zero-filled rows and their gaps to each gap's means over few and many neighbours."""
    table = donors.table
    # Squared distances over the cells that a row has, less a term that all its donors share.
    measure = np.hstack([-2 * table, table**2 + np.float32(_FILLED_VARIANCE) * donors.missing]).T

    def fill(Z: Array, missing: Array) -> Array:
        incomplete, means = np.flatnonzero(missing.any(axis=1)), [np.empty((0, 2))]
        for part in ranges_within(_DISTANCE_CELLS, len(incomplete), len(table), 64):
            rows = incomplete[part]
            distances = np.hstack([Z[rows], ~missing[rows]], dtype=np.float32) @ measure
            nearest = smallest_positions(distances, min(_SEARCHED, len(table)))
            gaps = np.argwhere(missing[rows]).copy(order="C")
            means.append(neighbour_means(table, donors.missing, nearest, gaps, _FEW, _MANY))
        return np.concatenate(means)

    return fill


def choose_donors(
    scores: Array, layout: Layout, source: Array, rng: np.random.Generator
) -> tuple[NeighbourDonors, ...]:
    """For each source that some rows lack, the scores of rows that have it."""
    donors = []
    for k in range(source.max() + 1):
        columns = np.flatnonzero(source == k)
        rows = np.flatnonzero(_has_any(layout, columns))
        if len(rows) >= _NEIGHBOURS and len(_recipients(layout, columns)) and scores.size:
            if len(rows) > _MOST_DONORS:
                rows = rng.choice(rows, _MOST_DONORS, replace=False)
            donors.append(NeighbourDonors(columns, scores[rows]))
    return tuple(donors)


def borrow_scores(
    donors: NeighbourDonors, loadings: Array, scores: Array, layout: Layout
) -> tuple[Array, Array]:
    """The rows that lack a source, and the mean scores of each one's nearest donors.

    Distance is that between the rows' fitted values, over all columns.
    """
    rows = _recipients(layout, donors.columns)
    weighted = donors.scores @ (loadings.T @ loadings)
    # Squared distances, less a term that is the same for all of a row's donors.
    measure = np.vstack([-2 * weighted.T, np.vecdot(weighted, donors.scores)])
    nearest = partial(_mean_of_nearest, donors.scores, measure)
    parts = (scores[rows[span]] for span in spans(len(rows), 2 * len(weighted)))
    return rows, np.concatenate(list(map_threads(nearest, parts)))


def _mean_of_nearest(donor_scores: Array, measure: Array, scores: Array) -> Array:
    distances = np.column_stack([scores, np.ones(len(scores))]) @ measure
    return donor_scores[smallest_positions(distances, _NEIGHBOURS)].mean(axis=1)


def _has_any(layout: Layout, columns: Array) -> Array:
    return np.take(layout.seen[:, np.unique(layout.group[columns])].any(axis=1), layout.pattern)


def _recipients(layout: Layout, columns: Array) -> Array:
    return np.flatnonzero(~_has_any(layout, columns) & (layout.pattern_columns[layout.pattern] > 0))
