"""One factor of [1, X, Z, Y], from which every regression among those columns follows.

With A = [1, X, Z, Y] less any absorbed effects and W the weights, the factor is the upper triangle
R with R'R = A'WA. For combinations B and c, the regression of Ac on AB is that of Rc on RB, and
needs no further pass (Golub and Van Loan, Matrix Computations, section 5.3).

A block's X holds the regressors, then any instruments and further responses; its y is the last.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from oblong.core.linalg.r_factor import RFactor, triangulate
from oblong.core.linalg.tiles import design_tiles
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import Matrix, column_labels, take_columns
from oblong.core.rows.passes import Rows
from oblong.core.rows.variables import Variables
from oblong.linear.absorb.default_clusters import with_default_clusters
from oblong.linear.absorb.records import AbsorbedEffects
from oblong.linear.precision import SINGLE_ROUNDING, Precision, affine_forms, find_precision
from oblong.linear.scores import Scores
from oblong.linear.solution import (
    Solution,
    checked_solve,
    column_norms,
    precedence,
    with_implicit_constant,
)


@dataclass(frozen=True)
class JointFactor:
    """The factor of the ``source`` rows. This class has no effects, and its subclass absorbs some.

    A *combination* is a vector of multipliers for [1, X, y] less ``shift``. A *design* has one in
    each column, with that of the response last.
    """

    source: Rows
    r_factor: RFactor
    fit_intercept: bool

    @property
    def rows(self) -> Rows:
        """The rows that were factored: the source, less any effects."""
        return self.source

    @property
    def n_rows(self) -> int:
        return self.r_factor.n_rows

    @cached_property
    def norms(self) -> Array:
        """Of each column of [X, y] about zero, before any effects were taken out."""
        return column_norms(self.r_factor.shifted_to(np.zeros_like(self.shift)))[1:]

    @property
    def means(self) -> Array:
        """The weighted means of the same."""
        return self.r_factor.means

    @property
    def sizes(self) -> Array:
        """The norms whose rounding those columns carry now."""
        return self.norms

    @property
    def single_rounding(self) -> Array:
        """The norm of what single precision may have rounded from each column of X."""
        shifts, _ = affine_forms(self.source.variables, len(self.shift) - 1)
        return SINGLE_ROUNDING * np.hypot(self.norms[:-1], shifts * self.r_factor.factor[0, 0])

    @cached_property
    def precision(self) -> Precision:
        return find_precision(self.source)

    def solve(self, order: Array | None = None, among: Sequence[int] | None = None) -> Solution:
        """Regress y on X, or on the columns ``among`` it, without those that are redundant.

        This is the rank decision. Of collinear columns it keeps the first in ``order``.
        """
        r_factor, columns = self.r_factor, np.arange(len(self.shift) - 1)
        if among is not None:
            r_factor, columns = r_factor.reordered(list(among)), columns[list(among)]
        elif order is None:
            order = precedence(self.source.variables)
        solve = partial(
            checked_solve, r_factor, self.fit_intercept, order=order, sizes=self.sizes[columns]
        )
        solution, rounding = solve(), self.single_rounding[columns]
        # Only columns that single precision could not tell apart are worth a pass to ask.
        if (rounding @ np.abs(solution.root[1:]) >= 1).any():
            is_single, is_rounded = self.precision.is_single, self.precision.is_rounded
            noise = rounding * (is_single & is_rounded)[columns]
            solution = solve(single=(is_single[columns], noise))
        return self._completed(solution) if among is None else solution

    def _completed(self, solution: Solution) -> Solution:
        return solution if self.fit_intercept else with_implicit_constant(solution, self.r_factor)

    def select(self, columns: Sequence[int], variables: Variables) -> "JointFactor":
        """The factor of some whole terms of [X, y], with no pass. The last is the response."""
        source = self.source.map(partial(_selected, list(columns)), variables)
        r_factor = self.r_factor.reordered(list(columns[:-1]), columns[-1])
        return replace(self, source=source, r_factor=r_factor)

    def scores(self, solution: Solution, cov_type: str) -> Scores:
        """The scores of these rows, with any effects counted and any default clusters in place."""
        scores = Scores(self.rows, solution, self.n_rows)
        return with_default_clusters(scores, None, cov_type)

    @property
    def explains_response(self) -> bool:
        """Whether the effects leave nothing of y."""
        return False

    def explained(self, solution: Solution) -> Array:
        """Marks the dropped columns of X of which the effects alone leave nothing."""
        return np.zeros(len(solution.slopes), dtype=bool)

    def effect_values(self, slopes: Array) -> Array:
        """The effects in y - X @ slopes, in the order in which ``Effects.adder`` reads them."""
        return np.empty(0)

    def effects(self, slopes: Array) -> AbsorbedEffects | None:
        """The same as a model keeps them."""
        return None

    def total_norm(self, solution: Solution) -> float:
        """The root of the response's total sum of squares, effects included."""
        return solution.total_norm

    @cached_property
    def shift(self) -> Array:
        """Only an intercept can make up for one."""
        return self.r_factor.shift * self.fit_intercept

    @cached_property
    def _upper(self) -> Array:
        return self.r_factor.shifted_to(self.shift)

    def columns(self, positions: Sequence[int]) -> Array:
        """The design of some columns of [X, y] as they are."""
        return np.eye(len(self.shift) + 1)[:, 1:][:, list(positions)]

    def norm(self, combination: Array) -> float:
        return float(np.hypot.reduce(self._upper @ combination))

    def products(self, left: Array, right: Array) -> Array:
        """The weighted sums of products between some combinations and others."""
        return (self._upper @ left).T @ (self._upper @ right)

    def regress(self, design: Array, shift: Array | None = None) -> Solution:
        """The last combination on the others. ``shift`` is added to them, for the intercept."""
        r_factor = replace(
            self.r_factor,
            factor=triangulate(np.column_stack([self._upper[:, 0], self._upper @ design])),
            shift=np.zeros(design.shape[1]) if shift is None else shift,
        )
        sizes = np.hypot.reduce(self.sizes[:, None] * design[1:, :-1], axis=0)
        return checked_solve(r_factor, self.fit_intercept, sizes=sizes)

    def design_scores(
        self, design: Array, solution: Solution, like: Scores, labels: list[str] | None = None
    ) -> Scores:
        """The scores of a design under a solution. ``like`` are this factor's own ``scores``."""
        labels = labels or column_labels(None, design.shape[1] - 1)
        change = partial(_combined, design, self.shift, solution.shift)
        variables = replace(like.rows.variables, labels=labels, terms=())
        rows = like.rows.map(change, variables, copies=True)
        dummies = {key: _copies_of(own, design) for key, own in like.dummies.items()}
        return replace(like, rows=rows, solution=solution, dummies=dummies)


def _copies_of(positions: Array, design: Array) -> Array:
    """The positions among a design's coefficients of the columns that it takes as they are."""
    uses = design[:, :-1] != 0
    return 1 + np.flatnonzero(uses[positions].any(axis=0) & (uses.sum(axis=0) == 1))


def fitted(design: Array, solution: Solution) -> Array:
    """The combination that a solution fits to the design's response."""
    combination = design[:, :-1] @ solution.slopes
    combination[0] += solution.coefficients[0]
    return combination


def _selected(columns: list[int], block: Block) -> Block:
    y = block.y
    if columns[-1] not in (-1, block.X.n_columns):
        y = np.ascontiguousarray(take_columns(block.X, columns[-1:]).to_numpy()[:, 0])
    return replace(block, X=take_columns(block.X, columns[:-1]), y=y)


def _combined(design: Array, shift: Array, new_shift: Array, block: Block) -> Block:
    multipliers = design.copy()
    multipliers[0] += new_shift
    X, y = np.empty((block.X.n_rows, len(new_shift) - 1)), np.empty(block.X.n_rows)
    for rows, tile in design_tiles(block.X, shift, block.y):
        np.matmul(tile, multipliers[:, :-1], out=X[rows])
        np.matmul(tile, multipliers[:, -1], out=y[rows])
    return replace(block, X=Matrix(X, len(X)), y=y)
