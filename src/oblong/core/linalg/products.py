"""Products of a matrix of any layout with a vector."""

import numpy as np

from oblong.core.linalg.tiles import float_tiles
from oblong.core.records import Array
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.passes import row_ranges
from oblong.core.threads import map_threads


def linear_predictor(X: Matrix, slopes: Array, intercept: float, first_row: int = 0) -> Array:
    """``intercept + X @ slopes``, with an error that names any cell that is not finite."""
    prediction = np.empty(X.n_rows)

    def fill(rows: slice) -> None:
        part, out = X.select(rows), prediction[rows]
        with np.errstate(over="ignore", invalid="ignore"):
            for within, tile in float_tiles(part):
                np.matmul(tile, slopes, out=out[within])
            out += intercept
            if not np.isfinite(out.sum()):
                part.check_finite(first_row + rows.start)

    list(map_threads(fill, row_ranges(X.n_rows, X.n_columns)))
    return prediction
