"""The chance that each row's response is observed: logit π = g₀ + z'g, under a SCAD penalty.

The model is that of Xie, Yan and Tang (2021). The extended BIC (Chen and Chen, 2008) chooses the
penalty.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from oblong.core.errors import Caution
from oblong.core.linalg.scaling import Scaling
from oblong.core.losses import LOGISTIC
from oblong.core.records import Array
from oblong.penalized.sparse_columns import AnyColumns, SparseColumns
from oblong.wide.candidates import fit_few
from oblong.wide.columns import standardise, take_columns
from oblong.wide.logistic import fit_logistic
from oblong.wide.records import PROPENSITY_FLOOR, Missingness, ResponseModel
from oblong.wide.sample import Sample
from oblong.wide.screening import leading_columns
from oblong.wide.shape_search import find_shapes
from oblong.wide.shapes import Shapes

_TOLERABLE_SHARE_FLOORED = 0.2  # Only decides when to warn.
_SPARSE_DRIVERS = 64  # Columns of a sparse X that are made dense to be tried.
_MANY_ROWS = 2000  # From here, real drivers stand so far out that a coarse path finds them.


def fit_missingness(
    sample: Sample, Z: AnyColumns, scaling: Scaling, penalty: str, drivers: Array, try_shapes: bool
) -> Missingness:
    """Model which rows have a response on the columns ``drivers`` of Z, or on all if none."""
    observed, weights = ~np.isnan(sample.y), sample.weights / sample.weights.max()
    if sample.propensity is not None or observed[weights > 0].all():
        known = np.ones(len(Z)) if sample.propensity is None else sample.propensity.copy()
        return Missingness(observed, known, known, weights=weights)
    events = observed.astype(np.float64)
    if isinstance(Z, SparseColumns) and not len(drivers):
        covariances = (weights * (events - np.average(events, weights=weights))) @ Z
        drivers = np.sort(leading_columns(covariances, _SPARSE_DRIVERS))
    U = np.asarray(Z[:, drivers] if len(drivers) else Z)
    drivers = drivers if len(drivers) else np.arange(Z.shape[1])
    n_alphas = 50 if len(Z) < _MANY_ROWS else 15
    fit = fit_logistic(U, events, weights, penalty=penalty, n_alphas=n_alphas, tol=1e-5)
    slopes = np.zeros(Z.shape[1])
    slopes[drivers] = fit.slopes
    support = np.flatnonzero(slopes)
    propensity = special.expit(Z[:, support] @ slopes[support] + fit.intercept)
    slopes, intercept = scaling.original_coefficients(slopes, fit.intercept)
    model = ResponseModel(support, slopes[support], intercept)
    if try_shapes:
        none = drivers[:0]
        search = find_shapes(U, events, weights, LOGISTIC, none, sample.clusters, gated=True)
        if len(search.shapes):
            shapes = search.shapes.renumbered(drivers).in_units(scaling)
            columns = np.union1d(support, drivers[search.columns])
            model, propensity, _ = refit_response(sample, columns, shapes)
    propensity = np.maximum(propensity, PROPENSITY_FLOOR)
    n_floored = int((propensity <= PROPENSITY_FLOOR).sum())
    result = Missingness(observed, propensity, propensity, model, model, n_floored, weights=weights)
    if fit.separated or n_floored > _TOLERABLE_SHARE_FLOORED * len(Z):
        message = (
            "Some kinds of row almost never have a response. Predictions for them, and the mean "
            "of y, are extrapolations that no weighting can check."
        )
        return replace(result, cautions=(Caution("model", message),))
    return result


def few_terms(sample: Sample, columns: Array, shapes: Shapes | None) -> tuple[Array, Scaling]:
    """Some columns of X and the values of some shapes, standardised."""
    table = take_columns(sample.X, columns)
    if shapes:
        table = np.concatenate([table.T, shapes.values_of(sample.X).T]).T
    return table, standardise(table, sample.weights)


def refit_response(
    sample: Sample, columns: Array, shapes: Shapes | None
) -> tuple[ResponseModel, Array, Array]:
    """A barely shrunk model on a few terms, its floored probabilities, and the terms' values."""
    table, scaling = few_terms(sample, columns, shapes)
    fit = fit_few(table, ~np.isnan(sample.y) * 1.0, sample.weights, LOGISTIC, tol=1e-9)
    slopes, intercept = scaling.original_coefficients(fit.slopes[0], fit.intercepts[0])
    fitted_shapes = replace(shapes, slopes=slopes[len(columns) :]) if shapes else None
    model = ResponseModel(columns, slopes[: len(columns)], intercept, fitted_shapes)
    return model, np.maximum(special.expit(fit.predictor(table)[:, 0]), PROPENSITY_FLOOR), table
