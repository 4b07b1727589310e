"""Room for a kernel to hold a few rows as [X, 1, y] less a shift, padded to whole registers."""

from collections.abc import Iterator

import numpy as np

from oblong.core.linalg import tile_kernels, vectors
from oblong.core.linalg.padded_kernels import Source
from oblong.core.linalg.tiles import column_runs, row_major_tiles
from oblong.core.records import Array
from oblong.core.rows.matrix import Matrix, read_only
from oblong.core.threads import stop_if_abandoned

_TILE_CELLS = 3072  # Half of a 48 kB first-level cache.
_NOTHING = read_only(np.empty(0))


class PaddedTile:
    """``places`` are those of [1, X, y] in a row."""

    def __init__(self, X: Matrix, shift: Array, y: Array) -> None:
        self.X, self.y = X, read_only(np.ascontiguousarray(y, float))
        self.width = -(-(X.n_columns + 2) // vectors.BLOCK_ROWS) * vectors.BLOCK_ROWS
        self.length = min(max(_TILE_CELLS // self.width // 8 * 8, 64), 256)
        self.places = np.array([X.n_columns, *range(X.n_columns), X.n_columns + 1])
        self.shift = self.placed(np.append(0.0, shift))

    def zeros(self, n_rows: int) -> Array:
        return vectors.aligned_zeros(n_rows, self.width)

    def placed(self, values: Array) -> Array:
        """Values for [1, X, y] or for its first columns, along the last axis, as padded rows."""
        rows = self.zeros(len(values) if values.ndim > 1 else 1)
        rows[:, self.places[: values.shape[-1]]] = values
        return rows

    def sources(self) -> Iterator[tuple[Source, slice]]:
        """What ``padded_kernels.fill`` takes, for each run of the rows."""
        tile, scratch = self.zeros(self.length + 1), tile_kernels.scratch_for(self.length)
        is_direct, factors = _is_row_major(self.X), np.zeros(self.length)
        for layout, start, rows in _readable_runs(self.X):
            stop_if_abandoned()
            yield (layout, start, is_direct, self.y[rows], self.shift, tile, scratch, factors), rows


def for_kernels(values: Array | None, rows: slice) -> Array:
    """Some rows' weights or counts, which are empty if there are none."""
    return _NOTHING if values is None else read_only(np.ascontiguousarray(values[rows], float))


def _readable_runs(X: Matrix) -> Iterator[tuple[Array, int, slice]]:
    for layout, start, rows in column_runs(X, slice(0, X.n_rows)):
        if layout is not None:
            yield layout, start, rows
            continue
        for part, tile in row_major_tiles(X.select(rows)):
            copy = np.require(tile, requirements="A")
            [(layout, _, _)] = _readable_runs(Matrix(copy, len(copy)))
            yield layout, 0, slice(rows.start + part.start, rows.start + part.stop)


def _is_row_major(X: Matrix) -> bool:
    """Whether each row is consecutive floats, and near enough to the next to read ahead."""
    data = X.data
    return (
        isinstance(data, np.ndarray)
        and data.dtype.kind == "f"
        and data.strides[1] == data.itemsize
        and X.n_columns <= data.strides[0] // data.itemsize <= 4 * X.n_columns
    )
