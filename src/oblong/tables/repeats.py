"""Rows that repeat, as they do when every column is a category or a small count.

A fit to the distinct rows with their frequencies is the fit to all of them, at the cost of those
few. A row's key is its place in the cross-table of the columns, so no two can be confused.
"""

import numpy as np

from oblong.core.ranges import ranges_of
from oblong.core.records import Array
from oblong.core.rows.labels import WholeNumbers
from oblong.tables.read.cells import Cells

_FEWEST_ROWS = 10_000  # Fewer cost a fit less than its fixed work.
_ROWS_PER_DISTINCT = 3  # Frequencies make a row half as dear again, and finding them costs a pass.
_GLANCE = 64  # Rows that are looked at first, since they rule out most tables.
_RUN_ROWS = 2**14  # A run's keys stay in cache while each column adds to them.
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
    keys = np.zeros(n_rows, dtype=np.intp)
    for rows in ranges_of(_RUN_ROWS, n_rows):
        own = keys[rows]
        for column, (low, size) in zip(columns, ranges, strict=True):
            whole = column[rows].astype(np.intp)
            if column.dtype.kind == "f" and (whole != column[rows]).any():
                return None
            own *= size
            own += whole
            own -= low
    counts = np.bincount(keys)
    if np.count_nonzero(counts) * _ROWS_PER_DISTINCT > n_rows:
        return None
    firsts = np.full(len(counts), n_rows)
    np.minimum.at(firsts, keys, np.arange(n_rows))
    firsts = np.sort(firsts[counts > 0])
    return firsts, counts[keys[firsts]].astype(np.float64)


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
