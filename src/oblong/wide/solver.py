"""A whole fit: response probabilities, screening, the average, and what follows from it."""

from dataclasses import replace

import numpy as np

from oblong.core.errors import Caution, InputError
from oblong.core.folds import split_folds
from oblong.core.linalg.scaling import fit_scaling
from oblong.core.options import as_generator
from oblong.core.progress import progress
from oblong.core.records import Array
from oblong.core.rows.matrix import Matrix
from oblong.core.threads import one_blas_thread
from oblong.wide.columns import shrink_to_rows, standardised
from oblong.wide.crossfit import crossfit_average
from oblong.wide.inference import doubly_robust_mean
from oblong.wide.inputs import check_propensity, column_numbers, observed_rows
from oblong.wide.jackknife import jackknife_average
from oblong.wide.missingness import fit_missingness
from oblong.wide.options import AverageOptions
from oblong.wide.records import ColumnScreen, Missingness, ModelAverage
from oblong.wide.screening import imputed_covariances, leading_columns, map_columns

_MIN_OBSERVED = 10
_FEW_EFFECTIVE_ROWS = 8
# The ridge candidates decompose a square matrix of the shorter side, in every fold.
_MAX_SHORTER_SIDE = 10_000


def screen_columns(
    X: Matrix, y: Array, count: int, n_imputations: int | None, random_state: int | None
) -> ColumnScreen:
    """Score a few columns at a time, so that an array is never copied whole."""
    n_missing = int((~observed_rows(y, 2)).sum())
    if not isinstance(X.data, np.ndarray):
        X = Matrix(X.to_numpy(), X.n_rows, X.names)

    def score(columns: slice, rng: np.random.Generator) -> Array:
        return imputed_covariances(standardised(X, columns)[0], y, n_imputations, rng)[0]

    rng = as_generator(random_state)
    covariances = map_columns(score, (X.n_rows, X.n_columns), n_imputations, rng)
    return ColumnScreen(len(y), n_missing, covariances, leading_columns(covariances, count))


def fit_average(
    X: Matrix, y: Array, propensity: Array | None, options: AverageOptions
) -> ModelAverage:
    """Fit y, which is NaN where missing. ``propensity`` replaces the fitted probabilities."""
    observed = observed_rows(y, _MIN_OBSERVED)
    if options.method == "crossfit" and min(observed.sum(), X.n_columns) > _MAX_SHORTER_SIDE:
        raise InputError(
            f"X has more than {_MAX_SHORTER_SIDE:,} of both columns and rows with a response. "
            "Keep fewer columns with MissingResponseScreen, or use the jackknife method."
        )
    if options.propensity_columns is not None:
        if propensity is not None:
            raise InputError("Give propensity or propensity_columns, not both.")
        numbers = column_numbers(options.propensity_columns, X.labels)
        options = replace(options, propensity_columns=numbers)
    if propensity is not None:
        check_propensity(propensity, observed)
    fit = fit_once(X, y, propensity, options)
    if options.n_outer_folds is None:
        return fit
    return _with_outer_error(fit, X, y, propensity, options, options.n_outer_folds)


@one_blas_thread()
def fit_once(
    X: Matrix, y: Array, propensity: Array | None, options: AverageOptions
) -> ModelAverage:
    Z, scaling = standardised(X)
    observed = ~np.isnan(y)
    y_scaling = fit_scaling(y[:, None])
    centre, unit = float(y_scaling.mean[0]), float(y_scaling.scale[0])
    y = (y - centre) / unit
    rng = as_generator(options.random_state)
    held_out = [rows for _, rows in split_folds(observed.sum(), options.n_folds, rng)]
    covariances = imputed_covariances(Z, y, options.n_imputations, rng, held_out)
    if propensity is None:
        missingness = fit_missingness(
            Z,
            scaling,
            observed,
            covariances[-1],
            options.propensity_penalty,
            options.propensity_columns,
        )
    else:
        missingness = Missingness(observed, propensity.copy(), propensity.copy())

    Z, y = shrink_to_rows(Z, np.flatnonzero(observed)), y[observed]
    if options.method == "crossfit":
        average = crossfit_average(Z, y, missingness.row_weights, held_out, covariances)
    else:
        average = jackknife_average(
            Z,
            y,
            missingness.row_weights,
            held_out,
            covariances,
            n_groups=options.n_groups,
            group_size=options.group_size,
            constraint=options.constraint,
        )
    slopes, intercept = scaling.original_coefficients(average.slopes, average.intercept)
    predictions = np.empty(X.n_rows)
    predictions[observed] = average.predictions
    predictions[~observed] = X.select(np.flatnonzero(~observed)).to_numpy() @ slopes + intercept
    mean, std_error = doubly_robust_mean(predictions, y - average.predictions, missingness)
    return ModelAverage(
        method=options.method,
        slopes=unit * slopes,
        intercept=centre + unit * intercept,
        weights=average.weights,
        kinds=average.kinds,
        covariances=unit * covariances[-1],
        scales=np.where(scaling.constant, 0.0, scaling.scale),
        criterion=unit * unit * average.criterion,
        missingness=missingness,
        residuals=unit * (y - average.blind_predictions),
        mean=centre + unit * mean,
        mean_std_error=unit * std_error,
        observed_mean=centre,
        cautions=_cautions(missingness, average.converged),
    )


def _cautions(missingness: Missingness, converged: bool) -> tuple[Caution, ...]:
    cautions = list(missingness.cautions)
    if missingness.effective_size < _FEW_EFFECTIVE_ROWS:
        message = (
            "A few rows with small response probabilities carry nearly all the weight: the "
            f"effective sample size is {missingness.effective_size:.1f}."
        )
        cautions.append(Caution("data", message))
    if not converged:
        message = "Some lasso or SCAD candidates did not converge, and were weighted as they stood."
        cautions.append(Caution("convergence", message))
    return tuple(cautions)


def _with_outer_error(
    fit: ModelAverage,
    X: Matrix,
    y: Array,
    propensity: Array | None,
    options: AverageOptions,
    n_folds: int,
) -> ModelAverage:
    """Add the error on rows that no step has seen, weighted to stand for all rows."""
    observed, rng = fit.missingness.observed, as_generator(options.random_state)
    # Dealing the observed rows first, then the others, keeps the share missing in every fold.
    groups = [np.flatnonzero(observed), np.flatnonzero(~observed)]
    folds = [split_folds(len(rows), n_folds, rng) for rows in groups]
    squares = np.empty(len(groups[0]))
    with progress("Cross-validating", len(folds[0])) as advance:
        for k, (training, held_out) in enumerate(folds[0]):
            blank = groups[1][folds[1][k][0]] if k < len(folds[1]) else groups[1]
            rows, unseen = np.union1d(groups[0][training], blank), groups[0][held_out]
            known = None if propensity is None else propensity[rows]
            refit = fit_once(X.select(rows), y[rows], known, options)
            predictions = X.select(unseen).to_numpy() @ refit.slopes + refit.intercept
            squares[held_out] = (y[unseen] - predictions) ** 2
            advance(1)
    weights = fit.missingness.row_weights
    error = float(weights @ squares)
    return replace(
        fit, cv_error=error, cv_std_error=float(np.linalg.norm(weights * (squares - error)))
    )
