"""Telling a valley from an arc or a narrowing.

Seen along its chord, an arc is thinnest in the middle, although it is as dense there as anywhere.
So is a group that narrows. A kernel density estimate f(t, u) in the plane of the edge t and the
offset u is not misled: the valley is dismissed if max_u f(t_valley, u) is near the lower of the
same maxima at the two ends. The thresholds were set on the arcs of the study's `hard_shapes`.
"""

import numpy as np

from oblong.clusters.edges import REACH
from oblong.core.records import Array

# The share of a normal sample that lies within half a standard deviation of its mean.
_NEAR_SHARE = 0.383
_HOLLOW_SHARE = 0.25
# A mean offset counts if its square is this share of the mean square, and 3.5 standard errors.
_OFFSET_SHARE = 0.15
_OFFSET_Z_SQUARED = 3.5**2
# On an arc the middle is as dense as the ends. This leaves room for chance.
_ARC_RATIO = 0.45
# With no sign of an arc, only a middle that is plainly as dense as an end dismisses a valley.
_NARROWING_RATIO = 0.9
_ROWS_FOR_NARROWING = 40
_MIN_ROWS = 7
_ROWS_PER_AXIS = 12


def is_arc(points: Array, along: Array, ends: Array, windows: Array) -> bool:
    """Whether the rows in an edge's valley are, at some distance from it, as dense as its ends.

    ``along`` are the points' positions on the edge, and ``ends`` its two centres.
    """
    near = np.abs(along - 0.5) < 1
    along = along[near]
    beside = points[near] - ends[0] - np.outer(along, ends[1] - ends[0])
    middle = beside[np.abs(along - windows[2]) < 0.8 * REACH]
    if len(middle) < _MIN_ROWS or points.shape[1] == 1:
        return False
    squares, axes = np.linalg.eigh(middle.T @ middle)
    # Among many axes, a few rows miss the edge in some direction by chance.
    kept = slice(-max(len(middle) // _ROWS_PER_AXIS, 1), None)
    projections = middle.sum(axis=0) @ axes[:, kept] / (squares[kept] + 1e-6 * squares[-1] + 1e-100)
    # An arc passes on one side, and a ring on both.
    sideways = axes[:, kept] @ projections, axes[:, -1]
    is_full = len(middle) >= _ROWS_FOR_NARROWING
    if is_full and _ridge_ratio(along, beside @ axes[:, -1], windows) > _NARROWING_RATIO:
        return True
    return any(
        _is_hollow(middle @ axis) and _ridge_ratio(along, beside @ axis, windows) > _ARC_RATIO
        for axis in sideways
    )


def _is_hollow(offsets: Array) -> bool:
    """Whether rows lie to one side of the edge, or on both sides but not on it."""
    square = np.mean(offsets**2)
    if offsets.mean() ** 2 > square * max(_OFFSET_SHARE, _OFFSET_Z_SQUARED / len(offsets)):
        return True
    share = np.mean(offsets**2 <= square / 4)
    error = np.sqrt(_NEAR_SHARE * (1 - _NEAR_SHARE) / len(offsets))
    return bool(share < min(_HOLLOW_SHARE, _NEAR_SHARE - 2 * error))


def _ridge_ratio(along: Array, offsets: Array, windows: Array) -> float:
    """The fullest round window across the valley, as a share of that across the lower end."""
    offsets = offsets * (along.std() / (offsets.std() + 1e-300))
    across = (offsets - np.quantile(offsets, np.linspace(0.01, 0.99, 25))[:, None]) ** 2
    first, second, valley = (
        np.maximum(REACH**2 - across - (along - window) ** 2, 0).sum(axis=1).max()
        for window in windows
    )
    return float(valley / (min(first, second) + 1e-300))
