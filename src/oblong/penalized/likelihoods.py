"""A response and row weights as one function of the linear predictors η, of shape (n_rows, K).

With weights a that sum to 1, the value is Σ aᵢ lossᵢ, where

    one predictor     lossᵢ = loss(yᵢ, ηᵢ), from `oblong.core.losses`
    several classes   lossᵢ = log Σₖ exp(ηᵢₖ) - ηᵢ[yᵢ]
    survival times    lossᵢ = eventᵢ (log Σ aⱼ exp(ηⱼ) - ηᵢ), over the rows j with timeⱼ ≥ timeᵢ

The last is Cox's partial likelihood, to which `oblong.core.risk_sets` adds Efron's correction for
ties. It does not split into terms of one row each, which is why the weights belong to the
likelihood: a fold is left out by giving its rows weight zero.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from oblong.core.losses import Loss
from oblong.core.records import Array

if TYPE_CHECKING:
    from oblong.core.risk_sets import RiskSets


@dataclass(frozen=True)
class Likelihood:
    y: Array
    weights: Array

    @property
    def kind(self) -> str:
        """Of the response: "numbers", "two classes", "classes" or "survival"."""
        raise NotImplementedError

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

    def values(self, predictors: Array) -> Array:
        """For each of several predictors."""
        return np.array([self.value(predictor) for predictor in predictors])

    def value_and_scores(self, predictor: Array) -> tuple[float, Array]:
        """The value, and minus its gradient."""
        return self.value(predictor), self.weights[:, None] * self.residuals(predictor)


@dataclass(frozen=True)
class RowwiseLikelihood(Likelihood):
    row_loss: Loss

    @property
    def kind(self) -> str:
        return "numbers" if self.is_quadratic else "two classes"

    @property
    def loss(self) -> Loss:
        return self.row_loss

    def losses(self, predictor: Array) -> Array:
        return self.row_loss.values(self.y, predictor[:, 0])

    def values(self, predictors: Array) -> Array:
        return self.row_loss.values(self.y, predictors[..., 0]) @ self.weights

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
    def kind(self) -> str:
        return "classes"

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
class SurvivalLikelihood(Likelihood):
    """y is 1 for an event and 0 for censoring. ``times`` has the stop, after any start."""

    times: Array

    @property
    def kind(self) -> str:
        return "survival"

    def select(self, rows: Array) -> Self:
        return replace(super().select(rows), times=self.times[rows])

    @cached_property
    def risk_sets(self) -> "RiskSets":
        from oblong.core.risk_sets import RiskSets

        return RiskSets.of(np.column_stack([self.times, self.y]), weights=self.weights)

    def value(self, predictor: Array) -> float:
        return -self.risk_sets.evaluate(predictor[:, 0]).log_likelihood

    def value_and_scores(self, predictor: Array) -> tuple[float, Array]:
        with np.errstate(all="ignore"):  # A step so long that risks underflow has no finite value.
            state = self.risk_sets.evaluate(predictor[:, 0])
            return -state.log_likelihood, state.residuals[:, None]

    def losses(self, predictor: Array) -> Array:
        """The events share Efron's correction equally."""
        sets = self.risk_sets
        state, events = sets.evaluate(predictor[:, 0]), np.flatnonzero(sets.is_event)
        losses = np.log(state.sums[0, sets.first[events]]) + state.shift - predictor[events, 0]
        weights = self.weights[events]
        losses -= (state.log_likelihood + weights @ losses) / weights.sum()
        return np.bincount(events, losses, len(self.y))

    def residuals(self, predictor: Array) -> Array:
        """The martingale residuals, which are zero where there is no weight."""
        weights = np.where(self.weights > 0, self.weights, 1.0)
        return self.value_and_scores(predictor)[1] / weights[:, None]

    def information(self, predictor: Array, directions: Array) -> Array:
        state, changes = self.risk_sets.evaluate(predictor[:, 0]), directions[..., 0]
        means = state.mean_rows(changes.T)
        return (changes * state.expected) @ changes.T - means.T @ means

    def cumulative_hazard(self, predictor: Array, times: Array) -> Array:
        """At some times, for a row whose predictor is 0."""
        state = self.risk_sets.evaluate(predictor[:, 0])
        hazards = np.append(0.0, state.hazards[::-1].cumsum()) * np.exp(-state.shift)
        return hazards[self.risk_sets.times[::-1].searchsorted(times, side="right")]
