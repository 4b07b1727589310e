"""The candidates of the cross-fitted average, for any loss."""

from dataclasses import dataclass, replace
from math import isqrt

import numpy as np

from oblong.core.losses import SQUARED, Loss
from oblong.core.records import Array
from oblong.penalized.ridge_path import RidgeProblem
from oblong.wide.candidates import (
    Candidates,
    RidgeCandidates,
    TrainingRows,
    condensed,
    fit_base,
    fit_few,
    working_response,
)
from oblong.wide.screening import leading_columns

# The grids are coarse, because an average of two neighbours lies between them.
_LASSO_GRID = np.geomspace(1, 0.01, 14)
_REFITTED_LASSOS = slice(1, 8)
_SCAD_GRID = np.geomspace(1, 0.05, 13)
# Ratios of noise to signal. Under squared loss one decomposition serves them all.
_RIDGE_GRID = np.geomspace(100, 1e-5, 18)
_NEWTON_RIDGE_GRID = np.geomspace(10, 1e-4, 9)
_NEWTON_RIDGE_TOL = 0.1
_SCREENED_RIDGE_GRID = np.array([30, 3, 0.3])
_SCREENED_SIZES = (16, 64, 256)
_MOST_STEPS = 32
# With this many rows, and this many for each column, the likelihood is as good as quadratic.
_LONG_ROWS, _LONG_ROWS_PER_COLUMN = 1000, 10

AnyCandidates = Candidates | RidgeCandidates


@dataclass(frozen=True)
class Library:
    """Which candidates to fit. Their number depends on the size alone, so all folds agree."""

    n_rows: int
    width: int
    loss: Loss

    @property
    def is_long(self) -> bool:
        return self.n_rows >= max(_LONG_ROWS, _LONG_ROWS_PER_COLUMN * self.width)

    def ridge_problem(self, Z: Array, free: Array) -> RidgeProblem | None:
        return None if self.is_long else RidgeProblem.of(Z, free)

    def fit(
        self,
        Z: Array,
        y: Array,
        weights: Array,
        free: Array,
        ridge: RidgeProblem | None,
        corrections: Array | None = None,
    ) -> list[AnyCandidates]:
        """The candidates, the base first. ``corrections`` multiply the weights of a few more.

        Under a loss that is not quadratic, most are one Newton step from a pilot fit.
        """
        n_rows, loss = self.n_rows - len(free), self.loss
        lasso, working, training = self._lasso(Z, y, weights, free)
        largest = max(1, min(n_rows // 3, self.width, _SCREENED_SIZES[-1]))
        sizes = np.unique(np.minimum(2 ** np.arange(largest.bit_length() + 1), largest))
        ranked = leading_columns(training.covariances(), _SCREENED_SIZES[-1])
        supports = _supports(lasso, free, largest)
        n_steps = min(isqrt(n_rows), largest, _MOST_STEPS)
        steps = training.forward_selection(n_steps)[0]
        candidates: list[AnyCandidates] = [
            fit_base(Z, y, weights, free, loss),
            lasso,
            training.subsets("refitted lasso", supports),
            training.nested("screened least squares", ranked, sizes),
            training.nested("forward selection", steps, np.arange(1, n_steps + 1)),
            *(
                training.ridge("screened ridge", ranked[:k], _SCREENED_RIDGE_GRID * k / n_rows)
                for k in _SCREENED_SIZES
                if k < self.width
            ),
        ]
        if loss.is_quadratic or self.is_long:
            most = min(n_rows // 2, 50 + n_rows // 6)
            candidates.append(training.path("SCAD", "scad", _SCAD_GRID, most)[0])
        unit = self.width / n_rows
        if ridge is None:
            candidates.append(training.ridge("ridge", np.arange(Z.shape[1]), unit * _RIDGE_GRID))
        else:
            grid = _RIDGE_GRID if loss.is_quadratic else _NEWTON_RIDGE_GRID * loss.most_curvature
            fits = ridge.path(y, unit * grid, loss=loss, weights=weights, tol=_NEWTON_RIDGE_TOL)
            candidates.append(RidgeCandidates("ridge", ridge, fits))
        if corrections is None:
            return candidates
        # Weights remove bias at a cost in variance, which only small models can afford.
        ranked, sizes = ranked[:_MOST_STEPS], sizes[sizes <= _MOST_STEPS]
        columns = np.unique(np.concatenate([free, ranked, *supports]))
        place = columns.searchsorted
        training = self._training(Z.T[columns].T, working[0], working[1] * corrections, place(free))
        weighted = [
            training.subsets("refitted lasso, weighted", [free[:0], *map(place, supports)]),
            training.nested("screened least squares, weighted", place(ranked), sizes),
        ]
        return [
            *candidates,
            *(replace(candidates, columns=columns[candidates.columns]) for candidates in weighted),
        ]

    def _lasso(
        self, Z: Array, y: Array, weights: Array, free: Array
    ) -> tuple[Candidates, tuple[Array, Array], TrainingRows]:
        """The lasso path, the working response and weights at the pilot, and rows of those."""
        loss, working = self.loss, (y, weights)
        if self.is_long and not loss.is_quadratic:
            pilot = fit_few(Z, y, weights, loss).predictor(Z)[:, 0]
            loss, working = SQUARED, working_response(y, weights, pilot, loss)
        training = self._training(Z, *working, free)
        # Nearly saturated fits take most of the time of a path, and ridge predicts as well.
        most = 3 * self.n_rows // 4 if loss.is_quadratic else self.n_rows // 4
        lasso, path = training.path("lasso", "lasso", _LASSO_GRID, most, loss)
        if not loss.is_quadratic:
            sizes = np.count_nonzero(path.slopes, axis=1)
            best = np.argmin(2 * self.n_rows * path.losses + np.log(self.n_rows) * sizes)
            working = working_response(y, weights, lasso.predictor(Z)[:, best], loss)
            training = self._training(Z, *working, free)
        return lasso, working, training

    def _training(self, Z: Array, y: Array, weights: Array, free: Array) -> TrainingRows:
        if self.is_long:
            Z, y = condensed(Z, y, weights)
            weights = np.ones(len(y))
        return TrainingRows.of(Z, y, weights, free)


def _supports(lasso: Candidates, free: Array, largest: int) -> list[Array]:
    """The penalised columns of the sparser lassos, cut to the ``largest`` strongest."""
    strengths = np.abs(lasso.slopes[_REFITTED_LASSOS]) * ~np.isin(lasso.columns, free)
    orders = lasso.columns[np.argsort(-strengths, axis=1)]
    counts = np.minimum(np.count_nonzero(strengths, axis=1), largest)
    return [order[:count] for order, count in zip(orders, counts, strict=True)]
