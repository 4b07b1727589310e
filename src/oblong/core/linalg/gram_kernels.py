"""The Gram matrix, from short padded tiles.

BLAS packs its operands again, which costs a narrow table more than the products do. Here a tile's
rows are [X, 1, y], padded with zeros to whole blocks, and only the upper triangle is summed.
"""

import numpy as np

from oblong.core.jit import lean_kernel
from oblong.core.linalg.padded_kernels import BYTES, Source, address, dots, fill
from oblong.core.linalg.vectors import BLOCK_ROWS, WIDTH, block_product, fetch, load, splat, store
from oblong.core.records import Array

_LINE = 64
_add_one, _add_two, _add_three = map(block_product, (1, 2, 3))


@lean_kernel
def add_products(
    source: Source,
    weights: Array,
    to_residual: Array,
    is_score: bool,
    sums: Array,
    draws: tuple[int, Array, Array, Array],
) -> None:
    """Empty ``weights`` are not applied.

    ``draws`` has the first row's position, then the arrays of a ``Draws``, which may be empty.
    """
    layout, start, is_row_major, y, shift, tile, _, factors = source
    position, drawn, marks, tally = draws
    n_columns, length, at, stride = len(layout), len(tile) - 1, address(tile), tile.strides[0]
    row_stride, n_blocks = layout[0, 1], tile.shape[1] // BLOCK_ROWS
    # The next tile's cache lines are asked for in even shares, between the blocks of this one.
    n_runs = 1 if is_row_major else n_columns if 0 < row_stride <= 8 else 0
    n_calls = max(1, n_blocks * (n_blocks + 3) * BLOCK_ROWS // (6 * WIDTH))
    share = n_runs * (length * row_stride // _LINE + 1) // n_calls + 1
    for first in range(0, len(y), length):
        n_rows, own = fill(source, first), weights[first:]
        if len(tally) or is_score:
            dots(tile, n_rows, address(to_residual), 0, factors)
        if len(tally):
            base, scale, running, count = tally[0], tally[1], tally[2], int(tally[3])
            for i in range(n_rows):
                chance = base + scale * (own[i] if len(own) else 1.0) * factors[i] ** 2
                running += min(chance, 1.0)
                if running >= count + 1.0:
                    if count < len(drawn):
                        row, target = at + i * stride, address(drawn) + count * stride
                        for k in range(0, stride, BYTES):
                            store(target + k, load(row + k) + load(address(shift) + k))
                        marks[count, 0], marks[count, 1] = position + first + i, chance
                    count += 1
            tally[2], tally[3] = running, count
        for i in range(n_rows if len(own) else 0):
            factors[i] = own[i] * factors[i] if is_score else np.sqrt(own[i])
        for k in range(0, stride if len(own) or is_score else 0, BYTES):
            for i in range(n_rows):
                store(at + i * stride + k, load(at + i * stride + k) * splat(factors[i]))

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
                left, right, block = at + 8 * i, at + 8 * j, address(sums)
                block += i * stride + 8 * j
                if j + 2 * WIDTH < n_columns + 2:
                    _add_three(left, right, block, stride, n_rows)
                elif j + WIDTH < n_columns + 2:
                    _add_two(left, right, block, stride, n_rows)
                else:
                    _add_one(left, right, block, stride, n_rows)
                j += 3 * WIDTH
