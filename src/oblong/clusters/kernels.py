"""The loops of k-means. Every matrix is C-ordered float64, and labels are int32."""

import numpy as np

from oblong.core.jit import kernel, subroutine
from oblong.core.records import Array

_BLOCK_ROWS = 256


@kernel
def best_scores(X: Array, directions: Array, offsets: Array) -> Array:
    """For each row x, the lowest k that maximises ``directions[k] @ x - offsets[k]``."""
    labels = np.zeros(len(X), np.int32)
    best = np.empty(_BLOCK_ROWS)
    for start in range(0, len(X), _BLOCK_ROWS):
        products = np.dot(directions, X[start : start + _BLOCK_ROWS].T)
        chosen = labels[start : start + _BLOCK_ROWS]
        best[:] = -np.inf
        for k in range(len(directions)):
            offset, product = offsets[k], products[k]
            for i in range(len(chosen)):
                score = product[i] - offset
                better = score > best[i]
                chosen[i] = k if better else chosen[i]
                best[i] = score if better else best[i]
    return labels


@kernel
def half_norms(centres: Array) -> Array:
    """The offsets with which ``best_scores`` finds the nearest centre."""
    halves = np.zeros(len(centres))
    for k in range(len(centres)):
        for j in range(centres.shape[1]):
            halves[k] += 0.5 * centres[k, j] ** 2
    return halves


@kernel
def group_sums(X: Array, weights: Array, labels: Array, totals: Array) -> Array:
    """Each group's weighted sum of rows. Its total weight is written to ``totals``."""
    sums = np.zeros((len(totals), X.shape[1]))
    totals[:] = 0.0
    for i in range(len(X)):
        weight, row, total = weights[i], X[i], sums[labels[i]]
        totals[labels[i]] += weight
        for j in range(len(row)):
            total[j] += weight * row[j]
    return sums


@subroutine
def _move_centres(centres: Array, sums: Array, totals: Array) -> None:
    for k in range(len(centres)):
        if totals[k] > 0:
            for j in range(centres.shape[1]):
                centres[k, j] = sums[k, j] / totals[k]


@kernel
def lloyd_steps(
    X: Array, weights: Array, centres: Array, n_steps: int, settled: int, out: Array
) -> bool:
    """Move ``centres`` in place, until a step relabels no more than ``settled`` rows.

    Writes the labels, of which the centres are the means, and says whether the steps settled.
    An empty group keeps its centre.
    """
    labels = best_scores(X, centres, half_norms(centres))
    totals = np.empty(len(centres))
    sums = group_sums(X, weights, labels, totals)
    n_moved = len(X)
    for _ in range(n_steps - 1):
        _move_centres(centres, sums, totals)
        previous, labels, n_moved = labels, best_scores(X, centres, half_norms(centres)), 0
        for i in range(len(X)):
            if labels[i] != previous[i]:
                n_moved += 1
                totals[labels[i]] += weights[i]
                totals[previous[i]] -= weights[i]
                for j in range(X.shape[1]):
                    sums[labels[i], j] += weights[i] * X[i, j]
                    sums[previous[i], j] -= weights[i] * X[i, j]
        if n_moved <= settled:
            break
    # Running sums lose digits when a huge row passes through a group.
    _move_centres(centres, group_sums(X, weights, labels, totals), totals)
    for i in range(len(X)):
        out[i] = labels[i]
    return n_moved <= settled


@kernel
def squared_distances(X: Array, centres: Array, labels: Array) -> Array:
    """Each row's squared distance to its own centre."""
    distances = np.empty(len(X))
    for i in range(len(X)):
        row, centre, total = X[i], centres[labels[i]], 0.0
        for j in range(len(row)):
            total += (row[j] - centre[j]) ** 2
        distances[i] = total
    return distances


@kernel
def best_draws(X: Array, weights: Array, distances: Array, uniforms: Array) -> Array:
    """New centres, each the best of a few rows drawn in proportion to their weighted distances.

    ``uniforms`` has a row for each new centre, and a column for each draw.
    """
    chosen = np.empty(len(uniforms), np.intp)
    nearest, trial, best = distances.copy(), np.empty(len(X)), distances.copy()
    for k in range(len(uniforms)):
        total, lowest = 0.0, np.inf
        for i in range(len(X)):
            total += weights[i] * nearest[i]
        for uniform in uniforms[k]:
            drawn, passed = 0, weights[0] * nearest[0]
            while passed < uniform * total and drawn < len(X) - 1:
                drawn += 1
                passed += weights[drawn] * nearest[drawn]
            cost = 0.0
            for i in range(len(X)):
                distance = 0.0
                for j in range(X.shape[1]):
                    distance += (X[i, j] - X[drawn, j]) ** 2
                trial[i] = min(distance, nearest[i])
                cost += weights[i] * trial[i]
            if cost < lowest:
                chosen[k], lowest, trial, best = drawn, cost, best, trial
        nearest, best = best, nearest
    return chosen


@kernel
def scale_rows(X: Array, mean: Array, scale: Array, limit: float, out: Array) -> bool:
    """Write ``(X - mean) / scale``, clipped to the limit, and say whether X is all finite."""
    n_finite = 0
    for i in range(len(X)):
        for j in range(X.shape[1]):
            n_finite += abs(X[i, j]) < np.inf
            value = (X[i, j] - mean[j]) / scale[j]
            out[i, j] = limit if value > limit else -limit if value < -limit else value
    return n_finite == X.size
