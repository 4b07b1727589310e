"""One factor of [1, X, Z, y], from which every regression among their combinations follows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from oblong.core.linalg.tiles import design_tiles
from oblong.core.linalg.triangle import Triangle, factorise, triangulate
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import Matrix, column_labels, join_columns
from oblong.core.rows.passes import Rows
from oblong.linear.assembly import checked_solve
from oblong.linear.covariance.sandwich import Scores
from oblong.linear.solution import Solution, column_norms

if TYPE_CHECKING:
    from oblong.linear.absorb.fit import Absorption


@dataclass(frozen=True)
class Stacked:
    """Rows whose X is [X, Z], less any absorbed effects, and their factor.

    A *combination* is a vector of multipliers for [1, X, Z, y] less the factor's shift, and a
    *design* has one in each column, with that of the response last. ``sizes`` are the norms whose
    rounding those columns carry.
    """

    rows: Rows
    triangle: Triangle
    sizes: Array
    fit_intercept: bool
    absorption: "Absorption | None" = None

    @classmethod
    def of(cls, rows: Rows, fit_intercept: bool) -> "Stacked":
        variables = rows.variables
        labels = [*variables.labels, *variables.instruments]
        rows = rows.map(_with_instruments, replace(variables, labels=labels))
        if variables.roles.absorb:
            from oblong.linear.absorb.least_squares import absorb

            absorption = absorb(rows)
            projection = absorption.projection
            sizes = np.append(0.0, projection.sizes)
            return cls(projection.rows, projection.triangle, sizes, False, absorption)
        triangle, origin = factorise(rows), np.zeros(len(labels) + 1)
        unshifted = triangle.shifted_to(origin)
        if not fit_intercept:
            triangle = replace(triangle, factor=unshifted, shift=origin)
        return cls(rows, triangle, column_norms(unshifted), fit_intercept)

    def columns(self, positions: list[int]) -> Array:
        """The design of some columns of [X, Z, y] as they are."""
        return np.eye(len(self.sizes))[:, 1:][:, positions]

    def norm(self, combination: Array) -> float:
        return float(np.hypot.reduce(self.triangle.factor @ combination))

    def products(self, left: Array, right: Array) -> Array:
        """The weighted sums of products between some combinations and others."""
        return (self.triangle.factor @ left).T @ (self.triangle.factor @ right)

    def solve(
        self, design: Array, shift: Array | None = None, order: Array | None = None
    ) -> Solution:
        """Regress the last column on the others. ``shift`` is added to them, for the intercept."""
        factor = self.triangle.factor
        triangle = replace(
            self.triangle,
            factor=triangulate(np.column_stack([factor[:, 0], factor @ design])),
            shift=np.zeros(design.shape[1]) if shift is None else shift,
        )
        sizes = np.hypot.reduce(self.sizes[:, None] * design[:, :-1], axis=0)
        return checked_solve(triangle, self.fit_intercept, order=order, sizes=sizes)

    def scores(
        self, design: Array, solution: Solution, like: Scores, labels: list[str] | None = None
    ) -> Scores:
        """The scores of a design under a solution, counted and grouped ``like`` others."""
        labels = labels or column_labels(None, design.shape[1] - 1)
        change = partial(_combined, design, self.triangle.shift, solution.shift)
        rows = like.rows.map(
            change, replace(like.rows.variables, labels=labels, terms=()), copies=True
        )
        return replace(like, rows=rows, solution=solution)


def fitted(design: Array, solution: Solution) -> Array:
    """The combination that a solution fits to the design's response."""
    combination = design[:, :-1] @ solution.slopes
    combination[0] += solution.coefficients[0]
    return combination


def _with_instruments(block: Block) -> Block:
    assert block.instruments is not None
    return replace(block, X=join_columns(block.X, block.instruments), instruments=None)


def _combined(design: Array, shift: Array, new_shift: Array, block: Block) -> Block:
    multipliers = design.copy()
    multipliers[0] += new_shift
    X, y = np.empty((block.X.n_rows, len(new_shift) - 1)), np.empty(block.X.n_rows)
    for rows, tile in design_tiles(block.X, shift, block.y):
        np.matmul(tile, multipliers[:, :-1], out=X[rows])
        np.matmul(tile, multipliers[:, -1], out=y[rows])
    return replace(block, X=Matrix(X, len(X)), y=y)
