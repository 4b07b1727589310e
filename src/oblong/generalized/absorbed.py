"""Generalised linear models with absorbed effects.

The parameters are the coefficients of [1, X], the first held at 0, and then an effect for each
level. Each Newton step is a weighted least-squares fit with those effects absorbed.
"""

import operator
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from oblong.core.errors import Caution, InputError
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.memory import HeldRows
from oblong.core.rows.passes import Rows
from oblong.generalized.assessment import total_loss
from oblong.generalized.balancing import Balancer
from oblong.generalized.families import Binomial, Family, Poisson
from oblong.generalized.likelihood import DroppedGroups, Likelihood, Predictor, WorkingFit
from oblong.generalized.newton import TOLERANCE, NewtonStep, Separated
from oblong.generalized.separation import TIE, without_separated
from oblong.generalized.start import Start, shares_of_a_step
from oblong.linear.absorb.effects import Absorbed, AbsorbedFactor
from oblong.linear.absorb.levels import LevelCodes, Levels, find_levels
from oblong.linear.absorb.records import AbsorbedEffects
from oblong.linear.absorb.slopes import with_values

_MAX_PRUNING_PASSES = 100  # Rows that a longer chain leaves in are fitted exactly, at no harm.
_MOVED = 1e-3  # A hundred times what the rows that have converged may still move.
_OUTWARD = 0.05  # Less than any step moves a separated row, as in ``separation``.


@dataclass(frozen=True)
class AbsorbedLikelihood(Likelihood):
    """``levels`` marks the levels whose rows are left out, and ``rows`` gives those no weight."""

    levels: Levels
    # The effects are solved to a share of the working response's norm, which must not be inflated.
    # This floor moves variances by about its inverse, which is within Newton's tolerance.
    most_working_residual: ClassVar[float] = 1e5

    @classmethod
    def of(cls, rows: Rows, family: Family, mean: float) -> "AbsorbedLikelihood":
        effects = Absorbed.of(find_levels(rows, drop_singletons=False))
        if effects.levels.codes.slopes and isinstance(family, Binomial):
            raise InputError(
                "A yes/no response takes no absorbed slopes: each level's own would bias the "
                "others, and no correction allows for that. Use least squares."
            )
        predictor = Predictor(np.zeros(len(rows.labels)), effects.adder)
        return cls(rows, family, predictor, effects, mean, effects.levels).pruned()

    def used(self, rows: Rows) -> Rows:
        codes = self.levels.codes
        return rows if codes.is_used is None else rows.map(partial(_of_used_levels, codes))

    def start(self, mean_offset: float) -> Start:
        """A first step from the responses themselves, unless a constant is better."""
        width, codes = len(self.predictor.shift) + 1, self.levels.codes
        null = np.zeros(width + codes.n_values)
        null[width:][codes.spans[0]] = self.centre - mean_offset
        fit = self.least_squares(self.starting_rows(), rough=True)
        step, most = fit.parameters - null, total_loss(self, null)
        tried = (null + share * step for share in shares_of_a_step())
        losses = ((each, total_loss(self, each)) for each in tried)
        parameters, loss = next((pair for pair in losses if pair[1] <= most), (null, most))
        is_close = False
        if isinstance(self.family, Poisson) and self.rows.in_memory and not codes.slopes:
            assert isinstance(fit.factor, AbsorbedFactor)
            balancer = Balancer(self.rows.blocks(), codes, parameters[1:width], parameters[width:])
            root = fit.solution.root[1:]
            found, is_close = balancer.converge(fit.factor.projection, root @ root.T)
            parameters = np.append(0.0, found)
        return Start(parameters, loss, is_close, fit)

    def pruned(self) -> "AbsorbedLikelihood":
        """Without the levels whose effects fit their rows exactly, until there are none.

        Those are the levels of one row, and those whose responses are all on one bound.
        """
        found, codes, dropped = self, self.levels.codes, asdict(self.dropped)
        counts, sides = found._tally()
        for _ in range(_MAX_PRUNING_PASSES):
            is_constant = (np.abs(sides) == counts) & (counts > 0)
            is_exact = is_constant if is_constant.any() else counts == 1
            if not is_exact.any():
                break
            codes, before = replace(codes, is_used=(counts > 0) & ~is_exact), counts
            rows = self.rows.map(partial(_of_used_levels, codes))
            found = replace(found, rows=HeldRows(rows) if self.rows.is_expanded else rows)
            counts, sides = found._tally()
            n_rows = int((before - counts)[codes.spans[0]].sum())
            if is_constant.any():
                dropped["n_constant"] += int(is_constant.sum())
            dropped["n_constant_rows" if is_constant.any() else "n_singletons"] += n_rows
        if not counts.any():
            raise InputError(
                f"No row is left to fit: the response never varies within a level of "
                f"{' or '.join(self.levels.names)}. Absorb coarser categories."
            )
        levels = replace(self.levels, codes=codes, counts=counts)
        # The rows already have their zero weights.
        effects = Absorbed.of(replace(levels, codes=replace(codes, is_used=None)))
        return replace(found, effects=effects, levels=levels, dropped=DroppedGroups(**dropped))

    def cautions(self) -> Iterator[Caution]:
        if self.dropped.n_constant:
            how = "never varies" if isinstance(self.family, Binomial) else "never varies from 0"
            yield Caution(
                "data",
                f"Dropped {self.dropped.n_constant:,} group(s), with "
                f"{self.dropped.n_constant_rows:,} row(s), whose response {how}. They say "
                "nothing of the slopes.",
            )

    def rarer_counts(self) -> Array:
        """Each level's count of the rarer of yes and no."""
        counts, sides = self._tally()
        return (counts - np.abs(sides)) / 2

    def _tally(self) -> Array:
        summarise = partial(_level_tally, self.family, self.levels.codes)
        return self.rows.reduce(
            summarise, operator.add, "Checking the groups", longest=self.longest_block
        )

    @property
    def longest_block(self) -> int:
        """A summary has an entry for each level, so a block should have as many rows."""
        return max(2**17, self.levels.codes.n_levels)


def _of_used_levels(codes: LevelCodes, block: Block) -> Block:
    return codes.without_singletons(block, codes.of(block))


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
            self.kept = step.fit.solution.kept
        # Separated rows lose their hold on the others at each step. A mere outlier does not.
        is_fading = found.inward < max(0.6 * last, TOLERANCE**2)
        if not (found.inward < TOLERANCE and is_fading and found.outward > _OUTWARD):
            return None
        self.directions.append(step.moved * (TIE / _MOVED))
        return without_separated(likelihood, self.directions[-1]).pruned()

    def separated(self, fit: WorkingFit) -> Separated | None:
        if not self.directions:
            return None
        assert self.kept is not None
        assert isinstance(fit.factor, AbsorbedFactor)
        # The columns that the remaining rows cannot decide, and those that moved with them.
        projection, lost = fit.factor.projection, self.kept & ~fit.solution.kept
        deviations = projection.centred_norms[:-1] / projection.r_factor.total_weight**0.5
        directions = np.array(self.directions)[:, : len(lost)]
        has_moved = (np.abs(directions) * np.append(0.0, deviations) > TIE).any(axis=0)
        level_moves = partial(self._level_moves, projection.levels)
        return Separated(directions, lost | (has_moved & lost.any()), None, level_moves)

    def _level_moves(self, levels: Levels, record: AbsorbedEffects) -> tuple[AbsorbedEffects, ...]:
        """Each direction's part in the effects, in the form that new rows can look up."""
        parts = (direction[-levels.codes.n_values :] for direction in self.directions)
        return tuple(with_values(record, levels.codes, part) for part in parts)
