"""A whole fit: response probabilities, screening, the average, and what follows from it."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from oblong.core.errors import Caution, InputError
from oblong.core.folds import split_folds
from oblong.core.linalg.scaling import Scaling, fit_scaling
from oblong.core.losses import SQUARED
from oblong.core.option_names import option
from oblong.core.options import as_generator
from oblong.core.progress import progress
from oblong.core.records import Array
from oblong.core.rows.matrix import Matrix
from oblong.core.threads import map_threads, one_blas_thread
from oblong.penalized.held_out import HeldOut, score_held_out
from oblong.penalized.unpenalized import check_unpenalized
from oblong.wide.candidates import Average, TrainingRows
from oblong.wide.columns import column_major, shrink_to_rows, standardise
from oblong.wide.crossfit import crossfit_average
from oblong.wide.inference import balancing_terms, doubly_robust_mean
from oblong.wide.jackknife import jackknife_average
from oblong.wide.missingness import fit_missingness
from oblong.wide.options import AveragingOptions, ScreenOptions, classifier_name
from oblong.wide.records import ColumnScreen, Missingness, ModelAverage, predictor_of
from oblong.wide.sample import Sample, observed_rows, without_rows
from oblong.wide.screening import imputed_covariances, leading_columns, map_columns
from oblong.wide.shape_search import ShapeSearch, find_shapes

_MIN_OBSERVED = 10
_FEW_EFFECTIVE_ROWS = 8
# The ridge candidates decompose a square matrix of the shorter side, in every fold.
_MAX_SHORTER_SIDE = 10_000


@one_blas_thread()
def screen_columns(X: Matrix, y: Array, count: int, options: ScreenOptions) -> ColumnScreen:
    """Score a few columns at a time. Only the search for shapes copies them all."""
    observed = observed_rows(y, 2)
    if not isinstance(X.data, np.ndarray):
        X = Matrix(X.to_numpy(), X.n_rows, X.names)

    def score(columns: slice, rng: np.random.Generator) -> Array:
        standardise(Z := column_major(X, columns))
        return imputed_covariances(Z, y, options.n_imputations, rng)[0]

    rng = as_generator(options.random_state)
    covariances = map_columns(score, (X.n_rows, X.n_columns), options.n_imputations, rng)
    if options.shapes:
        standardise(Z := column_major(X.select(np.flatnonzero(observed))))
        scaling = fit_scaling(y[:, None])
        responses = scaling.apply(y[observed])
        search = find_shapes(Z, responses, np.ones(len(Z)), SQUARED, np.arange(0), None, gated=True)
        covariances = _raised_by_shapes(covariances, search, scaling.scale[0], len(Z))
    selected = leading_columns(covariances, count)
    return ColumnScreen(len(y), int((~observed).sum()), covariances, selected)


def _raised_by_shapes(covariances: Array, search: ShapeSearch, spread: float, n_rows: int) -> Array:
    """Credit a column with its shape's partial correlation with y, if that is more than its own."""
    sizes, statistics = np.abs(covariances), search.statistics[:, None]
    np.maximum.at(sizes, search.shapes.columns, spread / np.sqrt(1 + n_rows / statistics))
    return np.copysign(sizes, covariances)


def fit_average(
    sample: Sample, options: AveragingOptions, free: Array, drivers: Array
) -> ModelAverage:
    """``free`` are the unpenalised columns, and ``drivers`` those that may explain missingness."""
    observed_rows(sample.y, _MIN_OBSERVED)
    n_used = len(sample.used)
    if options.jackknife is None and min(n_used, sample.X.n_columns) > _MAX_SHORTER_SIDE:
        raise InputError(
            f"X has more than {_MAX_SHORTER_SIDE:,} of both columns and rows with a response. "
            "Keep fewer columns with MissingResponseScreen, or use the jackknife method."
        )
    if len(drivers) and sample.propensity is not None:
        first, second = (
            option(name).removesuffix("=") for name in ("propensity", "propensity_columns")
        )
        raise InputError(f"Give {first} or {second}, not both.")
    sample = sample.for_folds()
    check_unpenalized(len(free), len(sample.used))
    fit = fit_once(sample, options, free, drivers)
    if options.n_outer_folds is None:
        return fit
    held_out = _outer_held_out(fit, sample, options, free, drivers)
    return replace(fit, held_out=held_out, cv_error=held_out.error, cv_std_error=held_out.std_error)


@one_blas_thread()
def fit_once(
    sample: Sample, options: AveragingOptions, free: Array, drivers: Array
) -> ModelAverage:
    X, used, loss = sample.X, sample.used, sample.loss
    centre, unit = 0.0, 1.0
    if loss.is_quadratic:
        y_scaling = fit_scaling(sample.y[:, None], sample.weights)
        centre, unit = float(y_scaling.mean[0]), float(y_scaling.scale[0])
    scaled = replace(sample, y=(sample.y - centre) / unit)
    rng = as_generator(options.random_state)
    folds = sample.folds(options.n_folds, rng)
    Z = column_major(X)
    scaling = standardise(Z, sample.weights)
    scales = np.where(scaling.constant, 0.0, scaling.scale)
    ranked_folds = () if options.jackknife is None else folds
    covariances = _covariances(Z, scaled, free, options.n_imputations, rng, ranked_folds)
    missingness, search = _explore(scaled, Z, scaling, options, free, drivers)
    curves = search.shapes.in_units(scaling) if search else None

    y, weights, row_weights = scaled.y[used], missingness.used_weights, missingness.row_weights
    if len(used) < X.n_rows:
        Z = shrink_to_rows(Z, used)
        own = standardise(Z, weights)
        scaling = Scaling(scaling.restore(own.mean), scaling.scale * own.scale, own.constant)
    if options.jackknife is None:
        average = crossfit_average(
            Z,
            y,
            (weights, row_weights),
            folds,
            free,
            loss,
            clusters=sample.clusters_of(used),
            is_curved=search is not None,
            tame_tails=options.shapes,
        )
    else:
        average = jackknife_average(
            Z, y, row_weights, folds, covariances, free, **options.jackknife
        )
    slopes, intercept = scaling.original_coefficients(average.slopes, average.intercept)
    shapes = average.shapes and average.shapes.in_units(scaling)

    predictions, unused = np.empty(X.n_rows), np.delete(np.arange(X.n_rows), used)
    predictions[used] = average.predictions
    if len(unused):
        predictions[unused] = predictor_of(X.select(unused), slopes, intercept, shapes)
    scores = covariances[-1]
    leading = _leading_terms(scores, average, min(len(used), len(unused)))
    if search:
        scores = _raised_by_shapes(scores, search, float(y.std()), len(y))
        leading = np.union1d(leading, search.shapes.columns)
    missingness, terms = balancing_terms(sample, missingness, leading, curves)
    mean, std_error, df = doubly_robust_mean(
        scaled, loss.link.mean(predictions), missingness.refitted_propensity, terms
    )

    def judged(baseline: Array | None) -> HeldOut:
        blind = centre + unit * average.blind_predictions
        return _score(sample, blind, folds, row_weights, baseline)

    held_out = judged(None)
    beyond_free = judged(centre + unit * average.base_predictions) if len(free) else None
    return ModelAverage(
        method="crossfit" if options.jackknife is None else "jackknife",
        slopes=unit * slopes,
        intercept=centre + unit * intercept,
        weights=average.weights,
        kinds=average.kinds,
        covariances=unit * scores,
        scales=scales,
        criterion=unit * unit * average.criterion,
        missingness=missingness,
        residuals=held_out.y - held_out.predictions,
        mean=centre + unit * mean,
        mean_std_error=unit * std_error,
        observed_mean=centre + unit * float(np.average(y, weights=weights)),
        cautions=(*missingness.cautions, *_cautions(sample, missingness.effective_size, average)),
        mean_df=df,
        classes=sample.classes,
        shapes=average.shapes and average.shapes.in_units(scaling, unit),
        shape_spreads=unit * average.shapes.spreads(Z, weights) if average.shapes else None,
        unpenalized=free,
        held_out=held_out,
        beats_unpenalized=beyond_free.beats_baseline if beyond_free else None,
    )


def _explore(
    sample: Sample,
    Z: Array,
    scaling: Scaling,
    options: AveragingOptions,
    free: Array,
    drivers: Array,
) -> tuple[Missingness, ShapeSearch | None]:
    """The response model and any clear shapes in y, which can be looked for side by side."""
    weights = sample.weights * ~np.isnan(sample.y)
    y, penalty = np.where(weights > 0, sample.y, 0.0), options.propensity_penalty
    jobs: list[Callable[[], Any]] = [
        partial(fit_missingness, sample, Z, scaling, penalty, drivers, options.shapes),
        partial(find_shapes, Z, y, weights, sample.loss, free, sample.clusters, gated=True),
    ]
    missingness, *searches = map_threads(operator.call, jobs[: 1 + options.shapes])
    return missingness, next((search for search in searches if search.shapes), None)


def _covariances(
    Z: Array,
    sample: Sample,
    free: Array,
    n_imputations: int | None,
    rng: np.random.Generator,
    folds: list[Array] | tuple[()],
) -> Array:
    """Screening statistics without each fold, and then for all rows.

    The published imputation knows nothing of weights or free columns. With either, the statistic
    is the partial covariance in the observed rows.
    """
    if not len(free) and not np.ptp(sample.weights):
        return imputed_covariances(Z, sample.y, n_imputations, rng, folds)
    y, used = np.nan_to_num(sample.y), sample.used
    weights = sample.weights * ~np.isnan(sample.y)
    subsets = (without_rows(weights, used[rows]) for rows in [*folds, used[:0]])
    return np.array([TrainingRows.of(Z, y, subset, free).covariances() for subset in subsets])


def _leading_terms(covariances: Array, average: Average, n_rarer: int) -> Array:
    """The few columns that matter most to y, alone or in the average."""
    count = int(np.clip(n_rarer // 10, 1, 5))
    effects = leading_columns(average.slopes, count)
    return np.union1d(leading_columns(covariances, count), effects[average.slopes[effects] != 0])


def _score(
    sample: Sample, predictor: Array, folds: list[Array], weights: Array, baseline: Array | None
) -> HeldOut:
    return score_held_out(
        sample.y[sample.used],
        predictor,
        folds,
        two_classes=sample.classes is not None,
        weights=weights,
        clusters=sample.clusters_of(sample.used),
        baseline=baseline,
    )


def _cautions(sample: Sample, effective_size: float, average: Average) -> list[Caution]:
    cautions = sample.cautions
    if effective_size < _FEW_EFFECTIVE_ROWS:
        message = (
            "A few rows with large weights or small response probabilities count for nearly "
            f"everything: the effective sample size is {effective_size:.1f}."
        )
        cautions.append(Caution("data", message))
    if not average.converged:
        message = "Some lasso or SCAD candidates did not converge, and were weighted as they stood."
        cautions.append(Caution("convergence", message))
    if sample.classes is None and len(np.unique(sample.y[sample.used])) == 2:
        message = (
            "y has only two values, and was fitted as a number, so predictions may fall outside "
            f"them. For probabilities, use {classifier_name()}."
        )
        cautions.append(Caution("model", message))
    return cautions


def _outer_held_out(
    fit: ModelAverage, sample: Sample, options: AveragingOptions, free: Array, drivers: Array
) -> HeldOut:
    """Score rows that no step has seen, weighted to stand for all rows."""
    assert options.n_outer_folds is not None
    used, rng = sample.used, as_generator(options.random_state)
    folds = sample.folds(options.n_outer_folds, rng)
    # Rows without y are dealt out too, so that every fold keeps the share that is missing.
    blank = np.flatnonzero(np.isnan(sample.y))
    spared = [blank[rows] for _, rows in split_folds(len(blank), len(folds), rng)]
    predictor = np.empty(len(used))
    with progress("Cross-validating", len(folds)) as advance:
        for k, rows in enumerate(folds):
            unseen = np.concatenate([used[rows], *spared[k : k + 1]])
            training = sample.select(np.delete(np.arange(len(sample.y)), unseen))
            refit = fit_once(training, options, free, drivers)
            predictor[rows] = refit.predictor(sample.X.select(used[rows]))
            advance(1)
    return _score(sample, predictor, folds, fit.missingness.row_weights, None)
