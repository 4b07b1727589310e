"""Sums by group over the dummies that cross some groups, as periods cross a panel's units.

A *cell* is a group and a crossed level. With N the dummies of the nested category, whose levels
each lie in one group, that group's Gram matrix is D'WD - D'WN (N'WN)⁻¹ N'WD (Frisch and Waugh).
"""

from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np

from oblong.core.linalg.buckets import bucket_sums
from oblong.core.records import Array
from oblong.core.rows.alongside import merge_pairs
from oblong.core.rows.block import Block
from oblong.core.rows.passes import Rows
from oblong.core.rows.pieces import Pieces, merge_each
from oblong.linear.absorb import kernels
from oblong.linear.absorb.cross_table import CrossTable, in_pieces, list_pairs
from oblong.linear.absorb.levels import LevelCodes
from oblong.linear.grouping import GroupOf


@dataclass(frozen=True)
class Crossing:
    """The ``CrossedLevels`` of all the categories but the ``nested`` one."""

    codes: LevelCodes
    nested: int | None

    @property
    def _nested_span(self) -> slice:
        return slice(0, 0) if self.nested is None else self.codes.spans[self.nested]

    @property
    def n_crossed(self) -> int:
        return self.codes.n_levels - (self._nested_span.stop - self._nested_span.start)

    def sums(
        self, rows: Rows, place: GroupOf, n_groups: int, shift: Array, longest: int
    ) -> tuple[Array, Array, Array]:
        size, summarise = self.n_crossed, partial(self._summarise, place, n_groups + 1, shift)
        merge = partial(merge_pairs, add, merge_each)
        by_cell, tables = rows.reduce(summarise, merge, "Summing by cluster", longest=longest)
        grams, weights = np.zeros((n_groups + 1, size, size)), by_cell[:, 0].reshape(-1, size)
        grams.reshape(len(grams), -1)[:, :: size + 1] = weights
        if self.nested is not None:
            n_categories = len(self.codes.order) - 1
            kernels.subtract_within(tables.pop().combined().arrays, n_categories, grams)
        for pieces in tables:
            cells, others, values = list_pairs([pieces.combined()])
            groups, levels = np.divmod(cells, size)
            grams[groups, levels, others] += values
            grams[groups, others, levels] += values
        totals = weights.sum(axis=0)
        return by_cell, grams, np.where(totals > 0, totals, 1.0)

    def _summarise(
        self, place: GroupOf, n_groups: int, shift: Array, block: Block
    ) -> tuple[Array, list[Pieces[CrossTable]]]:
        """The sums by cell, the pairs of crossed levels, and last each nested level's cells."""
        codes, span, size = self.codes.of(block), self._nested_span, self.n_crossed
        crossed, n_cells, weights = codes, n_groups * size, block.weights_or_ones
        if self.nested is not None:
            crossed = np.delete(codes, self.nested, axis=0)
            crossed[self.nested :] -= span.stop - span.start
        groups = place(block)
        cells = np.where(groups < 0, n_groups - 1, groups) * size + crossed
        tables = [
            in_pieces(CrossTable.of_edges(cells[f], later, weights, slice(0, size)), n_cells)
            for f in range(len(crossed))
            if len(later := crossed[f + 1 :])
        ]
        if self.nested is not None:
            table = CrossTable.of_edges(codes[self.nested], cells, weights, slice(0, n_cells))
            tables.append(in_pieces(table, span.stop - span.start))
        return bucket_sums(block, cells, weights, shift, n_cells), tables
