"""The loop that sums a Gram matrix for each group."""

import numpy as np

from oblong.core.jit import lean_kernel
from oblong.core.linalg.vectors import WIDTH, load, splat, store
from oblong.core.records import Array


@lean_kernel
def add_outer_products(rows: Array, groups: Array, weights: Array, grams: Array) -> None:
    """Fill the lower triangles. Rows are padded to whole registers, and group -1 is skipped."""
    for i in range(len(rows)):
        if groups[i] < 0:
            continue
        source = np.int64(rows.ctypes.data) + i * rows.strides[0]
        target = np.int64(grams.ctypes.data) + groups[i] * grams.strides[0]
        for k in range(0, grams.shape[1], WIDTH):
            cells = load(source + 8 * k) * splat(weights[i])
            for j in range(k, grams.shape[1]):
                at = target + j * grams.strides[1] + 8 * k
                store(at, load(at) + cells * splat(rows[i, j]))
