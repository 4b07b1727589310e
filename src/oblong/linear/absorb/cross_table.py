"""The weight in each pair of levels: the dummies' Gram matrix, above its diagonal."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oblong.core.errors import InputError
from oblong.core.records import Array
from oblong.core.rows.key_index import KeyIndex
from oblong.core.rows.matrix import read_only
from oblong.core.rows.pieces import Pieces
from oblong.linear.absorb import kernels

MAX_PAIRS = 1_000_000_000  # 12 GB.


@dataclass(frozen=True)
class CrossTable:
    """Level ``rows[i]`` meets the levels ``columns[starts[i]:starts[i + 1]]``, of later categories.

    ``values`` are the weights of those pairs, and are positive.
    """

    rows: Array
    starts: Array
    columns: Array
    values: Array

    def __len__(self) -> int:
        return len(self.rows)

    @classmethod
    def of(cls, levels: Array, partners: Array, weights: Array) -> "CrossTable":
        """From rows of data: their level in one category, and a row of codes for each other."""
        index, rows = KeyIndex.of(levels)
        table = _unfilled(index.ids, np.bincount(rows) * len(partners))
        free = table.starts[:-1].copy()
        kernels.place_rows(rows, partners, read_only(weights), free, table.columns, table.values)
        return _without_repeats(table)

    def part(self, levels: slice) -> "CrossTable":
        """A view of some levels of a table that has a row for each."""
        starts = self.starts[levels.start : levels.stop + 1]
        return CrossTable(self.rows[levels], starts, self.columns, self.values)

    def join(self, partners: slice, parents: Array) -> None:
        """Merge the groups that these rows connect to a range of levels.

        ``parents`` labels each level's group by the largest code in it.
        """
        kernels.join_levels(
            self.rows, self.starts, self.columns, partners.start, partners.stop, parents
        )


def block_pairs(codes: Array, weights: Array, n_levels: int) -> Pieces[CrossTable]:
    tables = (CrossTable.of(codes[f], codes[f + 1 :], weights) for f in range(len(codes) - 1))
    # A pair is then held twice at most, on average, and rows sorted by level are never recombined.
    return Pieces(tuple(tables), _combine, 2 * n_levels)


def whole_table(pairs: Pieces[CrossTable], n_levels: int) -> CrossTable:
    """The table with a row for every level, in order."""
    return _summed(np.arange(n_levels), pairs.pieces, [piece.rows for piece in pairs.pieces])


def _combine(tables: Sequence[CrossTable]) -> CrossTable:
    index, rows = KeyIndex.of(np.concatenate([table.rows for table in tables]))
    return _summed(index.ids, tables, np.split(rows, np.cumsum(list(map(len, tables)))[:-1]))


def _summed(levels: Array, tables: Sequence[CrossTable], places: Sequence[Array]) -> CrossTable:
    lengths = np.zeros(len(levels), dtype=np.int64)
    for table, rows in zip(tables, places, strict=True):
        lengths[rows] += np.diff(table.starts)
    whole = _unfilled(levels, lengths)
    free = whole.starts[:-1].copy()
    for it, rows in zip(tables, places, strict=True):
        starts, columns, values = map(read_only, (it.starts, it.columns, it.values))
        kernels.place_table(
            read_only(rows), starts, columns, values, free, whole.columns, whole.values
        )
    whole = _without_repeats(whole)
    if len(whole.values) > MAX_PAIRS:
        raise InputError(f"The absorbed categories have more than {MAX_PAIRS:,} pairs of levels.")
    return whole


def _unfilled(levels: Array, lengths: Array) -> CrossTable:
    starts = np.zeros(len(levels) + 1, dtype=np.int64)
    np.cumsum(lengths, out=starts[1:])
    return CrossTable(levels, starts, np.empty(starts[-1], dtype=np.int32), np.empty(starts[-1]))


def _without_repeats(table: CrossTable) -> CrossTable:
    starts, columns, values = table.starts, table.columns, table.values
    if not len(columns):
        return table
    low = int(columns.min())
    seen = np.full(columns.max() - low + 1, -1, dtype=np.int64)
    kernels.add_repeats(starts, columns, values, seen, low)
    for entries in (columns, values):
        entries.resize(starts[-1], refcheck=False)  # No view exists yet.
    return table
