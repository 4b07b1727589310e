"""The Gram matrix of [1, X, y] less a shift, with a weight for each row."""

import numpy as np

from oblong.core.linalg.coded_gram import coded_products
from oblong.core.linalg.draws import Draws
from oblong.core.linalg.tiles import column_runs, design_tiles, is_worth_a_kernel
from oblong.core.linalg.vector_products import shifted_products
from oblong.core.records import Array
from oblong.core.rows.matrix import Matrix, read_only
from oblong.core.threads import stop_if_abandoned

# Wider, the sums no longer stay in a core's cache, and BLAS is quicker.
MAX_KERNEL_COLUMNS = 512
_TILE_CELLS = 3072  # Half of a 48 kB first-level cache.
_NOTHING = read_only(np.empty(0))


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
    if X.coded is None and is_worth_a_kernel(X, compiled) and 0 < X.n_columns <= MAX_KERNEL_COLUMNS:
        from oblong.core.linalg.vectors import HAS_FMA

        products = kernel_products(X, shift, y, weights, to_residual, draws) if HAS_FMA else None
        if products is not None:
            return products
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
) -> Array | None:
    """The products from the kernel, or None if X has a type that it cannot read."""
    from oblong.core.linalg import gram_kernels, tile_kernels, vectors

    n_columns = X.n_columns
    padded = -(-(n_columns + 2) // vectors.BLOCK_ROWS) * vectors.BLOCK_ROWS
    length = min(max(_TILE_CELLS // padded // 8 * 8, 64), 128)
    places = np.array([n_columns, *range(n_columns), n_columns + 1])  # Of [1, X, y] in a tile.
    shifts, mix = np.zeros((2, padded))
    shifts[places[1:]] = shift
    if to_residual is not None:
        mix[places] = to_residual
    drawn, marks, tally = np.empty((0, padded)), np.empty((0, 2)), np.empty(0)
    if draws is not None:
        draws.rows, mix[places] = np.empty((len(draws.marks), padded)), draws.to_residual
        drawn, marks, tally = draws.rows, draws.marks, draws.tally
    tile, sums = vectors.aligned_zeros(length + 1, padded), vectors.aligned_zeros(padded, padded)
    y = read_only(np.full(X.n_rows, shift[-1]) if y is None else np.ascontiguousarray(y, float))
    scratch = tile_kernels.scratch_for(length)
    for layout, start, rows in column_runs(X, slice(0, X.n_rows)):
        if layout is None:
            return None
        stop_if_abandoned()
        gram_kernels.add_products(
            layout,
            start,
            _is_row_major(X),
            y[rows],
            _NOTHING if weights is None else read_only(np.ascontiguousarray(weights[rows], float)),
            shifts,
            mix,
            to_residual is not None,
            tile,
            scratch,
            sums,
            (rows.start, drawn, marks, tally),
        )
    return np.where(np.tri(padded, dtype=bool), sums.T, sums)[places][:, places]


def _is_row_major(X: Matrix) -> bool:
    """Whether each row is consecutive floats, and near enough to the next to read ahead."""
    data = X.data
    return (
        isinstance(data, np.ndarray)
        and data.dtype.kind == "f"
        and data.strides[1] == data.itemsize
        and X.n_columns <= data.strides[0] // data.itemsize <= 4 * X.n_columns
    )
