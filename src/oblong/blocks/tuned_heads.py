"""The heads whose penalty takes cross-validation: the lasso, and every head for two classes.

The free directions are columns of their own here, so that each fold refits them with the rest.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from oblong.blocks.records import FactorHead
from oblong.blocks.sampling import Sampling
from oblong.core.folds import without_rows
from oblong.core.losses import LOGISTIC, SQUARED, Loss
from oblong.core.records import Array
from oblong.core.threads import map_threads
from oblong.penalized.held_out import likelihood_of
from oblong.penalized.lasso_path import ScaledColumns, alpha_max, penalized_path
from oblong.penalized.ridge_path import RidgeProblem
from oblong.penalized.unpenalized import softened_labels

_LASSO_STEPS, _LASSO_TOL = 30, 1e-5  # A finer path, or a closer fit, only costs time.
# Multiples of the penalty that suits least squares on the labels. The logit's curvature is at most
# a quarter of that fit's, and far less where the classes are nearly apart.
_LOGISTIC_GRID = 0.25 * np.geomspace(3, 1e-3, 7)
_ROUGH_NEWTON = 0.02  # The tolerance of a fold's fits, which only rank the penalties.


@dataclass(frozen=True)
class TunedHead:
    """``design`` holds the standardised free directions, and then the filled columns.

    ``n_classes`` is 0 for a numeric response.
    """

    design: Array
    y: Array
    n_classes: int
    directions: Array
    folds: list[Array]
    weights: Array

    @classmethod
    def of(
        cls,
        filled: Array,
        y: Array,
        directions: Array,
        sampling: Sampling,
        n_classes: int,
        n_folds: int,
        rng: np.random.Generator,
    ) -> "TunedHead":
        filled, y = filled[~np.isnan(y)], y[~np.isnan(y)]
        spread = (filled @ directions).std(axis=0)
        directions = directions[:, spread > 1e-9] / spread[spread > 1e-9]
        design = np.hstack([filled @ directions, filled])
        folds = sampling.folds(y, n_folds, bool(n_classes), rng)
        return cls(design, y, n_classes, directions, folds, sampling.weights)

    @property
    def loss(self) -> Loss:
        return LOGISTIC if self.n_classes else SQUARED

    @property
    def free(self) -> Array:
        """The positions of the free directions in the design."""
        return np.arange(self.directions.shape[1])

    def _targets(self, weights: Array) -> Array:
        if self.loss is SQUARED:
            return self.y
        return softened_labels(self.y, self.design[:, self.free], weights)

    def lasso(self) -> FactorHead:
        design = np.asfortranarray(self.design)
        costs = 1.0 * (np.arange(design.shape[1]) >= len(self.free))
        whole = ScaledColumns.of(design, self.weights, standardize=False)
        targets = self._targets(self.weights)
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
            return (design[np.ix_(rows, used)] @ path.coefs[:, used].T + path.intercepts).T

        losses = self.held_out_losses(predictors)
        best = int(losses.sum(axis=0).argmin())
        gains = losses[:, 0] - losses[:, best]
        best *= bool(gains.mean() > gains.std() / np.sqrt(len(gains)))  # Or else it may be chance.
        path = penalized_path(
            whole, targets, alphas[: best + 1], loss=self.loss, column_weights=costs
        )
        return self._head("sparse", path.coefs[-1], path.intercepts[-1], best and alphas[best])

    def logistic(self, kind: str, squared_penalty: float) -> FactorHead:
        """``squared_penalty`` is the one that suits the sum of squared errors of the labels."""
        n_free = len(self.free)
        problem = RidgeProblem.of(self.design[:, : n_free if kind == "ols" else None], self.free)
        penalties = _LOGISTIC_GRID * squared_penalty / len(self.y)

        def predictors(weights: Array, rows: Array) -> Array:
            targets = self._targets(weights)
            fits = problem.path(
                targets, penalties, loss=LOGISTIC, weights=weights, tol=_ROUGH_NEWTON
            )
            return problem.predictor(fits, rows).T

        best = 0 if kind == "ols" else self.held_out_losses(predictors).sum(axis=0).argmin()
        targets, chosen = self._targets(self.weights), penalties[best : best + 1]
        fit = problem.path(targets, chosen, loss=LOGISTIC, weights=self.weights)[0]
        slopes, intercept = problem.slopes(fit)
        slopes = np.pad(slopes, (0, self.design.shape[1] - len(slopes)))
        return self._head(kind, slopes, intercept, (kind != "ols") * penalties[best] * len(self.y))

    def held_out_losses(self, predictors: Callable[[Array, Array], Iterable[Array]]) -> Array:
        """Weighted losses, with a row for each held-out row and a column for each penalty.

        ``predictors`` takes a fold's training weights and held-out rows, and gives the linear
        predictors of those rows at each penalty in turn.
        """

        def losses(rows: Array) -> Array:
            held_out = likelihood_of(self.y[rows], self.weights[rows], self.n_classes, None)
            path = predictors(without_rows(self.weights, rows), rows)
            found = [held_out.losses(predictor.reshape(len(rows), -1)) for predictor in path]
            return (np.array(found) * self.weights[rows]).T

        return np.concatenate(list(map_threads(losses, self.folds)))

    def _head(self, kind: str, slopes: Array, intercept: float, penalty: float) -> FactorHead:
        fitted = self.design @ slopes + intercept
        fitted = fitted if self.loss is SQUARED else expit(fitted)
        total = np.cov(self.y, aweights=self.weights, ddof=0) or 1.0
        r_squared = 1 - np.average((self.y - fitted) ** 2, weights=self.weights) / total
        own = slopes[len(self.free) :] + self.directions @ slopes[self.free]
        return FactorHead(
            kind, own, float(intercept), float(penalty) or None, float(r_squared), None
        )
