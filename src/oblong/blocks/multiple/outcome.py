"""The model of the response that the coming fit assumes, at a draw of its coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oblong.blocks.multiple.analysis import Analysis
from oblong.blocks.multiple.likelihood import weak_prior_mode
from oblong.blocks.multiple.regression import draw_effects, regress
from oblong.core.losses import SQUARED, Loss
from oblong.core.records import Array


@dataclass(frozen=True)
class Outcome:
    """``slopes`` has an entry for every column of Z, and ``predictor`` one for every row."""

    loss: Loss
    y: Array
    slopes: Array
    predictor: Array
    dispersion: float


def draw_linear(
    Z: Array,
    gram: Array,
    terms: Array,
    target: Array,
    groups: Sequence[Array],
    rng: np.random.Generator,
) -> Outcome:
    fit = regress(gram, terms, target)
    errors, ratio = fit.draw_errors(rng)
    fitted, y = Z @ fit.slopes, Z[:, target]
    if groups:
        fitted += draw_effects(y - fitted, slice(None), groups, rng)
    variance = np.square(y - fitted).sum() / fit.df * ratio**2 + np.finfo(float).eps
    predictor = fitted + Z @ errors
    return Outcome(SQUARED, y[:, 0], (fit.slopes + errors)[:, 0], predictor[:, 0], variance)


def draw_generalized(
    Z: Array, y: Array, terms: Array, analysis: Analysis, start: Array, rng: np.random.Generator
) -> Outcome:
    """The dispersion is Pearson's unless y is binary, so that overdispersed counts are allowed."""
    loss, X = analysis.loss, Z[:, terms]
    assert loss is not None
    slopes = np.zeros(Z.shape[1])
    slopes[terms] = weak_prior_mode(
        loss, X, y, start[terms], offset=analysis.offset, weights=rng.standard_exponential(len(y))
    )
    predictor = Z @ slopes + analysis.offset
    pearson = np.sum(loss.residuals(y, predictor) ** 2 / (loss.curvatures(predictor) + 1e-12))
    dispersion = 1.0 if np.isin(y, (0, 1)).all() else pearson / max(len(y) - len(terms), 1)
    return Outcome(loss, y, slopes, predictor, dispersion)
