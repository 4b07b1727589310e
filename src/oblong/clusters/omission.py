"""Among many columns, a valley counts only if the other columns bear it out.

A row's position along the edge from a to b is t = sum of w_j (x_j - a_j), and column j makes up the
share w_j (b_j - a_j) of the edge. If two columns make up much of it, they are left out, and what is
left of t, rescaled to run from 0 to 1 again, must show the valley. The gap between a gene's zeros
and its other values then counts for nothing.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from oblong.clusters.kmeans import group_means
from oblong.clusters.mixture import Mixture
from oblong.clusters.sparse_rows import sparse_group_means
from oblong.clusters.views import View
from oblong.core.records import Array

# Each end of an edge can be the rows with a rare value in one column.
_N_OMITTED = 2
# A jump well under half of the edge is blurred by the rest. Below this share the columns
# stay, since the two largest of 30 normal ones make up about 0.3 of any edge. The study's
# `expression` and `power` have the rates on both sides.
_MOST_SHARE = 0.4


@dataclass(frozen=True)
class Omission:
    """For each edge, its weightiest columns, their means at its first end, and their changes.

    They are left out only where they are ``dominant``.
    """

    columns: Array
    origins: Array
    changes: Array
    dominant: Array

    def apply(self, positions: Array, X: Any, rows: Array, coefficients: Array) -> Array:
        """The positions of some rows of X without these columns, or NaN if no edge is left."""
        weights = np.take_along_axis(coefficients, self.columns, axis=1) * self.dominant
        cells = X[np.ix_(rows, self.columns.ravel())]
        cells = cells if isinstance(cells, np.ndarray) else cells.toarray()
        cells = cells.reshape(len(rows), *self.columns.shape) - self.origins
        lengths = 1 - np.sum(weights * self.changes, axis=1, keepdims=True)
        left = positions - np.einsum("iej,ej->ei", cells, weights)
        return np.ascontiguousarray(left / np.where(lengths > 1e-6, lengths, np.nan))


def edge_coefficients(view: View, mixture: Mixture, edges: Array) -> Array:
    """The columns' coefficients w in the position along each edge."""
    a, b = edges.T
    directions = mixture.directions[b] - mixture.directions[a]
    lengths = np.sum(directions * (mixture.centres[b] - mixture.centres[a]), axis=1, keepdims=True)
    return view.in_columns(directions / np.where(lengths > 0, lengths, np.inf))


def largest_shares(X: Any, mixture: Mixture, edges: Array, coefficients: Array) -> Omission:
    """The columns to leave out of each edge. X holds the mixture's training rows."""
    means_of = group_means if isinstance(X, np.ndarray) else sparse_group_means
    origins, ends = means_of(X, mixture.labels, len(mixture.gram))[edges.T]
    changes = ends - origins
    columns = np.argpartition(coefficients * changes, -_N_OMITTED, axis=1)[:, -_N_OMITTED:]
    origins, changes, weights = (
        np.take_along_axis(each, columns, 1) for each in (origins, changes, coefficients)
    )
    dominant = np.sum(weights * changes, axis=1, keepdims=True) > _MOST_SHARE
    return Omission(columns, origins, changes, dominant)
