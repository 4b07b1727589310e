"""Products of a matrix of any layout with a vector."""

import numpy as np

from oblong.core.linalg.tiles import column_runs, float_tiles, is_plain_row_major, is_worth_a_kernel
from oblong.core.records import Array
from oblong.core.rows.matrix import Matrix, read_only
from oblong.core.rows.passes import row_ranges
from oblong.core.threads import map_threads

RUN_ROWS = 1024  # A run of sums and a run of a column stay in the first-level cache.


def linear_predictor(X: Matrix, slopes: Array, intercept: float, first_row: int = 0) -> Array:
    """``intercept + X @ slopes``, with an error that names any cell that is not finite."""
    prediction = np.empty(X.n_rows)

    def fill(rows: slice) -> None:
        part, out = X.select(rows), prediction[rows]
        with np.errstate(over="ignore", invalid="ignore"):
            multiply(part, slopes, out)
            out += intercept
            if not np.isfinite(out.sum()):
                part.check_finite(first_row + rows.start)

    list(map_threads(fill, row_ranges(X.n_rows, X.n_held)))
    return prediction


def multiply(X: Matrix, slopes: Array, out: Array, *, compiled: bool = False) -> None:
    """BLAS takes float64 arrays as they lie. Kernels spare large blocks of other kinds a copy.

    They also beat BLAS on rows that lie whole, if the caller has ``compiled`` code anyway.
    """
    if (coded := X.coded) is not None:
        multiply(coded.dense, slopes[coded.places], out)
        out += coded.coded_times(np.asarray(slopes, dtype=np.float64))
        return
    done = 0
    is_for_blas = getattr(X.data, "dtype", None) == "float64"
    if is_worth_a_kernel(X) and (not is_for_blas or (compiled and is_plain_row_major(X))):
        done = _multiply_with_kernels(X, read_only(np.array(slopes, dtype=np.float64)), out)
    if done < X.n_rows:
        for within, tile in float_tiles(X.select(slice(done, None))):
            np.matmul(tile, slopes, out=out[done:][within])


def _multiply_with_kernels(X: Matrix, slopes: Array, out: Array) -> int:
    """Returns how many of the first rows are done."""
    from oblong.core.linalg import tile_kernels
    from oblong.core.linalg.vectors import WIDTH

    if is_plain_row_major(X):
        tile_kernels.multiply_rows(read_only(X.data), slopes, 0.0, out)  # type: ignore[arg-type]
        return X.n_rows
    out[:] = 0.0
    scratch = tile_kernels.scratch_for(RUN_ROWS)
    for layout, start, rows in column_runs(X, slice(0, X.n_rows)):
        if layout is None:
            return rows.start
        odd = slice(rows.stop - (rows.stop - rows.start) % WIDTH, rows.stop)
        tile_kernels.add_columns(layout, start, slopes, scratch, out[rows.start : odd.start])
        out[odd] = X.select(odd).to_numpy() @ slopes
    return X.n_rows
