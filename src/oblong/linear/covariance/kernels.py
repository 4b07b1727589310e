"""Loops that sum rows by group, and that fit the crossed effects without each group."""

import numpy as np

from oblong.core.jit import lean_kernel
from oblong.core.linalg.vectors import WIDTH, load, splat, store
from oblong.core.records import Array


@lean_kernel
def add_outer_products(
    X: Array,
    y: Array,
    shift: Array,
    last: Array,
    groups: Array,
    weights: Array,
    scratch: Array,
    grams: Array,
) -> None:
    """Sum A_g = Σ w a a' over each group's rows a.

    It fills the lower triangles for [1, X - shift, e], where e is [1, X, y] - shift times
    ``last``. Group -1 is skipped. Rows of ``scratch`` and ``grams`` are padded to whole registers.
    """
    width = X.shape[1]
    for low in range(0, len(X), len(scratch)):
        count = min(len(scratch), len(X) - low)
        for i in range(count):
            combined = last[0] + (y[low + i] - shift[width]) * last[width + 1]
            for j in range(width):
                scratch[i, j + 1] = X[low + i, j] - shift[j]
                combined += (X[low + i, j] - shift[j]) * last[j + 1]
            scratch[i, 0], scratch[i, width + 1] = 1.0, combined
        for i in range(count):
            if groups[low + i] < 0:
                continue
            source = np.int64(scratch.ctypes.data) + i * scratch.strides[0]
            target = np.int64(grams.ctypes.data) + groups[low + i] * grams.strides[0]
            for k in range(0, width + 2, WIDTH):
                cells = load(source + 8 * k) * splat(weights[low + i])
                for j in range(k, width + 2):
                    at = target + j * grams.strides[1] + 8 * k
                    store(at, load(at) + cells * splat(scratch[np.uint64(i), np.uint64(j)]))


@lean_kernel
def add_columns(columns: Array, groups: Array, totals: Array) -> None:
    """Add each row, given by its columns, to its group's ``totals``."""
    for i in range(len(groups)):
        at = np.uint64(groups[i])
        for j in range(len(columns)):
            totals[at, j] += columns[j, i]


@lean_kernel
def subtract_explained(
    total: Array, ridge: Array, own: Array, by_level: Array, work: Array, left: Array
) -> None:
    """Take B'(``total`` - C)⁻¹B from each of ``left``, for C in ``own`` and B in ``by_level``.

    Gaussian elimination on [[total - C, B], [B', 0]] leaves that in the corner. ``work`` holds its
    rows, padded to whole registers, and then the inverse pivots and one row's multipliers.
    """
    size, end, stride = len(total), len(work) - 2, work.strides[0]
    at = np.int64(work.ctypes.data)
    for g in range(len(left)):
        for i in range(end):
            for first in range(0, stride, 8 * WIDTH):
                store(at + i * stride + first, splat(0.0))
        for i in range(np.uint64(size)):
            for j in range(np.uint64(size)):
                work[i, j] = total[i, j] - own[g, i, j]
            for j in range(np.uint64(end - size)):
                work[i, np.uint64(size) + j] = by_level[g, i, j]
        for i in range(end):
            for k in range(min(i, size)):
                work[end + 1, k] = work[k, i] * work[end, k]
            for first in range(i // WIDTH * 8 * WIDTH, stride, 8 * WIDTH):
                one, other = load(at + i * stride + first), splat(0.0)
                for k in range(min(i, size)):  # Two sums, in turn.
                    term = splat(work[end + 1, k]) * load(at + k * stride + first)
                    one, other = other, one - term
                store(at + i * stride + first, one + other)
            if i < size:
                work[end, i] = 1 / (max(work[i, i], 0.0) + ridge[i])
        for i in range(size, end):
            for j in range(size, end):
                left[g, i - size, j - size] += work[min(i, j), max(i, j)]
