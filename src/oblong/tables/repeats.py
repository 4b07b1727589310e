"""Rows that repeat, as they do when every column is a category or a small count.

A fit to the distinct rows with their frequencies is the fit to all of them, at the cost of those
few. A row's key is its place in the cross-table of the columns, so no two can be confused.
"""

from functools import partial
from math import prod

import numpy as np

from oblong.core.ranges import ranges_of
from oblong.core.records import Array
from oblong.core.rows.labels import WholeNumbers
from oblong.core.threads import map_threads
from oblong.tables.read.cells import Cells

_FEWEST_ROWS = 10_000  # Fewer cost a fit less than its fixed work.
_ROWS_PER_DISTINCT = 3  # Frequencies make a row half as dear again, and finding them costs a pass.
_GLANCE = 64  # Rows that are looked at first, since they rule out most tables.
_TASK_ROWS = 2**17  # As many as a narrow table's block.
_RUN_ROWS = 2**15  # A run's keys stay in cache while each column adds to them.
_LARGEST = 2**52  # Not far above, a float cannot tell neighbouring whole numbers apart.


def count_repeats(cells: Cells) -> tuple[Array, Array] | None:
    """The first row of each kind and how many it stands for. None unless the kinds are few."""
    n_rows = cells.n_rows
    if n_rows < _FEWEST_ROWS or len(cells.numbers) + len(cells.labels) > n_rows.bit_length():
        return None
    labels = cells.labels.values()
    codes = [each.values if isinstance(each, WholeNumbers) else each.codes for each in labels]
    columns = [*cells.numbers.values(), *codes]
    glances = [column[:: n_rows // _GLANCE] for column in columns]
    if not (all(map(_is_whole, glances)) and _ranges(glances, n_rows)):
        return None
    if not (ranges := _ranges(columns, n_rows)):
        return None
    n_keys = prod(size for _, size in ranges)
    parts = ranges_of(max(_TASK_ROWS, n_keys), n_rows)
    counts, firsts = np.zeros(n_keys, dtype=np.intp), np.full(n_keys, n_rows)
    for found in map_threads(partial(_tally, columns, ranges), parts):
        if found is None:
            return None
        counts += found[0]
        np.minimum(firsts, found[1], out=firsts)
    if len(seen := np.flatnonzero(counts)) * _ROWS_PER_DISTINCT > n_rows:
        return None
    seen = seen[firsts[seen].argsort()]
    return firsts[seen], counts[seen].astype(np.float64)


def _tally(
    columns: list[Array], ranges: list[tuple[int, int]], rows: slice
) -> tuple[Array, Array] | None:
    """Each key's count and first row among these. None if a number is not whole."""
    columns, n_keys = [column[rows] for column in columns], prod(size for _, size in ranges)
    keys = np.zeros(len(columns[0]), dtype=np.intp)
    for run in ranges_of(_RUN_ROWS, len(keys)):
        own = keys[run]
        for column, (low, size) in zip(columns, ranges, strict=True):
            whole = column[run].astype(np.intp, copy=False)
            if column.dtype.kind == "f" and (whole != column[run]).any():
                return None
            own *= size
            own += whole - low if low else whole
    firsts = np.full(n_keys, _LARGEST)  # Of repeated assignments the last stays, so go backwards.
    firsts[keys[::-1].copy()] = np.arange(rows.start + len(keys) - 1, rows.start - 1, -1)
    return np.bincount(keys, minlength=n_keys), firsts


def _is_whole(values: Array) -> bool:
    return values.dtype.kind != "f" or bool((np.rint(values) == values).all())


def _ranges(columns: list[Array], most: int) -> list[tuple[int, int]] | None:
    """Each one's least value and count of whole numbers, if those make at ``most`` so many keys."""
    ranges, n_keys = [], 1
    for column in columns:
        low, high = column.min(), column.max()
        if not -_LARGEST < low <= high < _LARGEST:
            return None
        ranges.append((int(low), int(high) - int(low) + 1))
        if (n_keys := n_keys * ranges[-1][1]) > most:
            return None
    return ranges
