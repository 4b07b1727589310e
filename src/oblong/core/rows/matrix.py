"""A table of numbers that is read where it lies, whatever its layout and types."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oblong.core.errors import InputError
from oblong.core.ranges import ranges_of
from oblong.core.records import Array
from oblong.core.rows.columns import Columns


@dataclass(frozen=True)
class CodedColumns:
    """Columns among which those of large categories are held as codes, and not as dummies.

    The ``dense`` columns lie at ``places``. Each other term has at most one entry in a row.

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
    columns = np.hstack([piece.columns for piece in pieces])
    values = np.hstack([piece.values for piece in pieces])
    return replace(pieces[0], dense=dense, columns=columns, values=values)


class Matrix:
    """Rows by columns, over one 2-D array, a list of 1-D columns or codes, without a copy.

    ``names`` is None when the source had no column names. Values are not checked on the way in:
    a pass over the data sees NaN in its sums, and then calls ``check_finite`` to name the cell.
    """

    def __init__(
        self,
        data: Array | Columns | CodedColumns | Sequence[Array],
        n_rows: int,
        names: Sequence[str] | None = None,
    ) -> None:
        self.data: Array | Columns | CodedColumns
        if isinstance(data, np.ndarray | Columns | CodedColumns):
            self.data = data
        else:
            self.data = Columns.of(data) if data else np.empty((n_rows, 0))
        self.n_rows = n_rows
        self.n_columns = self.data.shape[1] if isinstance(self.data, np.ndarray) else len(self.data)
        self.names = names

    @property
    def labels(self) -> list[str]:
        return column_labels(self.names, self.n_columns)

    @property
    def n_held(self) -> int:
        """The numbers that each row really holds."""
        coded = self.coded
        return self.n_columns if coded is None else coded.dense.n_columns + 2 * len(coded.columns)

    @property
    def coded(self) -> CodedColumns | None:
        """The columns, if some categories among them are held as codes."""
        return self.data if isinstance(self.data, CodedColumns) else None

    @property
    def sparse(self) -> Any:
        """A ``scipy.sparse.csr_array`` if this is a ``SparseMatrix``, and otherwise None."""
        return None

    def dense(self) -> "Matrix":
        """This matrix, or a dense copy of a sparse one that is small enough."""
        return self

    def select(self, rows: slice | Array) -> "Matrix":
        """A view of consecutive rows, or a copy of the rows at some positions."""
        data = self.data
        if isinstance(data, CodedColumns):
            coded = data.select(rows)
            return Matrix(coded, coded.dense.n_rows, self.names)
        if not isinstance(rows, slice):
            if isinstance(data, Columns):
                taken = data.take(rows)
            else:  # Reading down each column in turn is several times quicker, where they lie so.
                taken = data.T.take(rows, axis=1).T if data.flags.f_contiguous else data[rows]
            return Matrix(taken, len(taken), self.names)
        if (span := range(self.n_rows)[rows]) == range(self.n_rows):
            return self
        view = data.narrow(span) if isinstance(data, Columns) else data[rows]
        return Matrix(view, len(span), self.names)

    def to_numpy(self) -> Array:
        """The values as float64, in either memory order. This may be the caller's own array."""
        if not isinstance(self.data, np.ndarray):
            return self.data.to_numpy()
        return self.data.astype(np.float64, copy=False)

    def checked(self, *, allow_nan: bool = False) -> Array:
        """``to_numpy``, with an error that names the first cell that is not finite."""
        values = self.to_numpy()
        check_finite(values, self.names, allow_nan=allow_nan)
        return values

    def check_finite(self, first_row: int = 0) -> None:
        for rows in ranges_of(8192, self.n_rows):
            check_finite(self.select(rows).to_numpy(), self.names, first_row=first_row + rows.start)


def join_columns(left: Matrix, right: Matrix) -> Matrix:
    """Two matrices side by side, without a copy."""
    names, offset = [*left.labels, *right.labels], left.n_columns
    if left.coded is None and right.coded is None:
        return Matrix([*_plain_columns(left), *_plain_columns(right)], left.n_rows, names)
    first, second = map(_as_coded, (left, right))
    coded = CodedColumns(
        len(names),
        join_columns(first.dense, second.dense),
        np.concatenate([first.places, second.places + offset]),
        np.vstack([first.columns, second.columns + offset]),
        np.vstack([first.values, second.values]),
    )
    return Matrix(coded, left.n_rows, names)


def take_columns(X: Matrix, positions: Sequence[int]) -> Matrix:
    """Some columns, without a copy. They must hold all of a coded term's columns, or none."""
    labels, data = X.labels, X.data
    names = [labels[j] for j in positions]
    if not isinstance(data, CodedColumns):
        columns = _plain_columns(X)
        return Matrix([columns[j] for j in positions], X.n_rows, names)
    places = np.full(X.n_columns, -1)
    places[list(positions)] = np.arange(len(positions))
    plain = np.flatnonzero(places[data.places] >= 0)
    plain = plain[places[data.places[plain]].argsort()]
    dense, terms = take_columns(data.dense, plain.tolist()), places[data.columns[:, 0]] >= 0
    if not terms.any():
        return Matrix(dense.data, X.n_rows, names)
    coded = CodedColumns(
        len(names),
        dense,
        places[data.places[plain]],
        places[data.columns[terms]],
        data.values[terms],
    )
    return Matrix(coded, X.n_rows, names)


def _plain_columns(X: Matrix) -> Array | Columns:
    assert not isinstance(X.data, CodedColumns)
    return X.data if isinstance(X.data, Columns) else X.data.T


def _as_coded(X: Matrix) -> CodedColumns:
    none = np.empty((0, X.n_rows))
    return X.coded or CodedColumns(X.n_columns, X, np.arange(X.n_columns), none.astype(int), none)


def column_labels(names: Sequence[str] | Array | None, n_columns: int) -> list[str]:
    return [f"x{j}" for j in range(n_columns)] if names is None else list(names)


def check_finite(
    X: Array, names: Sequence[str] | None, *, allow_nan: bool = False, first_row: int = 0
) -> None:
    """Raise an error that names the first infinite (or missing) cell of a 2-D array."""
    usable = ~np.isinf(X) if allow_nan else np.isfinite(X)
    if not usable.all():
        row, column = np.unravel_index(usable.argmin(), usable.shape)
        label = column_labels(names, X.shape[1])[column]
        raise not_finite_error(X[row, column], label, first_row + row)


def not_finite_error(value: float, label: str, row: int | np.integer) -> InputError:
    return InputError(
        f"Column {label!r} holds {'NaN' if np.isnan(value) else 'infinity'} at row {row:,} "
        "(counting from 0). Drop that row or replace the value."
    )


def read_only(values: Array) -> Array:
    """A view that Numba types the same whether or not the caller's array was writable."""
    view = values.view()
    view.flags.writeable = False
    return view
