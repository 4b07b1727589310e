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
from oblong.linear.absorb.records import AbsorbedEffects
from oblong.linear.marginal import MeanModel
from oblong.linear.prediction import check_has_intervals, mean_half_widths


def predictors(fit: GeneralizedFit, block: Block) -> Array:
    """The linear predictor, which is infinite for rows like those that were separated."""
    X, offset = block.X, block.offset
    values = linear_predictor(X, fit.linear.slopes, fit.linear.intercept)
    if offset is not None:
        values += offset
    if fit.linear.absorbed is not None:
        values += _effects_at(fit.linear.absorbed, block)
    if (separation := fit.separation) is not None:
        moves = shifted_products(X, separation.shift, separation.directions)
        for each, by_level in zip(moves, separation.level_moves, strict=False):
            each += _effects_at(by_level, block)
        signs = limits(moves)
        moved = (signs != 0) & ~np.isnan(values)
        values[moved] = signs[moved] * np.inf
    return values


def _effects_at(effects: AbsorbedEffects, block: Block) -> Array:
    from oblong.linear.absorb.lookup import effects_at  # It loads Numba.

    return effects_at(effects, block.absorb)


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
    check_has_intervals(fit.linear)
    predictor = predictors(fit, block)
    margins = np.outer(mean_half_widths(fit.linear, block.X, level), [-1, 1])
    return means(fit, np.where(np.isinf(predictor), np.nan, predictor)[:, None] + margins)


def explained_deviance(fit: GeneralizedFit, block: Block) -> float:
    predictor = predictors(fit, block)
    known = ~np.isnan(predictor)
    y, predictor = block.y[known], predictor[known]
    weights = None if block.total_weights is None else block.total_weights[known]
    family, loss = fit.family, fit.family.loss
    family.range.check(block.y, None)
    null = loss.link.predictor(np.full(len(y), np.average(y, weights=weights)))
    least = family.least_losses(y)
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        losses = loss.values(y, predictor) - least
        limited = np.isinf(predictor)
        losses[limited] = np.where(np.sign(predictor) == family.sides(y), 0.0, np.inf)[limited]
        deviances = [weighted(it, weights).sum() for it in (losses, loss.values(y, null) - least)]
        return float(1 - deviances[0] / deviances[1])
