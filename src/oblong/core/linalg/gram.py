"""The Gram matrix of [1, X, y] less a shift, with a weight for each row."""

import numpy as np

from oblong.core.linalg.coded_gram import coded_products
from oblong.core.linalg.draws import Draws
from oblong.core.linalg.tiles import design_tiles, is_worth_a_kernel
from oblong.core.linalg.vector_products import shifted_products
from oblong.core.records import Array
from oblong.core.rows.matrix import Matrix

# Wider, the sums no longer stay in a core's cache, and BLAS is quicker.
MAX_KERNEL_COLUMNS = 512


def gram_products(
    X: Matrix,
    shift: Array,
    y: Array | None,
    weights: Array | None = None,
    *,
    compiled: bool = False,
    draws: Draws | None = None,
) -> Array:
    """The sum of w a a' over the rows a of [1, X, y] less ``shift``, whose last entry is y's.

    ``compiled`` says that the caller loads Numba anyway, so that smaller blocks use the kernel.
    ``draws`` is filled with a sample of the rows.
    """
    return _products(X, shift, y, weights, None, compiled, draws)


def score_products(
    X: Matrix,
    shift: Array,
    y: Array,
    weights: Array | None,
    coefficients: Array,
    *,
    compiled: bool = False,
) -> Array:
    """The sum of (w e)² a a', in the same one read. e is y's residual under ``coefficients``."""
    return _products(X, shift, y, weights, np.append(-coefficients, 1.0), compiled)


def _products(
    X: Matrix,
    shift: Array,
    y: Array | None,
    weights: Array | None,
    to_residual: Array | None,
    compiled: bool,
    draws: Draws | None = None,
) -> Array:
    if suits_padded_tiles(X, compiled):
        return kernel_products(X, shift, y, weights, to_residual, draws)
    with np.errstate(over="ignore", invalid="ignore"):
        if X.coded is None:
            return _blas_products(X, shift, y, weights, to_residual, draws)
        products = _products_with_codes(X, shift, y, weights, to_residual)
        if draws is not None and y is not None and np.isfinite(products.trace()):
            draws.take(X, shift, y, weights)
    return products


def _blas_products(
    X: Matrix,
    shift: Array,
    y: Array | None,
    weights: Array | None,
    to_residual: Array | None,
    draws: Draws | None,
) -> Array:
    products = np.zeros((len(shift) + 1,) * 2)
    term, residuals = np.empty_like(products), np.empty(0 if draws is None else X.n_rows)
    for rows, tile in design_tiles(X, shift, y, weights):
        if draws is not None:
            np.matmul(tile, draws.to_residual, out=residuals[rows])
        if to_residual is not None:
            tile *= (tile @ to_residual)[:, None]
        products += np.matmul(tile.T, tile, out=term)
    if draws is not None and y is not None and np.isfinite(products.trace()):
        draws.take_by(X, y, residuals)
    return products


def _products_with_codes(
    X: Matrix, shift: Array, y: Array | None, weights: Array | None, to_residual: Array | None
) -> Array:
    coded = X.coded
    assert coded is not None
    y = np.full(X.n_rows, shift[-1]) if y is None else y
    weights = np.ones(X.n_rows) if weights is None else weights
    if to_residual is not None:
        residuals = shifted_products(X, shift[:-1], [to_residual[:-1]])[0] + (y - shift[-1])
        weights = np.square(weights * residuals)
    dense = gram_products(coded.dense, shift[[*coded.places, -1]], y, weights)
    return coded_products(coded, shift, y, weights, dense)


def kernel_products(
    X: Matrix,
    shift: Array,
    y: Array | None,
    weights: Array | None,
    to_residual: Array | None,
    draws: Draws | None = None,
) -> Array:
    from oblong.core.linalg.gram_kernels import add_products
    from oblong.core.linalg.padded import PaddedTile, for_kernels

    tile = PaddedTile(X, shift, np.full(X.n_rows, shift[-1]) if y is None else y)
    mix, sums = np.zeros(0) if to_residual is None else to_residual, tile.zeros(tile.width)
    drawn = np.empty((0, tile.width)), np.empty((0, 2)), np.empty(0)
    if draws is not None:
        draws.rows, mix = np.empty((len(draws.marks), tile.width)), draws.to_residual
        drawn = draws.rows, draws.marks, draws.tally
    mix, is_score = tile.placed(mix), to_residual is not None
    for source, rows in tile.sources():
        add_products(source, for_kernels(weights, rows), mix, is_score, sums, (rows.start, *drawn))
    return np.where(np.tri(tile.width, dtype=bool), sums.T, sums)[tile.places][:, tile.places]


def suits_padded_tiles(X: Matrix, has_numba: bool = False) -> bool:
    """Whether kernels on a ``PaddedTile`` beat BLAS, with ``has_numba`` as in ``tiles``."""
    if X.coded or not (is_worth_a_kernel(X, has_numba) and 0 < X.n_columns <= MAX_KERNEL_COLUMNS):
        return False
    from oblong.core.linalg.vectors import HAS_FMA

    return HAS_FMA
