"""Least squares from an R factor, leaving out the columns that add nothing.

With R = [[U, z], [0, r]], the coefficients solve U b = z, and r² is the residual sum of squares.
Column j is redundant if its distance from the span of the earlier ones is within rounding of
‖xⱼ‖ + Σ |cᵢ| ‖xᵢ‖, where c is its regression on them: a backward error, which is free of units.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oblong.core.errors import InputError
from oblong.core.linalg.products import linear_predictor
from oblong.core.linalg.r_factor import RFactor, invert_triangle, solve_triangle, triangulate
from oblong.core.linalg.tiles import design_tiles
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.variables import Variables
from oblong.linear.records import RELATION_TOLERANCE, ColumnRelations, unshifted

# A column is redundant when what the earlier ones leave of it is within this share of the sizes
# that cancelled: a few hundred roundings. The test is free of units, and keeps all of NIST Filip.
ROUNDING = 1e-13
_MAX_CANCELLATION = 1e4  # In units of a typical residual.
_LARGEST_RESPONSE = 1e120  # Its square, times a squared column, still fits a double.
_FEW_CELLS, _MANY_CELLS = 2**8, 2**16  # With few, hypot is slow for a cell but one call in all.
_HOLDS_CONSTANT = 1e-9  # What rounding may leave of the constant, in columns that span it.
_SINGLE_RELATION_TOLERANCE = 1e-5  # Forty times what single precision leaves of a typical row.


@dataclass(frozen=True)
class Solution:
    """The fit of y - shift[-1] on [1, X - shift[:-1]].

    ``coefficients`` has the constant's first, and zeros where ``kept`` is False. ``root`` times
    its transpose is the inverse Gram matrix of the kept columns, with zero rows for the others.
    Without those rows it is an upper triangle.
    ``inflation`` is the most that collinearity multiplies any coefficient's variance by.
    ``constant`` holds the slopes that give 1 on every row, if they stand in for the intercept.
    """

    coefficients: Array
    root: Array
    kept: Array
    shift: Array
    residual_norm: float
    total_norm: float
    inflation: float
    relations: ColumnRelations | None = None
    constant: Array | None = None

    @property
    def rank(self) -> int:
        return self.root.shape[1]

    @property
    def slopes(self) -> Array:
        return self.coefficients[1:]

    @property
    def intercept(self) -> float:
        return float(self.coefficients[0] + (self.shift[-1] - self.shift[:-1] @ self.slopes))

    def residuals(self, block: Block) -> Array:
        """A new array. Columns are shifted first only if their means would cost digits."""
        cancelled = np.abs(self.shift[:-1]) @ np.abs(self.slopes) + abs(self.shift[-1])
        constant = column_norms(self.root[:1].T)[0]
        if cancelled <= _MAX_CANCELLATION * self.residual_norm * constant or not self.kept[0]:
            fitted = linear_predictor(block.X, self.slopes, self.intercept, block.start)
            return np.subtract(block.y, fitted, out=fitted)
        residuals, to_residual = np.empty(block.X.n_rows), np.append(-self.coefficients, 1.0)
        for rows, tile in design_tiles(block.X, self.shift, block.y):
            residuals[rows] = tile @ to_residual
        return residuals


def precedence(variables: Variables) -> Array:
    """The columns of X in the order in which they keep their place, if some are redundant.

    Categories come first, the finest first, so that a column which they explain is the one to go.
    Then come their combinations, and then the rest. In these two, reference levels come last.
    """
    ranks = np.full(len(variables.labels), 3)
    for term in variables.terms:
        columns, is_pure = slice(term.start, term.stop), term.factors == term.categories
        if is_pure and len(term.factors) == 1:
            ranks[columns] = term.start - term.stop
        else:
            ranks[columns] = 1 if is_pure else 3
            ranks[list(term.base_columns)] += 1
    return np.argsort(ranks, kind="stable")


def solve(
    r_factor: RFactor,
    fit_intercept: bool = True,
    rounding: float = ROUNDING,
    *,
    order: Array | None = None,
    sizes: Array | None = None,
    single: tuple[Array, Array] | None = None,
) -> Solution:
    """Solve, keeping the first in ``order`` of any columns that are constant or collinear.

    ``sizes`` are the norms of X's columns before effects were taken out of them, if any were.
    ``single`` marks the columns that single precision holds, and gives the norm of each one's
    rounding. Any other column was computed from the rounded values, so it is held to ``rounding``.
    """
    plain = r_factor.shifted_to(np.zeros_like(r_factor.shift))
    first = 0 if fit_intercept else 1
    shift = r_factor.shift if fit_intercept else np.zeros_like(r_factor.shift)
    factor = r_factor.factor if fit_intercept else triangulate(plain[:, 1:])
    norms = column_norms(plain[:, :-1])
    scales = (norms if sizes is None else np.append(norms[0], sizes))[first:]
    total_norm = float(np.hypot.reduce(factor[1 - first :, -1]))

    independent, relations = np.arange(len(scales)), None
    inverse = None if single else _inverse_if_independent(factor[:-1, :-1], scales, rounding)
    if inverse is None:
        ranked = independent if order is None else np.append(0, order + 1)[first:] - first
        upper = (
            factor[:-1, :-1] if (ranked == independent).all() else triangulate(factor[:, ranked])
        )
        is_single, noise = np.pad(single or np.zeros((2, len(shift) - 1)), ((0, 0), (1, 0)))
        is_single, noise = is_single[first:][ranked], noise[first:][ranked]
        found = _independent_columns(upper, scales[ranked], rounding, is_single, noise)
        independent = np.sort(ranked[found])
        dropped, rank = np.setdiff1d(ranked, independent), len(independent)
        factor = triangulate(factor[:, [*independent, -1, *dropped]])
        inverse = invert_triangle(factor[:rank, :rank])
        if len(dropped):
            vectors = np.eye(len(shift))[:, dropped + first]
            vectors[independent + first] = -inverse @ factor[:rank, rank + 1 :]
            tolerance = _SINGLE_RELATION_TOLERANCE if noise.any() else RELATION_TOLERANCE
            relations = _relations(unshifted(vectors, shift[:-1]), norms / norms[0], tolerance)
        factor = factor[: rank + 1, : rank + 1]

    kept = np.zeros(len(r_factor.shift), dtype=bool)
    kept[independent + first] = True
    coefficients, root = np.zeros(len(kept)), np.zeros((len(kept), len(independent)))
    coefficients[kept], root[kept] = solve_triangle(factor[:-1, :-1], factor[:-1, -1]), inverse
    inflation = np.square(inverse * column_norms(factor[:, :-1])[:, None]).sum(axis=1)
    return Solution(
        coefficients,
        root,
        kept,
        shift,
        abs(float(factor[-1, -1])),
        total_norm,
        inflation.max(initial=1.0),
        relations,
    )


def checked_solve(r_factor: RFactor, fit_intercept: bool, *args: Any, **options: Any) -> Solution:
    """``solve``, unless the squares that standard errors need would overflow or vanish."""
    solution = solve(r_factor, fit_intercept, *args, **options)
    if solution.total_norm and not 1 / _LARGEST_RESPONSE < solution.total_norm < _LARGEST_RESPONSE:
        raise InputError("The response is too large or too small to square. Rescale it.")
    return solution


def with_implicit_constant(solution: Solution, r_factor: RFactor) -> Solution:
    """A fit without an intercept is still centred if its columns add up to 1, as dummies do."""
    design = r_factor.shifted_to(solution.shift)[:, :-1]
    ones, whitened = design[:, 0], design @ solution.root
    along = whitened.T @ ones
    if np.linalg.norm(ones - whitened @ along) > _HOLDS_CONSTANT * abs(ones[0]):
        return solution
    slopes = solution.root @ along
    matters = np.abs(slopes) * np.hypot.reduce(design, axis=0) > _HOLDS_CONSTANT * abs(ones[0])
    total_norm = float(np.hypot.reduce(r_factor.factor[1:, -1]))
    return replace(solution, constant=np.where(matters, slopes, 0.0)[1:], total_norm=total_norm)


def _relations(vectors: Array, typical: Array, tolerance: float) -> ColumnRelations:
    """``typical`` holds each column's root mean square. Entries that are only rounding become 0."""
    parts = np.abs(vectors) * typical[:, None]
    slack = tolerance * parts.sum(axis=0)
    return ColumnRelations(np.where((parts > 0) & (parts < 1e-4 * slack), 0.0, vectors), slack)


def column_norms(matrix: Array) -> Array:
    """Euclidean norms that neither overflow nor underflow."""
    if matrix.size <= _FEW_CELLS:
        return np.hypot.reduce(matrix, axis=0, initial=0.0)
    if matrix.size > _MANY_CELLS:  # One pass and no copy, where the squares stay in range.
        with np.errstate(over="ignore"):
            squares = np.einsum("ij,ij->j", matrix, matrix)
        if not (unsafe := ~((squares > 1e-280) & (squares < np.inf))).all():
            norms = np.sqrt(squares)
            norms[unsafe] = column_norms(matrix[:, unsafe])
            return norms
    largest = np.abs(matrix).max(axis=0, initial=1e-300)
    return largest * np.linalg.norm(matrix / largest, axis=0)


def _inverse_if_independent(upper: Array, sizes: Array, rounding: float) -> Array | None:
    if (np.abs(upper.diagonal()) <= rounding * sizes).any():
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        inverse = invert_triangle(upper)
        return inverse if (sizes @ np.abs(inverse) < 1 / rounding).all() else None


def _independent_columns(
    upper: Array, sizes: Array, rounding: float, is_single: Array, noise: Array
) -> Array:
    """Go left to right, skipping redundant columns and restoring the triangle behind them."""
    sizes = np.where(sizes > 0, sizes, 1.0)
    work, noise = upper / sizes, noise / sizes
    inverse = np.zeros_like(work)
    independent: list[int] = []
    for column in range(len(work)):
        rank = len(independent)
        residual = work[rank : column + 1, column].copy()
        length = np.copysign(np.linalg.norm(residual), residual[0])
        combination = inverse[:rank, :rank] @ work[:rank, column]
        allowed = rounding * (1 + np.abs(combination).sum())
        if is_single[column]:
            allowed += noise[column] + np.abs(combination) @ noise[independent]
        if abs(length) <= allowed:
            continue
        residual[0] += length  # Now the Householder vector that maps the residual to -length.
        rest = work[rank : column + 1, column:]
        rest -= np.outer(residual, residual @ rest / (length * residual[0]))
        inverse[:rank, rank], inverse[rank, rank] = combination / length, -1 / length
        independent.append(column)
    return np.array(independent, dtype=np.intp)
