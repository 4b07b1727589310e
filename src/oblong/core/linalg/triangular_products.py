"""Products with upper triangles, by halves, which skips the zeros and leaves SciPy unloaded."""

import numpy as np

from oblong.core.records import Array

_SMALL = 128  # Below this size, skipping the zeros saves less than the calls cost.


def multiply_triangles(left: Array, right: Array) -> Array:
    """The product of two upper triangles, in a third of the work of a full product."""
    half = len(left) // 2
    if half < _SMALL:
        return left @ right
    top, bottom, product = slice(half), slice(half, None), np.zeros(left.shape)
    for part in (top, bottom):
        product[part, part] = multiply_triangles(left[part, part], right[part, part])
    product[top, bottom] = left[top] @ right[:, bottom]
    return product


def upper_times(upper: Array, matrix: Array) -> Array:
    """An upper triangle times any matrix, in about half of the work."""
    product = np.empty((len(upper), matrix.shape[1]))
    for start in range(0, len(upper), 2 * _SMALL):
        rows = slice(start, start + 2 * _SMALL)
        np.matmul(upper[rows, start:], matrix[start:], out=product[rows])
    return product
