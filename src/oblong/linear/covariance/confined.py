"""Directions of the coefficients that move the fitted values of one row or group alone.

That group's scores sum to zero along such a direction whatever its noise, so no sandwich sees it.
"""

from functools import partial
from operator import add

import numpy as np

from oblong.core.linalg.vector_products import product_tiles
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.keys import scrambled
from oblong.linear.covariance.sandwich import cholesky
from oblong.linear.grouping import GroupOf
from oblong.linear.scores import Scores

_SILENT = 1e-6  # Far above rounding, as a share of the classical variance. It only prompts a look.
_NO_SPREAD = 1e-10  # The marks lie in [-1, 1], so this is rounding.
# A group that alone determines a term holds about half of its variance or more, since the term
# contrasts it with the others. This too only prompts a look.
DOMINANT_SHARE = 0.35
_TILE_ROWS = 2048


def find_confined(scores: Scores, products: Array, group_of: GroupOf | None = None) -> Array | None:
    """An orthonormal basis, given the meat of those groups, or of single rows by default.

    Mark each group with a random number. A confined direction is an eigenvector of the Gram matrix
    weighted by the marks, and the marks have no variance over the rows that it moves.
    """
    floor = _SILENT * scores.sigma**2
    if not floor or cholesky(products - floor * np.eye(len(products))) is not None:
        return None
    values, vectors = np.linalg.eigh(products)
    silent = vectors[:, values <= floor]
    summarise = partial(_marked, scores.solution.root @ silent, scores.solution.shift, group_of)
    first, second = scores.rows.reduce(summarise, add, "Checking errors")
    means, axes = np.linalg.eigh(first)
    is_confined = ((second @ axes) * axes).sum(axis=0) - means**2 < _NO_SPREAD
    return silent @ axes[:, is_confined] if is_confined.any() else None


def has_full_rank(scores: Scores, r_factor: Array) -> bool:
    """Whether a triangular root of a meat is clear of the zero that a confined direction leaves."""
    return bool(np.abs(r_factor.diagonal()).min() > _SILENT**0.5 * scores.sigma)


def join_bases(bases: list[Array | None]) -> Array | None:
    present = [basis for basis in bases if basis is not None]
    if not present:
        return None
    vectors, sizes, _ = np.linalg.svd(np.hstack(present), full_matrices=False)
    return vectors[:, sizes > _SILENT**0.5]


def _marked(root: Array, shift: Array, group_of: GroupOf | None, block: Block) -> Array:
    ids = block.start + np.arange(block.X.n_rows) if group_of is None else group_of(block)
    marks = scrambled(np.ascontiguousarray(ids)) / 2.0**63
    squares = marks**2
    if group_of is None and block.frequencies is not None:
        squares += block.frequencies > 1  # Its copies are different rows.
    products = np.zeros((2, root.shape[1], root.shape[1]))
    if (weights := block.total_weights) is not None:
        marks, squares = marks * weights, squares * weights
    for rows, tile in product_tiles(block.X, shift[:-1], _TILE_ROWS):
        moved = tile.times(root)
        products[0] += (moved.T * marks[rows]) @ moved
        products[1] += (moved.T * squares[rows]) @ moved
    return products
