"""Each group's summed scores and partial leverages, which clusters and periods both need.

Group g's score is s_g = Σ w e x over its rows. ``leverage`` defines the partial leverages.
"""

import numpy as np

from oblong.core.linalg.buckets import bucket_sums
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import read_only
from oblong.linear.covariance.kernels import add_columns
from oblong.linear.covariance.leverage import Leverage
from oblong.linear.solution import Solution


def score_factors(solution: Solution, block: Block) -> Array:
    """What multiplies each row to give its score."""
    residuals, weights = solution.residuals(block), block.total_weights
    return residuals if weights is None else residuals * weights


def sum_scores(block: Block, factors: Array, shift: Array, codes: Array, n_groups: int) -> Array:
    """Each group's scores, and last its weight."""
    sums = bucket_sums(block, codes, factors, shift, n_groups)
    sums[:, -1] = np.bincount(codes, block.total_weights, n_groups)
    return sums


def whiten_scores(solution: Solution, sums: Array) -> tuple[Array, Array]:
    """Which groups have weight, and their scores in the coordinates of a ``Meat``."""
    counted = sums[:, -1] > 0
    return counted, (sums if counted.all() else sums[counted])[:, :-1] @ solution.root


def sum_partial_leverages(leverage: Leverage, block: Block, codes: Array, n_groups: int) -> Array:
    """Each group's share in each term."""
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
