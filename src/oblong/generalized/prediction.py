"""Means for new rows, and the deviance that they explain."""

import warnings
from dataclasses import dataclass

import numpy as np

from oblong.core.linalg.vector_products import shifted_products
from oblong.core.links import Link
from oblong.core.records import Array
from oblong.core.rows.block import Block, weighted
from oblong.generalized.records import GeneralizedFit, Separation
from oblong.generalized.separation import limits
from oblong.linear.absorb.records import AbsorbedEffects
from oblong.linear.mean import MeanModel, effects_of


@dataclass(frozen=True, eq=False)
class _Corrected(Link):
    """F - b F' - v F'' / 2, for rows whose absorbed effects have the bias b and the variance v.

    Its average is free of their first-order bias (Fernández-Val 2009).
    """

    link: Link
    bias: Array
    variance: Array
    varies: Array

    def _less_bias(self, value: Array, first: Array, second: Array) -> Array:
        return self.varies * (value - self.bias * first - self.variance * second / 2)

    def mean(self, predictor: Array) -> Array:
        link = self.link
        return self._less_bias(
            *(f(predictor) for f in (link.mean, link.slope, link.second_derivative))
        )

    def slope(self, predictor: Array) -> Array:
        derivatives = (self.link.slope, self.link.second_derivative, self.link.third_derivative)
        return self._less_bias(*(f(predictor) for f in derivatives))

    def second_derivative(self, predictor: Array) -> Array:
        """Only errors need this, and they need no correction."""
        return self.varies * self.link.second_derivative(predictor)


@dataclass(frozen=True)
class GeneralizedMean(MeanModel):
    """Rows like those that were separated have an infinite predictor."""

    separation: Separation | None = None
    effect_biases: AbsorbedEffects | None = None
    effect_variances: AbsorbedEffects | None = None

    @classmethod
    def of(cls, fit: GeneralizedFit) -> "GeneralizedMean":
        return cls(
            fit.linear,
            fit.family.loss.link,
            fit.separation,
            fit.effect_biases,
            fit.effect_variances,
            loss=fit.family.loss,
        )

    def for_averaging(self, block: Block) -> tuple[Link, Array]:
        """Groups that were dropped for never varying count, with effects of zero."""
        if self.effect_biases is None or self.effect_variances is None:
            return super().for_averaging(block)
        bias = effects_of(self.effect_biases, block)  # This warns only of rows that do not count.
        with warnings.catch_warnings(action="ignore"):
            predictor, variance = self.predictor(block), effects_of(self.effect_variances, block)
        is_constant = np.isnan(predictor) & ~np.isnan(bias)
        link = _Corrected(self.link, np.nan_to_num(bias), np.nan_to_num(variance), ~is_constant)
        return link, np.where(is_constant, 0.0, predictor)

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
