"""The heads whose penalty takes cross-validation: the lasso, and every head for two classes.

The free directions are columns of their own here, so that each fold refits them with the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from oblong.blocks.records import FactorHead
from oblong.core.folds import split_folds
from oblong.core.losses import LOGISTIC, SQUARED, Loss
from oblong.core.records import Array
from oblong.core.threads import map_threads
from oblong.penalized.lasso_path import ScaledColumns, alpha_max, penalized_path
from oblong.penalized.ridge_path import RidgeProblem
from oblong.penalized.unpenalized import softened_labels

_LASSO_STEPS, _LASSO_TOL = 30, 1e-5
# Multiples of the penalty that suits least squares on the labels. The logit's curvature is at most
# a quarter of that fit's, and far less where the classes are nearly apart.
_LOGISTIC_GRID = 0.25 * np.geomspace(3, 1e-3, 7)
_ROUGH_NEWTON = 0.02
# More folds are used only until this many rows have been held out.
ENOUGH_ROWS = 1000


def enough_folds(
    y: Array, n_folds: int, two_classes: bool, rng: np.random.Generator
) -> list[Array]:
    """The held-out rows of even folds, with no more of those than a large table needs."""
    folds = split_folds(len(y), n_folds, rng, strata=y if two_classes else None)
    size = np.count_nonzero(y == (y.mean() < 0.5)) * 2 if two_classes else len(y)
    return [rows for _, rows in folds[: -(-ENOUGH_ROWS * len(folds) // max(size, 1))]]


@dataclass(frozen=True)
class TunedHead:
    """``design`` holds the standardised free directions, and then the filled columns."""

    design: Array
    y: Array
    loss: Loss
    directions: Array
    folds: list[Array]

    @classmethod
    def of(
        cls,
        filled: Array,
        y: Array,
        directions: Array,
        two_classes: bool,
        n_folds: int,
        rng: np.random.Generator,
    ) -> "TunedHead":
        filled, y = filled[~np.isnan(y)], y[~np.isnan(y)]
        spread = (filled @ directions).std(axis=0)
        directions = directions[:, spread > 1e-9] / spread[spread > 1e-9]
        design = np.hstack([filled @ directions, filled])
        folds = enough_folds(y, n_folds, two_classes, rng)
        return cls(design, y, LOGISTIC if two_classes else SQUARED, directions, folds)

    @property
    def _free(self) -> Array:
        return np.arange(self.directions.shape[1])

    def _targets(self, weights: Array) -> Array:
        if self.loss is SQUARED:
            return self.y
        return softened_labels(self.y, self.design[:, self._free], weights)

    def lasso(self) -> FactorHead:
        design, ones = np.asfortranarray(self.design), np.ones(len(self.y))
        costs = 1.0 * (np.arange(design.shape[1]) >= len(self._free))
        whole, targets = ScaledColumns.of(design, standardize=False), self._targets(ones)
        smallest = 1e-3 if len(self.y) > 4 * design.shape[1] else 2e-2
        top = alpha_max(whole, targets, loss=self.loss, column_weights=costs)
        # The first is beyond every fold's own, so that it always gives the free directions alone.
        alphas = (top or 1.0) * np.append(100, np.geomspace(1, smallest, _LASSO_STEPS))

        def predictors(weights: Array, rows: Array) -> Array:
            own = ScaledColumns.of(design, weights, standardize=False)
            path = penalized_path(
                own,
                self._targets(weights),
                alphas,
                loss=self.loss,
                column_weights=costs,
                tol=_LASSO_TOL,
            )
            used = np.flatnonzero(path.coefs.any(axis=0))
            return design[np.ix_(rows, used)] @ path.coefs[:, used].T + path.intercepts

        losses = self._held_out_losses(predictors)
        best = int(losses.sum(axis=0).argmin())
        gains = losses[:, 0] - losses[:, best]
        best *= bool(gains.mean() > gains.std() / np.sqrt(len(gains)))  # Or else it may be chance.
        path = penalized_path(
            whole, targets, alphas[: best + 1], loss=self.loss, column_weights=costs
        )
        return self._head("sparse", path.coefs[-1], path.intercepts[-1], best and alphas[best])

    def logistic(self, kind: str, squared_penalty: float) -> FactorHead:
        """``squared_penalty`` is the one that suits the sum of squared errors of the labels."""
        ones, n_free = np.ones(len(self.y)), len(self._free)
        problem = RidgeProblem.of(self.design[:, : n_free if kind == "ols" else None], self._free)
        penalties = _LOGISTIC_GRID * squared_penalty / len(self.y)

        def predictors(weights: Array, rows: Array) -> Array:
            targets = self._targets(weights)
            fits = problem.path(
                targets, penalties, loss=LOGISTIC, weights=weights, tol=_ROUGH_NEWTON
            )
            return problem.predictor(fits, rows)

        best = 0 if kind == "ols" else self._held_out_losses(predictors).sum(axis=0).argmin()
        fit = problem.path(self._targets(ones), penalties[best : best + 1], loss=LOGISTIC)[0]
        slopes, intercept = problem.slopes(fit)
        slopes = np.pad(slopes, (0, self.design.shape[1] - len(slopes)))
        return self._head(kind, slopes, intercept, (kind != "ols") * penalties[best] * len(self.y))

    def _held_out_losses(self, predictors: Callable[[Array, Array], Array]) -> Array:
        """One row for each held-out row, and one column for each penalty."""

        def losses(rows: Array) -> Array:
            weights = np.ones(len(self.y))
            weights[rows] = 0.0
            return self.loss.values(self.y[rows, None], predictors(weights, rows))

        return np.concatenate(list(map_threads(losses, self.folds)))

    def _head(self, kind: str, slopes: Array, intercept: float, penalty: float) -> FactorHead:
        fitted = self.design @ slopes + intercept
        fitted = fitted if self.loss is SQUARED else expit(fitted)
        r_squared = 1 - np.mean((self.y - fitted) ** 2) / (self.y.var() or 1.0)
        own = slopes[len(self._free) :] + self.directions @ slopes[self._free]
        return FactorHead(
            kind, own, float(intercept), float(penalty) or None, float(r_squared), None
        )
