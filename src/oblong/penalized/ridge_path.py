"""Ridge fits under any loss, with row weights and unpenalised columns.

With row weights ``a`` that sum to 1, each minimises

    sum_i a_i loss(y_i, b0 + z_i'b) + penalty |b without its free entries|² / 2

by iteratively reweighted least squares (le Cessie and van Houwelingen, 1992).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from oblong.core.losses import SQUARED, Loss
from oblong.core.records import Array
from oblong.core.threads import stop_if_abandoned
from oblong.penalized.newton import minimise
from oblong.penalized.ridge import Spectrum
from oblong.penalized.unpenalized import free_basis

_SOLVES_PER_SPECTRUM = 6  # About what one eigendecomposition costs.
_LEAST_CURVATURE = 1e-10  # Keeps the working response of a separated row finite.


@dataclass(frozen=True)
class RidgeProblem:
    """Standardised columns, ready for any number of responses and weightings of the rows.

    The folds of a cross-validation share one, by giving their held-out rows weight zero. With more
    columns than rows it works on the rows' inner products, the ``kernel``, and a fit's
    coefficients are those of the rows. ``slopes`` is linear, so average fits before calling it.
    """

    Z: Array
    free: Array
    kernel: Array | None

    @classmethod
    def of(cls, Z: Array, free: Array | None = None) -> "RidgeProblem":
        free = np.arange(0) if free is None else free
        return cls(Z, free, Z @ Z.T if Z.shape[1] > len(Z) else None)

    @property
    def features(self) -> Array:
        return self.Z if self.kernel is None else self.kernel

    def path(
        self,
        y: Array,
        penalties: Array,
        *,
        loss: Loss = SQUARED,
        weights: Array | None = None,
        tol: float = 1e-9,
    ) -> Array:
        """One row of coefficients for each penalty. Penalties are best in falling order.

        Newton's method stops once a step promises a gain below the share ``tol``.
        """
        weights = np.ones(len(y)) if weights is None else weights
        weights = weights / weights.sum()
        if loss.is_quadratic:
            return self._least_squares(y, weights, penalties)
        fits = np.zeros((len(penalties), 1 + len(self.free) + self.features.shape[1]))
        for k, penalty in enumerate(penalties):
            stop_if_abandoned()
            fits[k] = self._newton(y, weights, penalty, loss, fits[max(k - 1, 0)], tol)
        return fits

    def predictor(self, fits: Array, rows: Array | slice = slice(None)) -> Array:
        """The linear predictor of some rows, with one column for each fit."""
        intercept, free, penalised = self._parts(fits.T)
        return self.features[rows] @ penalised + self.Z[:, self.free][rows] @ free + intercept

    def slopes(self, fit: Array) -> tuple[Array, float]:
        """The slopes and the intercept of one fit."""
        intercept, free, penalised = self._parts(fit)
        slopes = penalised.copy() if self.kernel is None else penalised @ self.Z
        slopes[self.free] += free
        return slopes, float(intercept)

    def _parts(self, fit: Array) -> tuple[Array, Array, Array]:
        return fit[0], fit[1 : 1 + len(self.free)], fit[1 + len(self.free) :]

    def _newton(
        self, y: Array, weights: Array, penalty: float, loss: Loss, fit: Array, tol: float
    ) -> Array:
        def square(fit: Array) -> Any:
            penalised = self._parts(fit)[2]
            return penalised @ (penalised if self.kernel is None else self.kernel @ penalised)

        def objective(fit: Array) -> float:
            return weights @ loss.values(y, self.predictor(fit)) + penalty * square(fit) / 2

        def newton_step(fit: Array) -> tuple[Array, bool]:
            predictor = self.predictor(fit)
            curvatures = np.maximum(loss.curvatures(predictor), _LEAST_CURVATURE)
            working = predictor + loss.residuals(y, predictor) / curvatures
            step = self._least_squares(working, weights * curvatures, np.array([penalty]))[0] - fit
            gain = (weights * curvatures) @ np.square(self.predictor(step)) + penalty * square(step)
            return step, gain / 2 <= tol * objective(fit)

        return minimise(fit, objective, newton_step)

    def _least_squares(self, y: Array, weights: Array, penalties: Array) -> Array:
        """Fit what the free columns leave of y, and then give the free columns the rest."""
        rows = np.flatnonzero(weights)
        roots = np.sqrt(weights[rows])
        basis, to_free = free_basis(self.Z[:, self.free][rows], weights[rows])
        y_on_basis = (roots * y[rows]) @ basis
        target = roots * y[rows] - basis @ y_on_basis
        if self.kernel is None:
            rooted = self.Z * np.sqrt(weights)[:, None]
            padded = np.zeros((len(y), basis.shape[1] + 1))
            padded[rows] = np.column_stack([basis, target])
            products = padded.T @ rooted
            overlaps = products[:-1]
            penalised = _solve(rooted.T @ rooted - overlaps.T @ overlaps, products[-1], penalties)
            explained = overlaps @ penalised
        else:
            gram = self.kernel[rows][:, rows] * roots * roots[:, None]
            overlaps = basis.T @ gram
            half = overlaps - (overlaps @ basis) @ basis.T / 2
            gram -= np.hstack([basis, half.T]) @ np.vstack([half, basis.T])
            duals = _solve(gram, target, penalties)
            penalised = np.zeros((len(y), len(penalties)))
            penalised[rows], explained = roots[:, None] * duals, overlaps @ duals
        return np.vstack([to_free @ (y_on_basis[:, None] - explained), penalised]).T


def _solve(gram: Array, target: Array, penalties: Array) -> Array:
    if len(penalties) > _SOLVES_PER_SPECTRUM:
        return Spectrum.of(gram).solve(target, penalties)
    diagonal, solutions = gram.diagonal().copy(), np.empty((len(gram), len(penalties)))
    for k, penalty in enumerate(penalties):
        gram.flat[:: len(gram) + 1] = diagonal + penalty
        solutions[:, k] = np.linalg.solve(gram, target)
    return solutions


def ridge_slopes(Z: Array, y: Array, penalties: Array) -> Array:
    """Minimise |y - Zb|² + penalty |b|², with one column of slopes b for each penalty."""
    if Z.shape[1] <= len(Z):
        return _solve(Z.T @ Z, y @ Z, penalties)
    return Z.T @ _solve(Z @ Z.T, y, penalties)
