"""The one standardiser."""

from dataclasses import dataclass

import numpy as np

from oblong.core.linalg.scaling_kernels import measure_columns
from oblong.core.ranges import ranges_within
from oblong.core.records import Array, Record
from oblong.core.rows.matrix import read_only

_CHUNK_CELLS = 2**18


@dataclass(frozen=True)
class Scaling(Record):
    """Each column's mean and standard deviation over its observed cells (divisor: their count).

    A column with no two different values is ``constant``. It gets scale 1, so it maps to zeros.
    """

    mean: Array
    scale: Array
    constant: Array

    def apply(self, X: Array, order: str = "K") -> Array:
        Z = np.subtract(X, self.mean, order=order)  # type: ignore[call-overload]
        Z /= self.scale
        return Z

    def restore(self, Z: Array) -> Array:
        return Z * self.scale + self.mean

    def original_coefficients(self, slopes: Array, intercept: float) -> tuple[Array, float]:
        """Map slopes and an intercept fitted on standardised columns to the columns' units."""
        slopes = np.where(self.constant, 0.0, slopes / self.scale)
        return slopes, float(intercept - slopes @ self.mean)


def fit_scaling(X: Array, weights: Array | None = None) -> Scaling:
    """Measure the columns of X, skipping NaN cells and rows of zero weight."""
    n_rows, n_columns = X.shape
    weights = np.ones(n_rows) if weights is None else weights / weights.max()
    mean, deviation = np.empty((2, n_columns))
    # Eight columns use the whole of each cache line that is read from a row-major X.
    for part in ranges_within(_CHUNK_CELLS, n_columns, n_rows, 8):
        columns = read_only(np.ascontiguousarray(X[:, part].T, dtype=np.float64))
        measure_columns(columns, weights, mean[part], deviation[part])
    constant = deviation == 0
    return Scaling(mean, np.where(constant, 1.0, deviation), constant)
