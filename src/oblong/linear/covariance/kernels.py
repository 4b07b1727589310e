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

    Cholesky's method on [[total - C, B], [B', 0]] leaves that in the corner. ``work`` holds the
    factor, with its diagonal inverted.
    """
    size = len(total)
    for g in range(len(left)):
        for i in range(len(work)):
            for j in range(i + 1):
                product = 0.0
                for k in range(min(j, size)):
                    product += work[i, k] * work[j, k]
                if j >= size:
                    left[g, i - size, j - size] -= product
                    left[g, j - size, i - size] = left[g, i - size, j - size]
                    continue
                entry = total[i, j] - own[g, i, j] if i < size else by_level[g, j, i - size]
                if i == j:
                    work[i, i] = 1 / np.sqrt(max(entry - product, 0.0) + ridge[i])
                else:
                    work[i, j] = (entry - product) * work[j, j]
