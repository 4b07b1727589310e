"""The one ridge regression: one eigendecomposition serves every penalty.

With Z'Z = V D V', the slopes are V (D + penalty)⁻¹ V'Z'y (Hoerl and Kennard, 1970), and a row's
leave-one-out residual is its residual over one minus its leverage.
"""

from dataclasses import dataclass

import numpy as np

from oblong.core.ranges import ranges_of
from oblong.core.records import Array

_CHUNK_ROWS = 2048  # Only bounds the memory of a temporary.
_ROUNDING = 1e-14  # Of the largest eigenvalue.


@dataclass(frozen=True)
class Spectrum:
    """The eigenvalues and eigenvectors of a Gram matrix, Z'Z or ZZ'."""

    values: Array
    vectors: Array

    @classmethod
    def of(cls, gram: Array) -> "Spectrum":
        values, vectors = np.linalg.eigh(gram)
        return cls(np.maximum(values, 0.0), vectors)

    def solve(self, target: Array, penalties: Array) -> Array:
        """(gram + penalty I)⁻¹ target, one column per penalty.

        With Z'Z and Z'y these are ridge slopes. With ZZ' and y, multiply them by Z'.
        """
        coordinates = self.vectors.T @ target
        return self.vectors @ (coordinates[:, None] / (self.values[:, None] + penalties))


@dataclass(frozen=True)
class Ridge:
    """The ridge fits of a centred y on centred columns Z, through the smaller Gram matrix."""

    Z: Array
    y: Array
    spectrum: Spectrum

    @classmethod
    def of(cls, Z: Array, y: Array) -> "Ridge":
        return cls(Z, y, Spectrum.of(Z.T @ Z if len(Z) > Z.shape[1] else Z @ Z.T))

    @property
    def _is_tall(self) -> bool:
        return len(self.Z) > self.Z.shape[1]

    @property
    def alignments(self) -> Array:
        """The inner product of y with each principal component of Z."""
        if self._is_tall:
            return (self.y @ self.Z) @ self.spectrum.vectors
        return (self.y @ self.spectrum.vectors) * np.sqrt(self.spectrum.values)

    def slopes(self, penalty: float) -> Array:
        target = self.y @ self.Z if self._is_tall else self.y
        solution = self.spectrum.solve(target, np.array([penalty]))[:, 0]
        return solution if self._is_tall else solution @ self.Z

    def left_out_residuals(self, penalties: Array, free_leverages: Array) -> Array:
        """Each row's leave-one-out residual, with one column for each penalty.

        ``free_leverages`` are those of the intercept, and of all else that Z and y were cleared of.
        """
        values, vectors = self.spectrum.values, self.spectrum.vectors
        shrinkage = 1 / (values[:, None] + penalties)
        shrinkage[values < _ROUNDING * values[-1]] = 0.0
        slopes = self.alignments[:, None] * shrinkage
        residuals = np.empty((len(self.y), len(penalties)))
        for rows in ranges_of(_CHUNK_ROWS, len(self.y)):
            scores = self.Z[rows] @ vectors if self._is_tall else vectors[rows] * np.sqrt(values)
            residuals[rows] = self.y[rows, None] - scores @ slopes
            one_minus_leverage = (
                1 - free_leverages[rows, None] - np.square(scores, out=scores) @ shrinkage
            )
            residuals[rows] /= np.maximum(one_minus_leverage, _ROUNDING)
        return residuals
