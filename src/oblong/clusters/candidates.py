"""Candidate valleys: mixtures fitted in each view, and what their own training rows say of them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oblong.clusters.bends import is_bend
from oblong.clusters.edges import REACH, Mixture, edge_p_values, fit_mixture, window_counts
from oblong.clusters.kmeans import growing_fits
from oblong.clusters.valley_kernels import (
    border_masses,
    densest_tree,
    edge_contrasts,
)
from oblong.clusters.views import View
from oblong.core.records import Array

_MOST_CENTRES_ON_TWO_AXES = 4
_EM_STEPS = 3
# A valley scores the root of -log(2p). Training rows flatter it by about this much, times the axes
# over the root of the rows.
_OPTIMISM = 0.5
# Valleys beyond this score are equally clear, and the plainer view then gives the better groups.
_CLEAR = 3.3
# Fainter valleys count for too little to be worth checking.
_FAINT = 0.1
# Rounding's standard deviation along an edge that is 1.7 steps long. Neighbouring values are one
# step apart, and two levels of a one-hot category 1.41.
_MOST_ROUNDING = 0.17


@dataclass(frozen=True)
class MixtureCandidate:
    """A mixture started from ``size`` centres, its tree, and the edges' p-values on its rows."""

    view: View
    size: int
    mixture: Mixture
    edges: Array
    stations: Array
    p_values: Array

    def positions(self, rows: Array, edges: Array) -> Array:
        return self.mixture.positions(self.view.place(rows), edges)

    def groups(self, n_cuts: int, p_values: Array) -> Array:
        """Each centre's group, once the edges with the lowest p-values are cut."""
        links = self.edges[np.argsort(p_values, kind="stable")[n_cuts:]]
        return components(len(self.edges) + 1, links)

    @cached_property
    def clarity(self) -> float:
        """About the sum of the scores that new rows would give the edges."""
        scores = np.sqrt(-np.log(np.minimum(2 * self.p_values + 1e-300, 1)))
        n_rows, width = self.view.points.shape
        scores = np.maximum(scores - _OPTIMISM * width / np.sqrt(n_rows), 0.1 * scores)
        return float(np.minimum(scores, _CLEAR).sum())


def candidates(
    view: View, sizes: Sequence[int], wanted: Sequence[int], rounding: Array
) -> Iterator[MixtureCandidate]:
    """One view's candidates for the wanted sizes. k-means grows through all the ``sizes``."""
    most = min(max(wanted), _MOST_CENTRES_ON_TWO_AXES) if view.axes else max(wanted)
    sizes = [size for size in sizes if size <= most]
    points, weights = view.points, view.weights
    starts = growing_fits(view.starts, weights, sizes, view.rng, on_axes=view.basis is not None)
    for size, start in zip(sizes, starts, strict=True):
        if size not in wanted:
            continue
        mixture = fit_mixture(points, weights, view.scatter, start.labels, size, _EM_STEPS)
        if len(mixture.gram) == 1:
            continue
        masses = border_masses(mixture.directions @ points.T, mixture.gram, REACH)
        edges = densest_tree(mixture.gram, masses)
        stations = mixture.stations(edges)
        positions = mixture.positions(points, edges)
        p_values = edge_p_values(positions, mixture.labels, edges, stations)
        for k in np.flatnonzero(p_values < _FAINT):
            if _is_artefact(view, mixture, edges[k], positions[k], stations[k], rounding):
                p_values[k] = 1.0
        yield MixtureCandidate(view, size, mixture, edges, stations, p_values)


def _is_artefact(
    view: View, mixture: Mixture, edge: Array, along: Array, stations: Array, rounding: Array
) -> bool:
    """Whether rounding or a bend explains a valley."""
    a, b = edge
    direction = mixture.directions[b] - mixture.directions[a]
    length = direction @ (mixture.centres[b] - mixture.centres[a])
    blur = view.in_columns(direction) * rounding
    coarseness = np.sqrt(blur @ blur) / length / _MOST_ROUNDING
    at_end, in_valley = window_counts(edge_contrasts(along[None], stations[None], REACH))
    # People shun the middle of a rating scale, so a dip of few steps must be a deep one.
    if coarseness > 1 or (in_valley > (1 - coarseness) * at_end + 1).any():
        return True
    return is_bend(view.points, along, mixture.centres[edge], stations)


def clearest_by_size(found: Iterable[MixtureCandidate]) -> dict[int, MixtureCandidate]:
    """For each size, the candidate of the best view. The earlier view wins a tie."""
    best: dict[int, MixtureCandidate] = {}
    for candidate in found:
        if candidate.size not in best or candidate.clarity > best[candidate.size].clarity:
            best[candidate.size] = candidate
    return best


def components(n_nodes: int, links: Array) -> Array:
    """Each node's connected component, numbered from 0."""
    owners = np.arange(n_nodes)
    for a, b in links:
        owners[owners == owners[a]] = owners[b]
    return np.unique(owners, return_inverse=True)[1]
