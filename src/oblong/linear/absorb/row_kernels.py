"""Products with one term of the effects, a row at a time.

A row's place in a vector of effects is its code plus ``offset``. Empty ``values`` or ``weights``
are ones.
"""

import numpy as np

from oblong.core.jit import lean_kernel, subroutine
from oblong.core.records import Array


@subroutine
def _entry(values: Array, i: int) -> float:
    return values[i] if len(values) else 1.0


@lean_kernel
def add_values(codes: Array, offset: int, values: Array, others: Array, sums: Array) -> None:
    for i in range(len(codes)):
        sums[np.uint64(codes[i] + offset)] += _entry(values, i) * _entry(others, i)


@lean_kernel
def add_effects(codes: Array, offset: int, values: Array, effects: Array, out: Array) -> None:
    for i in range(len(codes)):
        out[i] += _entry(values, i) * effects[np.uint64(codes[i] + offset)]


@lean_kernel
def add_tile(
    codes: Array, offset: int, values: Array, weights: Array, tile: Array, sums: Array
) -> None:
    for i in range(len(codes)):
        place, factor = np.uint64(codes[i] + offset), _entry(values, i) * _entry(weights, i)
        if factor != 0:
            for j in range(tile.shape[1]):
                sums[place, j] += factor * tile[i, j]


@lean_kernel
def subtract_effects(codes: Array, offset: int, values: Array, effects: Array, tile: Array) -> None:
    for i in range(len(codes)):
        place, factor = np.uint64(codes[i] + offset), _entry(values, i)
        for j in range(tile.shape[1]):
            tile[i, j] -= factor * effects[place, j]


@lean_kernel
def add_pairs(
    rows: Array, offset: int, columns: Array, column_offset: int, values: Array, table: Array
) -> None:
    """Add each value to its cell. Those that fall outside the table are skipped."""
    n_rows, n_columns = np.uint64(table.shape[0]), np.uint64(table.shape[1])
    for i in range(len(rows)):
        row, column = np.uint64(rows[i] + offset), np.uint64(columns[i] + column_offset)
        if row < n_rows and column < n_columns:
            table[row, column] += _entry(values, i)


@lean_kernel
def fill_tile(X: Array, y: Array, shift: Array, tile: Array) -> None:
    """[X, y] less ``shift``."""
    last = X.shape[1]
    for i in range(len(X)):
        for j in range(last):
            tile[i, j] = X[i, j] - shift[j]
        tile[i, last] = y[i] - shift[last]


@lean_kernel
def subtract_from_columns(
    codes: Array, offset: int, values: Array, effects: Array, X: Array, y: Array
) -> None:
    last = X.shape[1]
    for i in range(len(codes)):
        place, factor = np.uint64(codes[i] + offset), _entry(values, i)
        for j in range(last):
            X[i, j] -= factor * effects[place, j]
        y[i] -= factor * effects[place, last]
