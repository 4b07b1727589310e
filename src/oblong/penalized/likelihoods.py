"""A response and row weights as one function of the linear predictors η, of shape (n_rows, K).

With weights a that sum to 1, the value is Σ aᵢ lossᵢ, where

    one predictor     lossᵢ = loss(yᵢ, ηᵢ), from `oblong.core.losses`
    several classes   lossᵢ = log Σₖ exp(ηᵢₖ) - ηᵢ[yᵢ]
    survival times    lossᵢ = eventᵢ (log Σ aⱼ exp(ηⱼ) - ηᵢ), over the rows j with timeⱼ ≥ timeᵢ

The last is Cox's partial likelihood with Breslow's (1974) treatment of ties. It does not split
into terms of one row each, which is why the weights belong to the likelihood: a fold is left out by
giving its rows weight zero.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from oblong.core.losses import Loss
from oblong.core.records import Array


@dataclass(frozen=True)
class Likelihood:
    y: Array
    weights: Array

    has_intercept: ClassVar[bool] = True

    @property
    def n_predictors(self) -> int:
        return 1

    @property
    def loss(self) -> Loss | None:
        """The loss of one row, if it has one predictor and depends on no other row."""
        return None

    @property
    def is_quadratic(self) -> bool:
        return self.loss is not None and self.loss.is_quadratic

    def weighted(self, weights: Array) -> Self:
        return replace(self, weights=weights / weights.sum())

    def select(self, rows: Array) -> Self:
        return replace(self, y=self.y[rows]).weighted(self.weights[rows])

    def losses(self, predictor: Array) -> Array:
        """One for each row, without its weight."""
        raise NotImplementedError

    def residuals(self, predictor: Array) -> Array:
        """Observed less expected. Times the weights, they are minus the gradient."""
        raise NotImplementedError

    def information(self, predictor: Array, directions: Array) -> Array:
        """The Hessian along some changes of the predictor, of shape (n_changes, n_rows, K)."""
        raise NotImplementedError

    def value(self, predictor: Array) -> float:
        return float(self.weights @ self.losses(predictor))

    def value_and_scores(self, predictor: Array) -> tuple[float, Array]:
        """The value, and minus its gradient."""
        return self.value(predictor), self.weights[:, None] * self.residuals(predictor)


@dataclass(frozen=True)
class RowwiseLikelihood(Likelihood):
    row_loss: Loss

    @property
    def loss(self) -> Loss:
        return self.row_loss

    def losses(self, predictor: Array) -> Array:
        return self.row_loss.values(self.y, predictor[:, 0])

    def residuals(self, predictor: Array) -> Array:
        return self.row_loss.residuals(self.y[:, None], predictor)

    def information(self, predictor: Array, directions: Array) -> Array:
        curvatures = self.weights * self.row_loss.curvatures(predictor[:, 0])
        rooted = directions[..., 0] * np.sqrt(curvatures)
        return rooted @ rooted.T


@dataclass(frozen=True)
class MultinomialLikelihood(Likelihood):
    """y holds positions among the classes. Each class has a predictor; only differences matter."""

    n_classes: int

    @property
    def n_predictors(self) -> int:
        return self.n_classes

    @cached_property
    def _indicators(self) -> Array:
        return 1.0 * (self.y[:, None] == np.arange(self.n_classes))

    def _losses_and_probabilities(self, predictor: Array) -> tuple[Array, Array]:
        # NumPy reduces a long axis several times faster than it does a short one.
        shifted = np.array(predictor.T, order="C")
        shifted -= shifted.max(axis=0)
        odds = np.exp(shifted)
        totals = odds.sum(axis=0)
        own = np.einsum("ki,ik->i", shifted, self._indicators)
        return np.log(totals) - own, (odds / totals).T

    def losses(self, predictor: Array) -> Array:
        return self._losses_and_probabilities(predictor)[0]

    def residuals(self, predictor: Array) -> Array:
        return self._indicators - self._losses_and_probabilities(predictor)[1]

    def value_and_scores(self, predictor: Array) -> tuple[float, Array]:
        losses, probabilities = self._losses_and_probabilities(predictor)
        scores = self.weights[:, None] * (self._indicators - probabilities)
        return float(self.weights @ losses), scores

    def information(self, predictor: Array, directions: Array) -> Array:
        probabilities = self._losses_and_probabilities(predictor)[1]
        centred = directions - np.einsum("cik,ik->ci", directions, probabilities)[..., None]
        centred *= np.sqrt(self.weights[:, None] * probabilities)
        rooted = centred.reshape(len(directions), -1)
        return rooted @ rooted.T


@dataclass(frozen=True)
class _RiskSets:
    """``latest_first`` orders the rows, and each of the ``events`` has the first ``sizes`` of them
    at risk. The events are in order of time, and row i was at risk at the first ``n_passed[i]``."""

    latest_first: Array
    events: Array
    sizes: Array
    n_passed: Array

    def totals(self, values: Array) -> Array:
        """For each event, the sum over its risk set, along the last axis."""
        return values[..., self.latest_first].cumsum(axis=-1)[..., self.sizes - 1]


@dataclass(frozen=True)
class PartialLikelihood(Likelihood):
    """y is 1 for an event at the row's time, and 0 for a row that was censored then."""

    times: Array

    has_intercept: ClassVar[bool] = False

    def select(self, rows: Array) -> Self:
        return replace(super().select(rows), times=self.times[rows])

    @cached_property
    def _risk_sets(self) -> _RiskSets:
        order = np.argsort(self.times, kind="stable")
        events = order[(self.y * self.weights)[order] > 0]
        sizes = len(order) - self.times[order].searchsorted(self.times[events])
        n_passed = self.times[events].searchsorted(self.times, side="right")
        return _RiskSets(order[::-1].copy(), events, sizes, n_passed)

    def _terms(self, predictor: Array) -> tuple[Array, Array, Array, Array]:
        """Relative risks, their totals at the events, the events' losses, and expected events."""
        sets, shifted = self._risk_sets, predictor[:, 0] - predictor.max()
        risks = np.exp(np.maximum(shifted, -300.0))  # No total may underflow to zero.
        totals = sets.totals(self.weights * risks)
        hazards = np.zeros(len(totals) + 1)
        np.cumsum(self.weights[sets.events] / totals, out=hazards[1:])
        return risks, totals, np.log(totals) - shifted[sets.events], risks * hazards[sets.n_passed]

    def losses(self, predictor: Array) -> Array:
        return np.bincount(self._risk_sets.events, self._terms(predictor)[2], len(self.y))

    def residuals(self, predictor: Array) -> Array:
        """The martingale residuals."""
        return (self.y - self._terms(predictor)[3])[:, None]

    def value_and_scores(self, predictor: Array) -> tuple[float, Array]:
        _, _, losses, expected = self._terms(predictor)
        value = float(self.weights[self._risk_sets.events] @ losses)
        return value, (self.weights * (self.y - expected))[:, None]

    def information(self, predictor: Array, directions: Array) -> Array:
        sets, changes = self._risk_sets, directions[..., 0]
        risks, totals, _, expected = self._terms(predictor)
        means = sets.totals(changes * (self.weights * risks)) / totals
        squares = (changes * (self.weights * expected)) @ changes.T
        return squares - (means * self.weights[sets.events]) @ means.T

    def cumulative_hazard(self, predictor: Array, times: Array) -> Array:
        """Breslow's estimate at some times, for a row whose predictor is 0."""
        events, totals = self._risk_sets.events, self._terms(predictor)[1]
        hazards = np.append(0.0, np.cumsum(self.weights[events] / totals))
        passed = self.times[events].searchsorted(times, side="right")
        return hazards[passed] * np.exp(-predictor.max())
