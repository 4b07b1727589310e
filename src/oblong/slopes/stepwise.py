"""Stepwise BIC search for the entries of the covariance that are not zero.

BIC is the weighted sum of squares, plus log n times the dispersion for each entry (Schwarz, 1978).
A support is a mask over entries. It always holds (0,0), holds (k,k) and (k,0) together, and holds
(k,l) only with both variances, so it means the same under any shift of the regressors.
"""

from dataclasses import dataclass, replace

import numpy as np

from oblong.core.records import Array
from oblong.penalized.forward import ForwardSelection
from oblong.slopes.entries import Entries, entries_in, entries_of
from oblong.slopes.moments import PIVOT_TOLERANCE, GramFit, NormalEquations

_LEAST_GAIN = 1e-6  # A smaller change in BIC is a tie.


@dataclass(frozen=True)
class Criterion:
    """BIC: each independent entry is a degree of freedom, which costs ``penalty``.

    A slope whose regressor has three or more values brings two entries, but positive
    semidefiniteness confines them, and together they count as one and a half. ``corrections`` holds
    what each entry takes off the count.
    """

    equations: NormalEquations
    penalty: float
    corrections: Array

    @property
    def entries(self) -> Entries:
        return entries_in(self.corrections)

    def score(self, support: Array, fit: GramFit | None = None) -> float:
        fit = fit or self.equations.fit(support)
        return self.penalty * (len(fit.kept) - self.corrections @ support) - fit.explained

    def barring(self, entries: Array) -> "Criterion":
        """The same criterion, under which some entries cost more than any fit can gain."""
        return replace(self, corrections=np.where(entries, -1e30, self.corrections))

    def without_each_slope(self, support: Array) -> list[Array]:
        entries = self.entries
        return [
            support & (entries.rows != slope) & (entries.columns != slope)
            for slope in entries.terms(support)[1:]
        ]


def df_corrections(is_two_valued: Array) -> Array:
    """One half on the variance of each slope whose regressor takes three or more values."""
    entries = entries_of(len(is_two_valued))
    return entries.vector(np.diag(np.append(0.0, 0.5 * ~is_two_valued[1:])))


class Elimination:
    """A forward selection of entries, which also prices every next move.

    The move for entry (k,l) brings in (k,0), (k,k), (l,0), (l,l) and itself. ``blocks`` holds what
    the support leaves of those five columns' Gram matrix, with the target as a sixth column.
    """

    def __init__(self, equations: NormalEquations, support: Array) -> None:
        entries, size = entries_in(support), len(support)
        first, second, index = entries.rows, entries.columns, entries.index
        needs = index[first, 0], index[first, first], index[second, 0], index[second, second]
        self.moves = np.stack([*needs, np.arange(size)])
        self.equations, self.norms = equations, equations.norms
        self.support = np.zeros(size, dtype=bool)
        # A variance, or a covariance with the intercept, appears twice in its own move.
        self._is_distinct = np.ones(self.moves.shape, dtype=bool)
        self._is_distinct[:4] = self.moves[:4] != self.moves[4]
        self._is_distinct[2:4] &= first != second
        self._columns = np.vstack([self.moves, np.full(size, size)])
        self.blocks = np.empty((5, 6, size))
        self.blocks[:, :5] = (
            equations.gram[self.moves[:, None], self.moves] / self.norms[self.moves]
        )
        self.blocks[:, 5] = equations.target[self.moves]
        self.blocks /= self.norms[self.moves][:, None]
        squares, covariances = np.pad(self.blocks[4, 4:], ((0, 0), (0, 1)))
        self._selection = ForwardSelection(squares, covariances, self._gram_row)
        self.include(np.flatnonzero(support))

    def include(self, entries: Array) -> None:
        for entry in entries:
            if not self.support[entry] and not self.is_aliased(entry):
                row = self._selection.enter(entry)
                self.blocks -= row[self.moves][:, None] * row[self._columns]
            self.support[entry] = True

    def is_aliased(self, entries: Array | slice) -> Array:
        return self.blocks[4, 4, entries] <= PIVOT_TOLERANCE

    def _gram_row(self, entry: int) -> Array:
        row = np.append(self.equations.gram[entry] / self.norms, self.equations.target[entry])
        return row / self.norms[entry]

    def trials(self) -> tuple[Array, Array, Array]:
        """For the five steps of each move: whether it is new, its pivot and its target."""
        blocks, is_new = self.blocks.copy(), self._is_distinct & ~self.support[self.moves]
        pivots = np.zeros(self.moves.shape)
        for step in range(5):
            usable = is_new[step] & (blocks[step, step] > PIVOT_TOLERANCE)
            pivots[step] = np.where(usable, blocks[step, step], np.inf)
            blocks[step + 1 :] -= (blocks[step + 1 :, step] / pivots[step])[:, None] * blocks[step]
        return is_new, pivots, blocks[:, 5]


def search(criterion: Criterion, *starts: Array) -> Array:
    """The best support reached from any start. The earlier start wins a tie."""
    grown = {support.tobytes(): support for support in (_grow(criterion, s) for s in starts)}
    ends = [_descend(criterion, support) for support in grown.values()]
    return ends[0] if len(ends) == 1 else min(ends, key=criterion.score)


def _descend(criterion: Criterion, grown: Array) -> Array:
    """Drop while that pays, then add while that pays, until neither does."""
    best = np.inf
    while True:
        support, score = _shrink(criterion, grown)
        if support is grown or score > best - _LEAST_GAIN:
            return support
        grown, best = _grow(criterion, support), score


def _grow(criterion: Criterion, support: Array) -> Array:
    state = Elimination(criterion.equations, support)
    corrections = criterion.corrections[state.moves]
    while True:
        is_new, pivots, targets = state.trials()
        costs = criterion.penalty * (np.isfinite(pivots) - is_new * corrections)
        gains = (targets**2 / pivots - costs).sum(axis=0)
        # Dummies cause exact ties: take the shorter move.
        gains -= _LEAST_GAIN * is_new.sum(axis=0)
        if gains.max() <= 0:
            break
        state.include(state.moves[:, gains.argmax()])
    # An entry that the others already account for is free: holding it at zero would be arbitrary.
    allowed = state.support[state.moves[:4]].all(axis=0)
    return state.support | (allowed & state.is_aliased(slice(None)))


def _shrink(criterion: Criterion, support: Array) -> tuple[Array, float]:
    while True:
        fit = criterion.equations.fit(support)
        score = criterion.score(support, fit)
        options = criterion.without_each_slope(support) + _without_weakest(criterion, support, fit)
        scores = [criterion.score(option) for option in options]
        if min(scores, default=np.inf) > score - _LEAST_GAIN:
            return support, score
        support = options[np.argmin(scores)]


def _without_weakest(criterion: Criterion, support: Array, fit: GramFit) -> list[Array]:
    """The support less the covariance of two slopes that adds least, if it has any to lose."""
    entries = criterion.entries
    inverse = fit.solve(np.eye(len(fit.kept)))
    stand_ins = inverse @ criterion.equations.gram[np.ix_(fit.kept, fit.aliased)]
    rows, columns = entries.rows[fit.kept], entries.columns[fit.kept]
    can_go = (columns > 0) & (rows != columns) & (np.abs(stand_ins) < 1e-6).all(axis=1)
    if not can_go.any():
        return []
    losses = fit.coefficients(len(support))[fit.kept] ** 2 / inverse.diagonal()
    return [support & (np.arange(len(support)) != fit.kept[can_go][losses[can_go].argmin()])]
