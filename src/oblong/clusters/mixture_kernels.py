"""The loops of a normal mixture. Like those of k-means, they allocate nothing."""

import numpy as np

from oblong.core.jit import lean_kernel
from oblong.core.records import Array

# A component this far below the best, in log density, gets no share of a row.
_NEGLIGIBLE = -8.0


@lean_kernel
def write_within(scatter: Array, centres: Array, totals: Array, within: Array) -> float:
    """The scatter within groups. Returns its sum of squared entries over its squared trace."""
    floor, trace, square = 1e-100, 0.0, 0.0
    for i in range(len(scatter)):
        floor += 1e-11 * scatter[i, i]  # This covers the rounding error of the difference below.
    for i in range(len(scatter)):
        for j in range(len(scatter)):
            entry = scatter[i, j] + (floor if i == j else 0.0)
            for k in range(len(centres)):
                entry -= totals[k] * centres[k, i] * centres[k, j]
            within[i, j] = entry
            square += entry * entry
        trace += within[i, i]
    return square / trace / trace


@lean_kernel
def em_step(
    X: Array, weights: Array, scores: Array, directions: Array, centres: Array, totals: Array
) -> None:
    """Move ``centres`` and ``totals`` in place. ``scores`` is ``X @ directions.T``, and is lost."""
    for k in range(len(centres)):
        offset, totals[k] = -np.log(totals[k]), 1e-100
        for j in range(X.shape[1]):
            offset += 0.5 * directions[k, j] * centres[k, j]
            centres[k, j] = 0.0
        for i in range(len(X)):
            scores[i, k] -= offset
    for i in range(len(X)):
        best, total = -np.inf, 0.0
        for k in range(len(centres)):
            best = scores[i, k] if scores[i, k] > best else best
        for k in range(len(centres)):
            scores[i, k] = np.exp(scores[i, k] - best) if scores[i, k] - best > _NEGLIGIBLE else 0.0
            total += scores[i, k]
        for k in range(len(centres)):
            if scores[i, k] > 0:
                share = weights[i] * scores[i, k] / total
                totals[k] += share
                for j in range(X.shape[1]):
                    centres[k, j] += share * X[i, j]
    for k in range(len(centres)):
        for j in range(X.shape[1]):
            centres[k, j] /= totals[k]
