"""The default: many kinds of model, weighted by how they predict rows that they never saw."""

from collections.abc import Sequence
from itertools import product
from math import isqrt

import numpy as np

from oblong.core.progress import progress
from oblong.core.records import Array
from oblong.core.threads import map_threads
from oblong.linear.penalized import ScaledColumns, alpha_max
from oblong.wide.candidates import Average, Candidates, TrainingRows, without_rows
from oblong.wide.screening import leading_columns
from oblong.wide.weights import simplex_weights

_LASSO_GRID = np.geomspace(1, 0.01, 20)
_SCAD_GRID = np.geomspace(1, 0.05, 20)
_RIDGE_GRID = np.geomspace(100, 0.001, 16)
_SCREENED_RIDGE_GRID = np.array([30, 3, 0.3])
_SCREENED_SIZES = (16, 64, 256)
_SMALL_LASSOS = 11
_MAX_FORWARD_STEPS = 32
_SPREAD_COST = 0.25
_FEW_CELLS = 50_000  # Below this, threads only fight for the GIL.


def fit_candidates(
    sample: TrainingRows, covariances: Array, top_alpha: float, *, only_small: bool
) -> list[Candidates]:
    """The candidates under one weighting. Their number and grids are the same in every fold."""
    n_columns, n_rows = sample.design.columns.shape
    ranked = leading_columns(covariances, _SCREENED_SIZES[-1])
    largest = max(1, min(n_rows // 3, len(ranked)))
    sizes = sorted({min(2**k, largest) for k in range(largest.bit_length() + 1)})
    alphas = top_alpha * _LASSO_GRID[: _SMALL_LASSOS if only_small else None]
    # Nearly saturated fits take most of the time of a path, and ridge predicts as well as they do.
    most_in_lasso, most_in_scad = 3 * n_rows // 4, min(n_rows // 2, 50 + n_rows // 6)
    lasso = sample.path("lasso", "lasso", alphas, most_in_lasso)
    strengths = lasso.slopes[1:_SMALL_LASSOS] * sample.design.scaling.scale[lasso.columns]
    supports = [
        lasso.columns[np.argsort(-np.abs(row))[: min(np.count_nonzero(row), largest)]]
        for row in strengths
    ]
    small = [
        sample.intercept_only(),
        lasso,
        sample.subsets("refitted lasso", supports),
        sample.subsets("screened least squares", [ranked[:size] for size in sizes]),
    ]
    if only_small:
        return small
    n_steps = min(isqrt(n_rows), largest, _MAX_FORWARD_STEPS)
    steps = sample.forward_selection(n_steps)
    return [
        *small,
        sample.subsets("forward selection", [steps[: k + 1] for k in range(n_steps)]),
        sample.path("SCAD", "scad", top_alpha * _SCAD_GRID, most_in_scad),
        sample.ridge("ridge", np.arange(n_columns), _RIDGE_GRID * n_columns / n_rows),
        *(
            sample.ridge("screened ridge", ranked[:size], _SCREENED_RIDGE_GRID * size / n_rows)
            for size in sorted({min(size, n_columns) for size in _SCREENED_SIZES})
        ),
    ]


def crossfit_average(
    Z: Array, y: Array, row_weights: Array, held_out: Sequence[Array], covariances: Array
) -> Average:
    """Weight the candidates on their held-out predictions, and average each over its folds."""
    weightings = {"": np.ones(len(y))}
    if np.ptp(row_weights) > 1e-6 * row_weights.max():
        weightings[", weighted"] = row_weights
    top_alphas = {
        key: alpha_max(ScaledColumns.of(Z, weights), y) for key, weights in weightings.items()
    }

    def fit_fold(job: tuple[str, int]) -> tuple[list[Candidates], Array]:
        key, k = job
        sample = TrainingRows(ScaledColumns.of(Z, without_rows(weightings[key], held_out[k])), y)
        # Weights remove bias at a cost in variance, which only small models can afford.
        fits = fit_candidates(sample, covariances[k], top_alphas[key], only_small=bool(key))
        unseen = Z[held_out[k]]
        return fits, np.hstack([fit.predict(unseen) for fit in fits]) - y[held_out[k], None]

    jobs = list(product(weightings, range(len(held_out))))
    totals: dict[str, list[Candidates]] = {}
    fold_errors: list[list[Array]] = [[] for _ in held_out]
    with progress("Fitting candidates", len(jobs)) as advance:
        results = map_threads(fit_fold, jobs, most=1 if Z.size < _FEW_CELLS else None)
        for (key, k), (fits, error) in zip(jobs, results, strict=True):
            totals[key] = [a + b for a, b in zip(totals[key], fits, strict=True)] if k else fits
            fold_errors[k].append(error)
            advance(1)

    errors = [np.hstack(parts) for parts in fold_errors]
    rooted = (
        np.sqrt(row_weights[rows, None]) * e for rows, e in zip(held_out, errors, strict=True)
    )
    grams = [part.T @ part for part in rooted]
    weights = simplex_weights(np.sum(grams, axis=0), _SPREAD_COST)
    predictions, blind_predictions = y.copy(), y.copy()
    for k, rows in enumerate(held_out):
        others = np.sum(grams[:k] + grams[k + 1 :], axis=0)
        predictions[rows] += errors[k] @ weights
        blind_predictions[rows] += errors[k] @ simplex_weights(others, _SPREAD_COST)

    slopes, intercept = np.zeros(Z.shape[1]), 0.0
    kinds: list[str] = []
    for key, fits in totals.items():
        for fit in fits:
            shares = weights[len(kinds) :][: len(fit.slopes)] / len(held_out)
            slopes[fit.columns] += shares @ fit.slopes
            intercept += float(shares @ fit.intercepts)
            kinds += [fit.kind + key] * len(shares)
    criterion = float(row_weights @ (y - predictions) ** 2)
    converged = all(fit.converged for fits in totals.values() for fit in fits)
    return Average(
        slopes, intercept, weights, kinds, criterion, predictions, blind_predictions, converged
    )
