"""Means for new rows, and their intervals."""

import numpy as np

from oblong.core.inference import critical_value
from oblong.core.linalg.products import linear_predictor
from oblong.core.linalg.vector_products import shifted_products
from oblong.core.records import Array
from oblong.core.rows.matrix import Matrix
from oblong.generalized.likelihood import weighted
from oblong.generalized.records import GeneralizedFit
from oblong.generalized.separation import limits
from oblong.linear.estimates import fitted_variances


def predictors(fit: GeneralizedFit, X: Matrix, offset: Array | None) -> Array:
    """The linear predictor, which is infinite for rows like those that were separated."""
    values = linear_predictor(X, fit.linear.slopes, fit.linear.intercept)
    if offset is not None:
        values += offset
    if (separation := fit.separation) is not None:
        signs = limits(shifted_products(X, separation.shift, separation.directions))
        values[signs != 0] = signs[signs != 0] * np.inf
    return values


def means(fit: GeneralizedFit, predictor: Array) -> Array:
    """NaN where the data put no bound on the mean."""
    with np.errstate(over="ignore"):
        found = fit.family.loss.link.mean(predictor)
    if fit.separation is not None:
        found[predictor == -np.inf] = 0.0
        found[(predictor == np.inf) & np.isinf(found)] = np.nan
    return found


def mean_intervals(fit: GeneralizedFit, X: Matrix, predictor: Array, level: float) -> Array:
    """The predictor's interval through the link, which keeps it in the response's range."""
    quantile = critical_value(level, fit.linear.uncertainty.df)
    margins = np.outer(np.sqrt(fitted_variances(fit.linear, X)), [-quantile, quantile])
    return means(fit, np.where(np.isinf(predictor), np.nan, predictor)[:, None] + margins)


def explained_deviance(
    fit: GeneralizedFit, y: Array, predictor: Array, weights: Array | None
) -> float:
    family, loss = fit.family, fit.family.loss
    family.range.check(y, None)
    null = loss.link.predictor(np.full(len(y), np.average(y, weights=weights)))
    least = family.least_losses(y)
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        losses = loss.values(y, predictor) - least
        limited = np.isinf(predictor)
        losses[limited] = np.where(np.sign(predictor) == family.sides(y), 0.0, np.inf)[limited]
        deviances = [weighted(it, weights).sum() for it in (losses, loss.values(y, null) - least)]
        return float(1 - deviances[0] / deviances[1])
