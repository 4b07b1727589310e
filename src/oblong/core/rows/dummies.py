"""Columns among which those of large categories are held as codes, and not as dummies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from oblong.core.records import Array

if TYPE_CHECKING:
    from oblong.core.rows.matrix import Matrix


@dataclass(frozen=True)
class CodedColumns:
    """The ``dense`` columns lie at ``places``. Each other term has at most one entry in a row.

    For term t, row i has ``values[t, i]`` in the column ``columns[t, i]``. A reference level has a
    value of 0, in any column of its term.
    """

    n_columns: int
    dense: "Matrix"
    places: Array
    columns: Array
    values: Array

    def __len__(self) -> int:
        return self.n_columns

    def select(self, rows: slice | Array) -> "CodedColumns":
        columns, values = self.columns[:, rows], self.values[:, rows]
        return replace(self, dense=self.dense.select(rows), columns=columns, values=values)

    def fill(self, out: Array) -> None:
        """Write the rows into an array of zeros."""
        out[:, self.places] = self.dense.to_numpy()
        out[np.arange(len(out)), self.columns] = self.values

    def to_numpy(self) -> Array:
        values = np.zeros((self.dense.n_rows, self.n_columns), order="F")
        self.fill(values)
        return values

    def coded_times(self, coefficients: Array) -> Array:
        """The coded terms' part in a product with a vector, or with a matrix."""
        values = self.values if coefficients.ndim == 1 else self.values[:, :, None]
        total = coefficients.take(self.columns[0], axis=0)
        total *= values[0]
        for columns, each in zip(self.columns[1:], values[1:], strict=True):
            total += coefficients.take(columns, axis=0) * each
        return total

    def coded_sums(self, factors: Array) -> Array:
        """Each coded column's sum, with a factor for each row; zero for the dense columns."""
        return np.bincount(self.columns.ravel(), (self.values * factors).ravel(), self.n_columns)


def stack_coded(pieces: Sequence[CodedColumns], dense: "Matrix") -> CodedColumns:
    """Consecutive rows as one, given their dense columns as one."""
    columns, values = (
        np.hstack([it.columns for it in pieces]),
        np.hstack([it.values for it in pieces]),
    )
    return replace(pieces[0], dense=dense, columns=columns, values=values)
