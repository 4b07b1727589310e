"""The procedure of Xie, Yan and Tang: screened groups, weighted by delete-one cross-validation."""

from collections.abc import Sequence

import numpy as np

from oblong.core.progress import progress
from oblong.core.records import Array
from oblong.core.threads import map_threads
from oblong.linear.penalized import ScaledColumns
from oblong.wide.candidates import Average, TrainingRows, without_rows
from oblong.wide.screening import leading_columns
from oblong.wide.weights import box_weights, simplex_weights

_MAX_LEVERAGE = 1 - 1e-8


def delete_one_predictions(
    Z: Array, sample: TrainingRows, group: Array
) -> tuple[Array, float, Array]:
    """A group's slopes and intercept, and its prediction of each weighted row without that row."""
    rows = np.flatnonzero(sample.design.weights)
    fit, leverages = sample.least_squares("group", group)
    residuals = (sample.y - fit.predict(Z)[:, 0])[rows]
    pivotal = leverages > _MAX_LEVERAGE
    predictions = sample.y[rows] - residuals / np.where(pivotal, 1.0, 1 - leverages)
    for position in np.flatnonzero(pivotal):
        design = ScaledColumns.of(Z[:, group], without_rows(sample.design.weights, rows[position]))
        refit, _ = TrainingRows(design, sample.y).least_squares("group", np.arange(len(group)))
        predictions[position] = refit.predict(Z[rows[position], group][None]).item()
    return fit.slopes[0], fit.intercepts[0], predictions


def average_groups(
    Z: Array, y: Array, row_weights: Array, group_size: int, constraint: str
) -> tuple[Array, float, Array, float]:
    """Slopes, intercept, group weights and criterion, for columns that are in ranked order."""
    sample = TrainingRows(ScaledColumns.of(Z, row_weights), y)
    groups = np.split(np.arange(Z.shape[1]), range(group_size, Z.shape[1], group_size))
    fits = [delete_one_predictions(Z, sample, group) for group in groups]
    slopes, intercepts, predictions = zip(*fits, strict=True)
    shares, y = sample.design.weights[row_weights > 0], y[row_weights > 0]
    # The mean stays outside the weights, or a shift of y would change the slopes.
    means = (sample.mean - shares * y) / (1 - shares)
    root = np.sqrt(shares)
    target, candidates = root * (y - means), (root * (np.array(predictions) - means)).T
    if constraint == "box":
        weights = box_weights(candidates, target)
    else:
        residuals = target[:, None] - candidates
        weights = simplex_weights(residuals.T @ residuals)
    return (
        np.concatenate([weight * part for weight, part in zip(weights, slopes, strict=True)]),
        float(sample.mean + weights @ (np.array(intercepts) - sample.mean)),
        weights,
        float(((target - candidates @ weights) ** 2).sum()),
    )


def jackknife_average(
    Z: Array,
    y: Array,
    row_weights: Array,
    held_out: Sequence[Array],
    covariances: Array,
    *,
    n_groups: int,
    group_size: int | None,
    constraint: str,
) -> Average:
    """Fit the observed rows, then repeat it all without each fold to get usable residuals.

    Delete-one residuals are far too small for intervals, because the ranking has seen their rows.
    """
    size = group_size or max(1, min(10, len(y) // 4))

    def fit(ranking: Array, rows: Array) -> tuple[Array, Array, float, Array, float]:
        columns = leading_columns(ranking, n_groups * size)
        weights = without_rows(row_weights, rows)
        return columns, *average_groups(Z[:, columns], y, weights, size, constraint)

    def predict_fold(k: int) -> Array:
        columns, slopes, intercept, _, _ = fit(covariances[k], held_out[k])
        return Z[np.ix_(held_out[k], columns)] @ slopes + intercept

    predictions, slopes = np.empty(len(y)), np.zeros(Z.shape[1])
    with progress("Fitting candidates", len(held_out)) as advance:
        for k, fold in enumerate(map_threads(predict_fold, range(len(held_out)))):
            predictions[held_out[k]] = fold
            advance(1)
    columns, slopes[columns], intercept, weights, criterion = fit(covariances[-1], np.arange(0))
    kinds = [
        f"columns ranked {first + 1} to {min(first + size, len(columns))}"
        for first in range(0, len(columns), size)
    ]
    return Average(slopes, intercept, weights, kinds, criterion, predictions, predictions)
