"""A ``scipy.sparse`` matrix as a ``Matrix``, without making it dense."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from oblong.core.errors import InputError
from oblong.core.records import Array
from oblong.core.rows.matrix import Matrix, not_finite_error

# Fits copy a dense X up to a few times, and this keeps them within a laptop's 8 GB.
MOST_DENSE_BYTES = 2 * 10**9


class SparseMatrix(Matrix):
    """Rows in canonical CSR form: sorted indices, no duplicates, float32 or float64 values.

    A matrix that is already in that form is not copied, so never write to ``sparse``. Code that
    knows only dense matrices still works through ``data`` and ``to_numpy``, which refuse a matrix
    that would not fit.
    """

    def __init__(self, values: Any, names: Sequence[str] | None = None) -> None:
        from scipy.sparse import csr_array

        if values.ndim != 2:
            raise InputError("X must have rows and columns. Reshape your data to two dimensions.")
        if values.dtype.kind not in "fiub":
            raise InputError(f"Complex data not supported: X holds {values.dtype} values.")
        rows = csr_array(values)
        if rows.dtype not in (np.float32, np.float64):
            # float32 holds every count below 2^24 exactly, in half the memory.
            is_small = not rows.nnz or max(-float(rows.data.min()), rows.data.max()) < 2**24
            cells = rows.data.astype(np.float32 if is_small else np.float64)
            rows = csr_array((cells, rows.indices, rows.indptr), shape=rows.shape)
        if not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        self._rows = rows
        self.n_rows, self.n_columns = rows.shape
        self.names = names

    @property
    def sparse(self) -> Any:
        return self._rows

    @property
    def coded(self) -> None:
        return None

    @cached_property
    def data(self) -> Array:  # type: ignore[override]
        return self.to_numpy()

    def select(self, rows: slice | Array) -> "SparseMatrix":
        return SparseMatrix(self._rows[rows], self.names)

    def to_numpy(self) -> Array:
        if (size := 8 * self.n_rows * self.n_columns) > MOST_DENSE_BYTES:
            raise InputError(
                f"X is sparse, with {self.n_rows:,} rows and {self.n_columns:,} columns, and this "
                f"fit needs it dense, which would take {size / 1e9:,.1f} GB. Give fewer rows or "
                "columns, or pass X.toarray() if you have the memory."
            )
        return self._rows.astype(np.float64, copy=False).toarray()

    def dense(self) -> Matrix:
        return Matrix(self.to_numpy(), self.n_rows, self.names)

    def check_finite(self, first_row: int = 0) -> None:
        cells = self._rows.data
        if not cells.size or np.isfinite([cells.min(), cells.max()]).all():
            return
        at = np.isfinite(cells).argmin()
        row = np.searchsorted(self._rows.indptr, at, side="right") - 1
        raise not_finite_error(cells[at], self.labels[self._rows.indices[at]], first_row + row)
