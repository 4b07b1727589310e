"""The loops that read rows of any layout and numeric type as float64.

A layout gives each column's address, stride and type code, as ``Segment.layout`` describes.
"""

import numpy as np

from oblong.core.jit import lean_kernel, prefetch, subroutine
from oblong.core.linalg.vectors import (
    WIDTH,
    convert_run,
    fetch,
    load,
    splat,
    store,
    total,
    transpose_square,
)
from oblong.core.records import Array

_GROUP = 8  # One cache line of a tile.


def scratch_for(n_rows: int) -> Array:
    """What ``gather_rows`` needs: a converted run for each lane, and then the runs' addresses."""
    return np.empty((WIDTH + 1, max(n_rows, WIDTH)), dtype=np.int64)


@subroutine
def _copy_run(code: int, address: int, stride: int, n_rows: int, target: int, step: int) -> None:
    convert_run(code, address, stride, n_rows, target, step)


@lean_kernel
def gather_columns(
    layout: Array, start: int, shift: Array, columns: Array, low: int, high: int
) -> None:
    """Fill ``columns[:, low:high]`` with the rows from ``start`` on, less ``shift``."""
    for j in range(len(layout)):
        run, stride = columns[j][low:high], layout[j, 1]
        target = np.int64(run.ctypes.data)
        _copy_run(layout[j, 2], layout[j, 0] + start * stride, stride, high - low, target, 8)
        for i in range(len(run)):
            run[i] -= shift[j]


@lean_kernel
def gather_rows(layout: Array, start: int, n_rows: int, tile: Array, scratch: Array) -> None:
    """Fill the first rows and columns of a row-major tile with the rows from ``start`` on."""
    n_columns, at, stride = len(layout), np.int64(tile.ctypes.data), 8 * tile.shape[1]
    runs, run_bytes = np.int64(scratch.ctypes.data), 8 * scratch.shape[1]
    is_small = n_columns < WIDTH or n_rows < WIDTH
    for group in range(0, n_columns, WIDTH):
        first = group if is_small else min(group, n_columns - WIDTH)  # The last may overlap.
        for k in range(min(WIDTH, n_columns - first)):
            step, code = layout[first + k, 1], layout[first + k, 2]
            address = layout[first + k, 0] + start * step
            if is_small:
                _copy_run(code, address, step, n_rows, at + 8 * (first + k), stride)
            elif code == 0 and step == 8:
                scratch[WIDTH, k] = address
            else:
                scratch[WIDTH, k] = runs + k * run_bytes
                _copy_run(code, address, step, n_rows, scratch[WIDTH, k], 8)
        for row in range(0, 0 if is_small else n_rows, WIDTH):
            i = min(row, n_rows - WIDTH)
            transpose_square(runs + WIDTH * run_bytes, 8 * i, at + i * stride + 8 * first, stride)


@lean_kernel
def transpose(X: Array, shift: Array, columns: Array) -> None:
    """Fill ``columns`` with those of a row-major X, less ``shift``."""
    n_rows, n_columns = X.shape
    whole = n_rows - n_rows % _GROUP
    for first in range(0, whole, _GROUP):
        at = np.uint64(first)
        for j in range(n_columns):
            prefetch(X, (first + _GROUP) * n_columns + j * _GROUP)
            for k in range(_GROUP):
                columns[j, at + np.uint64(k)] = X[at + np.uint64(k), j] - shift[j]
    for i in range(whole, n_rows):
        for j in range(n_columns):
            columns[j, i] = X[i, j] - shift[j]


@subroutine
def _doubles(layout: Array, j: int, start: int, n_rows: int, room: int) -> tuple[int, int]:
    """The address of a run of column j as doubles, converted if need be, and that of the next's."""
    step, code, after = layout[j, 1], layout[j, 2], min(j + 1, len(layout) - 1)
    address, following = layout[j, 0] + start * step, layout[after, 0] + start * layout[after, 1]
    if code == 0 and step == 8:
        return address, following
    _copy_run(code, address, step, n_rows, room, 8)
    return room, following


@lean_kernel
def add_columns(layout: Array, start: int, slopes: Array, scratch: Array, out: Array) -> None:
    """Add each column times its slope to ``out``, for whole vectors of rows, while in cache."""
    length, runs = scratch.shape[1], np.int64(scratch.ctypes.data)
    for first in range(0, len(out), length):
        n_rows, sums = min(length, len(out) - first), np.int64(out.ctypes.data) + 8 * first
        for j in range(len(layout)):
            address, following = _doubles(layout, j, start + first, n_rows, runs)
            slope = splat(slopes[j])
            for k in range(0, 8 * n_rows, 8 * WIDTH):
                fetch(following + k)
                store(sums + k, load(sums + k) + load(address + k) * slope)


@lean_kernel
def add_column_products(
    layout: Array, start: int, values: Array, scratch: Array, sums: Array
) -> None:
    """Add to ``sums`` each column's product with the ``values``, for whole vectors of rows."""
    length, runs = scratch.shape[1], np.int64(scratch.ctypes.data)
    for first in range(0, len(values), length):
        n_rows, own = min(length, len(values) - first), np.int64(values.ctypes.data) + 8 * first
        for j in range(len(layout)):
            address, following = _doubles(layout, j, start + first, n_rows, runs)
            one = other = splat(0.0)
            for k in range(0, 8 * n_rows, 8 * WIDTH):  # Two sums, in turn.
                fetch(following + k)
                one, other = other, one + load(address + k) * load(own + k)
            sums[j] += total(one + other)


@lean_kernel
def multiply_rows(X: Array, slopes: Array, intercept: float, out: Array) -> None:
    """``intercept + X @ slopes``. Four distant rows at a time keep memory busier than BLAS does."""
    quarter, last = (len(X) + 3) // 4, len(X) - 1
    for a in range(quarter):
        b, c, d = min(a + quarter, last), min(a + 2 * quarter, last), min(a + 3 * quarter, last)
        sum_a = sum_b = sum_c = sum_d = 0.0
        for j in range(X.shape[1]):
            sum_a += X[a, j] * slopes[j]
            sum_b += X[b, j] * slopes[j]
            sum_c += X[c, j] * slopes[j]
            sum_d += X[d, j] * slopes[j]
        out[a], out[b] = intercept + sum_a, intercept + sum_b
        out[c], out[d] = intercept + sum_c, intercept + sum_d
