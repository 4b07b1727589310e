"""The default: many kinds of model, weighted by how they predict rows that they never saw."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from oblong.core.losses import Loss
from oblong.core.progress import progress
from oblong.core.records import Array
from oblong.core.threads import map_threads
from oblong.penalized.unpenalized import softened_labels
from oblong.wide.candidates import Average
from oblong.wide.library import AnyCandidates, Library
from oblong.wide.sample import without_rows
from oblong.wide.screening import leading_columns
from oblong.wide.shape_search import find_shapes
from oblong.wide.shapes import Shapes, with_shapes
from oblong.wide.tails import tamed_columns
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
    is_curved: bool,
    tame_tails: bool,
) -> Average:
    """Weight the candidates on their held-out predictions, and average each over its folds.

    ``weightings`` are the rows' own weights, and those times the inverse of their propensities.
    ``is_curved`` has each fold search for shapes, and ``tame_tails`` allows transformed columns.
    """
    plain, row_weights = weightings
    library = Library(len(Z), Z.shape[1], loss)
    ridge = library.ridge_problem(Z, free)
    ratios = row_weights / plain
    corrections = ratios if np.ptp(ratios) > 1e-6 * ratios.max() else None
    tamed = tamed_columns(Z, y, plain, held_out, _LINES_BESIDE_SHAPES) if tame_tails else None
    versions = ["", ", with shapes"] if is_curved or tamed else [""]

    def fit_with_shapes(labels: Array, weights: Array, k: int) -> FoldFit:
        """The library again, on the leading columns and on shapes that these rows suggest."""
        covariances = (weights * (labels - np.average(labels, weights=weights))) @ Z
        lines = np.union1d(free, leading_columns(covariances, _LINES_BESIDE_SHAPES))
        parts = [tamed[k]] if tamed else []
        # The library must be the same in every fold, whatever the search finds there.
        width = min(Z.shape[1], _LINES_BESIDE_SHAPES) + sum(map(len, parts))
        if is_curved:
            search = find_shapes(Z, labels, weights, loss, free, clusters, gated=False)
            lines, parts = np.union1d(lines, search.lines), [*parts, search.shapes]
        shapes, own = Shapes.stacked(parts), Library(len(y), width + _USUAL_SHAPES, loss)
        table, places = with_shapes(Z, lines, shapes), lines.searchsorted(free)
        fits = own.fit(table, labels, weights, places, own.ridge_problem(table, places))
        return FoldFit(fits, [fit.predictor(table, held_out[k]) for fit in fits], lines, shapes)

    def fit_fold(job: tuple[str, int]) -> FoldFit:
        version, k = job
        weights = without_rows(plain, held_out[k])
        labels = y if loss.is_quadratic else softened_labels(y, Z[:, free], weights)
        if version:
            return fit_with_shapes(labels, weights, k)
        fits = library.fit(Z, labels, weights, free, ridge, corrections)
        return FoldFit(fits, [fit.predictor(Z, held_out[k]) for fit in fits])

    jobs, fitted = list(product(versions, range(len(held_out)))), []
    with progress("Fitting candidates", len(jobs)) as advance:
        for fit in map_threads(fit_fold, jobs, most=1 if Z.size < _FEW_CELLS else None):
            fitted.append(fit)
            advance(1)
    by_fold = [fitted[k :: len(held_out)] for k in range(len(held_out))]
    kinds = [
        candidate.kind + version
        for version, fit in zip(versions, by_fold[0], strict=True)
        for candidate, predictor in zip(fit.candidates, fit.predictors, strict=True)
        for _ in range(predictor.shape[1])
    ]
    predictors = np.empty((len(y), len(kinds)))
    for rows, fits in zip(held_out, by_fold, strict=True):
        predictors[rows] = np.hstack([predictor for fit in fits for predictor in fit.predictors])
    selects = ~np.isin(kinds, [kinds[0], "ridge"])
    # The full inverse propensities would let a row or two choose the candidates' weights.
    tempered = np.sqrt(plain * row_weights)
    stack, blind = stack_candidates(
        predictors, y, tempered / tempered.sum(), loss, held_out, selects
    )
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
        all(candidate.converged for fit in fitted for candidate in fit.candidates),
    )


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
