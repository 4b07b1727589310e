"""Choosing the weights of the candidates. Both solvers accept duplicate candidates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oblong.core.losses import Loss
from oblong.core.records import Array
from oblong.penalized.held_out import without_tuning_bias
from oblong.penalized.newton import posterior_mode
from oblong.wide.candidates import working_response
from oblong.wide.sample import without_rows

_SPREAD_COST = 0.25
# A prior that matters with few rows, in nats: for the sum of the squared weights, and for weight
# on candidates that select columns, whose held-out errors are the noisiest and so flatter most.
# Both were tuned, and a label tells less than a number does.
_NUMBERS_PRIOR, _CLASSES_PRIOR = (10.0, 2.0), (100.0, 6.0)
_MAX_STEPS, _SETTLED = 20, 0.05
_MOST_ROWS = 40_000  # More would not move the weights, and every step passes over them all.
# The prior standard deviation of the calibrating slope about 1. Classes that the held-out
# predictions happen to separate would otherwise stretch it without end.
_STRETCH_SPREAD = 0.1


def box_weights(predictions: Array, y: Array) -> Array:
    """Minimise |y - predictions @ weights|² with every weight between 0 and 1."""
    from scipy.optimize import lsq_linear  # Slow to import, and the default does without it.

    return lsq_linear(predictions, y, bounds=(0, 1), method="bvls", tol=1e-13).x.clip(0, 1)


@dataclass(frozen=True)
class Stack:
    """Weights that sum to 1, and the line that calibrates the average which they give."""

    weights: Array
    stretch: float = 1.0
    shift: float = 0.0

    def predictor(self, predictors: Array) -> Array:
        return self.shift + self.stretch * (predictors @ self.weights)


def stack_candidates(
    predictors: Array,
    y: Array,
    row_weights: Array,
    loss: Loss,
    folds: Sequence[Array],
    selects: Array,
) -> tuple[Stack, Array]:
    """Weights for held-out ``predictors``, and each fold's average by weights chosen without it.

    ``row_weights`` sum to 1. ``selects`` marks the candidates that choose their own columns.
    """
    if loss.is_quadratic:
        stacks = _squared_stacks(predictors, y, row_weights, folds, selects)
    else:
        stacks = _newton_stacks(predictors, y, row_weights, loss, folds, selects)
    (whole, *others), blind = stacks, np.empty(len(y))
    for rows, stack in zip(folds, others, strict=True):
        blind[rows] = stack.predictor(predictors[rows])
    return whole, without_tuning_bias(whole.predictor(predictors), blind)


def _squared_stacks(
    predictors: Array, y: Array, row_weights: Array, folds: Sequence[Array], selects: Array
) -> list[Stack]:
    """For all rows, and then without each fold, from one Gram matrix for each fold."""
    parts = (
        np.sqrt(row_weights[fold, None]) * (predictors[fold] - y[fold, None]) for fold in folds
    )
    grams = [part.T @ part for part in parts]

    def fit(grams: list[Array], start: Array | None) -> Stack:
        gram = np.sum(grams, axis=0)
        prior = np.multiply(_NUMBERS_PRIOR, row_weights @ row_weights * gram.diagonal().min())
        return Stack(_with_prior(gram, gram.diagonal() / 2, selects, prior, start))

    whole = fit(grams, None)
    return [whole, *(fit(grams[:k] + grams[k + 1 :], whole.weights) for k in range(len(folds)))]


def _newton_stacks(
    predictors: Array,
    y: Array,
    row_weights: Array,
    loss: Loss,
    folds: Sequence[Array],
    selects: Array,
) -> list[Stack]:
    """The same for any loss. Each step weights for the squared error of the working response."""
    if len(y) > _MOST_ROWS:
        thinned = [rows[:: 1 + len(y) // _MOST_ROWS] for rows in folds]
        kept = np.sort(np.concatenate(thinned))
        predictors, y, folds = (
            predictors[kept],
            y[kept],
            [kept.searchsorted(fold) for fold in thinned],
        )
        row_weights = row_weights[kept] / row_weights[kept].sum()
    losses = loss.values(y[:, None], predictors)

    def fit(row_weights: Array, weights: Array) -> Stack:
        own, average = row_weights @ losses, predictors @ weights
        prior = np.multiply(_CLASSES_PRIOR, row_weights @ row_weights)
        for _ in range(_MAX_STEPS):
            working, curved = working_response(y, row_weights, average, loss)
            errors = np.sqrt(curved[:, None]) * (predictors - working[:, None])
            target = _with_prior(errors.T @ errors, own, selects, prior, weights)
            change = predictors @ target - average
            # Steps are cut to one unit of log-odds, over which the curvature changes little.
            size = np.sqrt(curved @ np.square(change) / curved.sum())
            length = 1 / max(size, 1.0)
            weights, average = weights + length * (target - weights), average + length * change
            if size < _SETTLED:
                break
        return Stack(weights, *_calibration(average, y, row_weights, loss))

    whole = fit(row_weights, np.eye(len(selects))[(row_weights @ losses).argmin()])
    return [whole, *(fit(without_rows(row_weights, rows), whole.weights) for rows in folds)]


def _with_prior(
    gram: Array, losses: Array, selects: Array, prior: Array, start: Array | None
) -> Array:
    """The best weights after the two costs of the prior, which are in units of the loss."""
    sharing, selection = prior
    handicapped = 2 * (losses + selection / _SPREAD_COST * selects)
    return simplex_weights(gram + sharing * np.eye(len(gram)), _SPREAD_COST, handicapped, start)


def _calibration(predictor: Array, y: Array, weights: Array, loss: Loss) -> tuple[float, float]:
    """A slope and an intercept for the log-odds, since shrunken candidates are too cautious."""
    design = np.column_stack([predictor, np.ones(len(y))])
    prior = (weights @ weights) * np.array([_STRETCH_SPREAD**-2, 1.0])
    change = posterior_mode(
        loss, design, y, np.zeros(2), prior, weights=weights, offset=predictor, tol=_SETTLED**2
    )
    return 1 + float(change[0]), float(change[1])


def simplex_weights(
    gram: Array, spread_cost: float = 0.0, errors: Array | None = None, start: Array | None = None
) -> Array:
    """Weights that are not negative and sum to 1, by an active-set method.

    ``gram`` holds the products of the candidates' residuals. The weights minimise the squared
    error of the average plus the mean of the candidates' own ``errors``, which are by default on
    the diagonal, in the shares ``1 - spread_cost`` and ``spread_cost``.
    """
    squares = gram.diagonal()
    errors = squares if errors is None else errors
    unit = max(squares.min(), 1e-12 * squares.max()) or 1.0
    # A trace of ridge makes the minimum unique, and shares weight equally between duplicates.
    hessian = (2 * (1 - spread_cost) * gram + 1e-9 * np.diag(squares + unit)) / unit
    linear = spread_cost * errors / unit
    weights = 1.0 * (np.arange(len(gram)) == errors.argmin()) if start is None else start.copy()
    free = np.flatnonzero(weights)
    for _ in range(10 * len(errors)):
        while (target := _face_minimum(hessian, linear, free)).min() < 0:
            current, falling = weights[free], target < 0
            lengths = np.full(len(free), np.inf)
            lengths[falling] = current[falling] / (current - target)[falling]
            weights[free] = np.maximum(current + lengths.min() * (target - current), 0.0)
            blocked = lengths == lengths.min()
            weights[free[blocked]], free = 0.0, free[~blocked]
        weights[free] = target
        gradient = hessian @ weights + linear
        gains = gradient @ weights - gradient
        gains[free] = 0.0
        if gains.max() < 1e-12:
            break
        entering = np.argsort(-gains, kind="stable")[: len(free)]
        free = np.append(free, entering[gains[entering] >= 1e-12])
    return weights


def _face_minimum(hessian: Array, linear: Array, free: Array) -> Array:
    system = np.ones((len(free) + 1, len(free) + 1))
    system[:-1, :-1], system[-1, -1] = hessian[free[:, None], free], 0.0
    return np.linalg.solve(system, np.append(-linear[free], 1.0))[:-1]
