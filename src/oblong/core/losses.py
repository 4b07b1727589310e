"""Losses: negative log-likelihoods of a response, as functions of the linear predictor.

Each leaves out the terms that depend on the response alone.
"""

import numpy as np
from scipy import special

from oblong.core.links import Identity, Link, Log, Logit, Probit
from oblong.core.records import Array


class Loss:
    """``most_curvature`` bounds the second derivative, and a quadratic loss always attains it.

    Under a canonical link the second derivative does not depend on the response.
    """

    link: Link
    most_curvature = np.inf
    is_quadratic = False
    is_canonical = True

    def values(self, y: Array, predictor: Array) -> Array:
        raise NotImplementedError

    def residuals(self, y: Array, predictor: Array) -> Array:
        """Minus the first derivative."""
        return y - self.link.mean(predictor)

    def curvatures(self, predictor: Array) -> Array:
        """The expected second derivative."""
        return self.link.slope(predictor)

    def observed_curvatures(self, y: Array, predictor: Array) -> Array:
        """The second derivative itself."""
        return self.curvatures(predictor)

    def log_curvature_slopes(self, predictor: Array) -> Array:
        """The derivative of the logarithm of ``curvatures``, here under a canonical link."""
        return self.link.log_slope_derivative(predictor)


class SquaredLoss(Loss):
    """Half the squared residual."""

    link, most_curvature, is_quadratic = Identity(), 1.0, True

    def values(self, y: Array, predictor: Array) -> Array:
        return np.square(y - predictor) / 2


class LogisticLoss(Loss):
    """For a response from 0 to 1."""

    link, most_curvature = Logit(), 0.25

    def values(self, y: Array, predictor: Array) -> Array:
        odds = np.exp(-np.abs(predictor))
        total = 1 + odds
        # This is log1p(odds), in half the time: the last term restores what 1 + odds rounded off.
        return ((predictor > 0) - y) * predictor + (np.log(total) + (odds - (total - 1)) / total)


class ProbitLoss(Loss):
    """For a response from 0 to 1."""

    link, most_curvature, is_canonical = Probit(), 1.0, False

    def values(self, y: Array, predictor: Array) -> Array:
        size = np.abs(predictor)
        tail = special.log_ndtr(-size)
        surprise = np.abs((predictor > 0) - y)
        return -surprise * tail - (1 - surprise) * np.log1p(-np.exp(tail))

    def residuals(self, y: Array, predictor: Array) -> Array:
        yes, no = _mills_ratios(predictor)
        return y * yes - (1 - y) * no

    def curvatures(self, predictor: Array) -> Array:
        return np.multiply(*_mills_ratios(predictor))

    def observed_curvatures(self, y: Array, predictor: Array) -> Array:
        yes, no = _mills_ratios(predictor)
        found = y * yes * (yes + predictor) + (1 - y) * no * (no - predictor)
        return np.clip(found, 0.0, 1.0)  # The differences cancel far in the tails.

    def log_curvature_slopes(self, predictor: Array) -> Array:
        yes, no = _mills_ratios(predictor)
        return no - yes - 2 * predictor


def _mills_ratios(predictor: Array) -> tuple[Array, Array]:
    """The normal density over the chance of yes, and over that of no, exact in both tails."""
    density = Probit().slope(predictor)
    large = np.sqrt(2 / np.pi) / special.erfcx(np.abs(predictor) / np.sqrt(2))
    small, is_likely = density / (1 - density / large), predictor > 0
    return np.where(is_likely, small, large), np.where(is_likely, large, small)


class PoissonLoss(Loss):
    """For a response of 0 or more."""

    link = Log()

    def values(self, y: Array, predictor: Array) -> Array:
        return np.exp(predictor) - y * predictor


class NegativeBinomialLoss(Loss):
    """For a response of 0 or more whose variance is μ + μ² / ``theta``, with the log link."""

    link, is_canonical = Log(), False

    def __init__(self, theta: float) -> None:
        self.theta = theta

    def values(self, y: Array, predictor: Array) -> Array:
        return (y + self.theta) * np.log1p(np.exp(predictor) / self.theta) - y * predictor

    def residuals(self, y: Array, predictor: Array) -> Array:
        means = np.exp(predictor)
        return (y - means) / (self.theta + means) * self.theta

    def curvatures(self, predictor: Array) -> Array:
        means = np.exp(predictor)
        return means / (self.theta + means) * self.theta

    def observed_curvatures(self, y: Array, predictor: Array) -> Array:
        means = np.exp(predictor)
        totals = self.theta + means  # Divided first, so that any finite mean has a curvature.
        return means / totals / totals * (y + self.theta) * self.theta


class GammaLoss(Loss):
    """For a positive response, with the log link."""

    link, is_canonical = Log(), False

    def values(self, y: Array, predictor: Array) -> Array:
        return y * np.exp(-predictor) + predictor

    def residuals(self, y: Array, predictor: Array) -> Array:
        return y * np.exp(-predictor) - 1

    def curvatures(self, predictor: Array) -> Array:
        return np.ones_like(predictor)

    def observed_curvatures(self, y: Array, predictor: Array) -> Array:
        return y * np.exp(-predictor)


SQUARED, LOGISTIC = SquaredLoss(), LogisticLoss()
