"""Keeping a thin curve in one piece.

A winding curve has valleys along most straight lines, some of them empty, so no look at one edge
can clear it. But its rows run on across any cut, each close to the next.
"""

import numpy as np

from oblong.clusters.training import principal_axes
from oblong.clusters.views import View
from oblong.core.records import Array

_PROBES = 32
# A thick curve shows in large neighbourhoods, and a winding one in small.
_NEAR_SHARES = (0.1, 0.04)
_FEWEST_NEAR = 18
# In a round group a neighbourhood is about 0.75 times as wide as long.
_THIN = 0.5
_NEIGHBOURS = 12
_FEWEST_LINKS = 4


def curve_links(view: View, groups: Array) -> Array:
    """The pairs of groups that are stretches of one curve, of shape (n_pairs, 2)."""
    points = view.points
    if points.shape[1] < 2 or len(points) < 4 * _NEIGHBOURS or not _is_thin(view):
        return np.empty((0, 2), np.intp)
    from scipy.spatial import KDTree  # Slow to import, and seldom needed.

    distances, neighbours = KDTree(points).query(points, _NEIGHBOURS + 1)
    are_mutual = distances <= distances[neighbours, -1]
    links = np.zeros((groups.max() + 1,) * 2)
    np.add.at(links, (groups[:, None], groups[neighbours]), are_mutual)
    return np.argwhere(np.triu(links, 1) >= _FEWEST_LINKS)


def _is_thin(view: View) -> bool:
    """Whether neighbourhoods are long and narrow, in the whitened plane of the leading axes."""
    centred = view.centred(view.points)[:: -(-len(view.points) // 1000)]
    plane = centred @ principal_axes(centred, 2, view.rng)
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
