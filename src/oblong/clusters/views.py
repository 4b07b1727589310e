"""Views of the rows in which to look for groups: a frame, and all or two of its axes."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from oblong.clusters.frames import SYMMETRIC, Frame, Rules
from oblong.clusters.training import MAX_AXES, bounded_influence, principal_axes, project
from oblong.core.records import Array

PRINCIPAL, INDEPENDENT = "two principal axes", "two independent components"

# With fewer rows for each axis, a fit follows the noise.
_ROWS_PER_AXIS = 4
_ROWS_PER_WHITENED_AXIS = 15
_PURSUIT_ROWS = 1000
_PURSUIT_STEPS = 6
# Histograms span 6 standard deviations, and are smoothed about as widely as an edge's windows.
_BINS = 40
_SMOOTHING = np.maximum(1 - (np.subtract.outer(*[np.arange(_BINS - 2)] * 2) / 3) ** 2, 0)


class View:
    """The numbered rows of a frame as ``points``, on no more axes than they can support."""

    def __init__(
        self, frame: Frame, rows: Array, rng: np.random.Generator, axes: str | None = None
    ) -> None:
        self.frame, self.rng, self.axes = frame, rng, axes
        self.name = f"{axes} of {frame.name}" if axes == PRINCIPAL else axes or frame.name
        sample = frame.points[rows]
        self.weights = bounded_influence(sample)
        width = 2 if axes == PRINCIPAL else min(MAX_AXES, max(len(rows) // _ROWS_PER_AXIS, 3))
        self.basis = None
        if sample.shape[1] > width:
            self.basis = principal_axes(self.centred(sample), width, rng)
        self.points = project(sample, self.basis)
        self.scatter = (self.points.T * self.weights) @ self.points

    def on(self, rows: Array, rng: np.random.Generator) -> "View":
        """The same kind of view, found afresh from other rows."""
        return View(self.frame, rows, rng, self.axes)

    def centred(self, points: Array) -> Array:
        """The training rows less their mean, times the roots of their weights."""
        mean = self.weights @ points / self.weights.sum()
        return np.sqrt(self.weights)[:, None] * (points - mean)

    def place(self, rows: Array) -> Array:
        """Any rows of the frame, on these axes."""
        return project(self.frame.points[rows], self.basis)

    def in_columns(self, direction: Array) -> Array:
        return self.frame.in_columns(direction if self.basis is None else self.basis @ direction)

    @cached_property
    def starts(self) -> Array:
        """The coordinates in which k-means starts the mixtures."""
        if self.axes != INDEPENDENT:
            return self.points
        centred = self.centred(self.points)
        variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
        # Thinner axes hold only the rounding of columns that were computed from others.
        kept = variances > 1e-7 * variances[-1]
        whitening = axes[:, kept] / np.sqrt(variances[kept])
        sample = centred[:: -(-len(centred) // _PURSUIT_ROWS)]
        return self.points @ (whitening @ _two_peaked_axes(sample @ whitening, whitening))


def views_of(
    frames: Iterator[Frame], rows: Array, rules: Rules, rng: np.random.Generator
) -> Iterator[View]:
    """The views of some rows, the plainest first."""
    seen = []
    for frame in frames:
        seen.append(frame)
        yield View(frame, rows, rng)
    if not seen:
        return
    n_rows, width = seen[0].points.shape
    if width > 2:
        yield View(seen[-1] if seen[-1].name == SYMMETRIC else seen[0], rows, rng, PRINCIPAL)
    if rules.standardize is not False and 1 < width <= n_rows / _ROWS_PER_WHITENED_AXIS:
        yield View(seen[0], rows, rng, INDEPENDENT)


def _two_peaked_axes(white: Array, whitening: Array) -> Array:
    """Two orthogonal directions along which whitened rows have the clearest valleys.

    FastICA's one-unit step runs from the columns and from the axes of fourth moments. Each start
    has a second run with its threshold off centre, since a mixture of 1 : 4 has normal kurtosis.
    """
    fourth = np.linalg.eigh((white.T * (white * white).sum(axis=1)) @ white)[1].T
    starts = np.concatenate([fourth, whitening / np.square(whitening).sum(axis=0)])
    along = starts @ white.T
    starts *= np.where((along * along * along).sum(axis=1) < 0, -1, 1)[:, None]
    axes, thresholds = np.tile(starts, (2, 1)), np.repeat([0.0, 0.5], len(starts))[:, None]
    for _ in range(_PURSUIT_STEPS):
        axes /= np.sqrt((axes * axes).sum(axis=1, keepdims=True)) + 1e-300
        along = axes @ white.T
        sides = np.tanh(2 * (along - thresholds))
        slopes = 2 - 2 * np.einsum("ki,ki->k", sides, sides)[:, None] / len(white)
        # A full Newton step would head for the long-tailed directions as readily.
        last, axes = axes, sides @ white / len(white) - 0.7 * np.minimum(slopes, 0.7) * axes
    ranked = last[np.argsort(-_deepest_dips(along), kind="stable")]
    rest = ranked - np.outer(ranked @ ranked[0], ranked[0])
    lengths = np.sqrt((rest * rest).sum(axis=1))
    second = np.argmax(lengths > 0.7)
    # The first is stretched, so that two centres part along it.
    return np.column_stack([2 * ranked[0], rest[second] / max(lengths[second], 0.7)])


def _deepest_dips(along: Array) -> Array:
    """For each row of standardised values, about the z-score of its histogram's deepest dip."""
    bins = np.clip(along * 6.5 + _BINS / 2, 0, _BINS - 1).astype(np.intp)
    bins += _BINS * np.arange(len(along))[:, None]
    counts = np.bincount(bins.ravel(), minlength=_BINS * len(along)).reshape(-1, _BINS)
    roots = np.sqrt(counts[:, 1:-1] @ _SMOOTHING + 0.5)
    left, right = np.maximum.accumulate(roots, 1), np.maximum.accumulate(roots[:, ::-1], 1)
    return (np.minimum(left, right[:, ::-1]) - roots).max(axis=1)
