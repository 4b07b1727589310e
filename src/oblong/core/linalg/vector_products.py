"""X times a vector, and its transpose times another, for one read of X."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from oblong.core.linalg.products import RUN_ROWS, multiply
from oblong.core.linalg.tiles import (
    column_runs,
    design_tiles,
    float_tiles,
    is_plain_row_major,
    is_worth_a_kernel,
)
from oblong.core.records import Array
from oblong.core.rows.matrix import CodedColumns, Matrix, read_only
from oblong.core.threads import stop_if_abandoned

# Long enough to hide the cost of NumPy's calls, while a second product still finds it in cache.
_TILE_CELLS = 2**18


@dataclass(frozen=True)
class Tile:
    """Consecutive rows of A = [1, X - shift]."""

    columns: Array

    def times(self, coefficients: Array) -> Array:
        """A b, for a vector or a matrix b."""
        # NumPy's loops over the result then run along its long axis.
        products = np.empty((len(self.columns), *coefficients.shape[1:]), order="F")
        np.matmul(self.columns, coefficients[1:], out=products)
        products += coefficients[0]
        return products

    def transposed_times(self, values: Array) -> Array:
        """A' v, for a vector v."""
        # For so short a result, @ would keep the GIL, and dot does not.
        return np.concatenate([[values.sum()], np.dot(values, self.columns)])


class _RowMajorTile(Tile):
    """BLAS does not read ahead over short rows, and takes twice as long as the kernel."""

    def times(self, coefficients: Array) -> Array:
        from oblong.core.linalg.tile_kernels import multiply_rows

        if coefficients.ndim > 1:
            return super().times(coefficients)
        products, slopes = np.empty(len(self.columns)), np.ascontiguousarray(coefficients[1:])
        multiply_rows(read_only(self.columns), read_only(slopes), coefficients[0], products)
        return products


@dataclass(frozen=True)
class _CodedTile(Tile):
    """``columns`` are the dense ones. ``shift`` is zero for those, since they carry their own."""

    coded: CodedColumns
    shift: Array

    def times(self, coefficients: Array) -> Array:
        slopes, moved = coefficients[1:], np.flatnonzero(self.shift)
        products = self.coded.coded_times(slopes)
        products += self.columns @ slopes[self.coded.places]
        products += coefficients[0] - self.shift[moved] @ slopes[moved]
        return products

    def transposed_times(self, values: Array) -> Array:
        total = values.sum()
        sums = self.coded.coded_sums(values) - total * self.shift
        sums[self.coded.places] = np.dot(values, self.columns)
        return np.concatenate([[total], sums])


def _coded_tiles(
    coded: CodedColumns, shift: Array, most: int | None
) -> Iterator[tuple[slice, Tile]]:
    rest = shift.copy()
    rest[coded.places] = 0.0
    for rows, tile in product_tiles(coded.dense, shift[coded.places], most):
        yield rows, _CodedTile(tile.columns, coded.select(rows), rest)


def product_tiles(X: Matrix, shift: Array, most: int | None = None) -> Iterator[tuple[slice, Tile]]:
    """Each tile of at ``most`` so many rows. With no shift, an array of float64 is not copied."""
    if X.coded is not None:
        yield from _coded_tiles(X.coded, shift, most)
        return
    step, tiles = most or _TILE_CELLS // max(X.n_columns, 8) + 1, float_tiles(X)
    kind = _RowMajorTile if is_plain_row_major(X) and is_worth_a_kernel(X) else Tile
    if shift.any():
        kind = Tile
        tiles = ((rows, tile[:, 1:-1]) for rows, tile in design_tiles(X, np.append(shift, 0.0)))
    for rows, tile in tiles:
        for start in range(0, len(tile), step):
            stop_if_abandoned()
            part = tile[start : start + step]
            yield slice(rows.start + start, rows.start + start + len(part)), kind(part)


def _is_for_column_kernels(X: Matrix, shift: Array) -> bool:
    """Whether kernels read these columns where they lie, which spares a large block its copy."""
    if not is_worth_a_kernel(X) or shift.any() or X.coded is not None:
        return False
    if isinstance(X.data, np.ndarray) and X.data.strides[0] != X.data.itemsize:
        return False
    return all(layout is not None for layout, _, _ in column_runs(X, slice(0, X.n_rows)))


def shifted_products(X: Matrix, shift: Array, vectors: Sequence[Array] | Array) -> Array:
    """[1, X - shift] times each of a few vectors, of shape (n_vectors, n_rows)."""
    products = np.empty((len(vectors), X.n_rows))
    if _is_for_column_kernels(X, shift):
        for vector, out in zip(vectors, products, strict=True):
            multiply(X, vector[1:], out)
            out += vector[0]
        return products
    for rows, tile in product_tiles(X, shift):
        for k, vector in enumerate(vectors):
            products[k, rows] = tile.times(vector)
    return products


def transposed_product(X: Matrix, shift: Array, values: Array) -> Array:
    """The transpose of [1, X - shift] times a vector."""
    sums = np.zeros(X.n_columns + 1)
    if _is_for_column_kernels(X, shift):
        from oblong.core.linalg.tile_kernels import add_column_products, scratch_for
        from oblong.core.linalg.vectors import WIDTH

        values, scratch = read_only(np.ascontiguousarray(values, float)), scratch_for(RUN_ROWS)
        for layout, start, rows in column_runs(X, slice(0, X.n_rows)):
            odd = slice(rows.stop - (rows.stop - rows.start) % WIDTH, rows.stop)
            add_column_products(layout, start, values[rows.start : odd.start], scratch, sums[1:])
            if odd.start < odd.stop:
                sums[1:] += values[odd] @ X.select(odd).to_numpy()
        sums[0] = values.sum()
        return sums
    # NumPy's dot would copy a part of a column-major array.
    for rows, tile in product_tiles(X, shift, X.n_rows):
        sums += tile.transposed_times(values[rows])
    return sums


def quadratic_forms(X: CodedColumns, shift: Array, matrix: Array) -> Array:
    """a' M a for each row a of [1, X - shift], from the few entries of M that its codes pick."""
    rest = np.append(0.0, shift)
    rest[X.places + 1] = 0.0
    moved, places = np.flatnonzero(rest), np.append(0, X.places + 1)
    # The coded columns' shift is a multiple of the constant, so it goes into the constant's row.
    edge = matrix[:, places].copy()
    edge[:, 0] -= matrix[:, moved] @ rest[moved]
    corner = edge[places]
    corner[0] -= rest[moved] @ edge[moved]
    forms = np.empty(X.dense.n_rows)
    for rows, tile in design_tiles(X.dense, np.append(shift[X.places], 0.0)):
        part, dense = X.select(rows), tile[:, :-1]
        forms[rows] = np.einsum("ij,ij->i", dense, dense @ corner + 2 * part.coded_times(edge[1:]))
        entries = matrix[part.columns[:, None] + 1, part.columns + 1]
        forms[rows] += np.einsum("sti,si,ti->i", entries, part.values, part.values)
    return forms
