"""Forward selection: a Cholesky factorisation of a Gram matrix that grows by one chosen column.

With vⱼ the sum of squares that the chosen columns leave of column j, and cⱼ its product with what
they leave of the response, entering it lowers the residual sum of squares by cⱼ² / vⱼ (Miller,
Subset Selection in Regression, chapter 3). Each step needs one row of the Gram matrix.
"""

from collections.abc import Callable, Sequence

import numpy as np

from oblong.core.records import Array


class ForwardSelection:
    """Every vector has an entry for each candidate, and last one for the response.

    ``squares`` and ``covariances`` follow v and c. ``gram_row`` gives a column's products.
    """

    def __init__(
        self, squares: Array, covariances: Array, gram_row: Callable[[int], Array]
    ) -> None:
        self.squares, self.covariances = np.array(squares, float), np.array(covariances, float)
        self.gram_row = gram_row
        self.chosen: list[int] = []
        self._rows = np.empty((8, len(squares)))

    @classmethod
    def of_gram(cls, gram: Array) -> "ForwardSelection":
        return cls(gram.diagonal(), gram[-1], gram.__getitem__)

    @property
    def factor(self) -> Array:
        """Each column's coordinates on the orthonormal directions of those chosen."""
        return self._rows[: len(self.chosen)]

    @property
    def residual_squares(self) -> float:
        return float(self.squares[-1])

    def gains(self, least_squares: float) -> Array:
        """What each candidate would explain; 0 if no more than ``least_squares`` is left of it."""
        squares = self.squares[:-1]
        return self.covariances[:-1] ** 2 / np.where(squares > least_squares, squares, np.inf)

    def enter(self, column: int) -> Array:
        """Choose a column, and return its row of the factor."""
        row = self.gram_row(column) - self.factor[:, column] @ self.factor
        row /= np.sqrt(self.squares[column])
        if len(self.chosen) == len(self._rows):
            self._rows = np.vstack([self._rows, np.empty_like(self._rows)])
        self._rows[len(self.chosen)] = row
        self.chosen.append(column)
        self.squares -= row * row
        self.squares[column] = 0.0
        self.covariances -= row * row[-1]
        return row

    def enter_independent(self, columns: Sequence[int], least_squares: float) -> None:
        """Choose some columns in order, but for any that add nothing."""
        for column in columns:
            if self.squares[column] > least_squares:
                self.enter(column)

    def run(self, n_steps: int, least_squares: float, least_gain: Callable[[float], float]) -> None:
        """Take the best while it gains more than ``least_gain`` of the residual sum of squares."""
        for _ in range(n_steps):
            gains = self.gains(least_squares)
            if gains.max(initial=0.0) <= least_gain(self.residual_squares):
                return
            self.enter(int(gains.argmax()))
