"""Solving on a sketch, and telling a column that it lost from one that the data lacks."""

from functools import partial
from operator import add

import numpy as np

from oblong.core.errors import InputError
from oblong.core.linalg.r_factor import RFactor
from oblong.core.linalg.tiles import design_tiles
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.passes import Rows
from oblong.linear.solution import ROUNDING, Solution, checked_solve, precedence

# Averaging shrinks the signal but not its rounding, so a sketch needs a wider margin.
_SKETCH_ROUNDING = 1e-10


class LostColumnsError(Exception):
    """A sketch cannot tell apart columns that the data can. The argument lists their names."""


def solve_sketch(rows: Rows, sketch: RFactor) -> Solution:
    """Solve on a sketch. Any column it finds redundant is checked against all the rows."""
    if not np.isfinite(sketch.factor).all():
        raise InputError("The values are too large to sum. Rescale the columns.")
    solution = checked_solve(sketch, True, _SKETCH_ROUNDING, order=precedence(rows.variables))
    dropped = np.flatnonzero(~solution.kept)
    if len(dropped):
        design, root = sketch.factor[:, :-1], solution.root
        null_vectors = np.eye(len(solution.kept))[:, dropped]
        for _ in range(2):  # The second round recovers the digits that the first one loses.
            null_vectors -= root @ (root.T @ (design.T @ (design @ null_vectors)))
        squares = rows.reduce(partial(_null_squares, null_vectors, sketch.shift), add, "Checking")
        leftovers, sizes = np.split(np.sqrt(squares), [len(dropped)])
        sizes[1:] += sizes[0] * np.abs(sketch.shift[:-1])
        lost = dropped[leftovers > ROUNDING * (sizes @ np.abs(null_vectors))]
        if len(lost):
            raise LostColumnsError([["Intercept", *rows.labels][j] for j in lost])
    return solution


def _null_squares(null_vectors: Array, shift: Array, block: Block) -> Array:
    """Sums of squares of the design times each null vector, then of each design column."""
    squares = np.zeros(sum(null_vectors.shape))
    for _, tile in design_tiles(block.X, shift):
        parts = (tile[:, :-1] @ null_vectors, tile[:, :-1])
        squares += np.concatenate([np.einsum("ij,ij->j", part, part) for part in parts])
    return squares
