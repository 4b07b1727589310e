"""The Gram matrix of columns that hold categories as codes: counts, and sums by level."""

from itertools import combinations

import numpy as np

from oblong.core.linalg.tiles import design_tiles, is_worth_a_kernel
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import CodedColumns


def coded_products(
    X: CodedColumns, shift: Array, y: Array, weights: Array, dense_products: Array
) -> Array:
    """All the products of [1, X, y] less ``shift``, given those of 1, the dense columns and y."""
    size, places = len(X) + 2, np.r_[0, X.places + 1, len(X) + 1]
    products, weighted = np.zeros((size, size)), X.values * weights
    sums = _level_sums(X, shift[places[1:] - 1], y, weighted)
    products[1:-1, places], products[places, 1:-1] = sums, sums.T
    products[np.ix_(places, places)] = dense_products
    cells = products.reshape(-1)
    squares = np.bincount(X.columns.ravel(), (weighted * X.values).ravel(), len(X))
    cells[size + 1 : -1 : size + 1] += squares
    for a, b in combinations(range(len(X.columns)), 2):
        left, right = X.columns[a], X.columns[b]
        (low, high), (first, last) = (
            (positions.min(), positions.max() + 1) for positions in (left, right)
        )
        pairs = (left - low) * (last - first) + (right - first)
        table = np.bincount(pairs, weighted[a] * X.values[b], (high - low) * (last - first))
        products[low + 1 : high + 1, first + 1 : last + 1] = table.reshape(high - low, -1)
        products[first + 1 : last + 1, low + 1 : high + 1] = table.reshape(high - low, -1).T
    steps = np.r_[0.0, shift]
    steps[places] = 0.0
    if len(moved := np.flatnonzero(steps)):  # Few coded columns are typically other than zero.
        products[moved] -= np.outer(steps[moved], products[0])
        products[:, moved] -= np.outer(products[:, 0], steps[moved])
    return products


def _level_sums(X: CodedColumns, shift: Array, y: Array, weighted: Array) -> Array:
    """Each coded column's products with 1, the dense columns and y."""
    sums = np.zeros((len(X), len(shift) + 1))
    for columns, factors in zip(X.columns, weighted, strict=True):
        if is_worth_a_kernel(X.dense):
            from oblong.core.linalg.buckets import bucket_sums

            sums += bucket_sums(Block(X.dense, y), columns, factors, shift, len(X), checked=False)
            continue
        for rows, tile in design_tiles(X.dense, shift, y):
            for j, column in enumerate(tile.T):
                sums[:, j] += np.bincount(columns[rows], column * factors[rows], len(X))
    return sums
