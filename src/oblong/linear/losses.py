"""Losses: negative log-likelihoods of a response, as functions of the linear predictor."""

import numpy as np

from oblong.core.records import Array
from oblong.linear.links import Identity, Link, Logit


class Loss:
    """``most_curvature`` bounds the second derivative, and a quadratic loss always attains it."""

    link: Link
    most_curvature: float
    is_quadratic = False

    def values(self, y: Array, predictor: Array) -> Array:
        raise NotImplementedError

    def residuals(self, y: Array, predictor: Array) -> Array:
        """Minus the first derivative."""
        return y - self.link.mean(predictor)

    def curvatures(self, predictor: Array) -> Array:
        """The expected second derivative."""
        return self.link.slope(predictor)


class SquaredLoss(Loss):
    """Half the squared residual."""

    link, most_curvature, is_quadratic = Identity(), 1.0, True

    def values(self, y: Array, predictor: Array) -> Array:
        return np.square(y - predictor) / 2


class LogisticLoss(Loss):
    """For a response of 0 or 1."""

    link, most_curvature = Logit(), 0.25

    def values(self, y: Array, predictor: Array) -> Array:
        return np.logaddexp(0.0, (1 - 2 * y) * predictor)


SQUARED, LOGISTIC = SquaredLoss(), LogisticLoss()
