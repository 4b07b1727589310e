"""The loops that copy rows of any layout and numeric type into a float64 tile."""

from typing import Any

import numpy as np
from numba import carray, types

from oblong.core.jit import intrinsic, kernel, lean_kernel, prefetch
from oblong.core.records import Array

_GROUP = 8  # One cache line of a tile.


@intrinsic
def _pointer(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), generate


@kernel
def _copy_as(dtype: Any, size: int, address: int, stride: int, shift: float, out: Array) -> None:
    if stride == size:
        values = carray(_pointer(address), len(out), dtype)
        for i in range(len(out)):
            out[i] = values[i] - shift
    else:
        for i in range(len(out)):
            out[i] = carray(_pointer(address + i * stride), 1, dtype)[0] - shift


@kernel
def _copy_run(code: int, address: int, stride: int, shift: float, out: Array) -> None:
    if code == 0:
        _copy_as(np.float64, 8, address, stride, shift, out)
    elif code == 1:
        _copy_as(np.float32, 4, address, stride, shift, out)
    elif code == 2:
        _copy_as(np.int64, 8, address, stride, shift, out)
    elif code == 3:
        _copy_as(np.int32, 4, address, stride, shift, out)
    elif code == 4:
        _copy_as(np.int16, 2, address, stride, shift, out)
    elif code == 5:
        _copy_as(np.int8, 1, address, stride, shift, out)
    else:
        _copy_as(np.uint8, 1, address, stride, shift, out)


@kernel
def _copy_column(layout: Array, j: int, start: int, shift: float, out: Array) -> None:
    stride = layout[j, 1]
    _copy_run(layout[j, 2], layout[j, 0] + start * stride, stride, shift, out)


@kernel
def gather_columns(
    layout: Array, start: int, shift: Array, columns: Array, low: int, high: int
) -> None:
    """Fill ``columns[:, low:high]`` with the rows from ``start`` on, less ``shift``."""
    for j in range(len(layout)):
        _copy_column(layout, j, start, shift[j], columns[j][low:high])


@kernel
def gather_rows(layout: Array, start: int, tile: Array) -> None:
    """Fill a row-major tile with the rows from ``start`` on."""
    n_rows, n_columns = tile.shape
    runs = np.empty((_GROUP, n_rows))
    for first in range(0, n_columns, _GROUP):
        width, at = min(_GROUP, n_columns - first), np.uint64(first)
        for k in range(width):
            _copy_column(layout, first + k, start, 0.0, runs[k])
        if width == _GROUP:  # A fixed count lets the loop unroll.
            for i in range(n_rows):
                for k in range(_GROUP):
                    tile[i, at + np.uint64(k)] = runs[k, i]
        else:
            for k in range(width):
                for i in range(n_rows):
                    tile[i, at + np.uint64(k)] = runs[k, i]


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
