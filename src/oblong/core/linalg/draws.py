"""A systematic sample of rows, with chances that grow with their squared residuals."""

import numpy as np

from oblong.core.linalg.products import linear_predictor
from oblong.core.records import Array
from oblong.core.rows.matrix import Matrix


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
        chances = linear_predictor(X, slopes, self.to_residual[0] - self.to_residual[1:] @ shift)
        chances += y
        chances *= chances if weights is None else chances * weights
        chances = self.tally[0] + self.tally[1] * chances
        drawn = systematic_sample(np.fmin(chances, 1.0))
        self.tally[3] = len(drawn)
        if len(drawn) <= len(self.marks):
            self.rows = np.column_stack([X.select(drawn).to_numpy(), np.ones(len(drawn)), y[drawn]])
            self.marks = np.column_stack([drawn, chances[drawn]])


def systematic_sample(chances: Array) -> Array:
    """The positions at which the running sum of some chances, none above 1, passes a half."""
    running = np.cumsum(chances)
    return running.searchsorted(np.arange(0.5, running[-1] if len(running) else 0))
