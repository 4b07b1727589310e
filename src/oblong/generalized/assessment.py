"""The pass after each Newton step: how well the model fits, and how far the step moved it."""

from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np

from oblong.core.calibration import tally
from oblong.core.losses import Loss
from oblong.core.records import Array
from oblong.core.rows.block import Block, weighted
from oblong.generalized.families import Family
from oblong.generalized.likelihood import Likelihood, Predictor

# Past this size a predictor's last digits change no mean that matters, so its moves count less.
_SATURATED = 40.0  # exp(-40) is below a double's precision.
_NEGLIGIBLE = 1e-5  # Moves within Newton's tolerance need no telling apart by their direction.


@dataclass(frozen=True)
class Assessment:
    """``outward`` is the most that the step moved a row towards the bound that its response is on.

    ``inward`` is the most that it moved a row in any other way. ``bins`` is the calibration tally.
    """

    loss: float
    pearson: float
    outward: float
    inward: float
    bins: Array

    def merge(self, other: "Assessment") -> "Assessment":
        with np.errstate(over="ignore", invalid="ignore"):
            return Assessment(
                self.loss + other.loss,
                self.pearson + other.pearson,
                max(self.outward, other.outward),
                max(self.inward, other.inward),
                self.bins + other.bins,
            )

    @property
    def change(self) -> float:
        return max(self.outward, self.inward)


def assess(likelihood: Likelihood, parameters: Array, step: Array) -> Assessment:
    """At the parameters that ``step`` led to."""
    family, predictor = likelihood.family, likelihood.predictor
    summarise = partial(_assess, family, predictor, parameters, step, likelihood.centre)
    return likelihood.rows.reduce(summarise, Assessment.merge, "Checking the fit")


def total_loss(likelihood: Likelihood, parameters: Array) -> float:
    summarise = partial(_loss, likelihood.family.loss, likelihood.predictor, parameters)
    return likelihood.rows.reduce(summarise, add, "Checking the fit")


def _loss(loss: Loss, of: Predictor, parameters: Array, block: Block) -> float:
    with np.errstate(over="ignore", invalid="ignore"):
        values = loss.values(block.y, of.values(block, parameters)[0])
        return float(weighted(values, block.total_weights).sum())


def _assess(
    family: Family, of: Predictor, parameters: Array, step: Array, centre: float, block: Block
) -> Assessment:
    loss, y, weights = family.loss, block.y, block.total_weights
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        predictor, moves = of.values(block, parameters, step)
        if weights is not None:
            predictor[weights == 0] = moves[weights == 0] = 0.0
        if max(predictor.max(), -predictor.min()) > _SATURATED:
            moves /= np.maximum(np.abs(predictor) / _SATURATED, 1.0)
        outward = inward = max(moves.max(), -moves.min())
        if not inward < _NEGLIGIBLE:
            signed = moves * family.sides(y)
            outward = signed.max()
            inward = max(-signed.min(), (np.abs(moves) - np.abs(signed)).max())
        means = loss.link.mean(predictor)
        squares = weighted(np.square(y - means), weights)
        pearson = np.sum(squares / np.maximum(family.variances(means), 1e-300))
        bins = tally(predictor - centre, means, y, weights, weighted(squares, block.weights))
        total = weighted(loss.values(y, predictor), weights).sum()
    return Assessment(float(total), float(pearson), outward, inward, bins)
