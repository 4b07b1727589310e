"""Each group's summed scores and partial leverages, which clusters and periods both need.

Group g's score is s_g = Σ w e x over its rows. ``leverage`` defines the partial leverages.
"""

import numpy as np

from oblong.core.linalg.buckets import bucket_sums, checked_sums
from oblong.core.linalg.gram import suits_padded_tiles
from oblong.core.linalg.padded import PaddedTile, for_kernels
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import read_only
from oblong.linear.covariance.kernels import add_columns
from oblong.linear.covariance.leverage import Leverage
from oblong.linear.covariance.leverage_kernels import add_group_sums
from oblong.linear.solution import Solution


def sum_by_group(
    solution: Solution, leverage: Leverage | None, block: Block, codes: Array, n_groups: int
) -> tuple[Array, Array | None]:
    """Each group's scores and last its weight; and with a ``leverage``, its share in each term."""
    if suits_padded_tiles(block.X, has_numba=True) and (not leverage or leverage.keeps_digits):
        to_residual = np.append(-solution.coefficients, 1.0)[None]
        sums, shares = project_by_group(
            block, solution.shift, to_residual, codes, n_groups, leverage
        )
        return checked_sums(sums, block), shares
    weights = block.total_weights
    factors = solution.residuals(block) * (1.0 if weights is None else weights)
    sums = bucket_sums(block, codes, factors, solution.shift, n_groups)
    sums[:, -1] = np.bincount(codes, weights, n_groups)
    return sums, _sum_partial_leverages(leverage, block, codes, n_groups) if leverage else None


def project_by_group(
    block: Block,
    shift: Array,
    vectors: Array,
    codes: Array,
    n_groups: int,
    leverage: Leverage | None = None,
) -> tuple[Array, Array | None]:
    """The same, where a row's residual is its product with one vector, or with its group's own."""
    tile, codes = PaddedTile(block.X, shift, block.y), read_only(codes)
    sums, shares = tile.zeros(n_groups), tile.zeros(n_groups if leverage else 0)
    matrix = leverage.placed_in(tile) if leverage else shares
    vectors, work, weights = tile.placed(vectors), tile.zeros(tile.length), block.total_weights
    for source, rows in tile.sources():
        own = for_kernels(weights, rows)
        add_group_sums(source, own, codes[rows], vectors, matrix, work, sums, shares)
    one = block.X.n_columns
    sums = np.hstack([sums[:, one, None], sums[:, :one], sums[:, one + 1, None]])
    return sums, leverage.shares_from(tile, shares) if leverage else None


def whiten_scores(solution: Solution, sums: Array) -> tuple[Array, Array]:
    """Which groups have weight, and their scores in the coordinates of a ``Meat``."""
    counted = sums[:, -1] > 0
    return counted, (sums if counted.all() else sums[counted])[:, :-1] @ solution.root


def _sum_partial_leverages(leverage: Leverage, block: Block, codes: Array, n_groups: int) -> Array:
    totals, weights = np.zeros((n_groups, len(leverage.matrix))), block.total_weights
    for rows, terms, partial_leverages in leverage.partial_leverages(block.X):
        if weights is not None:
            partial_leverages.T[...] *= weights[rows]
        if isinstance(terms, slice):
            add_columns(np.ascontiguousarray(partial_leverages.T), read_only(codes[rows]), totals)
        else:
            starts = codes[rows] * totals.shape[1]
            cells = starts + terms if partial_leverages.ndim == 1 else np.add.outer(starts, terms)
            np.add.at(totals.reshape(-1), cells.ravel(), partial_leverages.ravel())
    return totals
