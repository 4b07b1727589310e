"""The weight in each pair of levels: the dummies' Gram matrix, above its diagonal.

Entry (a, b) of D'WD is Σ w over the rows that have both levels. It is held in compressed sparse
rows (Saad, Iterative Methods for Sparse Linear Systems, section 3.4).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from oblong.core.errors import InputError
from oblong.core.ranges import ranges_of
from oblong.core.records import Array
from oblong.core.rows.key_index import KeyIndex
from oblong.core.rows.matrix import read_only
from oblong.core.rows.pieces import Pieces
from oblong.core.threads import map_threads
from oblong.linear.absorb import kernels

MAX_PAIRS = 1_000_000_000  # 8 GB, or 12 GB with weights.
_PAIRS_AT_ONCE = 2**18  # 2 to 3 MB: a share of work for one thread.
_WAITING_PAIRS = 2**20  # 8 to 12 MB of pairs may wait before repeats among them are combined.
_MOST_PARTS = 16  # Each part of a merge looks through all the rows.


@dataclass(frozen=True)
class CrossTable:
    """Level ``rows[i]`` meets the levels ``columns[starts[i]:stops[i]]``, of later categories.

    ``values`` are the weights of those pairs, and are positive. All the columns lie in ``span``.
    """

    rows: Array
    starts: Array
    stops: Array
    columns: Array
    values: Array
    span: slice

    def __len__(self) -> int:
        return len(self.rows)

    @classmethod
    def of(
        cls, levels: Array, rows: Array, partners: Array, weights: Array, span: slice
    ) -> "CrossTable":
        """From rows of data: their positions in ``levels``, and their codes in other categories."""
        width, weights = span.stop - span.start, read_only(weights)
        if 2 * len(levels) * width <= partners.size:  # A place for every pair then beats sorting.
            edges, values = np.arange(len(levels) + 1) * width, np.zeros(len(levels) * width)
            columns = np.arange(len(values), dtype=np.int32) % width + span.start
            kernels.add_pairs(rows, partners, weights, span.start, width, values)
        else:
            lengths = np.bincount(rows, minlength=len(levels)) * len(partners)
            edges, columns, values = _room_for(lengths)
            kernels.place_rows(rows, partners, weights, edges[:-1].copy(), columns, values)
        return _without_repeats(levels, edges, columns, values, span)

    @classmethod
    def of_edges(cls, ends: Array, others: Array, weights: Array, span: slice) -> "CrossTable":
        index, rows = KeyIndex.of(ends)
        return cls.of(index.ids, rows, np.ascontiguousarray(np.atleast_2d(others)), weights, span)

    @property
    def arrays(self) -> kernels.Table:
        rows, starts, stops, columns, values = map(
            read_only, (self.rows, self.starts, self.stops, self.columns, self.values)
        )
        return rows, starts, stops, columns, values

    @property
    def n_pairs(self) -> int:
        return int(self.stops.sum() - self.starts.sum())

    def select(self, rows: slice | Array) -> "CrossTable":
        """Some of the rows. Their entries are not copied."""
        return replace(self, rows=self.rows[rows], starts=self.starts[rows], stops=self.stops[rows])

    def split(self) -> list["CrossTable"]:
        """Parts that are each a fair share of work for one thread."""
        step = len(self) // (1 + self.n_pairs // _PAIRS_AT_ONCE) + 1
        return list(map(self.select, ranges_of(step, len(self))))


def list_pairs(tables: Sequence[CrossTable]) -> tuple[Array, Array, Array]:
    """Each pair's two levels, and its weight."""
    found = [(np.empty(0, dtype=np.int64), np.empty(0, dtype=np.int32), np.empty(0))]
    for table in tables:
        lengths = table.stops - table.starts
        entries = np.repeat(table.stops - lengths.cumsum(), lengths) + np.arange(table.n_pairs)
        found.append(
            (np.repeat(table.rows, lengths), table.columns[entries], table.values[entries])
        )
    rows, columns, values = map(np.concatenate, zip(*found, strict=True))
    return rows, columns, values


def join_groups(tables: Iterable[CrossTable], partners: slice, groups: Array) -> None:
    """Merge the groups that the tables connect to some partners. Each has its largest code."""
    for table in tables:
        kernels.join_levels(table.arrays, partners.start, partners.stop, groups)
    kernels.point_to_roots(groups)


def in_pieces(table: CrossTable, n_levels: int) -> Pieces[CrossTable]:
    """As a summary to merge, for a category of so many levels."""
    # With room for each level twice, rows that are sorted by level are never recombined.
    room = max(2 * n_levels, _WAITING_PAIRS * len(table) // (table.n_pairs + 1))
    return Pieces((table,), _combine, room)


def disjoint_tables(pieces: Pieces[CrossTable], levels: slice) -> list[CrossTable]:
    """Tables of modest size that share no row. Only the rows that are in several are copied."""
    tables, first, n_levels = pieces.pieces, levels.start, levels.stop - levels.start
    if len(tables) == 1:
        return tables[0].split()
    n_tables = np.bincount(
        np.concatenate([table.rows for table in tables]) - first, minlength=n_levels
    )
    kept, shared = [], []
    for table in tables:
        is_own = n_tables[table.rows - first] == 1
        is_own &= is_own.mean() > 0.5 if len(table) else False  # Or its memory is worth freeing.
        kept += table.select(is_own).split()
        shared.append(table.select(~is_own))
    n_parts = 1 + sum(table.n_pairs for table in shared) // _PAIRS_AT_ONCE
    edges = np.linspace(first, levels.stop, min(n_parts, _MOST_PARTS) + 1).astype(np.int64)
    for table in map_threads(partial(_combine_range, shared), pairwise(edges)):
        kept += table.split()
    return kept


def check_pairs(summaries: Sequence[Pieces[CrossTable]]) -> None:
    if sum(len(table.values) for summary in summaries for table in summary.pieces) > MAX_PAIRS:
        raise InputError(f"The absorbed categories have more than {MAX_PAIRS:,} pairs of levels.")


def _combine_range(tables: Sequence[CrossTable], levels: tuple[int, int]) -> CrossTable:
    return _combine(
        [table.select((levels[0] <= table.rows) & (table.rows < levels[1])) for table in tables]
    )


def _combine(tables: Sequence[CrossTable]) -> CrossTable:
    index, places = KeyIndex.of(np.concatenate([table.rows for table in tables]))
    lengths = np.concatenate([table.stops - table.starts for table in tables])
    # Large tables of counts are summed in single precision, which halves the peak of a merge.
    is_single = lengths.sum() > _WAITING_PAIRS and _are_small_counts(tables)
    sizes = np.bincount(places, lengths).astype(np.int64)
    edges, columns, values = _room_for(sizes, np.float32 if is_single else np.float64)
    free, stop = edges[:-1].copy(), 0
    for table in tables:
        own = places[stop : (stop := stop + len(table))]
        kernels.place_table(table.arrays, own, free, columns, values)
    return _without_repeats(index.ids, edges, columns, values, tables[0].span)


def _are_small_counts(tables: Sequence[CrossTable]) -> bool:
    """Whether every sum of their values is a whole number that single precision holds."""
    is_whole = all((table.values == np.rint(table.values)).all() for table in tables)
    return is_whole and sum(float(table.values.max(initial=0)) for table in tables) < 2**24


def _room_for(lengths: Array, kind: type = np.float64) -> tuple[Array, Array, Array]:
    edges = np.zeros(len(lengths) + 1, dtype=np.int64)
    np.cumsum(lengths, out=edges[1:])
    return edges, np.empty(edges[-1], dtype=np.int32), np.empty(edges[-1], dtype=kind)


def _without_repeats(
    levels: Array, edges: Array, columns: Array, values: Array, span: slice
) -> CrossTable:
    seen = np.full(span.stop - span.start, -1, dtype=np.int64)
    kernels.add_repeats(edges, columns, values, seen, span.start)
    if edges[-1] < len(columns):
        columns, values = columns[: edges[-1]].copy(), values[: edges[-1]].copy()
    singles = values.astype(np.float32, copy=False) if values.max(initial=0) < 2**24 else values[:0]
    # Counts lose nothing in single precision, and the pairs are most of what a fit holds.
    values = singles if np.array_equal(singles, values) else values
    return CrossTable(levels, edges[:-1], edges[1:], columns, values, span)
