"""Linear functions of the covariance's entries, and how each row moves their estimates.

With weights w and V the rows v(x), row i moves a'θ by a'(V'WV)⁻¹ v(xᵢ) wᵢ (zᵢ - v(xᵢ)'θ). The sum
of their squares is White's (1980) variance, and their skewness gives Efron's (1987) acceleration.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from oblong.core.inference import critical_value
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.slopes import kernels
from oblong.slopes.entries import entries_of
from oblong.slopes.moments import GramFit, SquaredResiduals
from oblong.slopes.prediction import count_residuals
from oblong.slopes.sample import Sums, Tiles, WeightedColumns, WeightedRows
from oblong.slopes.units import VARIANCE_FLOOR, precisions, row_variances

# A sample's skewness falls far short of a heavy tail's own, most of all when the estimate is low.
# So these factors of it and its square replace theory's 1/3 and 0. They were set to cover lognormal
# slopes, in the section `sd_coverage` of `studies.slopes`.
_SKEW_FACTORS = (1.0, 5.0)
_MAX_ACCELERATION = 1.5  # Beyond it the expansion means nothing: the limit is already 8 errors up.


@dataclass(frozen=True)
class VarianceFit:
    """A regression of squared residuals under ``weighting``, and the covariance made from it.

    ``covariance`` gives the fitted variances, and ``valid`` is its nearest semidefinite matrix.
    """

    squares: SquaredResiduals
    dispersion: float
    weighting: Array
    covariance: Array
    valid: Array

    def block_fit(self, terms: Array) -> GramFit:
        """The fit on every entry among some terms."""
        entries = entries_of(len(self.covariance))
        return self.squares.equations.fit(
            np.isin(np.arange(len(entries.rows)), entries.within(terms))
        )


def bread_of(fit: GramFit, functions: Array) -> Array:
    """What takes the sums of z v(x) to some linear functions of the entries, one to a row."""
    bread = np.zeros_like(functions)
    bread[:, fit.kept] = fit.solve(functions[:, fit.kept].T).T
    return bread


@dataclass(frozen=True)
class Estimates:
    """Some linear functions of the entries.

    ``sandwich`` holds their robust standard errors, and ``assumed`` those that they would have if
    the rows were independent with one kurtosis. An ``acceleration`` is how fast a standard error
    grows with the true value, for which an upper limit must allow.
    """

    values: Array
    sandwich: Array
    assumed: Array
    accelerations: Array
    df: float

    @property
    def std_errors(self) -> Array:
        return np.maximum(self.sandwich, self.assumed)


def upper_reach(std_errors: Array, accelerations: Array, level: float, df: float) -> Array:
    """How far an upper limit lies above its estimate, given the standard error at that limit."""
    quantile = critical_value(level, df)
    return quantile * std_errors * (1 + accelerations * quantile)


@dataclass(frozen=True)
class _Influence:
    columns: WeightedColumns
    means: Array
    coefficients: Array
    weighting: Array
    covariance: Array

    def runs(self, block: Block) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Each tile, its weights, the factor of z in each estimate, and z's fitted values."""
        for Z, weights in self.columns.random_tiles(block, self.means):
            factors = np.zeros((self.coefficients.shape[1], Z.shape[1]))
            kernels.add_quadratic_forms(Z, self.coefficients, factors)
            factors *= precisions(Z, self.weighting) ** 2
            yield Z, weights, factors, row_variances(Z, self.covariance)

    def moves(self, block: Block) -> Tiles:
        for Z, weights, factors, fitted in self.runs(block):
            yield factors * (Z[-1] ** 2 - fitted), weights

    def sums(self, slopes: Array, valid: Array, block: Block) -> Sums:
        sums, counts = np.zeros((4, len(slopes))), count_residuals(*np.empty((3, 0)))
        along = np.flatnonzero(slopes)
        for Z, weights, factors, fitted in self.runs(block):
            counts += count_residuals(Z[-1], row_variances(Z, valid), weights)
            errors, fitted = weights * (Z[-1] ** 2 - fitted), np.maximum(fitted, VARIANCE_FLOOR)
            squares = factors * factors
            sums[0] += squares @ errors**2
            sums[2] += squares @ (weights * fitted) ** 2
            sums[3, along] += (squares[along] * Z[slopes[along]] ** 2) @ (weights**2 * fitted)
            squares *= factors
            sums[1] += squares @ (errors**2 * errors)
        return sums, counts


def estimate_functions(
    sample: WeightedRows, fit: VarianceFit, breads: list[Array], slopes: Array
) -> tuple[list[Estimates], Array]:
    """One pass for several sets of functions, which also counts the standardised residuals.

    The first set starts with the variances of ``slopes``.
    """
    bread, entries = np.vstack(breads), entries_of(len(fit.covariance))
    coefficients = np.ascontiguousarray((bread * entries.counts).T)
    influence = _Influence(
        sample.columns, fit.squares.means, coefficients, fit.weighting, fit.covariance
    )
    slopes = np.pad(slopes, (0, len(bread) - len(slopes)))
    sums, counts = sample.sum(partial(influence.sums, slopes, fit.valid), "Summing the errors")
    squares, cubes, assumed, growth = sums
    skewness, df = cubes.clip(0) / np.maximum(squares, 1e-200) ** 1.5, np.inf
    if sample.is_clustered:
        clustered, df = sample.covariance_of_sums(influence.moves, len(bread))
        squares = clustered.diagonal()
    sandwich, expected = np.sqrt(squares), np.sqrt(fit.dispersion * assumed)
    # A wider slope would add to the rows' variances, and so to the error. And a studentised mean of
    # skewed terms has a long lower tail (Cornish and Fisher).
    accelerations = np.maximum(sandwich, expected) * growth / np.maximum(assumed, 1e-200)
    accelerations += skewness * (_SKEW_FACTORS[0] + _SKEW_FACTORS[1] * skewness)
    accelerations = np.minimum(accelerations, _MAX_ACCELERATION)
    columns = np.stack([bread @ fit.squares.equations.target, sandwich, expected, accelerations])
    edges = np.cumsum([len(bread) for bread in breads])[:-1]
    parts = np.split(columns, edges, axis=1)
    return [Estimates(part[0], part[1], part[2], part[3], df) for part in parts], counts
