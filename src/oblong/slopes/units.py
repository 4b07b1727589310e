"""The columns in the standard units in which every sum is taken, and a row's fitted variance."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from oblong.core.linalg.tiles import design_tiles
from oblong.core.records import Array, Record
from oblong.core.rows.matrix import Matrix
from oblong.slopes.terms import AddedTerms

# In units of the mean squared residual. It keeps any one row from dominating a weighted fit.
# `studies.ablation` varies it.
VARIANCE_FLOOR = 0.1


@dataclass(frozen=True)
class StandardUnits(Record):
    """Centres and scales of the columns of X, then of y, whose scale is that of its residuals."""

    centres: Array
    scales: Array

    @property
    def to_origin(self) -> Array:
        """The matrix that moves standard coefficients to the origin of the user's columns."""
        matrix = np.eye(len(self.centres))
        matrix[0, 1:] = -self.centres[:-1] / self.scales[:-1]
        return matrix

    @property
    def from_origin(self) -> Array:
        return replace(self, centres=-self.centres).to_origin

    @property
    def coefficient_scales(self) -> Array:
        """What one standard unit of each coefficient is in the user's units."""
        return self.scales[-1] / np.append(1.0, self.scales[:-1])

    @property
    def covariance_scales(self) -> Array:
        return np.outer(self.coefficient_scales, self.coefficient_scales)

    def original_means(self, means: Array) -> Array:
        original = self.coefficient_scales * (self.to_origin @ means)
        original[0] += self.centres[-1]
        return original

    def standard_means(self, means: Array) -> Array:
        centred = np.append(means[0] - self.centres[-1], means[1:])
        return self.from_origin @ (centred / self.coefficient_scales)

    def original_covariance(self, covariance: Array) -> Array:
        moved = self.to_origin @ covariance @ self.to_origin.T
        return self.covariance_scales * (moved + moved.T) / 2

    def of_terms(self, terms: Array) -> "StandardUnits":
        """The units of some of [1, X], the constant first."""
        kept = np.append(terms[1:] - 1, -1)
        return StandardUnits(self.centres[kept], self.scales[kept])


@dataclass(frozen=True)
class Regressors:
    """The mean's columns: [1, X], then any added terms. Those at ``random`` may vary."""

    units: StandardUnits
    random: Array
    added: AddedTerms

    @property
    def size(self) -> int:
        return len(self.units.centres) + self.added.size

    @property
    def random_units(self) -> StandardUnits:
        return self.units.of_terms(self.random)

    def tiles(self, X: Matrix, y: Array | None, means: Array) -> Iterator[tuple[slice, Array]]:
        """Runs of rows as [columns, y - fitted mean] in standard units, one variable to a row."""
        factors = 1 / np.append(1.0, self.units.scales)[:, None]
        for rows, tile in design_tiles(X, self.units.centres, y):
            Z = tile.T
            Z *= factors
            Z = with_terms(Z, self.added)
            Z[-1] -= means @ Z[:-1]
            yield rows, Z

    def random_part(self, Z: Array) -> Array:
        """A tile with only the columns whose coefficients may vary, and the residual."""
        return Z if len(self.random) == self.size else Z[np.append(self.random, -1)]


def with_terms(Z: Array, terms: AddedTerms) -> Array:
    """A tile with the columns of some terms put before its last row."""
    if not terms.size:
        return Z
    wider = np.empty((len(Z) + terms.size, Z.shape[1]))
    wider[: len(Z) - 1], wider[-1] = Z[:-1], Z[-1]
    terms.fill(Z, wider[len(Z) - 1 : -1])
    return wider


def row_variances(Z: Array, covariance: Array) -> Array:
    """x'Σx for each row of a tile, at a cost that depends only on the terms that vary."""
    terms = np.flatnonzero(covariance.any(axis=0))
    varying = Z[terms]
    return np.einsum("ij,ij->j", covariance[np.ix_(terms, terms)] @ varying, varying)


def precisions(Z: Array, covariance: Array) -> Array:
    """The weight of each row of a tile in the fit of the means."""
    return 1 / np.maximum(row_variances(Z, covariance), VARIANCE_FLOOR)


def equal_variances(size: int) -> Array:
    """The covariance that weights all rows alike."""
    return np.diag(np.arange(size) == 0).astype(float)
