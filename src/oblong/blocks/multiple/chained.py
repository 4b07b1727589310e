"""Chained equations: each incomplete column is drawn in turn, given all the others.

A round draws θⱼ ~ p(θ | observed xⱼ, x₋ⱼ), then missing xⱼ ~ p(xⱼ | x₋ⱼ, θⱼ), for each column j
(van Buuren and Groothuis-Oudshoorn, 2011).

A chain keeps one Gram matrix of its completed table. A column's regression comes from that, less
the products of the rows where the column is missing, so no step refits from all the rows.

The first round goes from the fullest column to the emptiest, which is an exact draw if the gaps are
nested. Columns that are missing together are drawn jointly. The response also enters by its rank
and the square of that, a skewed column by its rank, and a survival time as the event and the
Nelson-Aalen hazard.
"""

import math
from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from oblong.blocks.multiple.analysis import Analysis
from oblong.blocks.multiple.cells import draw_cells
from oblong.blocks.multiple.columns import Column, Draw
from oblong.blocks.multiple.compatible import CANDIDATES, Choice
from oblong.blocks.multiple.discriminant import draw_by_discriminant
from oblong.blocks.multiple.outcome import (
    Outcome,
    draw_classes,
    draw_generalized,
    draw_hazards,
    draw_linear,
)
from oblong.blocks.multiple.predictors import Predictors
from oblong.blocks.multiple.propensity import donor_weights
from oblong.blocks.multiple.regression import Step, regress
from oblong.core.links import Log
from oblong.core.records import Array
from oblong.core.threads import stop_if_abandoned

# Weights cost a Gram matrix of their own, and only the last rounds leave a mark.
_WEIGHTED_ROUNDS = 2
# Before its last few rounds, a chain tilts by a sample of the known rows, whose noise then fades.
_FULL_TILT_ROUNDS, _TILT_SAMPLE = 3, 1000
# If a fit leaves the share s of the response's variance, about √s of the candidates suit a row.
# Under this share that is half of them or fewer, so gaps get more sets of candidates.
_PRECISE_NOISE, _EXTRA_SETS = 0.3, 4
# mice's default is 5 rounds. A tilt takes one Newton step in each, so it needs more. The cap is
# what _START_INFLUENCE asks for when 84% of a column is missing.
_MIN_ROUNDS, _MIN_NONLINEAR_ROUNDS, _MOST_ROUNDS = 5, 12, 40
# A chain forgets its start about as fast as powers of the share missing fall, and runs to this.
_START_INFLUENCE = 1e-3
# Past this, a logit for each level is most of a chain's time, and a level's variance is well known.
_MOST_DUMMIES = 60


class ChainedEquations:
    """What the chains of one table share."""

    def __init__(
        self, columns: Mapping[int, Column], analysis: Analysis, rounds: int | None
    ) -> None:
        in_terms = {j for term in analysis.terms for j in term.columns}
        # A likelihood that weighs candidates sees no random effects, so it needs every dummy.
        coded = (
            columns.keys()
            if in_terms and not analysis.is_least_squares
            else {*in_terms, analysis.response}
        )
        columns = {
            j: column.as_grouping()
            if j not in coded and column.support.coding.shape[1] > _MOST_DUMMIES
            else column
            for j, column in columns.items()
        }
        self.columns, self.analysis = columns, analysis
        self.predictors = Predictors(columns, analysis)
        incomplete = {j: column.gaps.tobytes() for j, column in columns.items() if len(column.gaps)}
        self.order = sorted(incomplete, key=lambda j: (len(incomplete[j]), incomplete[j]))
        has_log_link = analysis.loss is not None and isinstance(analysis.loss.link, Log)
        if has_log_link or analysis.risk_sets is not None:
            in_terms = set(columns)  # A mean that grows exponentially is a curve in every column.
        # The mean of these is not linear in the response, so its likelihood must weigh them.
        self.nonlinear = (in_terms - {analysis.response}) & set(incomplete)
        if analysis.response not in columns:
            self.nonlinear = set()
        self.rounds = self._enough_rounds() if rounds is None else rounds

        # The first round knows only the columns already drawn. Later rounds still ignore those
        # with the very same gaps that are yet to be drawn, which draws a missing block jointly.
        self.first_round, self.later_rounds = {}, {}
        undrawn = alike = np.zeros(len(self.predictors.gram), dtype=bool)
        following = None
        for j in reversed(self.order):
            undrawn = undrawn | self.predictors.depends[j]
            alike = self.predictors.depends[j] | (alike & (incomplete[j] == following))
            self.first_round[j], self.later_rounds[j] = map(np.flatnonzero, (~undrawn, ~alike))
            following = None if j in self.nonlinear else incomplete[j]
        start, gram = self.predictors.start, self.predictors.gram
        self.weights = {
            j: donor_weights(start, gram, self.later_rounds[j], columns[j].gaps) for j in self.order
        }

    def _enough_rounds(self) -> int:
        gaps = [self.columns[j].gaps for j in self.order]
        is_nested = all(np.isin(a, b).all() for a, b in pairwise(gaps))
        only_groups = set(self.order) <= self.predictors.grouping_of.keys() and len(gaps) == 1
        if only_groups or (is_nested and not (self.nonlinear or self.predictors.groups)):
            return 1  # The first round is then an exact draw.
        needed = math.log(_START_INFLUENCE) / math.log(len(gaps[-1]) / len(self.predictors.start))
        fewest = _MIN_NONLINEAR_ROUNDS if self.nonlinear else _MIN_ROUNDS
        return min(max(math.ceil(needed), fewest), _MOST_ROUNDS)

    def draw(self, rng: np.random.Generator) -> Draw:
        """From a chain of its own."""
        chain, means = _Chain(self, rng), {j: np.empty(self.rounds) for j in self.order}
        for done in range(self.rounds):
            is_late = done >= self.rounds - _WEIGHTED_ROUNDS
            for j in self.order:
                stop_if_abandoned()
                predictors = (self.later_rounds if done else self.first_round)[j]
                if j in self.predictors.grouping_of:
                    chain.regroup(j, predictors)
                elif done and j in self.nonlinear:
                    chain.resample(j, self.weights[j], done >= self.rounds - _FULL_TILT_ROUNDS)
                else:
                    chain.match(j, predictors, self.weights[j] if is_late else None)
                means[j][done] = self.columns[j].support.mean(chain.cells[j][self.columns[j].gaps])
        columns = self.columns
        values = {j: columns[j].support.values[chain.cells[j][columns[j].gaps]] for j in self.order}
        return Draw(values, means)


class _Chain:
    def __init__(self, equations: ChainedEquations, rng: np.random.Generator) -> None:
        self.columns, self.analysis, self.rng = equations.columns, equations.analysis, rng
        self.predictors = equations.predictors
        self.Z, self.gram = self.predictors.start.copy(), self.predictors.gram.copy()
        self.cells = {
            j: column.cells.copy() if len(column.gaps) else column.cells
            for j, column in self.columns.items()
        }
        self.outcome_slopes = np.zeros(len(self.gram))
        self.tilts: dict[int, Array] = {}
        self.starts: dict[int, dict[int, Array]] = {j: {} for j in equations.order}

    def match(self, j: int, predictors: Array, weights: Array | None) -> None:
        """Draw column j from its regression, in the rows that have it, on some predictors."""
        column, own_rows = self.columns[j], self.Z.take(self.columns[j].gaps, axis=0)
        step = self._step(j, predictors, column.observed, column.gaps)
        gram = self.gram - own_rows.T @ own_rows
        drawn = draw_cells(
            column.support, step, gram, own_rows, self.cells[j], weights, self.starts[j]
        )
        self._set(j, drawn[0], own_rows)

    def regroup(self, j: int, predictors: Array) -> None:
        """Draw the levels of a category that enters as clusters do."""
        column, X = self.columns[j], self.Z[:, predictors[1:]]
        self.cells[j][column.gaps] = draw_by_discriminant(
            X[column.observed], column.cells[column.observed], X[column.gaps], self.rng
        )
        self.predictors = self.predictors.regrouped(j, self.cells[j], self.Z)
        self.gram = self.Z.T @ self.Z

    def resample(self, j: int, weights: Array | None, in_full: bool) -> None:
        """Draw candidates for column j without the response, and let the response pick one."""
        own = [k for k in self.columns if k in (self.analysis.response, *self.analysis.companions)]
        of_response = np.any([self.predictors.depends[k] for k in own], axis=0)
        terms = np.flatnonzero(~of_response)
        outcome = self._draw_outcome(terms)
        self.outcome_slopes = outcome.slopes
        column, known = self.columns[j], self.columns[j].observed
        if not in_full and len(known) > _TILT_SAMPLE:
            some = np.sort(self.rng.choice(len(known), _TILT_SAMPLE, replace=False))
            known, weights = known[some], None if weights is None else weights[some]
        # Few such candidates suit a response that the fit predicts closely, so gaps get more.
        is_precise = self.analysis.is_least_squares and outcome.dispersion < _PRECISE_NOISE
        used = np.sort(np.append(known, column.gaps))
        rows = np.append(used, np.tile(column.gaps, _EXTRA_SETS * is_precise))
        unconditional = np.flatnonzero(~(self.predictors.depends[j] | of_response))
        step, cells = self._step(j, unconditional, slice(None), rows), self.cells[j]
        candidates = draw_cells(
            column.support, step, self.gram, self.Z[rows], cells, None, self.starts[j], CANDIDATES
        )
        candidates, extra = np.split(candidates, [len(used)], axis=1)
        candidates[0] = cells[used]  # This makes the choice exact for any number of candidates.
        means = self.Z @ regress(self.gram, unconditional, step.targets).slopes
        choice = Choice(self.predictors, j, self.Z, self.cells, means, outcome, terms)
        tried, offered = (candidates[:, used.searchsorted(part)] for part in (known, column.gaps))
        self.tilts[j], error = choice.improve_tilt(
            known, tried, self.tilts.get(j, 0.0), weights, self.rng
        )
        offered = np.vstack([offered, extra.reshape(-1, len(column.gaps))])
        drawn = choice.draw(offered, self.tilts[j] + error, self.rng)
        self._set(j, drawn, self.Z.take(column.gaps, axis=0))

    def _draw_outcome(self, terms: Array) -> Outcome:
        Z, analysis, start = self.Z, self.analysis, self.outcome_slopes
        response = analysis.response
        assert response is not None
        if analysis.risk_sets is not None:
            return draw_hazards(Z, terms, analysis, start, self.rng)
        if analysis.has_classes:
            return draw_classes(Z, self.cells[response], terms, start, self.rng)
        if analysis.loss is not None:
            y = self.columns[response].support.values[self.cells[response]]
            return draw_generalized(Z, y, terms, analysis, start, self.rng)
        target, groups = self.predictors.own[response], self.predictors.groups
        return draw_linear(Z, self.gram, terms, target, groups, self.rng)

    def _step(
        self, j: int, predictors: Array, donors: Array | slice, recipients: Array | slice
    ) -> Step:
        targets, groups = self.predictors.own[j], self.predictors.groups
        return Step(self.Z, predictors, targets, donors, recipients, groups, self.rng)

    def _set(self, j: int, drawn: Array, own_rows: Array) -> None:
        """Put new cells in column j, and bring the predictors and their Gram matrix up to date."""
        gaps, changed = self.columns[j].gaps, self.predictors.changed_by(j)
        self.cells[j][gaps] = drawn
        values = self.predictors.values_of(j, self.cells, gaps, drawn)
        self.Z[gaps[:, None], changed] = values
        if self.predictors.groups:
            self.predictors.average(self.Z, changed)
            changed = np.flatnonzero(self.predictors.depends[j])
            products = self.Z[:, changed].T @ self.Z
        else:
            products = self.gram[changed] - own_rows[:, changed].T @ own_rows
            own_rows[:, changed] = values
            products += values.T @ own_rows
        self.gram[changed], self.gram[:, changed] = products, products.T
