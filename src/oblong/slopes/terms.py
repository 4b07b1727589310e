"""Powers, logarithms and products of the regressors, which enter only the mean."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from oblong.core.records import Array, Record

# A factor is a position in [1, X] and a power, and a column is the product of two factors.
Factor = tuple[int, int]
Column = tuple[Factor, Factor]
LOG = 0  # The logarithm is the power 0 of Box and Cox's family.
ONE: Factor = (0, 1)

# A logarithm starts this many times as far below the mean as its regressor's least value does.
LOG_REACH = 1.1


@dataclass(frozen=True)
class AddedTerms(Record):
    """Columns computed from [1, X] in standard units, and their names in a formula's syntax.

    ``factors`` has shape (n_columns, 2, 2), and ``ranges`` holds the least and greatest fitted
    value of each of [1, X]. A row of ``linear_parts`` is a column's average, then its average slope
    along each regressor. With those taken off, X's own coefficients are the average slopes.
    """

    names: tuple[str, ...] = ()
    factors: Array = field(default_factory=lambda: np.zeros((0, 2, 2), dtype=np.int64))
    ranges: Array = field(default_factory=lambda: np.zeros((0, 2)))
    linear_parts: Array | None = None

    @property
    def size(self) -> int:
        return len(self.factors)

    @property
    def columns(self) -> list[Column]:
        return [((a, b), (c, d)) for (a, b), (c, d) in self.factors.tolist()]

    @property
    def positions(self) -> Array:
        """The constant, then the regressors that any column uses."""
        return np.union1d(0, self.factors[..., 0])

    def fill(self, Z: Array, out: Array) -> None:
        """Write the columns for a tile that holds one variable to a row."""
        values = self._factor_values(Z)
        for row, (first, second) in zip(out, self.columns, strict=True):
            np.multiply(values[first], values[second], out=row)
        if self.linear_parts is not None:
            out -= self.linear_parts[:, self.positions] @ [values[k, 1] for k in self.positions]

    def derivatives(self, Z: Array) -> Iterator[tuple[int, int, Array]]:
        """(column, position, slope along it) on fitted rows. Position 0 gives the column itself."""
        values = self._factor_values(Z)
        for number, (first, second) in enumerate(self.columns):
            yield number, 0, values[first] * values[second]
            for (k, power), other in ((first, second), (second, first)):
                if power == LOG:
                    yield number, k, np.exp(-values[k, LOG]) * values[other]
                elif k > 0:
                    lower = (k, power - 1) if power > 1 else ONE
                    yield number, k, power * values[lower] * values[other]

    def _factor_values(self, Z: Array) -> dict[Factor, Array]:
        factors = {factor for column in self.columns for factor in column}
        values = {ONE: Z[0]}
        for k in {k for k, _ in factors}:
            powers, (low, high) = {power for j, power in factors if j == k}, self.ranges[k]
            if LOG in powers:
                values[k, LOG] = np.log(np.maximum(Z[k], low) - LOG_REACH * low)
            # A cubic or higher runs wild beyond the fitted range, so it is held at the edge.
            values[k, 1] = np.clip(Z[k], low, high) if max(powers) > 2 else Z[k]
            for power in range(2, max(powers) + 1):
                values[k, power] = values[k, power - 1] * values[k, 1]
        return values
