"""The regression of squared residuals on v(x), from one pass that never forms that design.

E[z | x] = x'Σx = v(x)'θ (Hildreth and Houck, 1968), so θ solves V'WVθ = V'Wz, and V'WV holds only
weighted fourth moments of x.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from math import comb

import numpy as np
from scipy.linalg import lapack

from oblong.core.linalg.r_factor import RFactor, triangulate
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.slopes import kernels
from oblong.slopes.entries import entries_of
from oblong.slopes.sample import Sums, WeightedColumns, WeightedRows
from oblong.slopes.units import precisions

# A column adds nothing when the others leave less than this share of its sum of squares.
PIVOT_TOLERANCE = 1e-9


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


def r_factor_of(gram: Array, n_rows: int, offered: Array | None = None) -> RFactor:
    """The factor for the Gram matrix of [1, columns, response]. Unused columns become zero."""
    fit = NormalEquations(gram[:-1, :-1], gram[:-1, -1]).fit(offered)
    root = np.zeros((len(fit.kept) + 1, len(gram)))
    root[:-1, fit.kept], root[:-1, -1] = fit.factor, fit.effects
    root[-1, -1] = np.sqrt(max(gram[-1, -1] - fit.explained, 0.0))
    return RFactor(triangulate(root), np.zeros(len(gram) - 1), n_rows, weighted=True)


@dataclass(frozen=True)
class SquaredResiduals:
    """With row variances h, the regression of z, the squared residuals from ``means``, on v(x).

    ``equations`` have weights 1/h². ``total`` is the sum of (z/h)², and ``dispersion`` is the mean
    of (z/h - 1)².
    """

    means: Array
    equations: NormalEquations
    total: float
    dispersion: float


def squared_residuals(sample: WeightedRows, means: Array, covariance: Array) -> SquaredResiduals:
    summarise = partial(_block_moments, sample.columns, means, covariance)
    fourth, target, (ratios, total) = sample.sum(summarise, "Summing fourth moments")
    entries = entries_of(len(covariance))
    gram = np.empty((len(entries.rows),) * 2)
    kernels.unpack_fourth_moments(fourth, entries.index, entries.counts, gram)
    equations = NormalEquations(gram, entries.counts * entries.vector(target))
    return SquaredResiduals(means, equations, total, (total - 2 * ratios) / sample.size + 1)


def _block_moments(columns: WeightedColumns, means: Array, covariance: Array, block: Block) -> Sums:
    size = len(covariance)
    fourth, target, sums = np.zeros(comb(size + 3, 4)), np.zeros((size, size)), np.zeros(2)
    for Z, weights in columns.random_tiles(block, means):
        inverses = precisions(Z, covariance)
        kernels.add_fourth_moments(Z[:-1], weights * inverses**2, fourth)
        ratios = Z[-1] ** 2 * inverses
        sums += weights @ ratios, weights @ ratios**2
        Z *= np.sqrt(weights * ratios * inverses)
        target += Z[:-1] @ Z[:-1].T
    return fourth, target, sums
