"""Each row's leverage, and its partial leverages: its shares in the coefficients' variances.

With z = (X'WX)⁻¹x, a row's leverage is w x'z, and its partial leverage in term j is w z_j² over the
sum of those (Velleman and Welsch, 1981). Shares s count as 1 / Σ s² equal rows (Kish, 1965).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from oblong.core.linalg.gram import suits_padded_tiles
from oblong.core.linalg.vector_products import product_tiles, quadratic_forms
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import CodedColumns, Matrix
from oblong.linear.records import unshifted
from oblong.linear.solution import Solution, column_norms

if TYPE_CHECKING:
    from oblong.core.linalg.padded import PaddedTile

# Rows of X, terms (the intercept first), and the rows' shares in them, for a weight of 1 and up to
# a factor for each term. The shares are a table, or a vector whose every row has its own term.
PartialLeverages = tuple[slice | Array, slice | Array, Array]

_TILE_CELLS = 2**15  # A tile and its product stay in a core's cache.
_MIN_TILE_ROWS = 256
# Products of raw columns lose the digits of this factor, and whitened ones half as many.
_MAX_INFLATION = 1e5
_MAX_EXPONENT = 30  # A share's square holds the eighth power of a standard error.
# A residual that makes up the whole variance moves the estimate by only one error, so it cannot
# give the statistic the tails of Student's t on 1 or 2 degrees of freedom.
_MIN_SCORE_DF = 3


def loses_digits(solution: Solution) -> bool:
    """Whether products of raw columns would lose too many digits, or overflow."""
    exponents = np.log10(column_norms(solution.root[solution.kept].T))
    return solution.inflation > _MAX_INFLATION or bool((np.abs(exponents) > _MAX_EXPONENT).any())


@dataclass(frozen=True)
class Leverage:
    """[1, X] times ``matrix`` gives the roots of the shares.

    That is the inverse Gram matrix, with each column over its term's entry in any ``errors``.
    """

    solution: Solution
    matrix: Array
    errors: Array | None = None

    @property
    def is_inverse(self) -> bool:
        """Whether the roots then give the leverages too."""
        return self.errors is None

    @classmethod
    def of(cls, solution: Solution) -> "Leverage":
        root = unshifted(solution.root, solution.shift[:-1])
        at_zero, at_centre = column_norms(np.array([root[0], solution.root[0]]).T)
        if at_zero <= _MAX_INFLATION**0.5 * at_centre and not loses_digits(solution):
            return cls(solution, root @ root.T)
        errors = column_norms(root.T)
        errors[errors == 0] = 1.0
        return cls(solution, root @ (root.T / errors), errors)

    @cached_property
    def keeps_digits(self) -> bool:
        """Whether the inverse for the shifted columns does, which the kernels take."""
        return self.is_inverse or not loses_digits(self.solution)

    def placed_in(self, tile: "PaddedTile") -> Array:
        """That inverse for a padded row. y's place gets the root for the intercept itself."""
        root = self.solution.root
        terms = np.vstack([root, unshifted(root, self.solution.shift[:-1])[0]])
        return tile.placed(np.roll(root, -1, axis=0) @ terms.T)

    def shares_from(self, tile: "PaddedTile", sums: Array, power: int = 1) -> Array:
        """A kernel's sums of the shares to a power, as ``partial_leverages`` would give them."""
        sums = np.hstack([sums[:, tile.places[-1], None], sums[:, : tile.X.n_columns]])
        return sums if self.errors is None else sums / self.errors ** (2 * power)

    def moments(self, block: Block, leverage: Array | None = None) -> Array:
        """``leverage_moments`` by design, and by the scores. Fills ``leverage`` on the way."""
        solution, unit = self.solution, self.solution.residual_norm or 1.0
        if not (suits_padded_tiles(block.X) and self.keeps_digits):
            weights = np.ones(block.X.n_rows) if block.weights is None else block.weights
            both = np.array([weights, np.square(weights * solution.residuals(block) / unit)])
            found = self.partial_leverages(block.X, leverage)
            return leverage_moments(found, both, block.frequencies, len(solution.kept))
        from oblong.core.linalg.padded import PaddedTile, for_kernels
        from oblong.linear.covariance.leverage_kernels import add_moments

        tile = PaddedTile(block.X, solution.shift, block.y)
        matrix, roots, sums = self.placed_in(tile), tile.zeros(tile.length), tile.zeros(4)
        to_residual = tile.placed(np.append(-solution.coefficients, 1.0) / unit)
        for source, rows in tile.sources():
            weights, counts = for_kernels(block.weights, rows), for_kernels(block.frequencies, rows)
            own = np.empty(0) if leverage is None else leverage[rows]
            add_moments(source, weights, counts, to_residual, matrix, roots, sums, own)
        return np.array([self.shares_from(tile, sums[:2]), self.shares_from(tile, sums[2:], 2)])

    def partial_leverages(
        self, X: Matrix, leverage: Array | None = None
    ) -> Iterator[PartialLeverages]:
        """On the way, fill ``leverage``, for a weight of 1."""
        is_alongside = self.is_inverse and X.coded is None
        if leverage is not None and not is_alongside:
            leverage[:] = self._leverages(X)
        if X.coded is not None:
            yield from self._coded_partial_leverages(X, X.coded)
            return
        for rows, columns, roots in _products(X, self.matrix):
            if leverage is not None and is_alongside:
                leverage[rows] = np.einsum("ij,ij->i", roots[:, 1:], columns) + roots[:, 0]
            yield rows, slice(None), np.square(roots, out=roots)

    def of_rows(self, block: Block) -> Array:
        """The leverages alone, for a weight of 1."""
        if not suits_padded_tiles(block.X):
            return self._leverages(block.X)
        self.moments(block, leverage := np.empty(block.X.n_rows))
        return leverage

    def _leverages(self, X: Matrix) -> Array:
        if self.is_inverse and X.coded is not None:
            return quadratic_forms(X.coded, np.zeros(X.n_columns), self.matrix)
        tiles = _products(X, self.solution.root, self.solution.shift[:-1])
        return np.concatenate([np.einsum("ij,ij->i", each, each) for _, _, each in tiles])

    def _coded_partial_leverages(
        self, X: Matrix, coded: CodedColumns
    ) -> Iterator[PartialLeverages]:
        """A level's coefficient rests on its own rows and on reference rows. Others add little."""
        has_level = ((coded.values != 0) & self.solution.kept[coded.columns + 1]).all(axis=0)
        if len(reference := np.flatnonzero(~has_level)):
            for rows, _, roots in _products(X.select(reference), self.matrix):
                yield reference[rows], slice(None), np.square(roots, out=roots)
        plain, dense = np.append(0, coded.places + 1), coded.dense.to_numpy()
        for rows, _, roots in _products(X, self.matrix[:, plain]):
            yield rows, plain, np.square(roots * has_level[rows, None])
        by_term = np.ascontiguousarray(self.matrix[plain[1:]].T)
        for terms in coded.columns + 1:
            roots = self.matrix[0, terms] + np.einsum("ij,ij->i", dense, by_term[terms])
            roots += (self.matrix[coded.columns + 1, terms] * coded.values).sum(axis=0)
            yield slice(None), terms, np.square(roots * has_level)


def _products(
    X: Matrix, matrix: Array, shift: Array | None = None
) -> Iterator[tuple[slice, Array, Array]]:
    """For each tile: its rows, its dense columns, and [1, X - shift] times a matrix."""
    length = max(_TILE_CELLS // max(matrix.shape[1], 8), _MIN_TILE_ROWS)
    for rows, tile in product_tiles(X, np.zeros(X.n_columns) if shift is None else shift, length):
        yield rows, tile.columns, tile.times(matrix)


def effective_count(totals: Array, squares: Array) -> Array:
    """How many equal shares would have these sums and sums of squares."""
    return np.divide(totals**2, squares, out=np.full(len(squares), np.inf), where=squares > 0)


def score_df(design_df: Array, totals: Array, squares: Array) -> Array:
    """The design's degrees of freedom, lowered where a few residuals make up a term's variance.

    From the sums of its squared influences and of their squares, c rows or clusters do so, and
    the design's count over c is the noise's kurtosis. Up to the normal's 3, nothing changes. From
    9 on the result is c - 1, which "Skewed outcomes" in docs/studies/least-squares.md tests.
    """
    counts = np.minimum(effective_count(totals, squares), design_df + 1)
    with np.errstate(invalid="ignore"):
        lowered = np.fmax(counts, (3 * counts) ** 2 / (design_df + 1)) - 1
    return np.fmin(design_df, np.fmax(lowered, _MIN_SCORE_DF))


def leverage_moments(
    partial_leverages: Iterator[PartialLeverages], weights: Array, counts: Array | None, size: int
) -> Array:
    """Each term's sum of shares and of their squares. A row is repeated ``counts`` times.

    ``weights`` may have several rows, and each moment then has as many.
    """
    once = weights if counts is None else weights * counts
    twice = once * weights
    moments = np.zeros((2, *weights.shape[:-1], size))
    for rows, terms, values in partial_leverages:
        if values.ndim == 1:
            assert not isinstance(terms, slice)
            summed = np.array([once * values, twice * values**2]).reshape(-1, len(values))
            moments += np.reshape([np.bincount(terms, row, size) for row in summed], moments.shape)
        else:
            moments[0][..., terms] += _sums_of(values, once[..., rows])
            moments[1][..., terms] += _sums_of(np.square(values, out=values), twice[..., rows])
    return moments


def _sums_of(values: Array, weights: Array) -> Array:
    """BLAS takes a matrix of two rows longer than it does two vectors."""
    return np.matmul(weights[..., None, :], values)[..., 0, :]
