"""The steps that kernels take on a ``PaddedTile``.

A narrow row is only a register or two, so each inner loop runs down the rows. Some steps take
several rows at once, and compute unused values for the tile's rows past the last.
"""

import numpy as np

from oblong.core.jit import subroutine
from oblong.core.linalg.tile_kernels import gather_rows
from oblong.core.linalg.vectors import (
    BLOCK_ROWS,
    WIDTH,
    block_product,
    load,
    load_singles,
    splat,
    store,
    total,
)
from oblong.core.records import Array

# The columns' layout, the first row in it, whether rows lie whole, y, the shift, the tile, scratch
# for ``gather_rows``, and room for a number for each of the tile's rows.
Source = tuple[Array, int, bool, Array, Array, Array, Array, Array]

BYTES = 8 * WIDTH
_times_one, _times_two, _times_three = (block_product(n, by_rows=True) for n in (1, 2, 3))


@subroutine
def address(array: Array) -> int:
    return np.int64(array.ctypes.data)  # type: ignore[return-value]


@subroutine
def fill(source: Source, first: int) -> int:
    """Fill the tile with the rows from ``first`` on, and count them."""
    layout, start, is_row_major, y, shift, tile, scratch, _ = source
    n_columns, n_rows = len(layout), min(len(tile) - 1, len(y) - first)
    at, stride, shifts, n_bytes = address(tile), tile.strides[0], address(shift), 8 * len(layout)
    # Whole vectors run into the following rows, so the last few rows are gathered instead.
    if is_row_major and first + n_rows + WIDTH <= len(y):
        for i in range(n_rows):
            row, cells = at + i * stride, layout[0, 0] + (start + first + i) * layout[0, 1]
            if layout[0, 2] == 1:
                for k in range(0, n_bytes, BYTES):
                    store(row + k, load_singles(cells + k // 2) - load(shifts + k))
            else:
                for k in range(0, n_bytes, BYTES):
                    store(row + k, load(cells + k) - load(shifts + k))
            store(row + n_bytes, splat(0.0))  # This may run into the next row, or the spare one.
    else:
        gather_rows(layout, start + first, n_rows, tile, scratch)
        for k in range(0, n_bytes, BYTES):
            less = load(shifts + k)
            for i in range(n_rows):
                store(at + i * stride + k, load(at + i * stride + k) - less)
    one, last, centre = np.uint64(n_columns), np.uint64(n_columns + 1), shift[0, n_columns + 1]
    for i in range(n_rows):
        tile[i, one], tile[i, last] = 1.0, y[np.uint64(first + i)] - centre
    return n_rows


@subroutine
def dots(tile: Array, n_rows: int, vectors: int, step: int, out: Array) -> None:
    """Each row's product with a vector. Those lie ``step`` bytes apart, from an address."""
    stride = tile.strides[0]
    for i in range(0, n_rows, 4):
        row, own = address(tile) + i * stride, vectors + i * step
        a = b = c = d = splat(0.0)
        for k in range(0, stride, BYTES):
            a = a + load(row + k) * load(own + k)
            b = b + load(row + stride + k) * load(own + step + k)
            c = c + load(row + 2 * stride + k) * load(own + 2 * step + k)
            d = d + load(row + 3 * stride + k) * load(own + 3 * step + k)
        out[i], out[i + 1], out[i + 2], out[i + 3] = total(a), total(b), total(c), total(d)


@subroutine
def times(tile: Array, n_rows: int, matrix: Array, out: Array) -> None:
    """Fill ``out`` with the tile's first columns times a matrix of padded rows."""
    stride = tile.strides[0]
    for k in range(0, stride, 3 * BYTES):
        for i in range(0, n_rows, BLOCK_ROWS):
            left, right = address(tile) + i * stride, address(matrix) + k
            block = address(out) + i * stride + k
            if k + 2 * BYTES < stride:
                _times_three(left, right, block, stride, len(matrix))
            elif k + BYTES < stride:
                _times_two(left, right, block, stride, len(matrix))
            else:
                _times_one(left, right, block, stride, len(matrix))
