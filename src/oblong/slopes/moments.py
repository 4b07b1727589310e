"""The regression of squared residuals on v(x), from one pass that never forms that design."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from math import comb

import numpy as np
from scipy.linalg import lapack

from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.passes import Rows
from oblong.slopes import kernels
from oblong.slopes.entries import entries_of
from oblong.slopes.units import StandardUnits, precisions

# A column adds nothing when the others leave less than this share of its sum of squares.
PIVOT_TOLERANCE = 1e-9
_BLOCK_PRODUCTS = 2**31  # About a tenth of a second's work.

Sums = tuple[Array, ...]


@dataclass(frozen=True)
class GramFit:
    """Least squares from a Gram matrix, on as many of the offered columns as are independent.

    ``factor`` is the upper Cholesky factor of the ``kept`` columns, and ``effects`` is the target
    in its orthonormal basis. ``aliased`` lists the other offered columns.
    """

    kept: Array
    aliased: Array
    factor: Array
    effects: Array

    @property
    def explained(self) -> float:
        return float(self.effects @ self.effects)

    def coefficients(self, size: int) -> Array:
        """One solution, with zeros for every column that was not kept."""
        solution = np.zeros(size)
        solution[self.kept] = lapack.dtrtrs(self.factor, self.effects)[0]
        return solution

    def root(self, size: int) -> Array:
        """A matrix that times its transpose is a generalised inverse of the Gram matrix."""
        root = np.zeros((size, len(self.kept)))
        root[self.kept] = lapack.dtrtri(self.factor)[0]
        return root

    def solve(self, right: Array) -> Array:
        return lapack.dpotrs(self.factor, right)[0] if right.size else right


@dataclass(frozen=True)
class NormalEquations:
    """A Gram matrix and its target, for columns in standard units with the constant first."""

    gram: Array
    target: Array

    @cached_property
    def norms(self) -> Array:
        # The floor keeps a product that is zero up to rounding from being blown up to a column.
        return np.sqrt(np.maximum(self.gram.diagonal(), 1e-3 * self.gram[0, 0]))

    def fit(self, offered: Array | None = None) -> GramFit:
        """Fit on the columns marked in ``offered``, or on all."""
        columns = np.arange(len(self.target)) if offered is None else np.flatnonzero(offered)
        norms = self.norms[columns]
        block = self.gram[columns[:, None], columns]
        block /= norms
        block /= norms[:, None]
        factor, order, rank, _ = lapack.dpstrf(block.T, tol=PIVOT_TOLERANCE, overwrite_a=True)
        order -= 1
        factor = factor[:rank, :rank]
        factor *= norms[order[:rank]]
        factor *= np.arange(rank)[:, None] <= np.arange(rank)
        kept, aliased = columns[order[:rank]], columns[order[rank:]]
        effects = lapack.dtrtrs(factor, self.target[kept], trans=1)[0]
        return GramFit(kept, aliased, factor, effects)


@dataclass(frozen=True)
class SquaredResiduals:
    """With row variances h: the means fitted under weights 1/h, whose squared residuals are z.

    ``equations`` regress z on v(x) under weights 1/h². ``total`` is the sum of (z/h)², and
    ``dispersion`` is the mean of (z/h - 1)².
    """

    means: Array
    equations: NormalEquations
    total: float
    dispersion: float


def squared_residuals(
    rows: Rows, n_rows: int, units: StandardUnits, pilot: Array, covariance: Array
) -> SquaredResiduals:
    """Make the pass. Residuals from ``pilot`` stand in for y, so that no large terms cancel."""
    summarise = partial(_block_moments, units=units, pilot=pilot, covariance=covariance)
    second, fourth = sum_blocks(rows, summarise, "Summing fourth moments")
    size = len(pilot)
    correction = NormalEquations(second[:-1, :-1], second[:-1, -1]).fit().coefficients(size)

    # The new residual is linear in (x, old residual), so its square is linear in their products.
    entries = entries_of(size + 1)
    gram = np.empty((len(entries.rows),) * 2)
    kernels.unpack_fourth_moments(fourth, entries.index, entries.counts, gram)
    residual = np.append(-correction, 1.0)
    square = entries.vector(np.outer(residual, residual))
    target = gram @ square
    total = float(square @ target)
    dispersion = (total - 2 * residual @ second @ residual) / n_rows + 1
    of_x = slice(entries.index[size, 0])
    equations = NormalEquations(gram[of_x, of_x], target[of_x])
    return SquaredResiduals(pilot + correction, equations, total, dispersion)


def sum_blocks(rows: Rows, summarise: Callable[[Block], Sums], description: str) -> Sums:
    """Make a pass in blocks that are short enough to share out, however much a row costs."""
    longest = int(np.clip(_BLOCK_PRODUCTS / comb(len(rows.labels) + 5, 4), 2**11, 2**15))
    return rows.reduce(summarise, _add, description, longest=longest)


def _add(first: Sums, second: Sums) -> Sums:
    return tuple(left + right for left, right in zip(first, second, strict=True))


def _block_moments(block: Block, units: StandardUnits, pilot: Array, covariance: Array) -> Sums:
    size = len(pilot) + 1
    second, fourth = np.zeros((size, size)), np.zeros(comb(size + 3, 4))
    for _, Z in units.tiles(block.X, block.y, pilot):
        weights = precisions(Z, covariance)
        kernels.add_fourth_moments(Z, weights * weights, fourth)
        Z *= np.sqrt(weights)
        second += Z @ Z.T
    return second, fourth
