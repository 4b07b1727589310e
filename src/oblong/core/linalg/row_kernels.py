"""Loops over a row-major X. Sums are of [1, X, y] less a shift whose last entry is y's.

Unsigned positions spare Numba's test for negative ones.
"""

from typing import Any

import numpy as np

from oblong.core.jit import lean_kernel, prefetch, subroutine
from oblong.core.linalg.vectors import WIDTH, fetch, load, load_singles, splat, store
from oblong.core.records import Array

_CELLS_AHEAD = 1024
_ROWS_AT_ONCE = 32


@subroutine
def read_ahead(X: Array, i: int, step: int, n_steps: int) -> None:
    """Keep memory busy: each step of the work on a row asks for its share of a later one."""
    share = (X.shape[1] + 8 * n_steps - 1) // (8 * n_steps) * 8
    for j in range(step * share, min(step * share + share, X.shape[1]), 64 // X.itemsize):
        prefetch(X, i * X.shape[1] + j + _CELLS_AHEAD)


@subroutine
def add_row(X: Array, i: Any, y: float, shift: Array, factor: float, sums: Array, at: Any) -> None:
    last = np.uint64(X.shape[1])
    sums[at, 0] += factor
    for j in range(X.shape[1]):
        sums[at, j + 1] += factor * (X[i, j] - shift[j])
    sums[at, last + np.uint64(1)] += factor * (y - shift[last])


@subroutine
def _residual(X: Array, i: int, y: float, shift: Array, coefficients: Array) -> float:
    fitted = coefficients[0]
    for j in range(X.shape[1]):
        fitted += (X[i, j] - shift[j]) * coefficients[j + 1]
    return (y - shift[np.uint64(X.shape[1])]) - fitted


@lean_kernel
def add_to_buckets(
    X: Array, y: Array, buckets: Array, first: int, factors: Array, lanes: Array, sums: Array
) -> None:
    """Add X's rows, which are those of the other arrays from ``first`` on, to padded ``sums``.

    Whole vectors are read from one cell before each row. ``lanes`` has a mask for X's part of
    them, an offset, a mask for y, and room to copy the rows that lie too near an end.
    """
    at, stride, size = np.int64(lanes.ctypes.data), sums.strides[0], X.itemsize
    n_near_end = -(-sums.shape[1] // X.shape[1]) if X.shape[1] else len(X)
    for low in range(0, len(X), _ROWS_AT_ONCE):
        for k in range(0, stride, 8 * WIDTH):
            mask, offset, y_mask = load(at + k), load(at + stride + k), load(at + 2 * stride + k)
            # Sorted rows share a bucket, whose sum stays in a register until it changes.
            origin = np.int64(sums.ctypes.data) + k
            bucket = buckets[0, first + low]
            run = splat(0.0)
            for i in range(low, min(low + _ROWS_AT_ONCE, len(X))):
                row = np.uint64(first + i)
                source = np.int64(X.ctypes.data) + (i * X.shape[1] - 1) * size + k * size // 8
                fetch(source + _ROWS_AT_ONCE * X.strides[0])
                if 0 < i < len(X) - n_near_end:
                    cells = load_singles(source) if size == 4 else load(source)
                else:
                    for j in range(max(k // 8 - 1, 0), min(k // 8 + WIDTH, X.shape[1])):
                        lanes[3, j + 1] = X[i, j]
                    cells = load(at + 3 * stride + k)
                cells = (cells * mask + offset + splat(y[row]) * y_mask) * splat(factors[row])
                if buckets[0, row] != bucket:
                    store(origin + bucket * stride, load(origin + bucket * stride) + run)
                    bucket, run = buckets[0, row], splat(0.0)
                run = run + cells
                for each in range(1, len(buckets)):
                    target = origin + buckets[each, row] * stride
                    store(target, load(target) + cells)
            store(origin + bucket * stride, load(origin + bucket * stride) + run)


@lean_kernel
def add_gradient(X: Array, y: Array, shift: Array, coefficients: Array, sums: Array) -> None:
    """Add each row times its residual to ``sums[0]``, while the row is in cache."""
    squares = 0.0
    for i in range(len(X)):
        read_ahead(X, i, 0, 2)
        residual = _residual(X, i, y[i], shift, coefficients)
        read_ahead(X, i, 1, 2)
        add_row(X, i, y[i], shift, residual, sums, np.uint64(0))
        squares += residual * residual
    sums[1, 0] += squares


@lean_kernel
def add_rows(rows: Array, positions: Array, totals: Array) -> None:
    for i in range(len(rows)):
        at = np.uint64(positions[i])
        for j in range(rows.shape[1]):
            totals[at, j] += rows[i, j]
