"""Means for new rows, and their intervals."""

from functools import partial

import numpy as np

from oblong.core.linalg.products import linear_predictor
from oblong.core.linalg.vector_products import shifted_products
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.generalized.likelihood import weighted
from oblong.generalized.records import GeneralizedFit
from oblong.generalized.separation import limits
from oblong.linear.marginal import MeanModel
from oblong.linear.prediction import mean_half_widths


def predictors(fit: GeneralizedFit, block: Block) -> Array:
    """The linear predictor, which is infinite for rows like those that were separated."""
    X, offset = block.X, block.offset
    values = linear_predictor(X, fit.linear.slopes, fit.linear.intercept)
    if offset is not None:
        values += offset
    if (separation := fit.separation) is not None:
        signs = limits(shifted_products(X, separation.shift, separation.directions))
        values[signs != 0] = signs[signs != 0] * np.inf
    return values


def mean_model(fit: GeneralizedFit) -> MeanModel:
    return MeanModel(fit.linear, fit.family.loss.link, partial(predictors, fit))


def means(fit: GeneralizedFit, predictor: Array) -> Array:
    """NaN where the data put no bound on the mean."""
    with np.errstate(over="ignore"):
        found = fit.family.loss.link.mean(predictor)
    if fit.separation is not None:
        found[predictor == -np.inf] = 0.0
        found[(predictor == np.inf) & np.isinf(found)] = np.nan
    return found


def mean_intervals(fit: GeneralizedFit, block: Block, level: float) -> Array:
    """The predictor's interval through the link, which keeps it in the response's range."""
    predictor = predictors(fit, block)
    margins = np.outer(mean_half_widths(fit.linear, block.X, level), [-1, 1])
    return means(fit, np.where(np.isinf(predictor), np.nan, predictor)[:, None] + margins)


def explained_deviance(fit: GeneralizedFit, block: Block) -> float:
    y, predictor, weights = block.y, predictors(fit, block), block.total_weights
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
