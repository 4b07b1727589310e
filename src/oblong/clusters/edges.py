"""The p-value for a valley on the edge between two centres.

A row's position t is its discriminant score, 0 at one centre and 1 at the other. With w an
Epanechnikov window, it gives the contrast c = w(t - t_end) - w(t - t_valley). A density with one
peak keeps one peak when smoothed by w (Ibragimov, 1956), so E c <= 0 at one end or the other. The
edge's p-value is the larger of the two ends' sign tests of that.

Among a few rows no sign test can reject, so an empty gap is tested too. If the density does not
fall towards the gap, m rows crowd into a share s of their side and the gap with a chance of at most
s^(m - 1).
"""

import numpy as np
from scipy import special

from oblong.clusters.mixture import Mixture
from oblong.clusters.training import MANY_COLUMNS
from oblong.clusters.valley_kernels import (
    add_border_masses,
    write_contrasts,
    write_positions,
    write_sides,
)
from oblong.core.records import Array

# A window's half-width: the largest at which those at 0, 1/2 and 1 do not overlap.
REACH = 0.25
# Normal groups d apart, of sizes m and n, have their border at 1/2 + log(m / n) / d^2. Their valley
# lies further out, by about this factor where they can first be told apart.
_SHIFT = 1.4
# Stopping short of halfway keeps most of a third group's tail out of the valley.
_FENCE = 0.4
# A valley must be shown to lie below this share of each peak. The margin offsets the dependence
# between folds, and was set on the shelves of the study's `hard_shapes`.
_MARGIN = 0.96
# Beside a much higher peak only one end is in question, and chance passes one more often than two.
# So the margin is multiplied by this power of the peaks' ratio. Without it, one shelf had 8.5%.
# Among many columns it is not used: it lost the tumour subtypes, and a wide shelf holds without it.
_UNEQUAL_PEAKS = 0.06
# The test of an empty gap gets this share of the level, and nearly all of it among rows so few
# that the sign test could hardly reject.
_GAP_SHARE = 0.2
_FEW_ROWS = 40
# Two rows lie close by chance, and so do a few outliers beside a large group.
_MIN_SIDE_ROWS = 3
_MIN_SIDE_SHARE = 0.05


def border_masses(mixture: Mixture, points: Array) -> Array:
    """For each pair of centres, the weight of the rows that lie about midway between them."""
    masses = np.zeros(mixture.gram.shape)
    add_border_masses(mixture.directions @ points.T, mixture.gram, REACH, masses)
    return masses + masses.T


def edge_windows(mixture: Mixture, edges: Array) -> Array:
    """Where to look for each edge's two peaks and its valley, of shape (n_edges, 3)."""
    (a, b), gram = edges.T, mixture.gram
    squares = np.maximum(gram[a, a] - 2 * gram[a, b] + gram[b, b], 1e-9)
    shifts = (_SHIFT * np.log(mixture.sizes[a] / mixture.sizes[b]) / squares).clip(-REACH, REACH)
    return np.column_stack([np.minimum(shifts, 0) / 2, 1 + np.maximum(shifts, 0) / 2, 0.5 + shifts])


def edge_positions(mixture: Mixture, points: Array, edges: Array) -> Array:
    """Each row's position along each edge, or NaN where it belongs to a third centre."""
    positions = np.empty((len(edges), len(points)))
    write_positions(mixture.directions @ points.T, mixture.gram, edges, _FENCE, positions)
    return positions


def window_counts(positions: Array, windows: Array) -> tuple[Array, Array]:
    """The rows at each end of each edge and in its valley, each of shape (n_edges, 2 ends).

    They are scaled to the variance of the weighted sums, so that they vary as plain counts would.
    """
    total, size, square = sums = np.empty((3, len(positions), 2))
    write_contrasts(positions, windows, REACH, sums)
    scale = size / (2 * square + 1e-300)
    return scale * (size + total), scale * np.abs(size - total)


def sign_test(positions: Array, windows: Array, n_columns: int) -> Array:
    """For each edge, about the mid-p value for "the valley is no lower than one of the ends"."""
    at_end, in_valley = window_counts(positions, windows)
    power = _UNEQUAL_PEAKS if n_columns <= MANY_COLUMNS else 0.0
    margin = _MARGIN * np.minimum((at_end + 1) / (at_end[:, ::-1] + 1), 1) ** power
    return special.betainc(at_end + 0.5, in_valley + 0.5, 1 / (1 + margin)).max(axis=-1)


def gap_test(positions: Array, labels: Array, edges: Array) -> Array:
    """For each edge, the p-value of an empty gap between its two ends' rows, or 1 without one."""
    counts, lows, highs = sides = np.empty((3, len(edges), 2))
    write_sides(positions, labels, edges, sides)
    p_values = np.ones(len(edges))
    # Any two sides are parted by some gap. One narrower than this is left to the sign test.
    for k in np.flatnonzero(lows[:, 1] - highs[:, 0] > REACH / 2):
        start, stop = highs[k, 0], lows[k, 1]
        fewest = max(_MIN_SIDE_ROWS, _MIN_SIDE_SHARE * counts[k].sum())
        if counts[k].min() >= fewest and not np.any((positions[k] > start) & (positions[k] < stop)):
            spans = highs[k] - lows[k]
            p_values[k] = np.max((spans / (spans + stop - start)) ** (counts[k] - 1))
    return p_values


def edge_p_values(
    positions: Array, labels: Array, edges: Array, windows: Array, n_columns: int
) -> Array:
    """The evidence for a valley on each edge."""
    gaps = gap_test(positions, labels, edges) / max(_GAP_SHARE, 1 - len(labels) / _FEW_ROWS)
    return np.minimum(sign_test(positions, windows, n_columns), gaps)
