"""The matrix of predictors that a chain keeps up to date.

It holds a constant, then each column of the table in standard units, then the derived terms, and
then for each grouping of the rows the group means of all those.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import partial
from itertools import pairwise

import numpy as np
from scipy import sparse

from oblong.blocks.multiple.analysis import Analysis, DerivedTerm
from oblong.blocks.multiple.columns import Column, Grouping, Numbers
from oblong.core.records import Array

# With fewer values, or fewer rows, a curve adds more noise than it removes.
_CURVED_VALUES, _CURVED_ROWS, _ROWS_PER_COLUMN = 4, 100, 20


class Predictors:
    """``depends[j]`` marks those that change with column j, and ``own[j]`` lists its own."""

    def __init__(self, columns: Mapping[int, Column], analysis: Analysis) -> None:
        self.columns, self.groups = columns, list(analysis.groups)
        self.grouping_of: dict[int, int] = {}
        for j, column in columns.items():
            if isinstance(column.support, Grouping):  # Until they are drawn, its gaps are a level.
                self.grouping_of[j] = len(self.groups)
                self.groups.append(column.cells.copy())
                self.groups[-1][column.gaps] = len(column.support.values)
        self.terms = [*analysis.terms, *_curves(columns, analysis.response)]
        parts = [column.support.coding[column.cells] for column in columns.values()]
        cells = {j: column.cells for j, column in columns.items()}
        derived = [self._evaluate(term, cells) for term in self.terms]
        self._scalings = [(block.mean(axis=0), block.std(axis=0)) for block in derived]
        for values, (centre, spread) in zip(derived, self._scalings, strict=True):
            spread[spread == 0] = 1.0
            parts.append((values - centre) / spread)
        edges = np.cumsum([1, *(part.shape[1] for part in parts)])
        spans = [np.arange(*ends) for ends in pairwise(edges)]
        self.own, self._spans = dict(zip(columns, spans, strict=False)), spans[len(columns) :]
        self._width, n_rows = edges[-1] - 1, len(parts[0])
        self._averages = [_averaging(group) for group in self.groups]
        self.start = np.ones((n_rows, 1 + self._width * (1 + len(self.groups))))
        np.concatenate(parts, axis=1, out=self.start[:, 1 : 1 + self._width])
        for j, column in columns.items():
            self.start[column.gaps[:, None], self.changed_by(j)] = 0.0
        self.average(self.start, np.arange(1, 1 + self._width))
        self.gram = self.start.T @ self.start
        self.depends = {}
        for j in columns:
            marks = np.zeros(self._width, dtype=bool)
            marks[self.changed_by(j) - 1] = True
            self.depends[j] = np.append(False, np.tile(marks, 1 + len(self.groups)))
        for j, k in self.grouping_of.items():
            self.depends[j][1 + (k + 1) * self._width :][: self._width] = True

    def regrouped(self, j: int, cells: Array, Z: Array) -> "Predictors":
        """With the rows in new levels of column j. This renews the group means in Z."""
        regrouped, k = copy(self), self.grouping_of[j]
        regrouped.groups, regrouped._averages = list(self.groups), list(self._averages)
        regrouped.groups[k], regrouped._averages[k] = cells, _averaging(cells)
        regrouped.average(Z, np.arange(1, 1 + self._width))
        return regrouped

    def changed_by(self, j: int) -> Array:
        """The predictors that are computed from column j row by row, its own first."""
        spans = (
            span for term, span in zip(self.terms, self._spans, strict=True) if j in term.columns
        )
        return np.concatenate([self.own[j], *spans])

    def count_for(self, j: int) -> int:
        """How many predictors column j has, with the constant and without the groups' means."""
        return int(np.count_nonzero(~self.depends[j][: 1 + self._width]))

    def values_of(self, j: int, cells: Mapping[int, Array], rows: Array, trial: Array) -> Array:
        """The predictors that column j changes in some rows, were its cells there ``trial``."""
        parts = [self.columns[j].support.coding[trial]]
        for term, (centre, spread) in zip(self.terms, self._scalings, strict=True):
            if j in term.columns:
                given = {k: trial if k == j else cells[k][rows] for k in term.columns}
                parts.append((self._evaluate(term, given) - centre) / spread)
        return np.concatenate(parts, axis=1)

    def average(self, Z: Array, positions: Array) -> None:
        """Renew the group means of some predictors."""
        for k, (group, averaging) in enumerate(zip(self.groups, self._averages, strict=True), 1):
            Z[:, positions + k * self._width] = (averaging @ Z[:, positions])[group]

    def _evaluate(self, term: DerivedTerm, cells: Mapping[int, Array]) -> Array:
        return term.evaluate([self.columns[k].support.values[cells[k]] for k in term.columns])


def _averaging(group: Array) -> sparse.csr_array:
    return sparse.csr_array((1 / np.bincount(group)[group], (group, np.arange(len(group)))))


def _curves(columns: Mapping[int, Column], response: int | None) -> list[DerivedTerm]:
    """The response's rank and its square, and the rank of each skewed column.

    Where gaps depend on the response, a straight line through the other rows misses them. A line
    in a skewed column follows only its few largest values.
    """
    n_rows, terms = min(len(column.observed) for column in columns.values()), []
    for j, support in ((j, column.support) for j, column in columns.items()):
        if not isinstance(support, Numbers) or len(support.values) < _CURVED_VALUES:
            continue
        if j == response and n_rows >= _CURVED_ROWS:
            terms.append(DerivedTerm((j,), partial(_rank_powers, support, 2)))
        elif support.is_skewed and n_rows >= max(_CURVED_ROWS, _ROWS_PER_COLUMN * len(columns)):
            terms.append(DerivedTerm((j,), partial(_rank_powers, support, 1)))
    return terms


def _rank_powers(support: Numbers, degree: int, given: Sequence[Array]) -> Array:
    ranks = support.ranks[support.values.searchsorted(given[0])]
    return np.column_stack([ranks, ranks * ranks][:degree])
