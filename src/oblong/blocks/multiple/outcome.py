"""The model of the response that the coming fit assumes, at a draw of its coefficients.

Least squares draws them from their posterior, and each likelihood by the Bayesian bootstrap. Given
its baseline, Cox's model is a Poisson model of the event with the log of the baseline as an offset.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy import special

from oblong.blocks.multiple.analysis import Analysis
from oblong.blocks.multiple.likelihood import mode_of, weak_prior_mode
from oblong.blocks.multiple.regression import draw_effects, regress
from oblong.core.losses import SQUARED, Loss, PoissonLoss
from oblong.core.records import Array

_NO_HAZARD = 1e-100  # For a row that is in no risk set, so that its log is finite.


class Outcome(Protocol):
    """``slopes`` has a row for every column of Z, and ``predictor`` one for every row."""

    @property
    def slopes(self) -> Array: ...
    @property
    def predictor(self) -> Array: ...
    @property
    def dispersion(self) -> float: ...

    def evaluate(self, rows: Array, predictors: Array) -> tuple[Array, Array]:
        """For candidates by rows, the log-likelihoods, and the scores of each linear predictor."""


@dataclass(frozen=True)
class _OnePredictor:
    loss: Loss
    y: Array
    slopes: Array
    predictor: Array
    dispersion: float = 1.0

    def evaluate(self, rows: Array, predictors: Array) -> tuple[Array, Array]:
        y = self.y[rows]
        scores = self.loss.residuals(y, predictors) / np.sqrt(self.dispersion)
        return -self.loss.values(y, predictors) / self.dispersion, scores[None]


@dataclass(frozen=True)
class _Classes:
    """Each has a column of ``is_own``, of the slopes and of the predictors. The first's are 0."""

    is_own: Array
    slopes: Array
    predictor: Array
    dispersion: float = 1.0

    def evaluate(self, rows: Array, predictors: Array) -> tuple[Array, Array]:
        logs, is_own = special.log_softmax(predictors, axis=-1), self.is_own[rows]
        return np.vecdot(logs, is_own), np.moveaxis(is_own - np.exp(logs), -1, 0)[1:]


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
    return _OnePredictor(SQUARED, y[:, 0], (fit.slopes + errors)[:, 0], predictor[:, 0], variance)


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
    return _OnePredictor(loss, y, slopes, predictor, dispersion)


def draw_hazards(
    Z: Array, terms: Array, analysis: Analysis, start: Array, rng: np.random.Generator
) -> Outcome:
    assert analysis.risk_sets is not None
    X, weights = np.ascontiguousarray(Z[:, terms]), rng.standard_exponential(len(Z))
    sets, slopes = replace(analysis.risk_sets, weights=weights), np.zeros(Z.shape[1])

    def derivatives(at: Array) -> tuple[Array, Array]:
        partial = sets.evaluate(X @ at + analysis.offset)
        means = partial.mean_rows(X)
        return partial.residuals @ X, X.T * partial.expected @ X - means.T @ means

    slopes[terms] = mode_of(
        lambda at: sets.evaluate(X @ at + analysis.offset).log_likelihood, derivatives, start[terms]
    )
    expected = sets.evaluate(Z @ slopes + analysis.offset).expected / weights
    predictor = np.log(np.maximum(expected, _NO_HAZARD))
    return _OnePredictor(PoissonLoss(), 1.0 * sets.is_event, slopes, predictor)


def draw_classes(
    Z: Array, cells: Array, terms: Array, start: Array, rng: np.random.Generator
) -> Outcome:
    """``cells`` number each row's class from 0."""
    X, weights = Z[:, terms], rng.standard_exponential(len(Z))[:, None]
    is_own = np.eye(cells.max() + 1)[cells]
    slopes = np.zeros((Z.shape[1], is_own.shape[1]))

    def logs(at: Array) -> Array:
        predictors = np.insert(X @ at.reshape(-1, len(terms)).T, 0, 0.0, axis=1)
        return special.log_softmax(predictors, axis=1)

    def derivatives(at: Array) -> tuple[Array, Array]:
        chances = np.exp(logs(at))[:, 1:]
        spread = (chances[:, :, None] * X[:, None]).reshape(len(X), -1)
        same_class = np.kron(np.eye(chances.shape[1]), np.ones((len(terms),) * 2))
        own = np.tile((spread * weights).T @ X, chances.shape[1]) * same_class
        gradient = (weights * (is_own[:, 1:] - chances)).T @ X
        return gradient.ravel(), own - (spread * weights).T @ spread

    first = (start if start.ndim == 2 else slopes)[terms, 1:].T.ravel()
    mode = mode_of(lambda at: float((weights * is_own * logs(at)).sum()), derivatives, first)
    slopes[terms, 1:] = mode.reshape(-1, len(terms)).T
    return _Classes(is_own, slopes, Z @ slopes)
