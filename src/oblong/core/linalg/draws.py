"""An evenly spread sample of rows, with chances that grow with their squared residuals."""

import numpy as np

from oblong.core.linalg.products import linear_predictor
from oblong.core.records import Array
from oblong.core.rows.matrix import Matrix

# Multiples of the golden ratio. Their count is a Fibonacci number, so that repeats join evenly.
_SPREAD = (np.arange(10_946) + 0.5) * (5**0.5 - 1) / 2 % 1


class Draws:
    """Room for one block's sample, which the Gram matrix's kernel fills while rows are in cache.

    A row's chance is ``base + scale × weight × residual²``, and from 1 on it is certain. The
    residual is [1, X, y], less the shift, times ``to_residual``. Each of ``rows`` is [X, 1, y] and
    padding, and each of ``marks`` a position and a chance. ``tally`` holds the base, the scale, the
    running sum of chances and the count, which may pass the room.
    """

    def __init__(self, to_residual: Array, base: float, scale: float, room: int) -> None:
        self.to_residual, self.tally = to_residual, np.array([base, scale, 0.5, 0.0])
        self.rows, self.marks = np.empty((0, 0)), np.empty((room, 2))

    @property
    def count(self) -> int:
        return int(self.tally[3])

    def take(self, X: Matrix, shift: Array, y: Array, weights: Array | None) -> None:
        """Draw with a read of its own."""
        slopes = self.to_residual[1:-1]
        residuals = linear_predictor(X, slopes, self.to_residual[0] - self.to_residual[1:] @ shift)
        residuals += y
        self.take_by(X, y, residuals if weights is None else residuals * np.sqrt(weights))

    def take_by(self, X: Matrix, y: Array, residuals: Array) -> None:
        """Draw by each row's residual times its root weight. They are overwritten."""
        chances = np.square(residuals, out=residuals)
        chances *= self.tally[1]
        chances += self.tally[0]
        drawn = even_sample(chances)
        self.tally[3] = len(drawn)
        if len(drawn) <= len(self.marks):
            self.rows = np.column_stack([X.select(drawn).to_numpy(), np.ones(len(drawn)), y[drawn]])
            self.marks = np.column_stack([drawn, chances[drawn]])


def even_sample(chances: Array) -> Array:
    """The positions whose chances exceed an evenly spread sequence of numbers from 0 to 1."""
    taken, step = np.empty(len(chances), dtype=bool), len(_SPREAD)
    for start in range(0, len(chances), step):
        part = chances[start : start + step]
        np.greater(part, _SPREAD[: len(part)], out=taken[start : start + step])
    return np.flatnonzero(taken)
