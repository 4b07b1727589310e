"""The loops of k-means. Every matrix is C-ordered float64, and labels are int32.

No kernel allocates, slices or calls BLAS: compiling those took most of a first fit's time.
"""

import numpy as np

from oblong.core.jit import lean_kernel
from oblong.core.records import Array


@lean_kernel
def best_rows(products: Array, offsets: Array, best: Array, labels: Array) -> None:
    """For each column i, the lowest k that maximises ``products[k, i] - offsets[k]``."""
    for i in range(len(labels)):
        labels[i], best[i] = 0, -np.inf
    for k in range(len(offsets)):
        offset = offsets[k]
        for i in range(len(labels)):
            score = products[k, i] - offset
            better = score > best[i]
            labels[i] = k if better else labels[i]
            best[i] = score if better else best[i]


@lean_kernel
def move_rows(X: Array, weights: Array, old: Array, new: Array, sums: Array, totals: Array) -> int:
    """Update the groups' weighted sums for the rows whose label changed, and count those rows.

    An old label of -1 stands for no group.
    """
    n_moved = 0
    for i in range(len(X)):
        source, target, weight = old[i], new[i], weights[i]
        if source != target:
            n_moved += 1
            totals[target] += weight
            for j in range(X.shape[1]):
                sums[target, j] += weight * X[i, j]
            if source >= 0:
                totals[source] -= weight
                for j in range(X.shape[1]):
                    sums[source, j] -= weight * X[i, j]
    return n_moved


@lean_kernel
def move_centres(sums: Array, totals: Array, centres: Array, half_norms: Array) -> None:
    """Write each group's mean, and half its squared length. An empty group keeps its centre."""
    for k in range(len(totals)):
        half_norms[k] = 0.0
        for j in range(centres.shape[1]):
            centres[k, j] = sums[k, j] / totals[k] if totals[k] > 0 else centres[k, j]
            half_norms[k] += 0.5 * centres[k, j] * centres[k, j]


@lean_kernel
def write_distances(X: Array, centres: Array, labels: Array, out: Array) -> None:
    """Each row's squared distance to its own centre."""
    for i in range(len(X)):
        k, total = labels[i], 0.0
        for j in range(X.shape[1]):
            difference = X[i, j] - centres[k, j]
            total += difference * difference
        out[i] = total


@lean_kernel
def best_trial(X: Array, weights: Array, nearest: Array, drawn: Array, trials: Array) -> int:
    """Which drawn row, as a new centre, leaves the least weighted sum of squared distances.

    Each row of ``trials`` gets the distances to the nearest centre that its draw would leave.
    """
    best, lowest = 0, np.inf
    for k in range(len(drawn)):
        row, cost = drawn[k], 0.0
        for i in range(len(X)):
            distance = 0.0
            for j in range(X.shape[1]):
                difference = X[i, j] - X[row, j]
                distance += difference * difference
            trials[k, i] = distance if distance < nearest[i] else nearest[i]
            cost += weights[i] * trials[k, i]
        if cost < lowest:
            best, lowest = k, cost
    return best


@lean_kernel
def scale_rows(X: Array, mean: Array, scale: Array, limit: float, out: Array) -> bool:
    """Write ``(X - mean) / scale``, clipped to the limit, and say whether X is all finite."""
    n_finite = 0
    for i in range(len(X)):
        for j in range(X.shape[1]):
            n_finite += abs(X[i, j]) < np.inf
            value = (X[i, j] - mean[j]) / scale[j]
            out[i, j] = limit if value > limit else -limit if value < -limit else value
    return n_finite == X.size


@lean_kernel
def add_sparse_rows(
    cells: Array, columns: Array, starts: Array, labels: Array, sums: Array
) -> None:
    """Add each row of a CSR matrix to its group's row of ``sums``."""
    for i in range(len(labels)):
        for at in range(starts[i], starts[i + 1]):
            sums[labels[i], columns[at]] += cells[at]
