"""The procedure of Xie, Yan and Tang: screened groups, weighted by delete-one cross-validation.

With hᵢₛ the leverage of row i in the weighted fit of group s, its prediction without that row is
fᵢₛ = yᵢ - residualᵢₛ / (1 - hᵢₛ). The weights minimise Σ wᵢ (yᵢ - Σₛ ωₛ fᵢₛ)², each between 0 and 1
(Xie, Yan and Tang, 2021; Ando and Li, 2014).
"""

from collections.abc import Sequence

import numpy as np

from oblong.core.folds import without_rows
from oblong.core.losses import SQUARED
from oblong.core.progress import progress
from oblong.core.records import Array
from oblong.core.threads import map_threads
from oblong.wide.candidates import Average, Candidates, TrainingRows, fit_base
from oblong.wide.screening import leading_columns
from oblong.wide.weights import box_weights, simplex_weights

_MAX_LEVERAGE = 1 - 1e-8  # Above it, the division would lose half the digits.


def delete_one_predictions(
    Z: Array, training: TrainingRows, group: Array
) -> tuple[Candidates, Array]:
    """A group's fit, and its prediction of each weighted row without that row."""
    y, weights = training.y, training.design.weights
    fit, leverages = training.least_squares("group", group)
    pivotal = leverages > _MAX_LEVERAGE
    predictions = y - (y - fit.predictor(Z)[:, 0]) / np.where(pivotal, 1.0, 1 - leverages)
    for row in np.flatnonzero(pivotal).tolist():
        others = TrainingRows.of(Z, y, without_rows(weights, row), training.free)
        predictions[row] = others.least_squares("group", group)[0].predictor(Z)[row, 0]
    return fit, predictions[weights > 0]


def average_groups(
    Z: Array, y: Array, row_weights: Array, n_free: int, group_size: int, constraint: str
) -> tuple[Array, float, Array, float]:
    """Slopes, intercept, group weights and criterion. Z has the free columns, then the ranked."""
    training = TrainingRows.of(Z, y, row_weights, np.arange(n_free))
    ranked = np.arange(n_free, Z.shape[1])
    groups = np.split(ranked, range(group_size, len(ranked), group_size))
    fits, predictions = zip(
        *(delete_one_predictions(Z, training, group) for group in groups), strict=True
    )
    # The mean and the free columns stay outside the weights, or a shift of y would change slopes.
    base, means = delete_one_predictions(Z, training, ranked[:0])
    root, y = np.sqrt(training.design.weights[row_weights > 0]), y[row_weights > 0]
    target, candidates = root * (y - means), (root * (np.array(predictions) - means)).T
    if constraint == "box":
        weights = box_weights(candidates, target)
    else:
        residuals = target[:, None] - candidates
        weights = simplex_weights(residuals.T @ residuals)
    slopes, shares = np.zeros(Z.shape[1]), np.append(weights, 1 - weights.sum())[:, None]
    intercept = sum(
        float(fit.add_to(slopes, share)) for fit, share in zip([*fits, base], shares, strict=True)
    )
    return slopes, intercept, weights, float(((target - candidates @ weights) ** 2).sum())


def jackknife_average(
    Z: Array,
    y: Array,
    row_weights: Array,
    held_out: Sequence[Array],
    covariances: Array,
    free: Array,
    *,
    n_groups: int,
    group_size: int | None,
    constraint: str,
) -> Average:
    """Fit the observed rows, then repeat it all without each fold to get usable residuals.

    Delete-one residuals are far too small for intervals, because the ranking has seen their rows.
    """
    size = group_size or max(1, min(10, len(y) // 4))
    others = np.delete(np.arange(Z.shape[1]), free)

    def fit(ranking: Array, rows: Array) -> tuple[Array, Array, float, Array, float]:
        columns = np.append(free, others[leading_columns(ranking[others], n_groups * size)])
        weights = without_rows(row_weights, rows)
        return columns, *average_groups(Z[:, columns], y, weights, len(free), size, constraint)

    def predict_fold(k: int) -> Array:
        rows = held_out[k]
        columns, slopes, intercept, _, _ = fit(covariances[k], rows)
        base = fit_base(Z, y, without_rows(row_weights, rows), free, SQUARED).predictor(Z, rows)
        return np.column_stack([Z[np.ix_(rows, columns)] @ slopes + intercept, base])

    both, slopes = np.empty((len(y), 2)), np.zeros(Z.shape[1])
    with progress("Fitting candidates", len(held_out)) as advance:
        for k, fold in enumerate(map_threads(predict_fold, range(len(held_out)))):
            both[held_out[k]] = fold
            advance(1)
    columns, slopes[columns], intercept, weights, criterion = fit(covariances[-1], np.arange(0))
    n_ranked, (predictor, base) = len(columns) - len(free), both.T[..., None]
    kinds = [
        f"columns ranked {first + 1} to {min(first + size, n_ranked)}"
        for first in range(0, max(n_ranked, 1), size)
    ]
    return Average(
        slopes[None], np.array([intercept]), weights, kinds, criterion, predictor, predictor, base
    )
