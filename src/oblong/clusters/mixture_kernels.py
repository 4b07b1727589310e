"""The loops of a normal mixture whose components share one covariance."""

import numpy as np

from oblong.core.jit import kernel, lean_kernel, subroutine
from oblong.core.records import Array

# A component this far below the best, in log density, gets no share of a row.
_NEGLIGIBLE = -8.0


@lean_kernel
def shrinkage(square: float, width: int, degrees: float) -> float:
    """How far to shrink a covariance of trace 1 towards a sphere (oracle-approximating rule).

    ``square`` is the sum of its squared entries.
    """
    return (square + 1) / max(degrees * (square - 1 / width), square + 1)


@subroutine
def _cholesky(matrix: Array, ridge: float, lower: Array) -> float:
    """Factorise the matrix plus a ridge, and return the geometric mean of its eigenvalues."""
    logs = 0.0
    for i in range(len(matrix)):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= lower[i, k] * lower[j, k]
            lower[i, j] = rest / lower[j, j] if j < i else np.sqrt(max(rest + ridge, ridge))
        logs += np.log(lower[i, i])
    return np.exp(2 * logs / len(matrix))


@kernel
def discriminants(scatter: Array, centres: Array, totals: Array, degrees: int) -> Array:
    """The centres times the inverse of the covariance within groups.

    That covariance is shrunk towards a sphere of its own volume. So round groups keep the plain
    line between their centres, and one long axis does not swamp the short ones.
    """
    width = len(scatter)
    within, lower = np.empty((width, width)), np.empty((width, width))
    # The floor covers the rounding error of the difference below.
    floor, trace, square, weight = 1e-100, 0.0, 0.0, 0.0
    for i in range(width):
        floor += 1e-12 * scatter[i, i]
    for i in range(width):
        for j in range(width):
            within[i, j] = scatter[i, j] + floor * (i == j)
        for k in range(len(centres)):
            for j in range(width):
                within[i, j] -= totals[k] * centres[k, i] * centres[k, j]
        trace += within[i, i]
        for j in range(width):
            square += within[i, j] ** 2
    share = min(shrinkage(square / trace**2, width, degrees), 1 - 1e-6)
    _cholesky(within, _cholesky(within, floor, lower) * share / (1 - share), lower)
    for k in range(len(centres)):
        weight += totals[k] / (1 - share)
    directions = np.empty((len(centres), width))
    for k in range(len(centres)):
        solved = directions[k]
        for i in range(width):
            rest = weight * centres[k, i]
            for j in range(i):
                rest -= lower[i, j] * solved[j]
            solved[i] = rest / lower[i, i]
        for i in range(width - 1, -1, -1):
            solved[i] /= lower[i, i]
            for j in range(i):
                solved[j] -= lower[i, j] * solved[i]
    return directions


@kernel
def em_step(
    X: Array, weights: Array, scores: Array, directions: Array, centres: Array, totals: Array
) -> None:
    """Move ``centres`` and ``totals`` in place. ``scores`` is ``X @ directions.T``."""
    n_centres, width = centres.shape
    offsets, shares = np.empty(n_centres), np.empty(n_centres)
    for k in range(n_centres):
        offsets[k], totals[k] = -np.log(totals[k]), 1e-100
        for j in range(width):
            offsets[k] += 0.5 * directions[k, j] * centres[k, j]
            centres[k, j] = 0.0
    for i in range(len(X)):
        best, total = -np.inf, 0.0
        for k in range(n_centres):
            shares[k] = scores[i, k] - offsets[k]
            best = max(best, shares[k])
        for k in range(n_centres):
            shares[k] = np.exp(shares[k] - best) if shares[k] - best > _NEGLIGIBLE else 0.0
            total += shares[k]
        for k in range(n_centres):
            if shares[k] > 0:
                share = weights[i] * shares[k] / total
                totals[k] += share
                for j in range(width):
                    centres[k, j] += share * X[i, j]
    for k in range(n_centres):
        for j in range(width):
            centres[k, j] /= totals[k]
