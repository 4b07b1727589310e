"""The mean of new rows under a linear fit: link⁻¹(intercept + x'b + offset + effects)."""

from dataclasses import dataclass, field

import numpy as np

from oblong.core.errors import InputError
from oblong.core.linalg.products import linear_predictor
from oblong.core.links import Identity, Link
from oblong.core.losses import Loss, SquaredLoss
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.linear.absorb.records import AbsorbedEffects
from oblong.linear.prediction import mean_half_widths, response_limits
from oblong.linear.records import LinearFit


@dataclass(frozen=True)
class MeanModel:
    """Predictions, their intervals and marginal effects all start from here."""

    fit: LinearFit
    link: Link = field(default_factory=Identity)
    loss: Loss = field(default_factory=SquaredLoss, kw_only=True)

    def predictor(self, block: Block) -> Array:
        values = linear_predictor(block.X, self.fit.slopes, self.fit.intercept)
        if block.offset is not None:
            values += block.offset
        if self.fit.absorbed is not None:
            values += effects_of(self.fit.absorbed, block)
        return values

    def for_averaging(self, block: Block) -> tuple[Link, Array]:
        """The link and the predictor whose derivatives marginal effects average."""
        return self.link, self.predictor(block)

    def means(self, predictor: Array) -> Array:
        with np.errstate(over="ignore"):
            return self.link.mean(predictor)

    def limits(self, block: Block, level: float, kind: str) -> Array:
        """For the "mean" or a new "observation". The link keeps them in the response's range."""
        if self.fit.absorbed is not None:
            raise InputError(
                "A fit with absorbed effects has no prediction intervals, because the effects "
                "have no standard errors. Write the categories as C(name) to get them."
            )
        predictor = self.predictor(block)
        predictor[np.isinf(predictor)] = np.nan
        if kind != "mean":
            return self.means(response_limits(self.fit, block.X, predictor, level, block.weights))
        widths = mean_half_widths(self.fit, block.X, level)
        return self.means(predictor[:, None] + np.outer(widths, [-1, 1]))


def effects_of(effects: AbsorbedEffects, block: Block) -> Array:
    from oblong.linear.absorb.lookup import effects_at  # It loads Numba.

    return effects_at(effects, block.absorb)
