"""Refinement of a fit on averaged rows to the least-squares answer, by conjugate gradients.

The Gram matrix H of a CountSketch (Clarkson and Woodruff, 2013) preconditions X'Xb = X'y, as in
Rokhlin and Tygert (2008). Steps end once √(u'H⁻¹u) < tol × σ, for the gradient u.
"""

from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from oblong.core.linalg.buckets import bucket_sums
from oblong.core.linalg.r_factor import Gram, typical_row
from oblong.core.linalg.row_kernels import add_gradient
from oblong.core.linalg.tiles import row_major_tiles
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import read_only
from oblong.core.rows.passes import Rows, row_ranges
from oblong.linear.covariance.automatic import AGREEMENT, Automatic
from oblong.linear.covariance.sandwich import Classical
from oblong.linear.finish import finish, r_squared
from oblong.linear.records import LinearFit
from oblong.linear.scores import Scores
from oblong.tall.rank import LostColumnsError, solve_sketch
from oblong.tall.sampling import block_keys, draw_seed

_MAX_STEPS = 30  # Ten times the steps of every design in docs/studies/least-squares.md.
_ROWS_PER_BUCKET = 8  # The sketch's Gram matrix then costs an eighth of the exact one.
# Buckets per column that bring the standard errors within a few percent, in a few steps.
_MIN_BUCKETS_PER_COLUMN = 40
_WINDOW_ROWS = 8192
_MIN_BUCKETS = 512


def has_ample_rows(n_rows: int, n_columns: int) -> bool:
    return _rows_per_bucket(n_rows, n_columns) == _ROWS_PER_BUCKET


def _rows_per_bucket(n_rows: int, n_columns: int) -> int:
    return min(_ROWS_PER_BUCKET, n_rows // (_MIN_BUCKETS_PER_COLUMN * max(n_columns, 25)))


def refine(
    rows: Rows, n_rows: int, *, tol: float, check_noise: bool, rng: np.random.Generator
) -> LinearFit | None:
    """Fit on signed sums of a few rows each, then iterate with their Gram matrix as preconditioner.

    Stops once every coefficient is within about ``tol`` standard errors of least squares. Returns
    None where only the exact solver will do: few rows, bad conditioning, an exact fit, or with
    ``check_noise`` any sign that classical errors are wrong.
    """
    per_bucket = _rows_per_bucket(n_rows, len(rows.labels))
    if per_bucket < 2:
        return None
    gram = rows.reduce(partial(_sketch_gram, per_bucket, draw_seed(rng)), Gram.merge, "Averaging")
    if (sketch := gram.cholesky()) is None:
        return None
    try:
        start = solve_sketch(rows, sketch)
    except LostColumnsError:
        return None

    def descent(step: Array) -> tuple[Array, Array]:
        """In coordinates where the sketch's Gram matrix is the identity; then the plain sums."""
        at = start.coefficients + start.root @ step
        sums = rows.reduce(partial(_gradient, start.shift, at), add, "Refining")
        return start.root.T @ sums[0, :-2], sums[1]

    position = np.zeros(start.rank)
    gradient, totals = descent(position)
    residual_squares, y_sum, y_squares = totals[:3]
    direction, size, n_steps = gradient, gradient @ gradient, 0
    while size > tol**2 * residual_squares / (n_rows - start.rank):
        if n_steps == _MAX_STEPS:
            return None
        curvature = gradient - descent(position + direction)[0]
        length = size / (direction @ curvature)
        position, gradient = position + length * direction, gradient - length * curvature
        residual_squares -= length * size
        previous, size, n_steps = size, gradient @ gradient, n_steps + 1
        direction = gradient + size / previous * direction
    solution = replace(
        start,
        coefficients=start.coefficients + start.root @ (position + gradient),
        residual_norm=float(np.sqrt(max(residual_squares - size, 0.0))),
    )
    scores = Scores(rows, solution, n_rows)
    if check_noise and not Automatic().keeps_classical(scores):
        return None
    total_norm = np.sqrt(max(y_squares - y_sum**2 / n_rows, 0.0))
    return finish(
        "refined",
        scores,
        Classical(AGREEMENT if check_noise else ""),
        r_squared=r_squared(solution.residual_norm, total_norm),
        n_iter=n_steps,
        sketch_size=n_rows // per_bucket,
    )


def _sketch_gram(per_bucket: int, seed: int, block: Block) -> Gram:
    """A CountSketch of each window of rows, which estimates the Gram matrix without bias."""
    shift = typical_row(block)
    products = np.zeros((len(shift) + 1,) * 2)
    for rows in row_ranges(block.X.n_rows, block.X.n_columns, _WINDOW_ROWS):
        window = block.select(rows)
        n_buckets = max(window.X.n_rows // per_bucket, _MIN_BUCKETS)
        draws = (block_keys(window, seed) * (2 * n_buckets)).astype(np.intp)
        sums = bucket_sums(window, draws >> 1, 1.0 - 2 * (draws & 1), shift, n_buckets)
        if window.X.n_rows < n_buckets:
            sums = sums[np.unique(draws >> 1)]
        with np.errstate(over="ignore", invalid="ignore"):  # The exact solver then takes over.
            products += sums.T @ sums
    return Gram(products, shift, block.X.n_rows)


def _gradient(shift: Array, coefficients: Array, block: Block) -> Array:
    """The design's products with the residuals; then their squares, and y's sum and squares."""
    sums, y = np.zeros((2, len(shift) + 2)), read_only(block.y)
    for rows, tile in row_major_tiles(block.X):
        add_gradient(tile, y[rows], shift, coefficients, sums)
    shifted = y - shift[-1]
    sums[1, 1:3] = shifted.sum(), shifted @ shifted
    return sums
