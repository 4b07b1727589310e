"""Links: how a mean follows from a linear predictor."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from oblong.core.records import Array

_LARGEST_EXPONENT = 700.0  # exp overflows just past 709.


class Link:
    """An increasing map from the linear predictor to the mean."""

    def mean(self, predictor: Array) -> Array:
        raise NotImplementedError

    def predictor(self, mean: Array) -> Array:
        """The inverse of ``mean``."""
        raise NotImplementedError

    def slope(self, predictor: Array) -> Array:
        """The derivative of the mean."""
        raise NotImplementedError

    def log_slope_derivative(self, predictor: Array) -> Array:
        """The second derivative over the first."""
        raise NotImplementedError

    def second_derivative(self, predictor: Array) -> Array:
        return self.slope(predictor) * self.log_slope_derivative(predictor)

    def third_derivative(self, predictor: Array) -> Array:
        raise NotImplementedError


@dataclass(frozen=True)
class Identity(Link):
    def mean(self, predictor: Array) -> Array:
        return predictor

    def predictor(self, mean: Array) -> Array:
        return mean

    def slope(self, predictor: Array) -> Array:
        return np.ones_like(predictor)

    def log_slope_derivative(self, predictor: Array) -> Array:
        return np.zeros_like(predictor)


@dataclass(frozen=True)
class Logit(Link):
    def mean(self, predictor: Array) -> Array:
        # NumPy's exp is vectorised, which makes this several times as fast as SciPy's expit.
        return 1 / (1 + np.exp(np.minimum(-predictor, _LARGEST_EXPONENT)))

    def predictor(self, mean: Array) -> Array:
        return special.logit(mean)

    def slope(self, predictor: Array) -> Array:
        odds = np.exp(-np.abs(predictor))
        return odds / np.square(1 + odds)

    def log_slope_derivative(self, predictor: Array) -> Array:
        return np.tanh(-predictor / 2)

    def third_derivative(self, predictor: Array) -> Array:
        return (slope := self.slope(predictor)) * (1 - 6 * slope)


@dataclass(frozen=True)
class Probit(Link):
    def mean(self, predictor: Array) -> Array:
        return special.ndtr(predictor)

    def predictor(self, mean: Array) -> Array:
        return special.ndtri(mean)

    def slope(self, predictor: Array) -> Array:
        return np.exp(-np.square(predictor) / 2) / np.sqrt(2 * np.pi)

    def log_slope_derivative(self, predictor: Array) -> Array:
        return -predictor

    def third_derivative(self, predictor: Array) -> Array:
        return (np.square(predictor) - 1) * self.slope(predictor)


@dataclass(frozen=True)
class Log(Link):
    def mean(self, predictor: Array) -> Array:
        return np.exp(predictor)

    def predictor(self, mean: Array) -> Array:
        return np.log(mean)

    def log_slope_derivative(self, predictor: Array) -> Array:
        return np.ones_like(predictor)

    slope = second_derivative = third_derivative = mean
