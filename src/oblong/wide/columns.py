"""The one standardised copy of X that a fit works on."""

import numpy as np

from oblong.core.linalg.scaling import Scaling, fit_scaling
from oblong.core.ranges import ranges_within
from oblong.core.records import Array
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.passes import row_ranges
from oblong.core.threads import map_threads
from oblong.penalized.sparse_columns import AnyColumns, SparseColumns

_CHUNK_CELLS = 2**18  # 2 MB, about a second-level cache.


def column_chunks(n_rows: int, n_columns: int, cells: int = _CHUNK_CELLS) -> list[slice]:
    """Ranges of columns, each small enough to stay in cache."""
    return ranges_within(cells, n_columns, n_rows)


def column_major(X: Matrix, columns: slice = slice(None)) -> Array:
    """A checked, column-major copy of X, or of some of its columns."""
    if isinstance(X.data, np.ndarray):
        Z = np.array(X.data[:, columns], dtype=np.float64, order="F")
    else:
        Z = np.asfortranarray(X.to_numpy()[:, columns])
    if not all(np.isfinite(Z[:, chunk]).all() for chunk in column_chunks(*Z.shape)):
        X.check_finite()
    return Z


def take_columns(X: Matrix, columns: Array) -> Array:
    """A column-major float64 copy of a few columns."""
    if X.sparse is not None:
        return X.sparse[:, columns].astype(np.float64).toarray(order="F")
    taken = np.empty((len(columns), X.n_rows))
    for rows in row_ranges(X.n_rows, X.n_columns):
        taken[:, rows] = X.select(rows).to_numpy().T[columns]
    return taken.T


def standardise(Z: Array, weights: Array | None = None) -> Scaling:
    """Give the columns of Z mean 0 and variance 1, in place."""
    scaling = fit_scaling(Z, weights)

    def rescale(chunk: slice) -> None:
        Z[:, chunk] -= scaling.mean[chunk]
        Z[:, chunk] /= scaling.scale[chunk]

    list(map_threads(rescale, column_chunks(*Z.shape)))
    return scaling


def standardised(X: Matrix, weights: Array) -> tuple[AnyColumns, Scaling]:
    """A standardised copy of a dense X, or a view of a sparse one."""
    if X.sparse is None:
        return (Z := column_major(X)), standardise(Z, weights)
    X.check_finite()
    return (view := SparseColumns.of(X.sparse, weights)), view.scaling


def restandardised(
    Z: AnyColumns, scaling: Scaling, rows: Array, weights: Array
) -> tuple[AnyColumns, Scaling]:
    """The same for some of the rows, which ``weights`` are for. A dense Z is used up."""
    if isinstance(Z, SparseColumns):
        return (view := SparseColumns.of(Z.values[rows], weights)), view.scaling
    own = standardise(Z := _shrink_to_rows(Z, rows), weights)
    return Z, Scaling(scaling.restore(own.mean), scaling.scale * own.scale, own.constant)


def _shrink_to_rows(Z: Array, rows: Array) -> Array:
    """``Z[rows]``, column-major, written over Z so that it takes no more memory."""
    n_columns = Z.shape[1]
    kept = Z.T.reshape(-1)[: n_columns * len(rows)].reshape(n_columns, len(rows))
    for chunk in column_chunks(*Z.shape):
        kept[chunk] = Z.T[chunk].take(rows, axis=1)
    return kept.T
