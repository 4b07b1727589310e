"""A whole fit: response probabilities, screening, the average, and what follows from it."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from oblong.core.errors import Caution, InputError
from oblong.core.folds import split_folds, without_rows
from oblong.core.linalg.scaling import Scaling, fit_scaling
from oblong.core.losses import SQUARED, Loss
from oblong.core.option_names import option
from oblong.core.options import as_generator
from oblong.core.progress import progress
from oblong.core.records import Array
from oblong.core.rows.matrix import Matrix
from oblong.core.threads import map_threads, one_blas_thread
from oblong.penalized.held_out import HeldOut, score_held_out
from oblong.penalized.sparse_columns import AnyColumns, SparseColumns
from oblong.penalized.unpenalized import check_unpenalized
from oblong.wide.candidates import Average, TrainingRows
from oblong.wide.columns import column_major, restandardised, standardise, standardised
from oblong.wide.crossfit import Crossfit
from oblong.wide.inference import balancing_terms, doubly_robust_mean
from oblong.wide.jackknife import jackknife_average
from oblong.wide.missingness import fit_missingness
from oblong.wide.options import AveragingOptions, ScreenOptions, classifier_name
from oblong.wide.records import ColumnScreen, Missingness, ModelAverage, predictor_of
from oblong.wide.sample import Sample, observed_rows, single_responses
from oblong.wide.screening import imputed_covariances, largest_in_size, leading_columns, map_columns
from oblong.wide.shape_search import ShapeSearch, find_shapes

_MIN_OBSERVED = 10  # One for each of the usual folds.
_FEW_EFFECTIVE_ROWS = 8  # Only decides when to warn.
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
    is_decomposed = options.jackknife is None and sample.X.sparse is None
    if is_decomposed and min(len(sample.used), sample.X.n_columns) > _MAX_SHORTER_SIDE:
        raise InputError(
            f"X has more than {_MAX_SHORTER_SIDE:,} of both columns and rows with a response. "
            "Keep fewer columns with MissingResponseScreen, use the jackknife method, or give a "
            "sparse X."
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
    X, used, centre, unit = sample.X, sample.used, 0.0, 1.0
    if sample.is_numeric:
        y_scaling = fit_scaling(sample.y[:, None], sample.weights)
        centre, unit = float(y_scaling.mean[0]), float(y_scaling.scale[0])
    scaled = replace(sample, y=(sample.y - centre) / unit)
    rng = as_generator(options.random_state)
    folds, likelihood = sample.folds(options.n_folds, rng), scaled.likelihood
    responses = [(sample.spread(y), loss) for y, loss in single_responses(likelihood)]
    Z, scaling = standardised(X, sample.weights)
    scales = np.where(scaling.constant, 0.0, scaling.scale)
    ranked_folds = () if options.jackknife is None else folds
    covariances = [
        _covariances(Z, replace(sample, y=y), free, options.n_imputations, rng, ranked_folds)
        for y, _ in responses
    ]
    missingness, searches = _explore(sample, responses, Z, scaling, options, free, drivers)
    curves = [search.shapes.in_units(scaling) for search in searches.values()]

    row_weights = missingness.row_weights
    if len(used) < X.n_rows:
        Z, scaling = restandardised(Z, scaling, used, likelihood.weights)
    crossfit, full = Crossfit(Z, likelihood, row_weights, folds, free), None
    if (own := options.jackknife) is not None:
        y, ranking = likelihood.y, covariances[0]
        average = jackknife_average(np.asarray(Z), y, row_weights, folds, ranking, free, **own)
    elif options.max_features is not None:
        full, average = crossfit.shortlisted(options.max_features)
    else:
        average = crossfit.average(
            clusters=sample.clusters_of(used),
            curved=list(searches),
            transform_tails=options.shapes and X.sparse is None,
        )
    slopes, shapes = average.slopes * (~scaling.constant / scaling.scale), average.shapes
    intercept: Any = average.intercepts - slopes @ scaling.mean
    if likelihood.n_predictors == 1:
        slopes, intercept = slopes[0], float(intercept[0])

    scores = largest_in_size(np.array([by_fold[-1] for by_fold in covariances]))
    leading = _leading_terms(scores, average, min(len(used), X.n_rows - len(used)))
    for k, search in searches.items():
        scores = _raised_by_shapes(scores, search, float(responses[k][0][used].std()), len(used))
        leading = np.union1d(leading, search.shapes.columns)
    means: list[Any] = [None] * 4
    if sample.times is None:
        predictor = np.empty((X.n_rows, likelihood.n_predictors))
        predictor[used] = average.predictor
        if len(unused := np.delete(np.arange(X.n_rows), used)):
            in_units = shapes and shapes.in_units(scaling)
            found = predictor_of(X.select(unused), slopes, intercept, in_units)
            predictor[unused] = found.reshape(len(unused), -1)
        missingness, terms = balancing_terms(sample, missingness, leading, curves)
        means = _means(sample, responses, predictor, missingness, terms, centre, unit)

    def score(predictor: Array, baseline: Array | None = None) -> HeldOut:
        rival = None if baseline is None else centre + unit * baseline
        return _score(sample, centre + unit * predictor, folds, row_weights, rival)

    fair, base = average.fair_predictor, average.base_predictor
    held_out = score(fair)
    has_residuals = sample.times is None and likelihood.n_predictors == 1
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
        residuals=held_out.y - held_out.predictions if has_residuals else np.empty(0),
        **dict(zip(("mean", "mean_std_error", "mean_df", "observed_mean"), means, strict=True)),
        cautions=(*missingness.cautions, *_cautions(sample, missingness.effective_size, average)),
        classes=sample.classes,
        shapes=shapes and shapes.in_units(scaling, unit),
        shape_spreads=unit * shapes.spreads(np.asarray(Z), likelihood.weights) if shapes else None,
        unpenalized=free,
        held_out=held_out,
        beats_unpenalized=score(fair, base).beats_baseline if len(free) else None,
        unpenalized_held_out=score(base) if len(free) else None,
        shortlist=average.columns,
        full_held_out=None if full is None else score(full.fair_predictor),
    )


def _explore(
    sample: Sample,
    responses: list[tuple[Array, Loss]],
    Z: AnyColumns,
    scaling: Scaling,
    options: AveragingOptions,
    free: Array,
    drivers: Array,
) -> tuple[Missingness, dict[int, ShapeSearch]]:
    """The response model, and any clear shapes in each response, all looked for side by side."""
    weights = sample.weights * ~np.isnan(sample.y)
    try_shapes = options.shapes and sample.X.sparse is None

    def search(y: Array, loss: Loss) -> ShapeSearch:
        y = np.nan_to_num(y)
        return find_shapes(np.asarray(Z), y, weights, loss, free, sample.clusters, gated=True)

    penalty = options.propensity_penalty
    jobs: list[Callable[[], Any]] = [
        partial(fit_missingness, sample, Z, scaling, penalty, drivers, try_shapes),
        *(partial(search, *response) for response in responses if try_shapes),
    ]
    missingness, *searches = map_threads(operator.call, jobs)
    return missingness, {k: found for k, found in enumerate(searches) if found.shapes}


def _covariances(
    Z: AnyColumns,
    sample: Sample,
    free: Array,
    n_imputations: int | None,
    rng: np.random.Generator,
    folds: list[Array] | tuple[()],
) -> Array:
    """Screening statistics without each fold, and then for all rows.

    The published imputation knows nothing of weights, free columns or sparse ones. With any of
    them, the statistic is the partial covariance in the observed rows.
    """
    y, used = np.nan_to_num(sample.y), sample.used
    weights = sample.weights * ~np.isnan(sample.y)
    if isinstance(Z, SparseColumns):
        residuals = TrainingRows.of(np.asarray(Z[:, free]), y, weights, np.arange(len(free))).target
        return (np.sqrt(weights / weights.sum()) * residuals)[None] @ Z
    if not len(free) and not np.ptp(sample.weights):
        return imputed_covariances(Z, sample.y, n_imputations, rng, folds)
    subsets = (without_rows(weights, used[rows]) for rows in [*folds, used[:0]])
    return np.array([TrainingRows.of(Z, y, subset, free).covariances() for subset in subsets])


def _leading_terms(covariances: Array, average: Average, n_rarer: int) -> Array:
    """The few columns that matter most to y, alone or in the average: one for ten rows."""
    count, slopes = int(np.clip(n_rarer // 10, 1, 5)), largest_in_size(average.slopes)
    effects = leading_columns(slopes, count)
    return np.union1d(leading_columns(covariances, count), effects[slopes[effects] != 0])


def _means(
    sample: Sample,
    responses: list[tuple[Array, Loss]],
    predictor: Array,
    missingness: Missingness,
    terms: Array,
    centre: float,
    unit: float,
) -> list[Any]:
    """The mean over all rows, its standard error and degrees of freedom, and the observed mean."""
    is_single, used, rows = len(responses) == 1, sample.used, []
    predictions = (
        responses[0][1].link.mean(predictor) if is_single else special.softmax(predictor, axis=1)
    )
    for (y, _), own in zip(responses, predictions.T, strict=True):
        mean, std_error, df = doubly_robust_mean(
            replace(sample, y=y), own, missingness.refitted_propensity, terms
        )
        observed = float(np.average(y[used], weights=sample.weights[used]))
        rows.append([centre + unit * mean, unit * std_error, df, centre + unit * observed])
    return rows[0] if is_single else list(np.array(rows).T.copy())


def _score(
    sample: Sample, predictor: Array, folds: list[Array], weights: Array, baseline: Array | None
) -> HeldOut:
    return score_held_out(
        sample.y[sample.used],
        predictor[:, 0] if predictor.shape[1] == 1 else predictor,
        folds,
        classes=sample.classes,
        times=sample.times_of(sample.used),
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
        message = "Some lasso candidates did not converge, and were weighted as they stood."
        cautions.append(Caution("convergence", message))
    if sample.is_numeric and len(np.unique(sample.y[sample.used])) == 2:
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
    blank_folds = [blank[rows] for _, rows in split_folds(len(blank), len(folds), rng)]
    predictor = np.empty((len(used), np.size(fit.intercept)))
    with progress("Cross-validating", len(folds)) as advance:
        for k, rows in enumerate(folds):
            unseen = np.concatenate([used[rows], *blank_folds[k : k + 1]])
            training = sample.select(np.delete(np.arange(len(sample.y)), unseen))
            refit = fit_once(training, options, free, drivers)
            predictor[rows] = refit.predictor(sample.X.select(used[rows])).reshape(len(rows), -1)
            advance(1)
    return _score(sample, predictor, folds, fit.missingness.row_weights, None)
