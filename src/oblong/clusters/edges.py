"""Edges between centres: which to examine, where to look along them, and what the rows say."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc

from oblong.clusters.kernels import best_scores, group_sums
from oblong.clusters.mixture_kernels import discriminants, em_step
from oblong.clusters.valley_kernels import align_sides, edge_contrasts, edge_positions
from oblong.core.records import Array

# A window's half-width along an edge, whose own length is 1.
REACH = 0.25
# These place the windows where they have most power against two normal groups.
_INSET = 0.02
_SHIFT = 1.4
_MOST_SHIFT = 0.27
# Stopping short of halfway keeps most of a third group's tail out of the valley.
_FENCE = 0.4
# A valley must be shown to lie below this share of each peak's height. The margin offsets the
# dependence between folds, and keeps slight bends and ripples from counting in a large table.
_MARGIN = 0.98
# Beside a much higher peak only one end is in doubt, and chance passes one more often than two.
# So the margin is multiplied by this power of the ratio of the peaks.
_LOPSIDED = 0.055
# The test of an empty gap gets this share of the level, and more of it among rows so few that the
# sign test could hardly reject.
_GAP_SHARE = 0.2
_FEW_ROWS = 40
_MIN_CENTRE_ROWS = 2


@dataclass(frozen=True)
class Mixture:
    """Centres in the metric of the spread within groups, and the labels of their training rows.

    A row's inner product with centre k is ``directions[k] @ row``, and ``gram`` holds those of
    the centres themselves.
    """

    centres: Array
    directions: Array
    gram: Array
    sizes: Array
    labels: Array

    def nearest(self, points: Array) -> Array:
        return best_scores(points, self.directions, self.gram.diagonal() / 2)

    def stations(self, edges: Array) -> Array:
        """Where to look for each edge's two peaks and its valley, of shape (n_edges, 3).

        Between overlapping groups of unequal size, the valley lies towards the smaller.
        """
        (a, b), gram = edges.T, self.gram
        lengths = np.maximum(gram[a, a] - 2 * gram[a, b] + gram[b, b], 1e-9)
        shifts = (_SHIFT * np.log(self.sizes[a] / self.sizes[b]) / lengths).clip(
            -_MOST_SHIFT, _MOST_SHIFT
        )
        first, second = _INSET + np.minimum(shifts, 0) / 2, 1 - _INSET + np.maximum(shifts, 0) / 2
        return np.column_stack([first, second, 0.5 + shifts])

    def positions(self, points: Array, edges: Array) -> Array:
        return edge_positions(self.directions @ points.T, self.gram, edges, _FENCE)


def fit_mixture(
    points: Array, weights: Array, scatter: Array, labels: Array, n_groups: int, n_steps: int
) -> Mixture:
    """Improve a partition by some EM steps, and keep the centres that hold enough rows.

    ``scatter`` is the weighted sum of the points' outer products.
    """
    totals, degrees = np.empty(n_groups), max(len(points) - n_groups, 1)
    centres = group_sums(points, weights, labels, totals)
    totals += 1e-100
    centres /= totals[:, None]
    directions = discriminants(scatter, centres, totals, degrees)
    for _ in range(n_steps):
        em_step(points, weights, points @ directions.T, directions, centres, totals)
        directions = discriminants(scatter, centres, totals, degrees)
    while True:
        gram = directions @ centres.T
        labels = best_scores(points, directions, gram.diagonal() / 2)
        sizes = np.bincount(labels, minlength=len(gram))
        kept = sizes >= min(_MIN_CENTRE_ROWS, sizes.max())
        if kept.all():
            return Mixture(centres, directions, gram, sizes, labels)
        centres, directions = centres[kept], directions[kept]


def window_counts(sums: Array) -> tuple[Array, Array]:
    """The rows at each end of each edge and in its valley, each of shape (n_edges, 2 ends).

    They are scaled to the variance of the weighted sums, so that they vary as plain counts would.
    """
    total, size, square = sums
    scale = size / (2 * square + 1e-300)
    return scale * (size + total), scale * np.abs(size - total)


def sign_test(sums: Array) -> Array:
    """For each edge, the mid-p value for "the valley is no lower than one of the ends"."""
    at_end, in_valley = window_counts(sums)
    margin = _MARGIN * np.minimum((at_end + 1) / (at_end[:, ::-1] + 1), 1) ** _LOPSIDED
    return betainc(at_end + 0.5, in_valley + 0.5, 1 / (1 + margin)).max(axis=-1)


def edge_p_values(positions: Array, labels: Array, edges: Array, stations: Array) -> Array:
    """The evidence for a valley on each edge. ``positions`` may be changed."""
    gaps = align_sides(positions, labels, edges) / max(_GAP_SHARE, 1 - len(labels) / _FEW_ROWS)
    return np.minimum(sign_test(edge_contrasts(positions, stations, REACH)), gaps)
