"""The loop that sums a Gram matrix for each group.

It is A_g = Σ w a a' over the group's rows a, which ``leave_out`` subtracts from the whole.
"""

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
    """Fill the lower triangles for [1, X - shift, e], where e is [1, X, y] - shift times ``last``.

    Group -1 is skipped. Rows of ``scratch`` and ``grams`` are padded to whole registers.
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
