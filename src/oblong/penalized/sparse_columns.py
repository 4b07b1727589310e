"""The standardised columns Z = (X - mean) / scale of a sparse X, which are never formed.

Z B = X (B / scale) - (mean / scale)'B        R Z = (R X - (Σ R) mean') / scale
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from oblong.core.linalg.scaling import Scaling
from oblong.core.ranges import ranges_within
from oblong.core.records import Array

_CHUNK_ENTRIES = 2**22  # Entries that are copied in float64 at once: 32 MB.


@dataclass(frozen=True)
class SparseColumns:
    """It stands in for a dense Z in ``Z @ B``, ``R @ Z``, ``Z[:, columns]`` and ``np.asarray``.

    ``values`` is a CSR array. Products keep its precision, since SciPy would otherwise copy it.
    """

    values: Any
    scaling: Scaling

    __array_ufunc__ = None  # NumPy then leaves ``R @ Z`` to this class.

    @classmethod
    def of(cls, values: Any, weights: Array) -> "SparseColumns":
        n_rows, width = values.shape
        weights = weights / weights.sum()
        chunks = ranges_within(_CHUNK_ENTRIES, n_rows, 1 + values.nnz // n_rows)
        sums = np.zeros((2, width))
        for rows in chunks:
            part = values[rows].astype(np.float64)
            sums[0] += weights[rows] @ part
            part.data **= 2
            sums[1] += weights[rows] @ part
        variances = sums[1] - np.square(sums[0])
        # A difference of sums cannot tell a smaller variance from rounding.
        constant = variances <= 1e-10 * sums[1]
        return cls(values, Scaling(sums[0], np.sqrt(np.where(constant, 1.0, variances)), constant))

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def _inverse_scales(self) -> Array:
        return ~self.scaling.constant / self.scaling.scale

    def __matmul__(self, slopes: Array) -> Array:
        slopes = (slopes.T * self._inverse_scales).T
        return self.values @ slopes.astype(self.values.dtype) - self.scaling.mean @ slopes

    def __rmatmul__(self, rows: Array) -> Array:
        products = rows.astype(self.values.dtype) @ self.values
        return (products - rows.sum(axis=-1)[..., None] * self.scaling.mean) * self._inverse_scales

    def __getitem__(self, key: tuple[slice, Array]) -> "SparseColumns":
        columns, scaling = key[1], self.scaling
        own = Scaling(scaling.mean[columns], scaling.scale[columns], scaling.constant[columns])
        return SparseColumns(self.values[key], own)

    def select(self, rows: Array | slice) -> "SparseColumns":
        return SparseColumns(self.values[rows], self.scaling)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return (self.values.toarray(order="F") - self.scaling.mean) * self._inverse_scales


AnyColumns = Array | SparseColumns
