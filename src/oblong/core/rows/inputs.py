"""Turning what users pass to an estimator into checked numbers."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse
from sklearn.utils.validation import check_array, column_or_1d

from oblong.core.errors import InputError, quote_names
from oblong.core.records import Array
from oblong.core.rows.annotated import distinct_names, is_anndata, matrix_of
from oblong.core.rows.columns import Columns
from oblong.core.rows.matrix import Matrix, check_finite
from oblong.core.rows.sparse import SparseMatrix


def as_matrix(X: Any, columns: Sequence[str] | None = None, *, by_number: bool = False) -> Matrix:
    """View an array, a frame or a ``scipy.sparse`` matrix as a matrix.

    ``columns`` picks and orders a frame's by name. Failing that, ``by_number`` puts columns that
    are named 0, 1, 2... back in that order.
    """
    if isinstance(X, Matrix):
        return X
    matrix: Matrix
    if is_anndata(X):
        matrix = _gene_matrix(X, columns)
    elif issparse(X):
        matrix = SparseMatrix(X)
    elif not isinstance(X, np.ndarray) and nw.dependencies.is_into_dataframe(X):
        matrix = _frame_matrix(X, columns, by_number)
    else:
        values = _numeric_array(X)
        matrix = Matrix(values, len(values))
    if matrix.n_rows == 0 or matrix.n_columns == 0:
        what = "0 feature(s)" if matrix.n_rows else "0 sample(s)"
        shape = (matrix.n_rows, matrix.n_columns)
        raise InputError(f"X is empty: {what} (shape={shape}) while a minimum of 1 is required.")
    return matrix


def _gene_matrix(data: Any, columns: Sequence[str] | None) -> Matrix:
    values, names = matrix_of(data), distinct_names(list(map(str, data.var_names)))
    if columns is not None and names != list(columns):
        places = {name: j for j, name in enumerate(names)}
        if missing := [name for name in columns if name not in places]:
            raise InputError(f"X lacks {quote_names(missing)}, which the model was fitted on.")
        values, names = values[:, [places[name] for name in columns]], list(columns)
    if issparse(values):
        return SparseMatrix(values, names)
    return Matrix(_numeric_array(values), len(values), names)


def _numeric_array(X: Any) -> Array:
    if not (type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "fiub"):
        if np.ma.isMaskedArray(X):
            X = np.ma.filled(X.astype(np.float64), np.nan)
        X = check_array(
            X, dtype=None, ensure_all_finite=False, ensure_min_samples=0, ensure_min_features=0
        )
    if X.dtype.kind in "fiub" or X.shape[1] == 0:
        return X
    return np.array([_numbers(column, f"x{j}") for j, column in enumerate(X.T)]).T


def _frame_matrix(X: Any, columns: Sequence[str] | None, by_number: bool) -> Matrix:
    is_pandas = nw.dependencies.is_pandas_dataframe(X)
    present = list(X.columns) if is_pandas else nw.from_native(X).columns
    labels = [str(name) for name in present]
    if repeated := [name for name, count in Counter(labels).items() if count > 1]:
        raise InputError(f"X has several columns named {quote_names(repeated)}. Rename them.")
    # pandas numbers the columns of a bare array from 0, and those numbers name nothing.
    names = None if present == list(range(len(present))) else labels
    if columns is None and by_number and set(present) == set(range(len(present))):
        columns = sorted(labels, key=int)
    if columns is not None and labels != list(columns) and (names or set(columns) <= set(labels)):
        by_label = dict(zip(labels, present, strict=True))
        if missing := [name for name in columns if name not in by_label]:
            raise InputError(f"X lacks {quote_names(missing)}, which the model was fitted on.")
        present = [by_label[name] for name in columns]
        X = X[present] if is_pandas else nw.from_native(X).select(present).to_native()
        labels = names = list(columns)
    if is_pandas:
        if _is_one_array(X):
            return Matrix(X.to_numpy(), len(X), names)
        pieces = [[column for _, column in X.items()]]
    elif nw.dependencies.is_polars_dataframe(X):
        pieces = [piece.get_columns() for piece in _polars_chunks(X)]
    else:
        pieces = [list(nw.from_native(X).iter_columns())]
    arrays = [list(map(_numbers, piece, labels)) for piece in pieces]
    return Matrix(Columns.of(*arrays), len(X), names)


def _polars_chunks(frame: Any) -> list[Any]:
    """Cut a numeric frame where its storage is cut, so that no column need be copied."""
    if not (frame.height and frame.width and all(kind.is_numeric() for kind in frame.dtypes)):
        return [frame]
    lengths = [
        n for n in frame.to_series(int(np.argmax(frame.n_chunks("all")))).chunk_lengths() if n
    ]
    return [frame.slice(stop - n, n) for stop, n in zip(accumulate(lengths), lengths, strict=True)]


def _is_one_array(frame: Any) -> bool:
    """Whether pandas can hand over all of a numeric frame without copying it."""
    top = frame.iloc[:1]
    values = top.to_numpy()
    return values.dtype.kind in "fiub" and np.may_share_memory(values, top.to_numpy())


def _numbers(column: Any, name: str) -> Array:
    """One column as a 1-D numeric array, with NaN for missing values."""
    if hasattr(column, "isna") and not (
        isinstance(column.dtype, np.dtype) and column.dtype.kind != "O"
    ):
        values = column.to_numpy(dtype=object, na_value=np.nan)
    else:
        values = column.to_numpy() if hasattr(column, "to_numpy") else column
    if values.dtype.kind in "fiub":
        return values
    if values.dtype.kind != "O" and values.dtype.kind not in "SUT":
        raise InputError(f"Column {name!r} holds {values.dtype} values. Convert them to numbers.")
    for row, value in enumerate(values):
        if isinstance(value, str | bytes):
            raise InputError(
                f"Column {name!r} holds text ({str(value)!r} at row {row:,}, counting from 0). "
                "Convert or drop it, or let oblong.fit code it as a category."
            )
    try:
        return values.astype(np.float64)
    except TypeError as error:
        raise TypeError(f"Column {name!r} is not numeric: {error}") from error


def as_vector(values: Any, name: str, n_rows: int, *, allow_nan: bool = False) -> Array:
    """One finite float64 value per row, such as the response."""
    if values is None:
        raise InputError(f"This estimator requires {name} to be passed, but the target y is None.")
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    is_flat = len(getattr(values, "shape", ())) == 1
    vector = _numbers(values if is_flat else column_or_1d(values, warn=True), name)
    if len(vector) != n_rows:
        raise InputError(f"X has {n_rows:,} rows but {name} has {len(vector):,}.")
    vector = np.ascontiguousarray(vector, dtype=np.float64)
    check_finite(vector[:, None], [name], allow_nan=allow_nan)
    return vector


def as_weights(values: Any, n_rows: int, name: str = "sample_weight") -> Array | None:
    if values is None:
        return None
    weights = as_vector(np.full(n_rows, values) if np.isscalar(values) else values, name, n_rows)
    if weights.min() < 0:
        raise InputError(f"{name} is negative at row {weights.argmin():,} (counting from 0).")
    return weights
