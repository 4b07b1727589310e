"""Reading a matrix in cache-sized tiles, so that no pass copies all of it.

Each generator yields (rows, tile) and reuses the tile's memory for the next one.
"""

from collections.abc import Iterator

import numpy as np

from oblong.core.ranges import ranges_of
from oblong.core.records import Array
from oblong.core.rows.columns import KERNEL_TYPES, Columns
from oblong.core.rows.matrix import Matrix, read_only
from oblong.core.threads import stop_if_abandoned

Tiles = Iterator[tuple[slice, Array]]

_TILE_CELLS = 2**16
# Only the blocks of a large table reach this size, so a small fit never waits for Numba to load.
# Narrow ones have up to 2¹⁷ rows, so they count as this wide.
_MIN_KERNEL_CELLS, _NARROW = 2**20, 12
# NumPy copies a few long columns as fast as a kernel does, and spares the loading of Numba.
_FEW_COLUMNS = 128
_FEW_ACROSS_ROWS = 32  # The same limit for row-major arrays, whose columns are strided.
_FEW_CELLS = 2**18
_FEW_KERNEL_CELLS = 2**16  # On so few, NumPy is as quick, and nothing has to be compiled.
_LONG_TILE_ROWS = 6144  # Enough to hide the cost of one call for each column.


def _spans(X: Matrix, least: int = 0) -> list[slice]:
    # Wide tiles are longer, since each one pays for a Gram matrix. An odd count of cache lines
    # keeps the columns from competing for one cache set.
    step = max(_TILE_CELLS // max(X.n_columns, 8), min(2 * X.n_columns, 2048), least) // 16 * 16 + 8
    return ranges_of(step, X.n_rows)


def is_worth_a_kernel(X: Matrix, has_numba: bool = False) -> bool:
    """``has_numba`` says that the caller loads Numba anyway."""
    if has_numba:
        return X.n_rows * (X.n_columns + 2) >= _FEW_KERNEL_CELLS
    return X.n_rows * max(X.n_columns + 2, _NARROW) >= _MIN_KERNEL_CELLS


def is_plain_row_major(X: Matrix) -> bool:
    data = X.data
    return (
        isinstance(data, np.ndarray) and data.flags.c_contiguous and data.dtype in KERNEL_TYPES[:2]
    )


def column_runs(X: Matrix, rows: slice) -> Iterator[tuple[Array | None, int, slice]]:
    """For each run of these rows: how a kernel finds its columns, its start, and its place."""
    if isinstance(X.data, Columns):
        done = 0
        for segment, run in X.data.narrow(range(rows.start, rows.stop)).runs():
            yield segment.layout, run.start, slice(done, done := done + run.stop - run.start)
        return
    values, layout = X.data, None
    if isinstance(values, np.ndarray) and values.dtype in KERNEL_TYPES and values.flags.aligned:
        layout = np.empty((X.n_columns, 3), dtype=np.int64)
        layout[:] = values.ctypes.data, values.strides[0], KERNEL_TYPES.index(values.dtype)
        layout[:, 0] += values.strides[1] * np.arange(X.n_columns)
    yield layout, rows.start, slice(0, rows.stop - rows.start)


def _copy_with_numpy(X: Matrix, rows: slice, shift: Array, columns: Array) -> None:
    if isinstance(X.data, np.ndarray):
        np.subtract(X.data[rows].T, shift[:, None], out=columns)
    elif isinstance(X.data, Columns):
        for j, column in enumerate(X.data.narrow(range(rows.start, rows.stop))):
            np.subtract(column, shift[j], out=columns[j])
    else:
        columns[:] = 0.0
        X.data.select(rows).fill(columns.T)
        moved = np.flatnonzero(shift)
        columns[moved] -= shift[moved, None]


def _copy_with_kernels(X: Matrix, rows: slice, shift: Array, columns: Array) -> None:
    from oblong.core.linalg import tile_kernels

    if is_plain_row_major(X):
        tile_kernels.transpose(read_only(X.select(rows).data), shift, columns)  # type: ignore[arg-type]
        return
    for layout, start, place in column_runs(X, rows):
        if layout is None:
            _copy_with_numpy(X, rows, shift, columns)
            return
        tile_kernels.gather_columns(layout, start, shift, columns, place.start, place.stop)


def _column_major(X: Matrix, shift: Array, margin: int) -> Tiles:
    """X less ``shift``, with ``margin`` spare columns on each side. BLAS likes this order best."""
    width, shift, buffer = X.n_columns + 2 * margin, np.array(shift), np.empty(0)
    by_rows = isinstance(X.data, np.ndarray) and abs(X.data.strides[0]) > abs(X.data.strides[1])
    is_narrow = X.n_columns <= (_FEW_ACROSS_ROWS if by_rows else _FEW_COLUMNS)
    is_light = is_narrow or X.n_rows * width <= _FEW_CELLS or X.coded is not None
    copy = _copy_with_numpy if is_light else _copy_with_kernels
    for rows in _spans(X, _LONG_TILE_ROWS if is_narrow and not by_rows else 0):
        stop_if_abandoned()
        size = (rows.stop - rows.start) * width
        buffer = buffer if len(buffer) else np.empty(size)
        columns = buffer[:size].reshape(width, -1)
        copy(X, rows, shift, columns[margin : width - margin])
        yield rows, columns.T


def float_tiles(X: Matrix) -> Tiles:
    """X as float64 in either layout. A float64 array comes whole: do not write to it."""
    data = X.data
    if not isinstance(data, np.ndarray):
        return _column_major(X, np.zeros(X.n_columns), 0)
    spans = [slice(0, X.n_rows)] if data.dtype == np.float64 else _spans(X)
    return ((rows, data[rows].astype(np.float64, copy=False)) for rows in spans)


def design_tiles(
    X: Matrix, shift: Array, y: Array | None = None, weights: Array | None = None
) -> Tiles:
    """[1, X, y] less ``shift`` (whose last entry is for y), each row times its root weight."""
    for rows, tile in _column_major(X, shift[:-1], 1):
        tile[:, 0] = 1.0
        tile[:, -1] = 0.0 if y is None else y[rows] - shift[-1]
        if weights is not None:
            tile *= np.sqrt(weights[rows])[:, None]
        yield rows, tile


def row_major_tiles(X: Matrix) -> Tiles:
    """X as read-only, C-contiguous floats, for kernels. An array that is so already comes whole."""
    from oblong.core.linalg import tile_kernels

    if is_plain_row_major(X):
        yield slice(0, X.n_rows), read_only(X.data)  # type: ignore[arg-type]
        return
    buffer = np.empty((0, 0))
    for rows in _spans(X, _TILE_CELLS // max(X.n_columns, 1)):
        buffer = buffer if len(buffer) else np.empty((rows.stop - rows.start, X.n_columns))
        tile, scratch = buffer[: rows.stop - rows.start], tile_kernels.scratch_for(len(buffer))
        for layout, start, place in column_runs(X, rows):
            if layout is None or X.n_rows * X.n_columns <= _FEW_KERNEL_CELLS:
                tile[place] = X.select(rows).select(place).to_numpy()
            else:
                tile_kernels.gather_rows(
                    layout, start, place.stop - place.start, tile[place], scratch
                )
        yield rows, read_only(tile)
