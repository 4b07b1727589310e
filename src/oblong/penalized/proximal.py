"""Lasso and ridge paths for any likelihood, from products with the columns alone.

That serves what the Newton solvers of `lasso_path` and `ridge_path` cannot: several predictors for
each row, the partial likelihood, and sparse columns. With bⱼ the K slopes of column j, it minimises

    likelihood(free part + Z b) + Σⱼ lassoⱼ ‖bⱼ‖ + Σⱼ ridgeⱼ ‖bⱼ‖² / 2

by proximal gradient steps of Barzilai and Borwein's length, under a line search that may rise for a
few steps (Wright, Nowak and Figueiredo, 2009, "Sparse reconstruction by separable approximation").
"""

from dataclasses import dataclass

import numpy as np

from oblong.core.records import Array
from oblong.core.threads import stop_if_abandoned
from oblong.penalized.likelihoods import Likelihood
from oblong.penalized.ridge import Spectrum
from oblong.penalized.ridge_path import RidgeProblem
from oblong.penalized.sparse_columns import AnyColumns
from oblong.penalized.unpenalized import free_basis

_MEMORY = 5  # The line search of Wright, Nowak and Figueiredo looks back over this many values.
_MAX_STEPS, _MAX_HALVINGS = 300, 40  # Safeguards only.
_NEGLIGIBLE_NATS = 1e-3
# A normal prior on the free columns' part of the predictor. At a standard deviation of 5 it holds
# a sixth of the information of one row of even odds, and keeps a batch without events finite.
_FREE_PRECISION = 1 / 5**2
_NULL_EIGENVALUE = 1e-10  # Of the largest.
_FIRST_WORKING_SET = 32


@dataclass(frozen=True)
class ProximalPath:
    """``free`` has the intercept and the free columns' slopes. Both are (n_fits, K, n_slopes)."""

    columns: Array
    free: Array
    slopes: Array


class ProximalSolver:
    """Fits under one weighting of the rows. Each starts from the fit to the free columns alone.

    A fit ends once the scores are within the share ``tol`` of those at which they would balance the
    penalty.
    """

    def __init__(self, likelihood: Likelihood, free_columns: Array, tol: float) -> None:
        self.likelihood, self.tol = likelihood, tol
        self.to_free = free_basis(free_columns, likelihood.weights)[1]
        self.basis = np.column_stack([np.ones(len(free_columns)), free_columns]) @ self.to_free
        self.n_free = self.basis.shape[1]
        self.row_weight = float(likelihood.weights @ likelihood.weights)
        self.precision = 0.0 if likelihood.is_quadratic else _FREE_PRECISION * self.row_weight
        self.step_length = 1.0
        start = np.zeros((likelihood.n_predictors, self.n_free))
        self.base, self.base_scores = self._solve(free_columns[:, :0], start, 0.0, 0.0)

    @property
    def residual_variance(self) -> float:
        """Of the fit to the free columns alone, averaged over the predictors."""
        weights = self.likelihood.weights
        squares = np.square(self.base_scores).mean(axis=1)
        return float(squares[weights > 0] @ (1 / weights[weights > 0])) or 1.0

    def base_fit(self) -> ProximalPath:
        return self._path(np.arange(0), [self.base])

    def lasso_path(self, Z: AnyColumns, shares: Array, max_nonzero: int) -> ProximalPath:
        """A fit for each share of the largest useful penalty. Past too many columns, fits repeat.

        Each is solved on a working set, which then admits the columns that want to enter.
        """
        fit, members, fits = self.base, np.arange(0), []
        sizes = _norms(self.base_scores.T @ Z)
        for alpha in shares * (sizes.max() or 1.0):
            is_solved = len(members) > max_nonzero
            while not is_solved:
                sizes[members] = 0.0
                n_new = min(int((sizes > alpha).sum()), _FIRST_WORKING_SET + len(members))
                members = np.append(members, np.argsort(-sizes, kind="stable")[:n_new])
                fit = np.pad(fit, [(0, 0), (0, n_new)])
                fit, scores = self._solve(Z[:, members], fit, alpha, 0.0)
                sizes = _norms(scores.T @ Z)
                is_solved = np.delete(sizes, members).max(initial=0.0) <= alpha * (1 + self.tol)
                if is_solved:
                    kept = fit.any(axis=0) | (np.arange(fit.shape[1]) < self.n_free)
                    fit, members = fit[:, kept], members[kept[self.n_free :]]
            fits.append((members, fit))
        columns = np.unique(np.concatenate([members for members, _ in fits]))
        wide = np.zeros((len(fits), len(fit), self.n_free + len(columns)))
        for row, (members, fit) in zip(wide, fits, strict=True):
            row[:, np.r_[: self.n_free, self.n_free + columns.searchsorted(members)]] = fit
        return self._path(columns, list(wide))

    def ridge_path(
        self, Z: AnyColumns, penalties: Array, variances: Array | float = 1.0
    ) -> ProximalPath:
        """Penalties are best in falling order. ``variances`` are the columns' mean squares."""
        fit, scores, fits = np.pad(self.base, [(0, 0), (0, Z.shape[1])]), self.base_scores, []
        for penalty in penalties:
            # For classes, the mean absolute residual is about twice the mean curvature.
            curvature = np.abs(scores).sum() / scores.shape[1]
            fit, scores = self._solve(Z, fit, 0.0, penalty, variances + penalty / (curvature or 1))
            fits.append(fit)
        return self._path(np.arange(Z.shape[1]), fits)

    def ridge_fits(self, problem: RidgeProblem, penalties: Array) -> Array:
        """Fits of shape (n_penalties, K, ...) in the problem's own form.

        They are solved on the principal components of what the free columns leave of the weighted
        rows, where the Hessian is nearly diagonal.
        """
        weights, features = self.likelihood.weights, problem.features
        if problem.kernel is None:
            rooted = features - self.basis @ ((self.basis.T * weights) @ features)
            rooted *= np.sqrt(weights)[:, None]
            gram, rotation = rooted.T @ rooted, None
        else:
            rows = np.flatnonzero(weights)
            rotation = np.eye(len(weights))[:, rows]
            rotation -= (self.basis * weights[:, None]) @ self.basis[rows].T
            rotation *= np.sqrt(weights[rows])
            gram = rotation.T @ features @ rotation
        spectrum = Spectrum.of(gram)
        real = spectrum.values > _NULL_EIGENVALUE * max(spectrum.values[-1], 1.0)
        variances, vectors = spectrum.values[real], spectrum.vectors[:, real]
        rotation = vectors if rotation is None else rotation @ (vectors / np.sqrt(variances))
        components = features @ rotation
        overlaps = (self.basis.T * weights) @ components
        path = self.ridge_path(components - self.basis @ overlaps, penalties, variances)
        free = path.free - path.slopes @ (self.to_free @ overlaps).T
        return np.concatenate([free, path.slopes @ rotation.T], axis=-1)

    def _path(self, columns: Array, fits: list[Array]) -> ProximalPath:
        free, slopes = np.split(np.array(fits), [self.n_free], axis=-1)
        return ProximalPath(columns, free @ self.to_free.T, slopes)

    def _solve(
        self, Z: AnyColumns, fit: Array, lasso: float, ridge: float, variances: Array | float = 1.0
    ) -> tuple[Array, Array]:
        """The coefficients of the basis and of Z, a row for each predictor, and the rows' scores.

        Each coefficient's step is divided by its column's entry in ``variances``.
        """
        n_free, basis = self.n_free, self.basis
        lassos, ridges, metric = np.empty((3, fit.shape[1]))
        lassos[:n_free], ridges[:n_free], metric[:n_free] = 0.0, self.precision, 1.0
        lassos[n_free:], ridges[n_free:], metric[n_free:] = lasso, ridge, variances

        def evaluate(fit: Array) -> tuple[float, Array]:
            predictor = basis @ fit[:, :n_free].T + Z @ fit[:, n_free:].T
            value, scores = self.likelihood.value_and_scores(predictor)
            sizes = _norms(fit)
            return value + float((lassos + ridges * sizes / 2) @ sizes), scores

        def column_scores(scores: Array) -> Array:
            return np.concatenate([scores.T @ basis, scores.T @ Z], axis=1)

        value, scores = evaluate(fit)
        values, pull, length = [value], column_scores(scores), self.step_length
        for _ in range(_MAX_STEPS):
            stop_if_abandoned()
            descent = pull - ridges * fit
            for _ in range(_MAX_HALVINGS):
                lengths = length / metric
                trial = fit + lengths * descent
                if lasso:
                    trial *= np.maximum(1 - lengths * lassos / (_norms(trial) + 1e-300), 0.0)
                value, trial_scores = evaluate(trial)
                if value <= max(values[-_MEMORY:]):
                    break
                length /= 2
            else:
                break
            step, fit, scores = trial - fit, trial, trial_scores
            values.append(value)
            pull = column_scores(scores)
            squares = np.vdot(step * metric, step)
            imbalance = squares / length**2
            if (curvature := np.vdot(step, descent - pull + ridges * fit)) > 0:
                length = float(squares / curvature)
            allowed = self.tol**2 * np.vdot(pull / metric, pull)
            if imbalance <= allowed + _NEGLIGIBLE_NATS * self.row_weight * self.tol:
                break
        self.step_length = length
        return fit, scores


def _norms(coefficients: Array) -> Array:
    """Of each column's coefficients, across the predictors."""
    return np.sqrt(np.einsum("kj,kj->j", coefficients, coefficients))
