"""Products with the terms of the effects, a row at a time.

A row's place in a vector of effects is its code plus ``offset``. Empty ``values`` or ``weights``
are ones.
"""

import numpy as np

from oblong.core.jit import lean_kernel, subroutine
from oblong.core.linalg.vectors import WIDTH, load, splat, store
from oblong.core.records import Array

# Codes by category; each term's category, offset and row of values or -1; those values; weights.
Coded = tuple[Array, Array, Array, Array]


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
def add_columns(
    X: Array, y: Array, first: int, coded: Coded, shift: Array, scratch: Array, sums: Array
) -> None:
    """Add D'W([X, y] - shift) for the rows from ``first`` on. The last two arrays are padded."""
    codes, terms, values, weights = coded
    last, stride = X.shape[1], sums.strides[0]
    for begin in range(0, len(X), len(scratch)):
        count = min(len(scratch), len(X) - begin)
        for i in range(count):
            for j in range(last):
                scratch[i, j] = X[begin + i, j] - shift[j]
            scratch[i, last] = y[first + begin + i] - shift[last]
        for t in range(len(terms)):
            category, slope = terms[t, 0], terms[t, 2]
            for offset in range(0, stride, 8 * WIDTH):
                source = np.int64(scratch.ctypes.data) + offset
                origin = np.int64(sums.ctypes.data) + terms[t, 1] * stride + offset
                for i in range(count):
                    row = np.uint64(first + begin + i)
                    factor = _entry(weights, row) * (values[slope, row] if slope >= 0 else 1.0)
                    target = origin + codes[category, row] * stride
                    store(target, load(target) + splat(factor) * load(source + i * stride))


@lean_kernel
def subtract_from_columns(
    X: Array,
    y: Array,
    first: int,
    coded: Coded,
    effects: Array,
    scratch: Array,
    new_X: Array,
    new_y: Array,
) -> None:
    """[X, y] - D ``effects``, for the rows from ``first`` on. ``scratch`` and those are padded."""
    codes, terms, values, _ = coded
    last, stride = X.shape[1], effects.strides[0]
    for begin in range(0, len(X), len(scratch)):
        count = min(len(scratch), len(X) - begin)
        for t in range(len(terms)):
            category, slope = terms[t, 0], terms[t, 2]
            for offset in range(0, stride, 8 * WIDTH):
                held = np.int64(scratch.ctypes.data) + offset
                origin = np.int64(effects.ctypes.data) + terms[t, 1] * stride + offset
                for i in range(count):
                    row = np.uint64(first + begin + i)
                    factor = splat(values[slope, row] if slope >= 0 else 1.0)
                    total = load(held + i * stride) if t else splat(0.0)
                    store(
                        held + i * stride,
                        total + factor * load(origin + codes[category, row] * stride),
                    )
        for i in range(count):
            row = np.uint64(first + begin + i)
            for j in range(last):
                new_X[row, j] = X[begin + i, j] - scratch[i, j]
            new_y[row] = y[row] - scratch[i, last]
