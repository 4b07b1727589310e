"""Edges between centres: which to examine, where to look along them, and what the rows say."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc

from oblong.clusters.kmeans import Partition
from oblong.clusters.training import Training, discriminants
from oblong.clusters.valley_kernels import (
    border_masses,
    cheapest_tree,
    edge_contrasts,
    edge_stations,
)
from oblong.core.records import Array

_MIN_CENTRE_ROWS = 3
# A window's half-width along an edge, whose own length is 1.
_REACH = 0.25
# Stopping short of halfway keeps most of a third group's tail out of the valley.
_FENCE = 0.4


@dataclass(frozen=True)
class ProbeLayout:
    """The centres of a fit that hold enough rows, in the metric of the spread within groups.

    ``numbers`` maps the fit's groups to these centres, or to -1. A row's inner product with
    centre k is ``directions[k] @ row``, and ``gram`` holds those of the centres themselves.
    """

    numbers: Array
    sizes: Array
    directions: Array
    gram: Array


@dataclass(frozen=True)
class Probe:
    """A layout's version of each edge of a reference tree. An end that it lacks is -1."""

    layout: ProbeLayout
    edges: Array
    stations: Array

    def measure(self, points: Array) -> Array:
        """The sums of ``edge_contrasts`` over some rows."""
        scores = self.layout.directions @ points.T
        return edge_contrasts(scores, self.layout.gram, self.edges, self.stations, _REACH, _FENCE)


def lay_out(training: Training, fit: Partition) -> ProbeLayout:
    sizes = fit.sizes
    kept = sizes >= _MIN_CENTRE_ROWS
    directions = discriminants(training, fit)[kept]
    numbers = np.where(kept, kept.cumsum() - 1, -1)
    return ProbeLayout(numbers, sizes[kept], directions, directions @ fit.centres[kept].T)


def spanning_tree(layout: ProbeLayout, points: Array) -> Array:
    """Pairs of centres that join them all through their densest borders.

    The shortest edges would not do: they can cross the one gap between two long groups twice.
    """
    if len(layout.sizes) < 2:
        return np.empty((0, 2), np.intp)
    masses = border_masses(layout.directions @ points.T, layout.gram, _REACH)
    norms = layout.gram.diagonal()
    lengths = np.sqrt(np.maximum(np.add.outer(norms, norms) - 2 * layout.gram, 0))
    return cheapest_tree(lengths / (masses + 1))


def place_probe(layout: ProbeLayout, edges: Array) -> Probe:
    return Probe(layout, edges, edge_stations(layout.gram, layout.sizes, edges))


def edge_p_values(sums: Array) -> Array:
    """For each edge, the p-value for "the valley is no lower than one of the ends".

    Where the density is flat, a contrast is as likely to be negative as positive. This is the
    sign test's binomial tail, with counts matched to the variance of the weighted sum.
    """
    total, size, square = sums[..., 0], sums[..., 1], sums[..., 2]
    scale = size / (2 * np.maximum(square, 1e-300))
    at_end, in_valley = scale * (size + total), scale * np.maximum(size - total, 0)
    return np.where(at_end > 0, betainc(at_end, in_valley + 1, 0.5), 1.0).max(axis=-1)
