"""Choosing the weights of the candidates. Both solvers accept duplicate candidates.

With F_c the held-out predictor of candidate c and L the negative log-likelihood, the weights ω are
not negative, sum to 1, and minimise

    (1 - q) L(Σ ω_c F_c) + q Σ ω_c L(F_c) + (1 - q) a Σ ω_c² / 2 + b Σ_{c selects columns} ω_c.

The first two terms are Q-aggregation (Dai, Rigollet and Zhang, 2012), which discourages poor
candidates whose errors cancel by luck. The last two are a prior, and matter only with few rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oblong.core.folds import without_rows
from oblong.core.records import Array
from oblong.penalized.held_out import without_tuning_bias
from oblong.penalized.likelihoods import Likelihood
from oblong.penalized.newton import minimise


@dataclass(frozen=True)
class Prior:
    """a and b, in nats, and the standard deviation of the calibrating slope about 1.

    Candidates that select columns have the noisiest held-out errors, which flatter most. Classes
    that the held-out predictions happen to separate would raise a free slope without end.
    """

    sharing: float
    selection: float
    slope_spread: float = 0.0


# All were tuned: the first two on studies/wide.py and wide_classes.py, and the last two on the
# tuning half of wide_outcomes.py. Rows of studies/ablation_averaging.py switch each part off.
_PRIORS = {
    "numbers": Prior(10, 2),
    "two classes": Prior(100, 6, 0.1),
    "classes": Prior(30, 1, 0.3),
    "survival": Prior(30, 12, 0.1),
}
_OWN_LOSS_SHARE = 0.25  # q
_SETTLED_NATS = 0.25  # A step that promises less is the last; the next would gain about its square.
_MOST_ROWS = 40_000  # More would not move the weights, and every step passes over them all.


def box_weights(predictions: Array, y: Array) -> Array:
    """Minimise |y - predictions @ weights|² with every weight between 0 and 1."""
    from scipy.optimize import lsq_linear  # Slow to import, and the default does without it.

    return lsq_linear(predictions, y, bounds=(0, 1), method="bvls", tol=1e-13).x.clip(0, 1)


@dataclass(frozen=True)
class Stack:
    """Weights that sum to 1, and the linear predictor that they give once it is calibrated."""

    weights: Array
    coefficients: Array
    intercepts: Array | float = 0.0

    def predictor(self, predictors: Array) -> Array:
        """From (n_candidates, n_rows, K) to (n_rows, K)."""
        return self.intercepts + np.tensordot(self.coefficients, predictors, 1)


def stack_candidates(
    predictors: Array, likelihood: Likelihood, folds: Sequence[Array], selects: Array
) -> tuple[Stack, list[Stack]]:
    """The stack of held-out ``predictors``, and for each fold one that is fair to score on it.

    ``selects`` marks the candidates that choose their own columns.
    """
    solve = _squared_stacks if likelihood.is_quadratic else _newton_stacks
    whole, *others = solve(predictors, likelihood, folds, selects)
    return whole, [
        Stack(
            own.weights,
            without_tuning_bias(whole.coefficients, own.coefficients),
            without_tuning_bias(np.asarray(whole.intercepts), np.asarray(own.intercepts)),
        )
        for own in others
    ]


def _squared_stacks(
    predictors: Array, likelihood: Likelihood, folds: Sequence[Array], selects: Array
) -> list[Stack]:
    """For all rows, and then without each fold, from one Gram matrix for each fold."""
    y, row_weights, prior = likelihood.y, likelihood.weights, _PRIORS[likelihood.kind]
    parts = (np.sqrt(row_weights[rows]) * (predictors[:, rows, 0] - y[rows]) for rows in folds)
    grams = [part @ part.T for part in parts]

    def fit(grams: list[Array], start: Array | None) -> Stack:
        gram = np.sum(grams, axis=0)
        nat = (
            row_weights @ row_weights * gram.diagonal().min()
        )  # As if the best fit left only noise.
        costs = _OWN_LOSS_SHARE * gram.diagonal() + 2 * nat * prior.selection * selects
        curvature = (1 - _OWN_LOSS_SHARE) * (gram + nat * prior.sharing * np.eye(len(gram)))
        weights = simplex_weights(curvature, costs, start)
        return Stack(weights, weights)

    whole = fit(grams, None)
    return [whole, *(fit(grams[:k] + grams[k + 1 :], whole.weights) for k in range(len(folds)))]


def _newton_stacks(
    predictors: Array, likelihood: Likelihood, folds: Sequence[Array], selects: Array
) -> list[Stack]:
    """The same for any likelihood, by Newton steps within the simplex."""
    if len(likelihood.y) > _MOST_ROWS:
        thinned = [rows[:: 1 + len(likelihood.y) // _MOST_ROWS] for rows in folds]
        kept = np.sort(np.concatenate(thinned))
        predictors, likelihood = predictors[:, kept], likelihood.select(kept)
        folds = [kept.searchsorted(rows) for rows in thinned]
    share, prior = 1 - _OWN_LOSS_SHARE, _PRIORS[likelihood.kind]

    def fit(likelihood: Likelihood, start: Array | None) -> Stack:
        nat = float(likelihood.weights @ likelihood.weights)
        own_losses = likelihood.values(predictors)
        costs = _OWN_LOSS_SHARE * own_losses + nat * prior.selection * selects
        ridge = nat * prior.sharing * np.eye(len(costs))

        def objective(weights: Array) -> float:
            value = likelihood.value(np.tensordot(weights, predictors, 1))
            return float(share * (value + weights @ ridge @ weights / 2) + costs @ weights)

        def newton_step(weights: Array) -> tuple[Array, bool]:
            average = np.tensordot(weights, predictors, 1)
            changes = predictors - average
            hessian = share * (likelihood.information(average, changes) + ridge)
            slopes = costs - share * np.tensordot(changes, likelihood.value_and_scores(average)[1])
            step = simplex_weights(hessian / 2, slopes, weights) - weights
            return step, step @ hessian @ step / 2 < _SETTLED_NATS * nat

        start = np.eye(len(costs))[own_losses.argmin()] if start is None else start
        weights = minimise(start, objective, newton_step).clip(0)
        slope, intercepts = _calibration(np.tensordot(weights, predictors, 1), likelihood)
        return Stack(weights, slope * weights, intercepts)

    whole = fit(likelihood, None)
    others = (likelihood.weighted(without_rows(likelihood.weights, rows)) for rows in folds)
    return [whole, *(fit(own, whole.weights) for own in others)]


def _calibration(predictor: Array, likelihood: Likelihood) -> tuple[float, Array]:
    """A slope and intercepts for the predictor, since shrunken candidates are too cautious."""
    n_rows, n_predictors = predictor.shape
    constants = np.repeat(np.eye(n_predictors)[:, None], n_rows, axis=1)
    directions = np.concatenate([predictor[None], constants])
    nat = float(likelihood.weights @ likelihood.weights)
    precisions = nat * np.append(_PRIORS[likelihood.kind].slope_spread ** -2, np.ones(n_predictors))

    def moved(change: Array) -> Array:
        return (1 + change[0]) * predictor + change[1:]

    def objective(change: Array) -> float:
        return likelihood.value(moved(change)) + precisions @ np.square(change) / 2

    def newton_step(change: Array) -> tuple[Array, bool]:
        scores = likelihood.value_and_scores(moved(change))[1]
        gradient = np.tensordot(directions, scores) - precisions * change
        hessian = likelihood.information(moved(change), directions) + np.diag(precisions)
        step = np.linalg.solve(hessian, gradient)
        return step, gradient @ step / 2 < _SETTLED_NATS * nat

    change = minimise(np.zeros(1 + n_predictors), objective, newton_step)
    return 1 + float(change[0]), change[1:]


def simplex_weights(gram: Array, costs: Array | float = 0.0, start: Array | None = None) -> Array:
    """Minimise ω'Gω + costs'ω over weights that are not negative and sum to 1.

    By the primal active-set method (Nocedal and Wright, Numerical Optimization, section 16.5).
    """
    squares = gram.diagonal()
    unit = max(squares.min(), 1e-12 * squares.max()) or 1.0
    # A trace of ridge makes the minimum unique, and shares weight equally between duplicates.
    hessian = (2 * gram + 1e-9 * np.diag(squares + unit)) / unit
    linear = np.broadcast_to(costs, len(gram)) / unit
    best = (squares + costs).argmin()
    weights = 1.0 * (np.arange(len(gram)) == best) if start is None else start.clip(0)
    free = np.flatnonzero(weights)
    for _ in range(10 * len(gram)):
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
