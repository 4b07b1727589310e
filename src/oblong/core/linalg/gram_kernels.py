"""The Gram matrix, from short padded tiles.

BLAS packs its operands again, which costs a narrow table more than the products do. Here a tile's
rows are [X, 1, y], padded with zeros to whole blocks, and only the upper triangle is summed.
"""

import numpy as np

from oblong.core.jit import lean_kernel, subroutine
from oblong.core.linalg.tile_kernels import gather_rows
from oblong.core.linalg.vectors import (
    BLOCK_ROWS,
    WIDTH,
    block_product,
    fetch,
    load,
    load_singles,
    splat,
    store,
    total,
)
from oblong.core.records import Array

_BYTES = 8 * WIDTH
_LINE = 64
_add_one, _add_two, _add_three = map(block_product, (1, 2, 3))


@subroutine
def _dot(left: int, right: int, n_bytes: int) -> float:
    products = splat(0.0)
    for k in range(0, n_bytes, _BYTES):
        products = products + load(left + k) * load(right + k)
    return total(products)


@lean_kernel
def add_products(
    layout: Array,
    start: int,
    is_row_major: bool,
    y: Array,
    weights: Array,
    shift: Array,
    to_residual: Array,
    is_score: bool,
    tile: Array,
    scratch: Array,
    sums: Array,
    draws: tuple[int, Array, Array, Array],
) -> None:
    """Add the rows from ``start`` on. Empty ``weights`` are not applied.

    ``draws`` has the first row's position, then the arrays of a ``Draws``, which may be empty.
    """
    position, drawn, marks, tally = draws
    n_columns, length, padded = len(layout), len(tile) - 1, tile.shape[1]
    at, stride, shifts = np.int64(tile.ctypes.data), 8 * padded, np.int64(shift.ctypes.data)
    mix, n_blocks = np.int64(to_residual.ctypes.data), padded // BLOCK_ROWS
    row_stride, is_single, n_bytes = layout[0, 1], layout[0, 2] == 1, 8 * n_columns
    # The next tile's cache lines are asked for in even shares, between the blocks of this one.
    n_runs = 1 if is_row_major else n_columns if 0 < row_stride <= 8 else 0
    n_calls = max(1, n_blocks * (n_blocks + 3) * BLOCK_ROWS // (6 * WIDTH))
    share = n_runs * (length * row_stride // _LINE + 1) // n_calls + 1
    for first in range(0, len(y), length):
        n_rows = min(length, len(y) - first)
        # Whole vectors run into the following rows, so the last few rows are gathered instead.
        is_direct = is_row_major and first + n_rows + WIDTH <= len(y)
        if not is_direct:
            gather_rows(layout, start + first, n_rows, tile, scratch)
        for i in range(n_rows):
            row = at + i * stride
            source = layout[0, 0] + (start + first + i) * row_stride if is_direct else row
            if is_direct and is_single:
                for k in range(0, n_bytes, _BYTES):
                    store(row + k, load_singles(source + k // 2) - load(shifts + k))
            else:
                for k in range(0, n_bytes, _BYTES):
                    store(row + k, load(source + k) - load(shifts + k))
            if is_direct:  # This may run into the next row, or the tile's spare one.
                store(row + n_bytes, splat(0.0))
            tile[i, n_columns], tile[i, n_columns + 1] = 1.0, y[first + i] - shift[n_columns + 1]
        if len(tally):
            base, scale, running, count = tally[0], tally[1], tally[2], int(tally[3])
            for i in range(n_rows):
                row, factor = at + i * stride, weights[first + i] if len(weights) else 1.0
                chance = base + scale * factor * _dot(row, mix, stride) ** 2
                running += min(chance, 1.0)
                if running >= count + 1.0:
                    if count < len(drawn):
                        target = np.int64(drawn.ctypes.data) + count * stride
                        for k in range(0, stride, _BYTES):
                            store(target + k, load(row + k) + load(shifts + k))
                        marks[count, 0], marks[count, 1] = position + first + i, chance
                    count += 1
            tally[2], tally[3] = running, count
        for i in range(n_rows if len(weights) or is_score else 0):
            row, factor = at + i * stride, weights[first + i] if len(weights) else 1.0
            factor = factor * _dot(row, mix, stride) if is_score else np.sqrt(factor)
            for k in range(0, stride, _BYTES):
                store(row + k, load(row + k) * splat(factor))

        run, ahead = 0, 0
        for i in range(0, n_columns + 2, BLOCK_ROWS):
            j = i
            while j < n_columns + 2:
                for _ in range(share):
                    if run < n_runs:
                        fetch(layout[run, 0] + (start + first + length) * layout[run, 1] + ahead)
                        ahead += _LINE
                        if ahead >= length * layout[run, 1]:
                            run, ahead = run + 1, 0
                left, right, block = at + 8 * i, at + 8 * j, np.int64(sums.ctypes.data)
                block += i * stride + 8 * j
                if j + 2 * WIDTH < n_columns + 2:
                    _add_three(left, right, block, stride, n_rows)
                elif j + WIDTH < n_columns + 2:
                    _add_two(left, right, block, stride, n_rows)
                else:
                    _add_one(left, right, block, stride, n_rows)
                j += 3 * WIDTH
