"""The triangular factor of [1, X, y], which holds all that least squares needs from the rows."""

from dataclasses import dataclass

import numpy as np

from oblong.core.errors import InputError
from oblong.core.linalg.gram import gram_products
from oblong.core.linalg.tiles import design_tiles
from oblong.core.records import Array, Record
from oblong.core.rows.block import Block
from oblong.core.rows.passes import Rows

MAX_COLUMNS = 5000

# The Gram matrix loses about log10 of these inflation factors in digits, and QR half as many.
_MAX_COLUMN_INFLATION = 1e5
_MAX_RESPONSE_INFLATION = 1e6
_FEW_ROWS = 256  # With so few, the stable route costs nothing.
_SHIFT_ROWS = 15


@dataclass(frozen=True)
class Triangle(Record):
    """R with R'R = A'WA, where A = [1, X - shift[:-1], y - shift[-1]] and W holds the weights.

    The shift is a typical row, so that large means cost no digits. ``n_rows`` counts the rows of
    positive weight. See ``oblong.linear.solution.solve`` for the fit.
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

    def merge(self, other: "Triangle") -> "Triangle":
        if not (self.n_rows and other.n_rows):
            return self if self.n_rows else other
        factor = triangulate(np.vstack([self.factor, other.shifted_to(self.shift)]))
        return Triangle(
            factor, self.shift, self.n_rows + other.n_rows, self.weighted or other.weighted
        )

    def reordered(self, columns: list[int]) -> "Triangle":
        """The factor with X's columns in another order."""
        factor = triangulate(self.factor[:, [0, *(j + 1 for j in columns), -1]])
        return Triangle(factor, self.shift[[*columns, -1]], self.n_rows, self.weighted)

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

    def cholesky(self) -> Triangle | None:
        """The factor, or None if the products have lost too many digits to give it."""
        squares = self.products.diagonal()
        varies = self.products.any(axis=0)
        if not (np.isfinite(self.products).all() and (squares[varies] > 1e-250).all()):
            return None
        norms = np.where(varies, np.sqrt(squares), 1.0)
        scaled = self.products / norms / norms[:, None]
        np.fill_diagonal(scaled, 1.0)
        try:
            factor = np.linalg.cholesky(scaled).T
        except np.linalg.LinAlgError:
            return None
        inflation = np.square(invert_triangle(factor[:-1, :-1])).sum(axis=1).max()
        if inflation > _MAX_COLUMN_INFLATION or factor[-1, -1] ** -2 > _MAX_RESPONSE_INFLATION:
            return None
        return Triangle(factor * (norms * varies), self.shift, self.n_rows, self.weighted)


def factorise(rows: Rows) -> Triangle:
    """One fast pass for the Gram matrix, and a stable one by QR only if that is ill conditioned."""
    check_width(len(rows.labels))
    gram = rows.reduce(_block_gram, Gram.merge, "Summing the rows")
    if gram.n_rows == 0:
        raise InputError("Every weight is zero, so no row is left to fit.")
    triangle = gram.cholesky() if gram.n_rows > _FEW_ROWS else None
    return triangle or rows.reduce(_block_triangle, Triangle.merge, "Factorising the rows")


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise InputError(
            f"The design has {n_columns:,} columns, and least squares takes at most "
            f"{MAX_COLUMNS:,}. Drop some, or use model averaging, which is made for wide tables."
        )


def typical_row(block: Block) -> Array:
    """The median of a few spaced rows of [X, y]: a value each column really takes."""
    usable = block.X.n_rows if block.weights is None else np.count_nonzero(block.weights)
    picks = np.arange(1, 2 * _SHIFT_ROWS, 2) * usable // (2 * _SHIFT_ROWS)
    if usable and block.weights is not None:
        picks = np.flatnonzero(block.weights)[picks]
    sample = np.column_stack([block.X.select(picks).to_numpy(), block.y[picks]])
    return np.sort(sample, axis=0)[_SHIFT_ROWS // 2].copy()


def _count(block: Block) -> int:
    return block.X.n_rows if block.weights is None else int(np.count_nonzero(block.weights))


def _block_gram(block: Block) -> Gram:
    shift = typical_row(block)
    products = gram_products(block.X, shift, block.y, block.weights)
    if not np.isfinite(products.trace()):
        block.X.check_finite(block.start)
    return Gram(products, shift, _count(block), block.weights is not None)


def _block_triangle(block: Block) -> Triangle:
    shift = typical_row(block)
    factor = np.empty((0, len(shift) + 1))
    for _, tile in design_tiles(block.X, shift, block.y, block.weights):
        factor = triangulate(np.vstack([factor, tile]))
    return Triangle(factor, shift, _count(block), block.weights is not None)


def triangulate(matrix: Array) -> Array:
    """The square R of a QR factorisation, padded with zero rows if the matrix is wide."""
    factor = np.zeros((matrix.shape[1],) * 2)
    factor[: len(matrix)] = np.linalg.qr(matrix, mode="r")
    return factor


def invert_triangle(upper: Array) -> Array:
    """Invert by halves, which leaves the work to matrix products and SciPy unloaded."""
    half = len(upper) // 2
    if half < 24:
        return np.linalg.inv(upper)
    inverse = np.zeros_like(upper)
    top = inverse[:half, :half] = invert_triangle(upper[:half, :half])
    bottom = inverse[half:, half:] = invert_triangle(upper[half:, half:])
    inverse[:half, half:] = -(top @ upper[:half, half:]) @ bottom
    return inverse
