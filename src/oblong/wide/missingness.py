"""The chance that each row's response is observed."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from oblong.core.errors import Caution
from oblong.core.linalg.scaling import Scaling
from oblong.core.records import Array
from oblong.wide.logistic import fit_logistic, ridge_logistic
from oblong.wide.records import PROPENSITY_FLOOR, Missingness, ResponseModel
from oblong.wide.screening import leading_columns

_TOLERABLE_SHARE_FLOORED = 0.2


def fit_missingness(
    Z: Array,
    scaling: Scaling,
    observed: Array,
    covariances: Array,
    penalty: str,
    drivers: Array | None,
) -> Missingness:
    """Model ``observed`` on the columns ``drivers``, or on all, then refit with less shrinkage.

    The refit adds the columns that ``covariances`` ranks highest: it is their imbalance that
    would bias the mean of y.
    """
    n_rarer = min(observed.sum(), (~observed).sum())
    if n_rarer == 0:
        return Missingness(observed, np.ones(len(Z)), np.ones(len(Z)))
    events = observed.astype(np.float64)
    fit = fit_logistic(Z if drivers is None else Z[:, drivers], events, penalty=penalty)
    chosen = np.flatnonzero(fit.slopes)
    support = chosen if drivers is None else drivers[chosen]
    model, propensity = _scored(Z, scaling, support, fit.slopes[chosen], fit.intercept)

    columns = np.union1d(support, leading_columns(covariances, np.clip(n_rarer // 10, 1, 5)))
    refitted_model, refitted = _scored(Z, scaling, columns, *ridge_logistic(Z[:, columns], events))

    n_floored = int((propensity <= PROPENSITY_FLOOR).sum())
    result = Missingness(observed, propensity, refitted, model, refitted_model, n_floored)
    if fit.separated or n_floored > _TOLERABLE_SHARE_FLOORED * len(Z):
        message = (
            "Some kinds of row almost never have a response. Predictions for them, and the mean "
            "of y, are extrapolations that no weighting can check."
        )
        return replace(result, cautions=(Caution("model", message),))
    return result


def _scored(
    Z: Array, scaling: Scaling, columns: Array, slopes: Array, intercept: float
) -> tuple[ResponseModel, Array]:
    """A model in the units of X, and its floored probabilities for the rows of Z."""
    probabilities = np.maximum(expit(Z[:, columns] @ slopes + intercept), PROPENSITY_FLOOR)
    own = Scaling(scaling.mean[columns], scaling.scale[columns], scaling.constant[columns])
    return ResponseModel(columns, *own.original_coefficients(slopes, intercept)), probabilities
