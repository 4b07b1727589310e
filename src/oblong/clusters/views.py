"""Views of the rows in which to look for groups: a scale for the columns, and some axes.

Scales and principal axes take no account of any grouping, so the folds share them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oblong.clusters.scales import Measurement, column_scales
from oblong.clusters.sparse_rows import sparse_axes
from oblong.clusters.training import (
    MAX_AXES,
    bounded_influence,
    count_shared,
    principal_axes,
    weighted_deviations,
)
from oblong.core.records import Array

INDEPENDENT = "two independent components"

# With fewer rows for each axis, a discriminant or a whitening follows the noise.
_ROWS_PER_AXIS = 4
_ROWS_PER_WHITENED_AXIS = 15
# K groups span K - 1 axes, or fewer on a grid. A view of a few axes is spared larger trees.
_CENTRES_PER_AXIS = 2


@dataclass(frozen=True)
class View:
    """Rows as ``points``: centred, divided by ``scale`` and multiplied by any ``basis``."""

    name: str
    points: Array
    weights: Array
    scale: Array
    basis: Array | None
    most_centres: float = np.inf

    def in_columns(self, directions: Array) -> Array:
        """The columns' coefficients in a linear score of the points, or in each of several."""
        return (directions if self.basis is None else directions @ self.basis.T) / self.scale


def views_of(X: Any, measurement: Measurement, rng: np.random.Generator) -> Iterator[View]:
    """At most five views of dense or sparse rows, each made only when it is asked for."""
    centre, scales = column_scales(X, measurement, rng)
    first = None
    for name, scale in scales.items():
        view, total = scaled_view(name, X, centre, scale, rng)
        yield view
        if first is None and view.points.shape[1] > 2:
            yield _shared_axes(view, total)
        first = first or view
    if first is None or measurement.standardize is False:
        return
    if 1 < first.points.shape[1] <= X.shape[0] / _ROWS_PER_WHITENED_AXIS:
        yield replace(first, name=INDEPENDENT, most_centres=2 * _CENTRES_PER_AXIS)


def scaled_view(
    name: str, X: Any, centre: Array, scale: Array, rng: np.random.Generator
) -> tuple[View, float | None]:
    """The rows on no more axes than they support, and their sum of squares if axes were dropped."""
    width = min(MAX_AXES, max(X.shape[0] // _ROWS_PER_AXIS, 1))
    if not isinstance(X, np.ndarray):
        points, basis, total = sparse_axes(X, centre, scale, width, rng)
        return View(name, points, bounded_influence(points), scale, basis), total
    points = X - centre
    points /= scale
    weights = bounded_influence(points)
    if X.shape[1] <= width:
        return View(name, points, weights, scale, None), None
    centred = weighted_deviations(points, weights)
    basis = principal_axes(centred, width, rng)
    points = points @ basis
    return View(name, points, bounded_influence(points), scale, basis), float(
        np.vdot(centred, centred)
    )


def _shared_axes(view: View, total: float | None) -> View:
    """The principal axes that the columns share, and at least two."""
    centred = weighted_deviations(view.points, view.weights)
    squares, axes = np.linalg.eigh(centred.T @ centred)
    shape = len(centred), np.isfinite(view.scale).sum()
    n_shared = count_shared(squares, total or squares.sum(), *shape)
    axes = axes[:, ::-1][:, : max(n_shared, 2)]
    points, basis = view.points @ axes, axes if view.basis is None else view.basis @ axes
    name, most = f"shared axes of {view.name}", _CENTRES_PER_AXIS * axes.shape[1]
    return View(name, points, bounded_influence(points), view.scale, basis, most)
