"""Projection pursuit for two directions with two peaks, in which k-means can start.

On whitened rows z, the one-unit step of FastICA (Hyvärinen, 1999) is
w <- E[z g(w'z)] - E[g'(w'z)] w, here with g(u) = tanh 2(u - c). The directions only start a fit,
so the constants affect power and never the level.
"""

import numpy as np

from oblong.core.records import Array

_PURSUIT_ROWS = 1000
_PURSUIT_STEPS = 6
# Histograms span 6 standard deviations, and are smoothed about as widely as an edge's windows.
_BINS = 40
_SMOOTHING = np.maximum(1 - (np.subtract.outer(*[np.arange(_BINS - 2)] * 2) / 3) ** 2, 0)


def two_peaked_plane(centred: Array) -> Array:
    """The two directions as columns, in the coordinates of the centred rows."""
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    # Thinner axes hold only the rounding of columns that were computed from others.
    kept = variances > 1e-7 * variances[-1]
    whitening = axes[:, kept] / np.sqrt(variances[kept])
    sample = centred[:: -(-len(centred) // _PURSUIT_ROWS)]
    return whitening @ _two_peaked_axes(sample @ whitening, whitening)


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
