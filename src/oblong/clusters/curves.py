"""Keeping a thin curve in one piece.

A winding curve has valleys along most straight lines, some of them empty, so no look at one edge
can clear it. But its rows run on across any cut, each close to the next: they are joined in the
graph of mutual nearest neighbours. The thresholds were set on the S curve and the ring of the
study's `hard_shapes`, against the crescents of its `power`.
"""

import numpy as np

from oblong.clusters.training import weighted_deviations
from oblong.core.records import Array

_PROBES = 32
# A thick curve shows in large neighbourhoods, and a winding one in small.
_NEAR_SHARES = (0.1, 0.04)
_FEWEST_NEAR = 18
# In a round group a neighbourhood is about 0.75 times as wide as long.
_THIN = 0.5
_NEIGHBOURS = 12
_FEWEST_LINKS = 4


def curve_neighbours(points: Array, weights: Array) -> Array:
    """The pairs of rows that are mutual near neighbours, or none unless the rows lie on curves."""
    if points.shape[1] < 2 or len(points) < 4 * _NEIGHBOURS or not _is_thin(points, weights):
        return np.empty((0, 2), np.intp)
    from scipy.spatial import KDTree  # Slow to import, and seldom needed.

    distances, neighbours = KDTree(points).query(points, _NEIGHBOURS + 1)
    rows, ranks = np.nonzero(distances <= distances[neighbours, -1])
    return np.column_stack([rows, neighbours[rows, ranks]])


def runs_across(neighbours: Array, sides: Array) -> bool:
    """Whether a curve runs on across a cut that puts each row on one of two sides."""
    first, second = sides[neighbours.T]
    return bool(np.sum(first < second) >= _FEWEST_LINKS)


def _is_thin(points: Array, weights: Array) -> bool:
    """Whether neighbourhoods are long and narrow, in the whitened plane of the leading axes."""
    centred = weighted_deviations(points, weights)[:: -(-len(points) // 1000)]
    plane = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -2:]
    plane /= plane.std(axis=0) + 1e-300
    probes = plane[:: -(-len(plane) // _PROBES)]
    nearest = np.argsort((plane**2).sum(axis=1) - 2 * probes @ plane.T, axis=1)
    for share in _NEAR_SHARES:
        near = plane[nearest[:, : max(int(share * len(plane)), _FEWEST_NEAR)]]
        near -= near.mean(axis=1, keepdims=True)
        narrow, long = np.linalg.eigvalsh(near.transpose(0, 2, 1) @ near).T
        if np.mean(narrow < _THIN**2 * long) > 0.5:
            return True
    return False
