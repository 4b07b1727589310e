"""A normal mixture whose components share one covariance, fitted by a few EM steps.

The covariance S within groups is replaced by (1 - r) S + r det(S)^(1/p) I, with r from the
oracle-approximating rule of Chen, Wiesel, Eldar and Hero (2010). So round groups keep the plain
line between their centres, and one long axis does not swamp the short ones.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from oblong.clusters.kmeans import best_scores, group_sums
from oblong.clusters.mixture_kernels import em_step, write_within
from oblong.core.records import Array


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


def shrinkage(square: float, width: int, degrees: float) -> float:
    """The share r for a covariance of trace 1 whose squared entries sum to ``square``."""
    return (square + 1) / max(degrees * (square - 1 / width), square + 1)


def discriminants(scatter: Array, centres: Array, totals: Array, degrees: int) -> Array:
    """The centres times the inverse of the shrunk covariance within groups."""
    within = np.empty(scatter.shape)
    square = write_within(scatter, centres, totals, within)
    share = min(shrinkage(square, len(within), degrees), 1 - 1e-6)
    # On so few numbers, lists are quicker than arrays.
    roots = linalg.lapack.dpotrf(within)[0].diagonal().tolist()
    volume = math.exp(2 * sum([math.log(abs(root) + 1e-300) for root in roots]) / len(roots))
    within.flat[:: len(within) + 1] += volume * share / (1 - share)
    return linalg.lapack.dposv(within, centres.T)[1].T * (sum(totals.tolist()) / (1 - share))


def fit_mixture(
    points: Array, weights: Array, scatter: Array, labels: Array, n_groups: int, n_steps: int
) -> Mixture:
    """Improve a partition, and keep the centres that hold more than one row.

    ``scatter`` is the weighted sum of the points' outer products.
    """
    sums, totals = group_sums(points, weights, labels, n_groups)
    totals += 1e-100  # An empty group then divides safely.
    centres, degrees = sums / totals[:, None], max(len(points) - n_groups, 1)
    directions = discriminants(scatter, centres, totals, degrees)
    for _ in range(n_steps):
        em_step(points, weights, np.dot(points, directions.T), directions, centres, totals)
        directions = discriminants(scatter, centres, totals, degrees)
    while True:
        gram = directions @ centres.T
        labels = best_scores(points, directions, gram.diagonal() / 2)
        sizes = np.bincount(labels, minlength=len(gram))
        kept = sizes >= min(2, sizes.max())
        if kept.all():
            return Mixture(centres, directions, gram, sizes, labels)
        centres, directions = centres[kept], directions[kept]
