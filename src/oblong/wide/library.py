"""The candidates of the cross-fitted average. Their number depends on the table's size alone.

Every library has the unpenalised columns alone, a lasso path and a ridge path. On standardised
columns, ridge with the penalty r p / n is the posterior mean when the ratio of noise to signal is
r. Each other kind earns its place in a row of studies/ablation_averaging.py.
"""

from dataclasses import dataclass, replace
from math import isqrt

import numpy as np

from oblong.core.losses import SQUARED, Loss
from oblong.core.records import Array
from oblong.penalized.likelihoods import Likelihood
from oblong.penalized.proximal import ProximalPath, ProximalSolver
from oblong.penalized.ridge_path import RidgeProblem
from oblong.penalized.sparse_columns import AnyColumns, SparseColumns
from oblong.penalized.unpenalized import softened_labels
from oblong.wide.candidates import (
    AnyCandidates,
    Candidates,
    RidgeCandidates,
    TrainingRows,
    condensed,
    fit_base,
    fit_few,
    working_response,
)
from oblong.wide.screening import leading_columns

# The grids are coarse, because an average of two neighbours lies between them. The lasso's ends
# where glmnet's does when there are more columns than rows.
_LASSO_GRID = np.geomspace(1, 0.01, 14)
_REFITTED_LASSOS = slice(1, 8)
# Ratios of noise to signal. Under squared loss one decomposition serves them all.
_RIDGE_GRID = np.geomspace(100, 1e-5, 18)
_ITERATED_RIDGE_GRID = np.geomspace(10, 1e-4, 9)
# Below the last, a wide Cox model merely reproduces the order of the times, in hundreds of steps.
_SURVIVAL_RIDGE_GRID = np.geomspace(100, 0.1, 8)
# A candidate need only be near its optimum, since it is weighted by how it predicts as it stands.
_NEWTON_RIDGE_TOL, _PROXIMAL_TOL = 0.1, 0.05
_SCREENED_RIDGE_GRID, _SCREENED_SIZES = np.array([30, 3, 0.3]), (16, 64, 256)
_MOST_STEPS, _MOST_REFITTED = 32, 256
# With this many rows, and this many for each column, the likelihood is as good as quadratic.
_LONG_ROWS, _LONG_ROWS_PER_COLUMN = 1000, 10


def library_for(
    Z: AnyColumns, width: int, likelihood: Likelihood, free: Array
) -> "NewtonLibrary | ProximalLibrary":
    """``width`` is the number of columns to plan for."""
    if isinstance(Z, SparseColumns):
        return ProximalLibrary(Z, width, free, None)
    if likelihood.loss is None:
        return ProximalLibrary(Z, width, free, RidgeProblem.of(Z, free))
    is_long = len(Z) >= max(_LONG_ROWS, _LONG_ROWS_PER_COLUMN * width)
    ridge = None if is_long else RidgeProblem.of(Z, free)
    return NewtonLibrary(Z, width, free, ridge, likelihood.loss)


@dataclass(frozen=True)
class NewtonLibrary:
    """For dense columns and a number or two classes. A long table has no ``ridge`` problem."""

    Z: Array
    width: int
    free: Array
    ridge: RidgeProblem | None
    loss: Loss

    def fit(self, likelihood: Likelihood) -> list[AnyCandidates]:
        """The base comes first. For classes, least squares is one Newton step from a pilot fit."""
        Z, free, loss, weights = self.Z, self.free, self.loss, likelihood.weights
        y = likelihood.y
        y = y if loss.is_quadratic else softened_labels(y, Z[:, free], weights)
        n_rows = len(Z) - len(free)
        lasso, training = self._lasso(y, weights)
        largest = max(1, min(n_rows // 3, self.width, _MOST_REFITTED))
        n_steps = min(isqrt(n_rows), largest, _MOST_STEPS)
        steps = training.forward_selection(n_steps)[0]
        ranked = leading_columns(training.covariances(), _SCREENED_SIZES[-1])
        unit = self.width / n_rows
        ridge: AnyCandidates
        if self.ridge is None:
            ridge = training.ridge("ridge", np.arange(Z.shape[1]), unit * _RIDGE_GRID)
        else:
            grid = _RIDGE_GRID if loss.is_quadratic else _ITERATED_RIDGE_GRID * loss.most_curvature
            fits = self.ridge.path(
                y, unit * grid, loss=loss, weights=weights, tol=_NEWTON_RIDGE_TOL
            )
            ridge = RidgeCandidates("ridge", self.ridge, fits[:, None])
        return [
            fit_base(Z, y, weights, free, loss),
            lasso,
            training.subsets("refitted lasso", _supports(lasso, free, largest)),
            training.nested("forward selection", steps, np.arange(1, n_steps + 1)),
            *(
                training.ridge("screened ridge", ranked[:k], _SCREENED_RIDGE_GRID * k / n_rows)
                for k in _SCREENED_SIZES
                if k < self.width
            ),
            ridge,
        ]

    def _lasso(self, y: Array, weights: Array) -> tuple[Candidates, TrainingRows]:
        """The lasso path, and rows of the working response and weights at the pilot fit."""
        Z, loss, n_rows, working = self.Z, self.loss, len(self.Z), (y, weights)
        if self.ridge is None and not loss.is_quadratic:
            pilot = fit_few(Z, y, weights, loss).predictor(Z)[:, 0]
            loss, working = SQUARED, working_response(y, weights, pilot, loss)
        training = self._training(*working)
        # Nearly saturated fits take most of the time of a path, and ridge predicts as well.
        most = 3 * n_rows // 4 if loss.is_quadratic else n_rows // 4
        lasso, path = training.lasso(_LASSO_GRID, most, loss)
        if not loss.is_quadratic:  # The pilot is the lasso of least BIC.
            sizes = np.count_nonzero(path.slopes, axis=1)
            best = np.argmin(2 * n_rows * path.losses + np.log(n_rows) * sizes)
            pilot = lasso.predictor(Z)[:, best]
            training = self._training(*working_response(y, weights, pilot, loss))
        return lasso, training

    def _training(self, y: Array, weights: Array) -> TrainingRows:
        if self.ridge is not None:
            return TrainingRows.of(self.Z, y, weights, self.free)
        Z, y = condensed(self.Z, y, weights)
        return TrainingRows.of(Z, y, np.ones(len(y)), self.free)


def _supports(lasso: Candidates, free: Array, largest: int) -> list[Array]:
    """The penalised columns of the sparser lassos, cut to the ``largest`` strongest."""
    slopes = np.abs(lasso.slopes[_REFITTED_LASSOS])
    strengths = (slopes if slopes.ndim == 2 else slopes.max(axis=1)) * ~np.isin(lasso.columns, free)
    orders = lasso.columns[np.argsort(-strengths, axis=1)]
    counts = np.minimum(np.count_nonzero(strengths, axis=1), largest)
    return [order[:count] for order, count in zip(orders, counts, strict=True)]


@dataclass(frozen=True)
class ProximalLibrary:
    """For several classes, for survival times, and for sparse columns, which have no ``ridge``."""

    Z: AnyColumns
    width: int
    free: Array
    ridge: RidgeProblem | None

    def fit(self, likelihood: Likelihood) -> list[AnyCandidates]:
        """The base comes first."""
        Z, n_rows = self.Z, len(self.Z)
        solver = ProximalSolver(likelihood, np.asarray(Z[:, self.free]), _PROXIMAL_TOL)
        unit = solver.residual_variance / n_rows
        is_survival = likelihood.kind == "survival"
        penalties = (
            (_SURVIVAL_RIDGE_GRID if is_survival else _ITERATED_RIDGE_GRID) * self.width * unit
        )
        ridge: AnyCandidates
        if self.ridge is None:
            ridge = self._candidates("ridge", solver.ridge_path(Z, penalties))
        else:
            ridge = RidgeCandidates("ridge", self.ridge, solver.ridge_fits(self.ridge, penalties))
        # Nearly saturated lassos take most of the time of a path, and ridge predicts as well.
        most = n_rows * likelihood.n_predictors // 4 if self.width > n_rows // 2 else self.width
        lasso = self._candidates("lasso", solver.lasso_path(Z, _LASSO_GRID[1:], most))
        base = "unpenalised columns" if len(self.free) else "mean"

        def ridge_on(kind: str, columns: Array, ratios: Array) -> Candidates:
            path = solver.ridge_path(Z[:, columns], ratios * len(columns) * unit)
            return self._candidates(kind, replace(path, columns=columns))

        largest = max(1, min(n_rows // 3, _MOST_REFITTED))
        supports = _supports(lasso, self.free, largest)[::2]
        # Screened ridge predicted real survival times worse.
        sizes = [k for k in _SCREENED_SIZES if k < self.width and not is_survival]
        ranked = leading_columns(
            np.linalg.norm(solver.base_scores.T @ Z, axis=0), max(sizes, default=0)
        )
        return [
            self._candidates(base, solver.base_fit()),
            lasso,
            *(ridge_on("refitted lasso", own, _SCREENED_RIDGE_GRID[-1:]) for own in supports),
            *(ridge_on("screened ridge", ranked[:k], _SCREENED_RIDGE_GRID) for k in sizes),
            ridge,
        ]

    def _candidates(self, kind: str, path: ProximalPath) -> Candidates:
        columns = np.union1d(path.columns, self.free)
        slopes = np.zeros((*path.slopes.shape[:2], len(columns)))
        slopes[..., columns.searchsorted(path.columns)] = path.slopes
        slopes[..., columns.searchsorted(self.free)] += path.free[..., 1:]
        return Candidates(kind, columns, slopes, path.free[..., 0])
