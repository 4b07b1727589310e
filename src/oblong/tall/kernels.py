"""Loops over rows. X is row-major; sums are of [1, X, y] less a shift whose last entry is y's.

``routing`` is the tuple that ``GroupCuts.routing`` gives, and ``start`` numbers X's first row.
Unsigned positions avoid Numba's test for negative ones.
"""

import numpy as np

from oblong.core.jit import kernel, lean_kernel, subroutine
from oblong.core.linalg.row_kernels import add_row, read_ahead
from oblong.core.records import Array

Routing = tuple[Array, Array, Array, int]

# Rows of the table of cuts.
LOW, HIGH, LOW_KEY, HIGH_KEY = range(4)


@subroutine
def _key(number: int, seed: int) -> float:
    """A uniform number from a row's number and the seed alone (SplitMix64)."""
    z = np.uint64(seed) + np.uint64(number) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53


@kernel
def keys_of(numbers: Array, seed: int) -> Array:
    keys = np.empty(len(numbers))
    for i in range(len(numbers)):
        keys[i] = _key(numbers[i], seed)
    return keys


@kernel
def keys_below(share: float, start: int, n_rows: int, seed: int) -> Array:
    """Whether each row's key is below ``share``."""
    below = np.empty(n_rows, dtype=np.bool_)
    for i in range(n_rows):
        below[i] = _key(start + i, seed) < share
    return below


@subroutine
def _route(X: Array, i: int, start: int, routing: Routing) -> np.uint64:
    """Row i's group: 2k below the k-th visited column's cuts, 2k + 1 above, 2p if never outside."""
    cuts, order, ranks, seed = routing
    first = n_columns = X.shape[1]
    for j in range(n_columns):
        outside = (X[i, j] <= cuts[LOW, j]) | (X[i, j] >= cuts[HIGH, j])
        first = min(first, ranks[j] + (0 if outside else n_columns))
    if first == n_columns:
        return np.uint64(2 * n_columns)
    column = np.uint64(order[np.uint64(first)])
    value = X[i, column]
    if (value != cuts[LOW, column]) & (value != cuts[HIGH, column]):
        return np.uint64(2 * first + (value > cuts[LOW, column]))

    key, group = _key(start + i, seed), 2 * n_columns
    for j in range(n_columns):
        value, low, high = X[i, j], cuts[LOW, j], cuts[HIGH, j]
        below = (value < low) | ((value == low) & (key <= cuts[LOW_KEY, j]))
        above = (value > high) | ((value == high) & (key >= cuts[HIGH_KEY, j]))
        group = min(group, 2 * ranks[j] + (0 if below else 1 if above else 2 * n_columns))
    return np.uint64(group)


@lean_kernel
def route_rows(X: Array, start: int, routing: Routing, groups: Array) -> float:
    """Fill in each row's group. Returns the sum of X, which shows whether all of it is finite."""
    total = 0.0
    for i in range(len(X)):
        read_ahead(X, i, 0, 1)
        groups[i] = _route(X, i, start, routing)
        for j in range(X.shape[1]):
            total += X[i, j]
    return total


@lean_kernel
def add_to_groups(
    X: Array, y: Array, start: int, routing: Routing, shift: Array, groups: Array, sums: Array
) -> None:
    """Each row is added one turn after it is routed, so that neither step waits for the other."""
    for i in range(len(X) + 1):
        if i < len(X):
            read_ahead(X, i, 0, 2)
            groups[i] = _route(X, i, start, routing)
        read_ahead(X, i, 1, 2)
        if i > 0:
            row = np.uint64(i - 1)
            add_row(X, row, y[row], shift, 1.0, sums, np.uint64(groups[row]))


@lean_kernel
def add_squares(y: Array, fitted: Array, groups: Array, mean: float, sums: Array) -> None:
    """Add each squared residual to its group's sum, and y's squares about ``mean`` to the last."""
    total = 0.0
    for i in range(len(y)):
        sums[groups[i]] += (y[i] - fitted[i]) ** 2
        total += (y[i] - mean) ** 2
    sums[-1] += total


@lean_kernel
def hadamard(cells: Array, width: int) -> None:
    """The Walsh-Hadamard transform, in place, down the columns of flattened rows of ``width``."""
    span = width
    while span < len(cells):
        for start in range(0, len(cells), 2 * span):
            top, bottom = cells[start : start + span], cells[start + span : start + 2 * span]
            for k in range(span):
                top[k], bottom[k] = top[k] + bottom[k], top[k] - bottom[k]
        span *= 2


@lean_kernel
def add_signed_rows(rows: Array, picks: Array, signs: Array, sums: Array) -> None:
    for k in range(len(picks)):
        for j in range(rows.shape[1]):
            sums[k, j] += signs[k] * rows[np.uint64(picks[k]), j]


@subroutine
def _precedes(values: Array, keys: Array, sign: float, a: int, b: int) -> bool:
    gap = sign * (values[a] - values[b])
    return gap < 0 or (gap == 0 and sign * (keys[a] - keys[b]) < 0)


@subroutine
def _sift(values: Array, keys: Array, sign: float, heap: Array, parent: int) -> None:
    while 2 * parent + 1 < len(heap):
        child = 2 * parent + 1
        if child + 1 < len(heap) and _precedes(values, keys, sign, heap[child], heap[child + 1]):
            child += 1
        if not _precedes(values, keys, sign, heap[parent], heap[child]):
            return
        heap[parent], heap[child], parent = heap[child], heap[parent], child


@lean_kernel
def move_extremes_last(values: Array, keys: Array, sign: float, rows: Array, count: int) -> None:
    """Reorder ``rows`` to end with the ``count`` lowest by signed value, then by signed key.

    Those form a heap, so the least extreme of them comes first.
    """
    heap = rows[len(rows) - count :]
    for parent in range(count // 2, -1, -1):
        _sift(values, keys, sign, heap, parent)
    bound = sign * values[heap[0]]
    for i in range(len(rows) - count):
        if sign * values[rows[i]] <= bound and _precedes(values, keys, sign, rows[i], heap[0]):
            rows[i], heap[0] = heap[0], rows[i]
            _sift(values, keys, sign, heap, 0)
            bound = sign * values[heap[0]]
