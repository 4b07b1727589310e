"""Trees of centres in one view, and which of their edges are worth testing on held-out rows.

With w the columns' coefficients in a row's position and h their rounding steps, an edge is
1 / |w h| steps long, and a valley on a short edge is the rounding's. Among many columns, which are
not dithered, the norm is the largest entry.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oblong.clusters.arcs import is_arc
from oblong.clusters.edges import (
    border_masses,
    edge_p_values,
    edge_positions,
    edge_windows,
    window_counts,
)
from oblong.clusters.kmeans import growing_fits
from oblong.clusters.mixture import Mixture, fit_mixture
from oblong.clusters.omission import Omission, edge_coefficients, largest_shares
from oblong.clusters.pursuit import two_peaked_plane
from oblong.clusters.training import MANY_COLUMNS, MAX_AXES, weighted_deviations
from oblong.clusters.views import INDEPENDENT, View
from oblong.core.records import Array

# Two levels of a category are two such steps apart.
_FEWEST_WIDE_STEPS = 2.2
# Neighbouring values are one step apart and two levels of a category 1.41, but a real gap is 2.
_FEWEST_STEPS = 1.7
# With 3 steps, the folds often disagreed on the tumours of the study's `expression_tables`.
_EM_STEPS, _WIDE_EM_STEPS = 3, 5
# An edge with a larger p-value is never cut, which spares it the checks.
FAINT = 0.2


@dataclass(frozen=True)
class Tree:
    """A mixture started from ``size`` centres, its edges, and their p-values on its own rows."""

    view: View
    size: int
    mixture: Mixture
    edges: Array
    windows: Array
    p_values: Array
    omission: Omission | None = None
    n_valleys: int = 0


def mixtures_in(
    view: View, rows: Array, sizes: Sequence[int], wanted: Sequence[int], rng: np.random.Generator
) -> Iterator[tuple[int, Mixture]]:
    """A mixture of each wanted size, fitted to some rows. k-means grows through all ``sizes``."""
    points, weights = view.points[rows], view.weights[rows]
    scatter, starts, most = (
        (points.T * weights) @ points,
        points,
        min(max(wanted), view.most_centres),
    )
    if view.name == INDEPENDENT:
        starts = points @ two_peaked_plane(weighted_deviations(points, weights))
    n_steps = _WIDE_EM_STEPS if len(view.scale) > MAX_AXES else _EM_STEPS
    sizes = [size for size in sizes if size <= most]
    fits = growing_fits(starts, weights, sizes, rng, on_axes=view.basis is not None)
    for size, start in zip(sizes, fits, strict=True):
        if size in wanted:
            mixture = fit_mixture(points, weights, scatter, start.labels, size, n_steps)
            if len(mixture.gram) > 1:
                yield size, mixture


def span(view: View, points: Array, size: int, mixture: Mixture) -> Tree:
    """Join the centres of a mixture that was fitted to these points of the view."""
    masses = border_masses(mixture, points)
    edges = densest_tree(mixture.gram, masses)
    windows = edge_windows(mixture, edges)
    p_values = edge_p_values(
        edge_positions(mixture, points, edges), mixture.labels, edges, windows, len(view.scale)
    )
    return Tree(view, size, mixture, edges, windows, p_values)


def densest_tree(gram: Array, masses: Array) -> Array:
    """Edges that join all centres through their densest borders, of shape (n_centres - 1, 2).

    This is the minimum spanning tree (Prim) for the cost length / (mass + 1). The shortest edges
    would not do: they can cross the one gap between two long groups twice.
    """
    costs = (np.add.outer(gram.diagonal(), gram.diagonal()) - 2 * gram) / (masses + 1) ** 2
    edges, nearest = np.empty((len(gram) - 1, 2), np.intp), np.zeros(len(gram), np.intp)
    costs[:, 0] = np.inf
    lowest = costs[0].copy()
    for edge in edges:
        joined = lowest.argmin()
        edge[:] = nearest[joined], joined
        costs[:, joined] = lowest[joined] = np.inf
        nearest[costs[joined] < lowest] = joined
        np.minimum(lowest, costs[joined], out=lowest)
    return edges


def screened(tree: Tree, X: Any, points: Array, steps: Array) -> Tree:
    """The tree without the valleys that rest on a column or two, on rounding or on an arc.

    ``X`` and ``points`` are its training rows, in the columns and in its view.
    """
    mixture, edges, p_values, omission = tree.mixture, tree.edges, tree.p_values.copy(), None
    positions = edge_positions(mixture, points, edges)
    coefficients = edge_coefficients(tree.view, mixture, edges)
    if X.shape[1] > MANY_COLUMNS:
        omission = largest_shares(X, mixture, edges, coefficients)
        left = omission.apply(positions, X, np.arange(len(points)), coefficients)
        p_values = edge_p_values(left, mixture.labels, edges, tree.windows, X.shape[1])
    for k, (along, windows) in enumerate(zip(positions, tree.windows, strict=True)):
        moves = coefficients[k] * steps
        if (
            p_values[k] >= FAINT
            or (is_one_step(moves) if omission else is_rounding(moves, along, windows))
            or is_arc(points, along, mixture.centres[edges[k]], windows)
        ):
            p_values[k] = 1.0
    return replace(tree, p_values=p_values, omission=omission)


def is_one_step(moves: Array) -> bool:
    return bool(_FEWEST_WIDE_STEPS * np.abs(moves).max() > 1)


def is_rounding(moves: Array, along: Array, windows: Array) -> bool:
    """Whether an edge is too few rounding steps long for the depth of its valley."""
    coarseness = _FEWEST_STEPS * np.linalg.norm(moves)
    at_end, in_valley = window_counts(along[None], windows[None])
    # People shun the middle of a rating scale, so a dip of few steps must be a deep one.
    return bool(coarseness > 1 or (in_valley > (1 - coarseness) * at_end + 1).any())
