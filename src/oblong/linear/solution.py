"""Least squares from a triangular factor, leaving out the columns that add nothing."""

from dataclasses import dataclass

import numpy as np

from oblong.core.linalg.triangle import Triangle, invert_triangle, triangulate
from oblong.core.records import Array

# A column is redundant when what the earlier ones leave of it is within this share of the sizes
# that cancelled: a few hundred roundings. The test is free of units, and keeps all of NIST Filip.
ROUNDING = 1e-13


@dataclass(frozen=True)
class Solution:
    """The fit of y - shift[-1] on [1, X - shift[:-1]].

    ``coefficients`` has the constant's first, and zeros where ``kept`` is False. ``root`` times
    its transpose is the inverse Gram matrix of the kept columns, with zero rows for the others.
    ``inflation`` is the most that collinearity multiplies any coefficient's variance by.
    """

    coefficients: Array
    root: Array
    kept: Array
    shift: Array
    residual_norm: float
    total_norm: float
    inflation: float

    @property
    def rank(self) -> int:
        return self.root.shape[1]

    @property
    def slopes(self) -> Array:
        return self.coefficients[1:]

    @property
    def intercept(self) -> float:
        return float(self.coefficients[0] + (self.shift[-1] - self.shift[:-1] @ self.slopes))


def solve(
    triangle: Triangle,
    fit_intercept: bool = True,
    rounding: float = ROUNDING,
    *,
    sizes: Array | None = None,
) -> Solution:
    """Solve, keeping the first of any columns that are constant, repeated or collinear.

    If X is what was left of larger columns, ``sizes`` has their norms, whose rounding it carries.
    """
    unshifted = triangle.shifted_to(np.zeros_like(triangle.shift))
    first = 0 if fit_intercept else 1
    shift = triangle.shift if fit_intercept else np.zeros_like(triangle.shift)
    factor = triangle.factor if fit_intercept else triangulate(unshifted[:, 1:])
    own_sizes = column_norms(unshifted[:, :-1])
    sizes = (own_sizes if sizes is None else np.append(own_sizes[0], sizes))[first:]
    total_norm = float(np.hypot.reduce(factor[1 - first :, -1]))

    independent = np.arange(len(sizes))
    inverse = _inverse_if_independent(factor[:-1, :-1], sizes, rounding)
    if inverse is None:
        independent = _independent_columns(factor[:-1, :-1], sizes, rounding)
        factor = triangulate(factor[:, [*independent, -1]])
        inverse = invert_triangle(factor[:-1, :-1])

    kept = np.zeros(len(triangle.shift), dtype=bool)
    kept[independent + first] = True
    coefficients, root = np.zeros(len(kept)), np.zeros((len(kept), len(independent)))
    coefficients[kept], root[kept] = _back_substitute(factor), inverse
    inflation = np.square(inverse * column_norms(factor[:, :-1])[:, None]).sum(axis=1)
    return Solution(
        coefficients,
        root,
        kept,
        shift,
        abs(float(factor[-1, -1])),
        total_norm,
        inflation.max(initial=1.0),
    )


def column_norms(matrix: Array) -> Array:
    """Euclidean norms that neither overflow nor underflow."""
    largest = np.abs(matrix).max(axis=0, initial=1e-300)
    return largest * np.linalg.norm(matrix / largest, axis=0)


def _back_substitute(factor: Array) -> Array:
    solution = factor[:-1, -1].copy()
    for stop in range(len(solution), 0, -64):
        rows = slice(max(0, stop - 64), stop)
        known = factor[rows, stop:-1] @ solution[stop:]
        solution[rows] = np.linalg.solve(factor[rows, rows], solution[rows] - known)
    return solution


def _inverse_if_independent(upper: Array, sizes: Array, rounding: float) -> Array | None:
    if (np.abs(upper.diagonal()) <= rounding * sizes).any():
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        inverse = invert_triangle(upper)
        return inverse if (sizes @ np.abs(inverse) < 1 / rounding).all() else None


def _independent_columns(upper: Array, sizes: Array, rounding: float) -> Array:
    """Go left to right, skipping redundant columns and restoring the triangle behind them."""
    work = upper / np.where(sizes > 0, sizes, 1.0)
    inverse = np.zeros_like(work)
    independent: list[int] = []
    for column in range(len(work)):
        rank = len(independent)
        leftover = work[rank : column + 1, column].copy()
        length = np.copysign(np.linalg.norm(leftover), leftover[0])
        combination = inverse[:rank, :rank] @ work[:rank, column]
        if abs(length) <= rounding * (1 + np.abs(combination).sum()):
            continue
        leftover[0] += length  # Now the Householder vector that maps the leftover to -length.
        rest = work[rank : column + 1, column:]
        rest -= np.outer(leftover, leftover @ rest / (length * leftover[0]))
        inverse[:rank, rank], inverse[rank, rank] = combination / length, -1 / length
        independent.append(column)
    return np.array(independent, dtype=np.intp)
