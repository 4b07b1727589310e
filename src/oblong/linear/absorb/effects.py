"""Absorbed categories, as the pipeline sees them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.memory import HeldRows
from oblong.core.rows.passes import Rows
from oblong.core.rows.variables import Variables
from oblong.linear.absorb import kernels
from oblong.linear.absorb.coded_rows import CodedRows
from oblong.linear.absorb.default_clusters import with_default_clusters
from oblong.linear.absorb.equations import TOLERANCE
from oblong.linear.absorb.levels import LevelCodes, Levels
from oblong.linear.absorb.nesting import Nesting
from oblong.linear.absorb.normalisation import normalised_effects
from oblong.linear.absorb.projection import Projection, project, without_effects
from oblong.linear.absorb.records import AbsorbedEffects
from oblong.linear.absorb.row_equations import RowEquations
from oblong.linear.absorb.slopes import effects_with_slopes
from oblong.linear.absorb.structure import (
    Pattern,
    find_leverage,
)
from oblong.linear.effects import Adder, Effects
from oblong.linear.factor import JointFactor
from oblong.linear.scores import Scores
from oblong.linear.solution import ROUNDING, Solution

_ROUGH_TOLERANCE = 1e-4  # Far below the error of a Newton step that is not among the last.
_MOST_HELD_CELLS = 2**20  # 8 MB of demeaned columns are kept for the errors' later passes.


@dataclass(frozen=True)
class Absorbed(Effects):
    """One number for each of the ``levels``. They hold the constant, so there is no intercept."""

    levels: Levels

    @classmethod
    def of(cls, levels: Levels) -> "Absorbed":
        return cls(False, levels)

    @property
    def n_values(self) -> int:
        return self.levels.codes.n_values

    @property
    def adder(self) -> Adder:
        return partial(_add_effects, self.levels.codes)

    def factorise(
        self, rows: Rows, previous: JointFactor | None = None, *, rough: bool = False
    ) -> "AbsorbedFactor":
        start = previous.projection if isinstance(previous, AbsorbedFactor) else None
        projection = project(rows, self.levels, start, _ROUGH_TOLERANCE if rough else TOLERANCE)
        pattern = Pattern(projection.equations)
        return AbsorbedFactor(rows, projection.r_factor, False, projection, pattern)


def _add_effects(
    level_codes: LevelCodes, block: Block, effects: Sequence[Array], predictors: Array
) -> None:
    if level_codes.slopes:
        rows = CodedRows.of(level_codes, block)
        for values, predictor in zip(effects, predictors, strict=True):
            predictor += rows.times(level_codes.terms, values)
        return
    codes = level_codes.of(block)
    for values, predictor in zip(effects, predictors, strict=True):
        kernels.add_effects(codes, values, predictor)


@dataclass(frozen=True)
class AbsorbedFactor(JointFactor):
    """The factor of what a ``projection`` leaves. Its selections share one ``pattern``."""

    projection: Projection
    pattern: Pattern

    @property
    def rows(self) -> Rows:
        """Singletons have a weight of zero."""
        return without_effects(self.source, self.projection.levels, self.projection.effects)

    @property
    def norms(self) -> Array:
        return self.projection.norms

    @property
    def means(self) -> Array:
        return self.projection.means

    @property
    def sizes(self) -> Array:
        return self.projection.sizes

    def _completed(self, solution: Solution) -> Solution:
        if (relations := solution.relations) is None:
            return solution
        # New rows come with their effects in them, so only a relation free of those is checked.
        moved = np.abs(self.projection.effects[:, :-1] @ relations.vectors[1:]).max(axis=0)
        slack = np.where(moved <= relations.slack, relations.slack, np.inf)
        return replace(solution, relations=replace(relations, slack=slack))

    def select(self, columns: Sequence[int], variables: Variables) -> "AbsorbedFactor":
        selected = super().select(columns, variables)
        projection = self.projection.select(list(columns), selected.r_factor)
        return replace(
            self, source=selected.source, r_factor=selected.r_factor, projection=projection
        )

    def scores(self, solution: Solution, cov_type: str) -> Scores:
        """The effects cannot be solved for again afterwards."""
        levels, equations = self.projection.levels, self.projection.equations
        rank = self.pattern.rank  # It needs the tables.
        leverage = find_leverage(levels.codes, equations) if cov_type in ("hc2", "hc3") else None
        if leverage is None:
            equations.forget_tables()
        counts = tuple(
            levels.sizes[term.category] - 1
            if term.slope is None
            else int(np.count_nonzero(equations.weights[term.span]))
            for term in levels.codes.terms
        )
        rows = self.rows
        if rows.in_memory and levels.n_rows * (len(self.shift) + 1) <= _MOST_HELD_CELLS:
            rows = HeldRows(rows)
        scores = Scores(
            rows,
            solution,
            self.n_rows,
            n_absorbed=rank,
            absorbed_leverage=leverage,
            effects=Nesting(self.source, levels, counts),
        )
        return with_default_clusters(scores, levels, cov_type)

    @property
    def _residual_norms(self) -> Array:
        return np.hypot.reduce(self.r_factor.shifted_to(self.shift)[:, 1:], axis=0)

    @property
    def explains_response(self) -> bool:
        return bool(self._residual_norms[-1] <= ROUNDING * self.sizes[-1])

    def explained(self, solution: Solution) -> Array:
        rounding = np.maximum(ROUNDING * self.sizes[:-1], self.single_rounding)
        return (self._residual_norms[:-1] <= rounding) & (self.sizes[:-1] > 0) & ~solution.kept[1:]

    def effect_values(self, slopes: Array) -> Array:
        return self.projection.effects @ np.append(-slopes, 1.0)

    def effects(self, slopes: Array) -> AbsorbedEffects:
        values, levels = self.effect_values(slopes), self.projection.levels
        if isinstance(equations := self.projection.equations, RowEquations):
            return effects_with_slopes(values, levels, equations)
        return normalised_effects(values, levels, self.pattern, self.source, slopes)

    def total_norm(self, solution: Solution) -> float:
        return float(self.projection.centred_norms[-1])
