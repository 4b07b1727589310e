"""The Gram matrix of [1, X, y] less a shift, with a weight for each row."""

import numpy as np

from oblong.core.linalg.tiles import design_tiles
from oblong.core.records import Array
from oblong.core.rows.matrix import Matrix


def gram_products(X: Matrix, shift: Array, y: Array | None, weights: Array | None = None) -> Array:
    """The sum of w a a' over the rows a of [1, X, y] less ``shift``, whose last entry is y's."""
    return _products(X, shift, y, weights, None)


def score_products(
    X: Matrix, shift: Array, y: Array, weights: Array | None, coefficients: Array
) -> Array:
    """The sum of (w e)² a a', in the same one read. e is y's residual under ``coefficients``."""
    return _products(X, shift, y, weights, np.append(-coefficients, 1.0))


def _products(
    X: Matrix, shift: Array, y: Array | None, weights: Array | None, to_residual: Array | None
) -> Array:
    products = np.zeros((len(shift) + 1,) * 2)
    term = np.empty_like(products)
    with np.errstate(over="ignore", invalid="ignore"):
        for _, tile in design_tiles(X, shift, y, weights):
            if to_residual is not None:
                tile *= (tile @ to_residual)[:, None]
            products += np.matmul(tile.T, tile, out=term)
    return products
