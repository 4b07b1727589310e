"""Means for new rows, and the deviance that they explain."""

from dataclasses import dataclass

import numpy as np

from oblong.core.linalg.vector_products import shifted_products
from oblong.core.records import Array
from oblong.core.rows.block import Block, weighted
from oblong.generalized.records import GeneralizedFit, Separation
from oblong.generalized.separation import limits
from oblong.linear.mean import MeanModel, effects_of


@dataclass(frozen=True)
class GeneralizedMean(MeanModel):
    """Rows like those that were separated have an infinite predictor."""

    separation: Separation | None = None

    @classmethod
    def of(cls, fit: GeneralizedFit) -> "GeneralizedMean":
        return cls(fit.linear, fit.family.loss.link, fit.separation)

    def predictor(self, block: Block) -> Array:
        values = super().predictor(block)
        if (separation := self.separation) is not None:
            moves = shifted_products(block.X, separation.shift, separation.directions)
            for each, by_level in zip(moves, separation.level_moves, strict=False):
                each += effects_of(by_level, block)
            signs = limits(moves)
            moved = (signs != 0) & ~np.isnan(values)
            values[moved] = signs[moved] * np.inf
        return values

    def means(self, predictor: Array) -> Array:
        """NaN where the data put no bound on the mean."""
        found = super().means(predictor)
        if self.separation is not None:
            found[predictor == -np.inf] = 0.0
            found[(predictor == np.inf) & np.isinf(found)] = np.nan
        return found


def explained_deviance(fit: GeneralizedFit, block: Block) -> float:
    predictor = GeneralizedMean.of(fit).predictor(block)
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
        deviances = [
            weighted(excess, weights).sum() for excess in (losses, loss.values(y, null) - least)
        ]
        return float(1 - deviances[0] / deviances[1])
