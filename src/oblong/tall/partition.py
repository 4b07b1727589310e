"""The partition of rows into groups that are extreme in one column each.

For each column in turn, the N / 2p lowest of the rows still free form one group, and the N / 2p
highest another (Wang, Ouyang, Yu and Xu).

Each group takes the rows left divided by the groups left, rounded down. With cuts from a pilot, a
row goes to the first column whose cuts it falls outside. Columns with a quarter or more of their
rows at the median go first, rarest first; with half or more there, only rows off the median are
taken. Ties go by a hash of the row number, since the paper's tiny noise rounds away in float32 and
at large values.
"""

from dataclasses import dataclass

import numpy as np

from oblong.core.records import Array
from oblong.tall.kernels import HIGH, HIGH_KEY, LOW, LOW_KEY, Routing, move_extremes_last

# A value shared by a quarter of the rows is all but sure to repeat among this many random ones.
_TIE_PROBE_ROWS = 128
_SIDES = ((LOW, LOW_KEY), (HIGH, HIGH_KEY))
_NO_TIED_ROW = {LOW: -1.0, HIGH: 2.0}  # Keys lie in [0, 1).


@dataclass(frozen=True)
class GroupCuts:
    """Per column, a low and a high cut, each with the key up to or from which tied rows count.

    A row belongs to the first column in ``order`` whose cuts it falls outside.
    """

    cuts: Array
    order: Array

    def routing(self, tie_seed: int) -> Routing:
        """The cuts, the order, each column's rank in it, and the seed of the rows' keys."""
        return self.cuts, self.order, np.argsort(self.order), tie_seed


def _open_cuts(n_columns: int) -> Array:
    return np.repeat([[-np.inf], [np.inf], [-1.0], [2.0]], n_columns, axis=1)


def _cut(values: Array, keys: Array, rows: Array, count: int, side: int) -> tuple[float, float]:
    """Move the most extreme of ``rows`` to its end, and give the innermost one's value and key."""
    move_extremes_last(values, keys, 1.0 if side == LOW else -1.0, rows, count)
    return values[rows[-count]], keys[rows[-count]]


def _visiting_order(columns: Array, keys: Array) -> tuple[Array, dict[int, float]]:
    """Mostly constant columns first, rarest first; and the median of those at least half so."""
    n_rows = columns.shape[1]
    probe = np.flatnonzero(keys < _TIE_PROBE_ROWS / n_rows)
    has_ties = (np.diff(np.sort(columns[:, probe]), axis=1) == 0).any(axis=1)
    off_median, medians = np.full(len(columns), n_rows), {}
    for j in np.flatnonzero(has_ties).tolist():
        median = np.partition(columns[j], (n_rows - 1) // 2)[(n_rows - 1) // 2]
        count = np.count_nonzero(columns[j] != median)
        if count <= 0.75 * n_rows:
            off_median[j] = count
        if count <= n_rows / 2:
            medians[j] = median
    return np.argsort(off_median, kind="stable"), medians


def sequential_partition(
    columns: Array, keys: Array, *, group_size: int | None = None, sparse_first: bool = False
) -> tuple[GroupCuts, Array]:
    """Column by column, set aside the lowest and the highest of the rows that are left.

    Without ``group_size`` the rows are shared out evenly and the last group takes all that remain.
    With ``sparse_first``, dummies and mostly-zero columns go first and claim only their rare rows.
    Also returns the positions of the rows that no group took.
    """
    n_columns, n_rows = columns.shape
    order, medians = _visiting_order(columns, keys) if sparse_first else (np.arange(n_columns), {})
    cuts, left = _open_cuts(n_columns), np.arange(n_rows, dtype=np.uintp)
    medians.pop(int(order[-1]), None)
    for visited, j in enumerate(order.tolist()):
        values = columns[j]
        for side, key_row in _SIDES:
            count = group_size or len(left) // (2 * (n_columns - visited) - side)
            if count == 0:
                continue
            value, key = _cut(values, keys, left, count, side)
            if value == medians.get(j):
                tail = left[-count:]
                tied = tail[values[tail] == value]
                key, count, tail[: len(tied)] = _NO_TIED_ROW[side], count - len(tied), tied
            cuts[side, j], cuts[key_row, j] = value, key
            left = left[: len(left) - count]
    if group_size is None:
        cuts[HIGH, order[-1]] = -np.inf
    return GroupCuts(cuts, order), left


def independent_partition(columns: Array, keys: Array, group_size: int) -> tuple[GroupCuts, Array]:
    """Each column's extremes among all the rows. Also returns how often each row was taken."""
    cuts, times_taken = _open_cuts(len(columns)), np.zeros(columns.shape[1])
    for j, values in enumerate(columns):
        rows = np.arange(len(values), dtype=np.uintp)
        for side, key_row in _SIDES:
            cuts[side, j], cuts[key_row, j] = _cut(values, keys, rows, group_size, side)
            times_taken[rows[-group_size:]] += 1
    return GroupCuts(cuts, np.arange(len(columns))), times_taken


def lies_outside(inner: GroupCuts, outer: GroupCuts) -> bool:
    """Whether every row beyond a cut of ``outer`` is also beyond that cut of ``inner``."""

    def beyond(side: int, key_row: int, sign: int) -> bool:
        step = sign * (outer.cuts - inner.cuts)
        return bool(((step[side] > 0) | ((step[side] == 0) & (step[key_row] >= 0))).all())

    return beyond(LOW, LOW_KEY, -1) and beyond(HIGH, HIGH_KEY, 1)
