"""Generalised linear models with absorbed effects.

The parameters are the coefficients of [1, X], the first held at 0, and then an effect for each
level. Each Newton step is a weighted least-squares fit with those effects absorbed.
"""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from oblong.core.errors import Caution, InputError
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.passes import Rows
from oblong.generalized import kernels
from oblong.generalized.assessment import assess
from oblong.generalized.balancing import Balancer
from oblong.generalized.families import Binomial, Family, Poisson
from oblong.generalized.likelihood import Likelihood, Predictor, WorkingFit
from oblong.generalized.newton import TOLERANCE, NewtonStep, take_step
from oblong.generalized.separation import TIE, without_separated
from oblong.generalized.start import Start
from oblong.linear.absorb import equations
from oblong.linear.absorb.levels import LevelCodes, Levels
from oblong.linear.absorb.projection import Projection, project
from oblong.linear.absorb.records import AbsorbedEffects, CategoryEffects
from oblong.linear.covariance.sandwich import Scores

_ROUGH = 1e-4
_MAX_PRUNING_PASSES = 100  # Rows that a longer chain leaves in are fitted exactly, at no harm.
_MOVED = 1e-3  # A hundred times what the rows that have converged may still move.
_OUTWARD = 0.05
_SHORT_PANEL = 30  # Rows for each effect. The bias is then some 3% of a slope.


@dataclass(frozen=True)
class AbsorbedPredictor(Predictor):
    codes: LevelCodes

    def changes(self, block: Block, steps: Sequence[Array] | Array) -> Array:
        width, codes = len(self.shift) + 1, self.codes.of(block)
        found = super().changes(block, [step[:width] for step in steps])
        for changes, step in zip(found, steps, strict=True):
            kernels.add_effects(codes, step[width:], changes)
        return found


@dataclass(frozen=True)
class AbsorbedFit(WorkingFit):
    projection: Projection


@dataclass(frozen=True)
class AbsorbedLikelihood(Likelihood):
    """``levels`` marks the levels whose rows are left out, and ``rows`` gives those no weight."""

    levels: Levels
    n_constant: int = 0
    n_constant_rows: int = 0
    n_singletons: int = 0

    def least_squares(
        self, working: Rows, previous: WorkingFit | None = None, *, rough: bool = False
    ) -> AbsorbedFit:
        start = previous.projection if isinstance(previous, AbsorbedFit) else None
        # The rows already have their zero weights.
        levels = replace(self.levels, codes=replace(self.levels.codes, is_used=None))
        projection = project(working, levels, start, _ROUGH if rough else equations.TOLERANCE)
        solution = projection.solve()
        effects = projection.effects @ np.append(-solution.slopes, 1.0)
        scores = Scores(projection.rows, solution, projection.triangle.n_rows)
        return AbsorbedFit(np.r_[0.0, solution.slopes, effects], scores, projection)

    def start(self, mean_offset: float) -> Start:
        """A first step from the responses themselves, unless a constant is better."""
        width, codes = len(self.predictor.shift) + 1, self.levels.codes
        null = np.zeros(width + codes.n_levels)
        null[width:][codes.spans[0]] = self.centre - mean_offset
        fit = self.least_squares(self.starting_rows(), rough=True)
        step, _ = take_step(self, null, assess(self, null, null).loss, fit, 0)
        parameters, is_close = step.parameters, False
        if isinstance(self.family, Poisson) and self.rows.in_memory:
            balancer = Balancer(self.rows.blocks(), codes, parameters[1:width], parameters[width:])
            root = fit.scores.solution.root[1:]
            found, is_close = balancer.converge(fit.projection, root @ root.T)
            parameters = np.append(0.0, found)
        return Start(parameters, step.assessment.loss, is_close, fit)

    def pruned(self) -> "AbsorbedLikelihood":
        """Without the levels whose effects fit their rows exactly, until there are none.

        Those are the levels of one row, and those whose responses are all on one bound.
        """
        found, codes = self, self.levels.codes
        counts, sides = found._tally()
        for _ in range(_MAX_PRUNING_PASSES):
            is_constant = (np.abs(sides) == counts) & (counts > 0)
            is_exact = is_constant if is_constant.any() else counts == 1
            if not is_exact.any():
                break
            codes, before = replace(codes, is_used=(counts > 0) & ~is_exact), counts
            found = replace(found, rows=self.rows.map(partial(of_used_levels, codes)))
            counts, sides = found._tally()
            n_rows = int((before - counts)[codes.spans[0]].sum())
            if is_constant.any():
                n_constant = found.n_constant + int(is_constant.sum())
                found = replace(
                    found, n_constant=n_constant, n_constant_rows=found.n_constant_rows + n_rows
                )
            else:
                found = replace(found, n_singletons=found.n_singletons + n_rows)
        if not counts.any():
            raise InputError(
                f"No row is left to fit: the response never varies within a level of "
                f"{' or '.join(self.levels.names)}. Absorb coarser categories."
            )
        return replace(found, levels=replace(self.levels, codes=codes, counts=counts))

    def cautions(self) -> Iterator[Caution]:
        if self.n_constant:
            how = "never varies" if isinstance(self.family, Binomial) else "never varies from 0"
            yield Caution(
                "data",
                f"Dropped {self.n_constant:,} group(s), with {self.n_constant_rows:,} row(s), "
                f"whose response {how}. They say nothing of the slopes.",
            )
        per_effect = self.levels.n_rows / sum(self.levels.sizes)
        if isinstance(self.family, Binomial) and per_effect < _SHORT_PANEL:
            yield Caution(
                "model",
                f"There are only {per_effect:.3g} rows for each absorbed effect. In such short "
                "panels the slopes of a yes/no response are biased away from zero, roughly by one "
                "part in that number, and their intervals do not allow for it.",
            )

    def _tally(self) -> Array:
        summarise = partial(_level_tally, self.family, self.levels.codes)
        return self.rows.reduce(
            summarise, operator.add, "Checking the groups", longest=self._longest
        )

    @property
    def _longest(self) -> int:
        """A summary has an entry for each level, so a block should have as many rows."""
        return max(2**17, self.levels.codes.n_levels)


def of_used_levels(codes: LevelCodes, block: Block) -> Block:
    return block if codes.is_used is None else codes.without_singletons(block, codes.of(block))


def _level_tally(family: Family, level_codes: LevelCodes, block: Block) -> Array:
    """Each level's observations, and the sum of the sides of the bounds that they are on."""
    counts = block.frequencies
    if block.weights is not None:
        counts = (block.weights > 0) * (1.0 if counts is None else counts)
    sides = family.sides(block.y) * (1.0 if counts is None else counts)
    tally = np.zeros((2, level_codes.n_levels))
    for codes in level_codes.of(block):
        tally[0] += np.bincount(codes, counts, level_codes.n_levels)
        tally[1] += np.bincount(codes, sides, level_codes.n_levels)
    return tally


class DriftWatch:
    """Finds separation from Newton's steps, since a programme cannot hold so many effects.

    Once all else has converged, a step that still moves some rows outwards is itself a direction.
    """

    def __init__(self) -> None:
        self.directions: list[Array] = []
        self.kept: Array | None = None
        self._last_inward = 0.0

    def examine(
        self, likelihood: AbsorbedLikelihood, step: NewtonStep
    ) -> AbsorbedLikelihood | None:
        found, last, self._last_inward = step.assessment, self._last_inward, step.assessment.inward
        if self.kept is None:
            self.kept = step.fit.scores.solution.kept
        # Separated rows lose their hold on the others at each step. A mere outlier does not.
        is_fading = found.inward < max(0.6 * last, TOLERANCE**2)
        if not (found.inward < TOLERANCE and is_fading and found.outward > _OUTWARD):
            return None
        self.directions.append(step.moved * (TIE / _MOVED))
        return without_separated(likelihood, self.directions[-1]).pruned()

    def unbounded(self, fit: AbsorbedFit) -> Array:
        """The columns that the remaining rows cannot decide, and those that moved with them."""
        assert self.kept is not None
        products, lost = fit.projection.total.products, self.kept & ~fit.scores.solution.kept
        variances = products.diagonal() / products[0, 0] - np.square(products[0] / products[0, 0])
        moves = np.abs(self.directions)[:, : len(lost)] * np.sqrt(np.abs(variances[:-1]))
        return lost | ((moves > TIE).any(axis=0) & lost.any())

    def level_moves(self, levels: Levels, record: AbsorbedEffects) -> tuple[AbsorbedEffects, ...]:
        """Each direction's part in the effects, in the form that new rows can look up."""
        spans = [levels.codes.spans[f] for f in np.argsort(levels.codes.order)]
        return tuple(
            replace(
                record,
                categories=tuple(
                    CategoryEffects(it.name, it.labels, effects[span], it.counts)
                    for it, span in zip(record.categories, spans, strict=True)
                ),
            )
            for effects in (it[-levels.codes.n_levels :] for it in self.directions)
        )
