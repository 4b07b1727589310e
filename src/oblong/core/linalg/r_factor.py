"""The R factor of [1, X, y], which holds all that least squares needs from the rows.

R'R = A'WA for A = [1, X, y]. It comes from Cholesky where that keeps enough digits, and otherwise
from a QR of each block's stacked factors (Demmel, Grigori, Hoemmen and Langou, 2012).
"""

import operator
from dataclasses import dataclass
from functools import partial

import numpy as np

from oblong.core.errors import InputError
from oblong.core.linalg.draws import Draws
from oblong.core.linalg.gram import gram_products
from oblong.core.linalg.tiles import design_tiles
from oblong.core.linalg.vector_products import product_tiles
from oblong.core.records import Array, Record
from oblong.core.rows.block import Block
from oblong.core.rows.passes import Rows
from oblong.core.threads import one_blas_thread

MAX_COLUMNS = 5000

# The Gram matrix loses about log10 of these inflation factors in digits, and QR half as many.
_MAX_COLUMN_INFLATION = 1e5
_MAX_RESPONSE_INFLATION = 1e6
_FEW_ROWS = 256  # With so few, the stable route costs nothing.
_SHIFT_ROWS = 15
_NULL_TILE_CELLS = 2**18
# NumPy solves these as quickly, and importing scipy.linalg adds 6% to a small command's time.
_SMALL_TRIANGLE = 64
_BAND_ROWS = 256  # Enough rows for a matrix product to run at full speed.
# The Gram matrix's rounding is below the jitter, and a column that the earlier ones leave this
# share of is past the inflation allowed.
_JITTER, _REPEAT_SHARE = 1e-12, 1e-7
_EXACT = 1e-14  # A tenth of what the rank rule in oblong.linear.solution takes for rounding.


@dataclass(frozen=True)
class RFactor(Record):
    """R with R'R = A'WA, where A = [1, X - shift[:-1], y - shift[-1]] and W holds the weights.

    The shift is a typical row, so that large means cost no digits. ``n_rows`` counts the rows of
    positive weight, with frequencies. See ``oblong.linear.solution.solve`` for the fit.
    """

    factor: Array
    shift: Array
    n_rows: int
    weighted: bool = False

    def shifted_to(self, shift: Array) -> Array:
        """The factor for another shift. Only its first row changes."""
        factor = self.factor.copy()
        factor[0, 1:] += factor[0, 0] * (self.shift - shift)
        return factor

    def merge(self, other: "RFactor") -> "RFactor":
        if not (self.n_rows and other.n_rows):
            return self if self.n_rows else other
        factor = triangulate(np.vstack([self.factor, other.shifted_to(self.shift)]))
        return RFactor(
            factor, self.shift, self.n_rows + other.n_rows, self.weighted or other.weighted
        )

    def reordered(self, columns: list[int], response: int = -1) -> "RFactor":
        """The factor of some columns of [X, y], in the order given."""
        chosen = np.arange(len(self.shift))[[*columns, response]]
        factor = triangulate(self.factor[:, np.append(0, chosen + 1)])
        return RFactor(factor, self.shift[chosen], self.n_rows, self.weighted)

    @property
    def total_weight(self) -> float:
        return float(self.factor[0, 0] ** 2)

    @property
    def means(self) -> Array:
        """The weighted mean of each column of X, then of y."""
        return self.shift + self.factor[0, 1:] / self.factor[0, 0]

    @property
    def scales(self) -> Array:
        """Their standard deviations, with the total weight as divisor."""
        return np.hypot.reduce(self.factor[1:, 1:], axis=0) / abs(self.factor[0, 0])


@dataclass(frozen=True)
class Gram:
    """A'WA itself, for the same A."""

    products: Array
    shift: Array
    n_rows: int
    weighted: bool = False

    def merge(self, other: "Gram") -> "Gram":
        if not (self.n_rows and other.n_rows):
            return self if self.n_rows else other
        step = np.append(0.0, other.shift - self.shift)
        with np.errstate(over="ignore", invalid="ignore"):
            sums = other.products[0] + other.products[0, 0] * step / 2
            products = np.array([step, sums]).T @ np.array([sums, step])
            products += self.products
            products += other.products
        return Gram(
            products, self.shift, self.n_rows + other.n_rows, self.weighted or other.weighted
        )

    def cholesky(self) -> RFactor | None:
        """The factor, or None if the products have lost too many digits to give it."""
        return self._factor(np.ones(len(self.products), dtype=bool))

    def without_repeats(self) -> tuple[RFactor, Array] | None:
        """The factor, if some columns of X are exact combinations of earlier ones.

        For each it gives the vector that [1, X - shift] must map to zero, which only the rows show.
        """
        if (unit := self._unit_diagonal()) is None:
            return None
        scaled = unit[0][:-1, :-1]
        try:
            pivots = np.linalg.cholesky(scaled + _JITTER * np.eye(len(scaled))).diagonal()
        except np.linalg.LinAlgError:
            return None
        kept = np.append(pivots**2 > _REPEAT_SHARE, True)
        if kept.all() or (r_factor := self._factor(kept)) is None:
            return None
        used = np.flatnonzero(kept[:-1] & (r_factor.factor.diagonal()[:-1] != 0))
        null_vectors = np.eye(len(scaled))[:, ~kept[:-1]]
        inverse = invert_triangle(r_factor.factor[np.ix_(used, used)])
        null_vectors[used] = -inverse @ r_factor.factor[np.ix_(used, ~kept)]
        return r_factor, null_vectors

    def _unit_diagonal(self) -> tuple[Array, Array] | None:
        """The products of columns scaled to length 1, and their lengths."""
        squares, varies = self.products.diagonal(), self.products.any(axis=0)
        if not (np.isfinite(self.products).all() and (squares[varies] > 1e-250).all()):
            return None
        norms = np.where(varies, np.sqrt(squares), 1.0)
        scaled = self.products / norms / norms[:, None]
        np.fill_diagonal(scaled, 1.0)
        return scaled, norms * varies

    def _factor(self, kept: Array) -> RFactor | None:
        if (unit := self._unit_diagonal()) is None:
            return None
        scaled, norms = unit
        try:
            factor = np.linalg.cholesky(scaled if kept.all() else scaled[np.ix_(kept, kept)]).T
        except np.linalg.LinAlgError:
            return None
        inverse = invert_triangle(factor[:-1, :-1])
        inflation = np.square(inverse).sum(axis=1).max()
        if inflation > _MAX_COLUMN_INFLATION or factor[-1, -1] ** -2 > _MAX_RESPONSE_INFLATION:
            return None
        if not kept.all():
            whole, columns = np.zeros_like(scaled), np.flatnonzero(kept)[:-1]
            whole[np.ix_(kept, kept)] = factor
            whole[np.ix_(columns, ~kept)] = inverse.T @ scaled[np.ix_(columns, ~kept)]
            factor = np.triu(whole)
        return RFactor(factor * norms, self.shift, self.n_rows, self.weighted)


def factorise(rows: Rows, gram: Gram | None = None) -> RFactor:
    """One fast pass for the Gram matrix, and a stable one by QR only if that is ill conditioned.

    A caller that has summed ``block_gram`` itself gives the ``gram``.
    """
    check_width(len(rows.labels))
    gram = gram or rows.reduce(block_gram, Gram.merge, "Summing the rows")
    if gram.n_rows == 0:
        raise InputError("Every weight is zero, so no row is left to fit.")
    r_factor = None
    if gram.n_rows > _FEW_ROWS:
        r_factor = gram.cholesky() or _with_checked_repeats(rows, gram)
    return r_factor or rows.reduce(_block_r_factor, RFactor.merge, "Factorising the rows")


def _with_checked_repeats(rows: Rows, gram: Gram) -> RFactor | None:
    """One read tells an exact repeat from a near one, at a fraction of the cost of QR."""
    if (found := gram.without_repeats()) is None:
        return None
    r_factor, null_vectors = found
    null_vectors[0] -= gram.shift[:-1] @ null_vectors[1:]
    squares = rows.reduce(partial(_null_squares, null_vectors), operator.add, "Checking columns")
    sizes = np.hypot.reduce(r_factor.shifted_to(np.zeros_like(gram.shift))[:, :-1], axis=0)
    return r_factor if (np.sqrt(squares) <= _EXACT * (sizes @ np.abs(null_vectors))).all() else None


def _null_squares(null_vectors: Array, block: Block) -> Array:
    squares, weights = np.zeros(null_vectors.shape[1]), block.total_weights
    most = _NULL_TILE_CELLS // len(squares) + 1
    for rows, tile in product_tiles(block.X, np.zeros(block.X.n_columns), most):
        leftovers = np.square(tile.times(null_vectors))
        squares += leftovers.sum(axis=0) if weights is None else weights[rows] @ leftovers
    return squares


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise InputError(
            f"The design has {n_columns:,} columns, and least squares takes at most "
            f"{MAX_COLUMNS:,}. Drop some, or use model averaging, which is made for wide tables."
        )


def typical_row(block: Block) -> Array:
    """The median of a few spaced rows of [X, y]: a value each column really takes."""
    weights = block.total_weights
    steps = np.arange(1, 2 * _SHIFT_ROWS, 2)
    picks = steps * block.X.n_rows // (2 * _SHIFT_ROWS)
    if weights is not None and not weights[picks].all() and len(used := (weights > 0).nonzero()[0]):
        picks = used[steps * len(used) // (2 * _SHIFT_ROWS)]
    sample = np.column_stack([block.X.select(picks).to_numpy(), block.y[picks]])
    return np.sort(sample, axis=0)[_SHIFT_ROWS // 2].copy()


def block_gram(
    block: Block, compiled: bool = False, *, shift: Array | None = None, draws: Draws | None = None
) -> Gram:
    shift = typical_row(block) if shift is None else shift
    products = gram_products(
        block.X, shift, block.y, block.total_weights, compiled=compiled, draws=draws
    )
    if not np.isfinite(products.trace()):
        block.X.check_finite(block.start)
    return Gram(products, shift, block.count(), block.weights is not None)


def _block_r_factor(block: Block) -> RFactor:
    shift = typical_row(block)
    factor = np.empty((0, len(shift) + 1))
    for _, tile in design_tiles(block.X, shift, block.y, block.total_weights):
        factor = triangulate(np.vstack([factor, tile]))
    return RFactor(factor, shift, block.count(), block.weights is not None)


def triangulate(matrix: Array) -> Array:
    """The square R of a QR factorisation, padded with zero rows if the matrix is wide."""
    factor = np.zeros((matrix.shape[1],) * 2)
    factor[: len(matrix)] = np.linalg.qr(matrix, mode="r")
    return factor


def solve_triangle(upper: Array, right: Array) -> Array:
    """Solve ``upper @ x = right``."""
    if len(upper) <= _SMALL_TRIANGLE:
        return np.linalg.solve(upper, right)
    from scipy.linalg import solve_triangular

    with one_blas_thread():  # SciPy has its own BLAS, whose idle threads would slow the next pass.
        return solve_triangular(upper, right, check_finite=False)


def invert_triangle(upper: Array) -> Array:
    if len(upper) <= _SMALL_TRIANGLE:
        return solve_triangle(upper, np.eye(len(upper)))
    from scipy.linalg.lapack import dtrtri  # A third of the work of solving for the identity.

    with one_blas_thread():
        inverse, zero_at = dtrtri(np.triu(upper).T, lower=True, overwrite_c=True)
    if zero_at:
        raise np.linalg.LinAlgError("The triangle is singular.")
    return inverse.T


def triangle_times(triangle: Array, right: Array) -> Array:
    """``triangle @ right``, in bands of rows that each skip their leading and trailing zeros."""
    if len(triangle) <= _BAND_ROWS:
        return triangle @ right
    product = np.zeros((len(triangle), right.shape[1]))
    for start in range(0, len(triangle), _BAND_ROWS):
        rows = slice(start, start + _BAND_ROWS)
        if len(used := np.flatnonzero(triangle[rows].any(axis=0))):
            span = slice(used[0], used[-1] + 1)
            np.matmul(triangle[rows, span], right[span], out=product[rows])
    return product
