"""Links: how a mean follows from a linear predictor."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from oblong.core.records import Array


class Link:
    def mean(self, predictor: Array) -> Array:
        raise NotImplementedError

    def slope(self, predictor: Array) -> Array:
        """The derivative of the mean."""
        raise NotImplementedError


@dataclass(frozen=True)
class Identity(Link):
    def mean(self, predictor: Array) -> Array:
        return predictor

    def slope(self, predictor: Array) -> Array:
        return np.ones_like(predictor)


@dataclass(frozen=True)
class Logit(Link):
    def mean(self, predictor: Array) -> Array:
        return special.expit(predictor)

    def slope(self, predictor: Array) -> Array:
        mean = self.mean(predictor)
        return mean * (1 - mean)
