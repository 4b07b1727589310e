"""Sums of rows by bucket: a cluster, a level or a random group."""

import numpy as np

from oblong.core.linalg.row_kernels import add_to_buckets
from oblong.core.linalg.tiles import row_major_tiles
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import read_only


def bucket_sums(
    block: Block, buckets: Array, factors: Array, shift: Array, n_buckets: int
) -> Array:
    """Sum [1, X, y] less ``shift``, each row times its factor, into that row's bucket."""
    sums, y = np.zeros((n_buckets, len(shift) + 1)), read_only(block.y)
    for rows, tile in row_major_tiles(block.X):
        add_to_buckets(tile, y[rows], buckets[rows], factors[rows], shift, sums)
    return checked_sums(sums, block)


def checked_sums(sums: Array, block: Block) -> Array:
    """Sums that are not finite betray a bad cell: name it."""
    if not np.isfinite(np.sum(sums)):
        block.X.check_finite(block.start)
    return sums
