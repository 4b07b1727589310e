"""The default: many kinds of model, weighted by how they predict rows that they never saw."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from oblong.core.progress import progress
from oblong.core.records import Array
from oblong.core.threads import map_threads
from oblong.linear.losses import Loss
from oblong.linear.unpenalized import softened_labels
from oblong.wide.candidates import Average
from oblong.wide.library import AnyCandidates, Library
from oblong.wide.sample import without_rows
from oblong.wide.screening import leading_columns
from oblong.wide.shape_search import find_shapes
from oblong.wide.shapes import Shapes, with_shapes
from oblong.wide.weights import stack_candidates

_LINES_BESIDE_SHAPES = 128
_USUAL_SHAPES = 16
_FEW_CELLS = 50_000  # Below this, threads only fight for the GIL.


@dataclass(frozen=True)
class FoldFit:
    """Candidates from one fold, and their predictions of its held-out rows.

    With ``shapes``, their columns are the ``lines`` of Z and then those shapes.
    """

    candidates: list[AnyCandidates]
    predictors: list[Array]
    lines: Array | None = None
    shapes: Shapes | None = None


def crossfit_average(
    Z: Array,
    y: Array,
    weightings: Sequence[Array],
    held_out: Sequence[Array],
    free: Array,
    loss: Loss,
    *,
    clusters: Array | None,
    try_shapes: bool,
) -> Average:
    """Weight the candidates on their held-out predictions, and average each over its folds.

    ``weightings`` are the rows' own weights, and those times the inverse of their propensities.
    """
    plain, row_weights = weightings
    library = Library(*Z.shape, loss)
    ridge = library.ridge_problem(Z, free)
    ratios = row_weights / plain
    corrections = ratios if np.ptp(ratios) > 1e-6 * ratios.max() else None
    versions = ["", ", with shapes"] if try_shapes else [""]

    def fit_fold(job: tuple[str, Array]) -> FoldFit:
        version, rows = job
        weights = without_rows(plain, rows)
        labels = y if loss.is_quadratic else softened_labels(y, Z[:, free], weights)
        if version:
            return _fit_with_shapes(Z, labels, weights, free, loss, clusters, rows)
        fits = library.fit(Z, labels, weights, free, ridge, corrections)
        return FoldFit(fits, [it.predictor(Z, rows) for it in fits])

    jobs, fitted = [(version, rows) for version in versions for rows in held_out], []
    with progress("Fitting candidates", len(jobs)) as advance:
        for fit in map_threads(fit_fold, jobs, most=1 if Z.size < _FEW_CELLS else None):
            fitted.append(fit)
            advance(1)
    by_fold = [fitted[k :: len(held_out)] for k in range(len(held_out))]
    kinds = [
        it.kind + version
        for version, fit in zip(versions, by_fold[0], strict=True)
        for it, predictor in zip(fit.candidates, fit.predictors, strict=True)
        for _ in range(predictor.shape[1])
    ]
    predictors = np.empty((len(y), len(kinds)))
    for rows, fits in zip(held_out, by_fold, strict=True):
        predictors[rows] = np.hstack([it for fit in fits for it in fit.predictors])
    selects = ~np.isin(kinds, [kinds[0], "ridge"])
    stack, blind = stack_candidates(predictors, y, row_weights, loss, held_out, selects)
    slopes, intercept, shapes = _combined(by_fold, stack.stretch * stack.weights, Z.shape[1])
    predictions = stack.predictor(predictors)
    return Average(
        slopes,
        intercept + stack.shift,
        stack.weights,
        kinds,
        float(2 * row_weights @ loss.values(y, predictions)),
        predictions,
        blind,
        predictors[:, 0].copy(),
        shapes,
        all(it.converged for fit in fitted for it in fit.candidates),
    )


def _fit_with_shapes(
    Z: Array, y: Array, weights: Array, free: Array, loss: Loss, clusters: Array | None, rows: Array
) -> FoldFit:
    """Search this fold's rows for shapes, and fit the library to those and the leading columns."""
    search = find_shapes(Z, y, weights, loss, free, clusters, gated=False)
    covariances = (weights * (y - np.average(y, weights=weights))) @ Z
    lines = np.union1d(search.lines, leading_columns(covariances, _LINES_BESIDE_SHAPES))
    table, free = with_shapes(Z, lines, search.shapes), lines.searchsorted(free)
    library = Library(len(y), min(Z.shape[1], _LINES_BESIDE_SHAPES) + _USUAL_SHAPES, loss)
    fits = library.fit(table, y, weights, free, library.ridge_problem(table, free))
    return FoldFit(fits, [it.predictor(table, rows) for it in fits], lines, search.shapes)


def _combined(
    by_fold: Sequence[Sequence[FoldFit]], weights: Array, width: int
) -> tuple[Array, float, Shapes | None]:
    """The mean over the folds of the weighted candidates: slopes, intercept and shapes."""
    slopes, intercept, shapes = np.zeros(width), 0.0, []
    for fits in by_fold:
        left = weights / len(by_fold)
        for fit in fits:
            own = slopes
            if fit.lines is not None and fit.shapes is not None:
                own = np.zeros(len(fit.lines) + len(fit.shapes))
            for candidates, predictor in zip(fit.candidates, fit.predictors, strict=True):
                shares, left = np.split(left, [predictor.shape[1]])
                intercept += candidates.add_to(own, shares) if shares.any() else 0.0
            if fit.lines is not None and fit.shapes is not None:
                slopes[fit.lines] += own[: len(fit.lines)]
                shapes.append(replace(fit.shapes, slopes=own[len(fit.lines) :]))
    return slopes, intercept, (Shapes.stacked(shapes).merged() or None) if shapes else None
