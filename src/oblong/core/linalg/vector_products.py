"""X times a vector, and its transpose times another, for one read of X."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from oblong.core.linalg.tiles import design_tiles, float_tiles
from oblong.core.records import Array
from oblong.core.rows.matrix import Matrix
from oblong.core.threads import stop_if_abandoned

# Long enough to hide the cost of NumPy's calls, while a second product still finds it in cache.
_TILE_CELLS = 2**18


@dataclass(frozen=True)
class Tile:
    """Consecutive rows of A = [1, X - shift]."""

    columns: Array

    def times(self, coefficients: Array) -> Array:
        """A b, for a vector b."""
        products = self.columns @ coefficients[1:]
        products += coefficients[0]
        return products

    def transposed_times(self, values: Array) -> Array:
        """A' v, for a vector v."""
        return np.concatenate([[values.sum()], values @ self.columns])


def product_tiles(X: Matrix, shift: Array) -> Iterator[tuple[slice, Tile]]:
    """Each tile with its rows. With a shift of zero, an array of float64 is not copied."""
    if shift.any():
        for rows, tile in design_tiles(X, np.append(shift, 0.0)):
            yield rows, Tile(tile[:, 1:-1])
        return
    step = _TILE_CELLS // max(X.n_columns, 8) + 1
    for rows, tile in float_tiles(X):
        for start in range(0, len(tile), step):
            stop_if_abandoned()
            part = tile[start : start + step]
            yield slice(rows.start + start, rows.start + start + len(part)), Tile(part)


def shifted_products(X: Matrix, shift: Array, vectors: Sequence[Array] | Array) -> Array:
    """[1, X - shift] times each of a few vectors, of shape (n_vectors, n_rows)."""
    products = np.empty((len(vectors), X.n_rows))
    for rows, tile in product_tiles(X, shift):
        for k, vector in enumerate(vectors):
            products[k, rows] = tile.times(vector)
    return products


def transposed_product(X: Matrix, shift: Array, values: Array) -> Array:
    """The transpose of [1, X - shift] times a vector."""
    sums = np.zeros(X.n_columns + 1)
    for rows, tile in product_tiles(X, shift):
        sums += tile.transposed_times(values[rows])
    return sums
