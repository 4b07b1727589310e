"""Directions of the coefficients that move the fitted values of one row or group alone.

That group's scores sum to zero along such a direction whatever its noise, so no sandwich sees it.
"""

from functools import partial
from operator import add

import numpy as np

from oblong.core.linalg.r_factor import solve_triangle, triangle_times
from oblong.core.linalg.vector_products import product_tiles
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.hashing import scrambled
from oblong.core.threads import one_blas_thread
from oblong.linear.covariance.sandwich import cholesky
from oblong.linear.grouping import GroupOf, row_numbers
from oblong.linear.scores import Scores
from oblong.linear.solution import column_norms

# Far above rounding, as a share of the classical variance. It only prompts the exact check.
_NEGLIGIBLE = 1e-6
_ZERO_VARIANCE = 1e-10  # The marks lie in [-1, 1], so this is rounding.
# A group that alone determines a term holds about half of its variance or more, since the term
# contrasts it with the others. This too only prompts the exact check.
DOMINANT_SHARE = 0.35
_TILE_ROWS = 2048


def find_confined(scores: Scores, products: Array, group_of: GroupOf | None = None) -> Array | None:
    """An orthonormal basis, given the meat of those groups, or of single rows by default.

    Mark each group with a random number. A confined direction is an eigenvector of the Gram matrix
    weighted by the marks, and the marks have no variance over the rows that it moves.
    """
    floor = _NEGLIGIBLE * scores.sigma**2
    if not floor or cholesky(products - floor * np.eye(len(products))) is not None:
        return None
    values, vectors = np.linalg.eigh(products)
    return _confined_among(scores, vectors[:, values <= floor], group_of)


def singular_root(scores: Scores, products: Array) -> tuple[Array, Array | None]:
    """The meat's root and its confined directions, from the products of single rows' raw scores.

    A pivoted Cholesky factor shows the rank far more cheaply than eigenvectors do. Each column is
    scaled by its classical error, so a small pivot bounds the variance in its direction.
    """
    from scipy.linalg.lapack import dpstrf

    root = scores.solution.root[scores.solution.kept]
    scales = column_norms(root.T)
    scaled = products * scales * scales[:, None]
    with one_blas_thread():
        lower, order, rank, _ = dpstrf(scaled.T, 1e-14 * scaled.diagonal().max(), 1, True)
    lower, order = np.tril(lower), order - 1
    lower[:, rank:] = 0.0
    factor = np.empty(lower.shape)
    factor[order] = lower / scales[order, None]
    n_large = int(np.count_nonzero(lower.diagonal() > _NEGLIGIBLE**0.5 * scores.sigma))
    confined = None
    if scores.sigma and (nullity := len(lower) - n_large):
        leading = solve_triangle(lower[:n_large, :n_large].T, lower[n_large:, :n_large].T)
        null_space = np.empty((len(lower), nullity))
        null_space[order] = np.vstack([-leading, np.eye(nullity)]) * scales[order, None]
        confined = _confined_among(scores, np.linalg.qr(solve_triangle(root, null_space))[0], None)
    return triangle_times(root.T, factor), confined


def _confined_among(scores: Scores, null_space: Array, group_of: GroupOf | None) -> Array | None:
    summarise = partial(
        _randomly_weighted_grams, scores.solution.root @ null_space, scores.solution.shift, group_of
    )
    first, second = scores.rows.reduce(summarise, add, "Checking errors")
    means, axes = np.linalg.eigh(first)
    is_confined = ((second @ axes) * axes).sum(axis=0) - means**2 < _ZERO_VARIANCE
    return null_space @ axes[:, is_confined] if is_confined.any() else None


def has_full_rank(scores: Scores, r_factor: Array) -> bool:
    """Whether a triangular root of a meat is clear of the zero that a confined direction leaves."""
    return bool(np.abs(r_factor.diagonal()).min() > _NEGLIGIBLE**0.5 * scores.sigma)


def join_bases(bases: list[Array | None]) -> Array | None:
    present = [basis for basis in bases if basis is not None]
    if not present:
        return None
    vectors, sizes, _ = np.linalg.svd(np.hstack(present), full_matrices=False)
    return vectors[:, sizes > _NEGLIGIBLE**0.5]


def _randomly_weighted_grams(
    root: Array, shift: Array, group_of: GroupOf | None, block: Block
) -> Array:
    ids = (group_of or row_numbers)(block)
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
