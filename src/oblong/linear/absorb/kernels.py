"""Loops over rows, and those that build a cross-table.

``codes`` has a row for each category. A ``table`` is a ``CrossTable.arrays``. Unsigned
positions spare Numba's test for negative ones.
"""

import numpy as np

from oblong.core.jit import lean_kernel, prefetch, subroutine
from oblong.core.records import Array

Table = tuple[Array, Array, Array, Array, Array]

_ROWS_AHEAD = 16  # About the rows that pass while memory answers.


@lean_kernel
def subtract_effects(
    X: Array, y: Array, codes: Array, first: int, effects: Array, new_X: Array, new_y: Array
) -> None:
    last = np.uint64(X.shape[1])
    for i in range(len(X)):
        row = np.uint64(first + i)
        ahead = codes[0, np.uint64(min(first + i + _ROWS_AHEAD, len(y) - 1))] * effects.shape[1]
        prefetch(effects, ahead)
        prefetch(effects, ahead + X.shape[1])
        level = np.uint64(codes[0, row])
        for j in range(X.shape[1]):
            new_X[row, j] = X[i, j] - effects[level, j]
        left = y[row] - effects[level, last]
        for category in range(1, len(codes)):
            level = np.uint64(codes[category, row])
            for j in range(X.shape[1]):
                new_X[row, j] -= effects[level, j]
            left -= effects[level, last]
        new_y[row] = left


@lean_kernel
def add_effects(codes: Array, effects: Array, values: Array) -> None:
    for category in range(len(codes)):
        for i in range(len(values)):
            values[i] += effects[np.uint64(codes[category, i])]


@lean_kernel
def peel_singletons(counts: Array, code_sums: Array, queue: Array, n_queued: int) -> int:
    """Remove each row that is alone in a level, until none is. Return how many went.

    ``code_sums`` sums the codes of each level's rows, so for a level of one row it spells that
    row. ``queue`` starts with such levels, and ends with those that lost theirs, in order.
    """
    head, n_removed = 0, 0
    while head < n_queued:
        level = queue[head]
        head += 1
        if counts[level] != 1:
            continue
        counts[level], queue[n_removed] = 0, level
        n_removed += 1
        for category in range(code_sums.shape[1]):
            other = int(code_sums[level, category])
            if other != level:
                counts[other] -= 1
                for j in range(code_sums.shape[1]):
                    code_sums[other, j] -= code_sums[level, j]
                if counts[other] == 1:
                    queue[n_queued] = other
                    n_queued += 1
    return n_removed


@lean_kernel
def restore_singletons(codes: Array, owners: Array, residuals: Array, effects: Array) -> None:
    """Last removed first, give each singleton's level what the other effects leave of its row."""
    for i in range(len(owners) - 1, -1, -1):
        left = residuals[i]
        for category in range(codes.shape[1]):
            left -= effects[codes[i, category]]
        effects[owners[i]] += left


@lean_kernel
def add_pairs(
    rows: Array, partners: Array, weights: Array, low: int, width: int, cells: Array
) -> None:
    for category in range(len(partners)):
        for i in range(len(rows)):
            cells[np.uint64(rows[i] * width + partners[category, i] - low)] += weights[i]


@lean_kernel
def place_rows(
    rows: Array, partners: Array, weights: Array, free: Array, columns: Array, values: Array
) -> None:
    """Enter each row's weight beside each of its partners, at the next free place of its level."""
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        at = np.uint64(free[row])
        for category in range(len(partners)):
            columns[at], values[at] = partners[category, i], weights[i]
            at += np.uint64(1)
        free[row] = at


@lean_kernel
def place_table(
    table: Table, places: Array, free: Array, new_columns: Array, new_values: Array
) -> None:
    _, starts, stops, columns, values = table
    for i in range(len(places)):
        at = np.uint64(free[places[i]])
        for entry in range(np.uint64(starts[i]), np.uint64(stops[i])):
            new_columns[at], new_values[at] = columns[entry], values[entry]
            at += np.uint64(1)
        free[places[i]] = at


@lean_kernel
def add_repeats(starts: Array, columns: Array, values: Array, seen: Array, low: int) -> None:
    """Sum a row's entries for one column, in place, and drop those of zero.

    ``seen`` starts at -1 for each column from ``low`` on.
    """
    count, begin = 0, 0
    for row in range(len(starts) - 1):
        first, end = count, starts[row + 1]
        for entry in range(np.uint64(begin), np.uint64(end)):
            column = np.uint64(columns[entry] - low)
            if seen[column] >= first:
                values[np.uint64(seen[column])] += values[entry]
            elif values[entry] > 0:
                at = np.uint64(count)
                seen[column], columns[at], values[at] = count, columns[entry], values[entry]
                count += 1
        starts[row + 1], begin = count, end


@subroutine
def _root(parents: Array, level: int) -> int:
    while parents[np.uint64(level)] != level:
        above = parents[np.uint64(parents[np.uint64(level)])]
        parents[np.uint64(level)] = above
        level = above
    return level


@lean_kernel
def join_levels(table: Table, low: int, high: int, parents: Array) -> None:
    """Union-find: join each row to its columns from ``low`` to ``high``. Roots are the largest."""
    rows, starts, stops, columns, _ = table
    for i in range(len(rows)):
        root = _root(parents, rows[i])
        for entry in range(np.uint64(starts[i]), np.uint64(stops[i])):
            column = np.int64(columns[entry])
            if low <= column < high and parents[np.uint64(column)] != root:
                other = _root(parents, column)
                parents[min(root, other)] = max(root, other)
                root = max(root, other)


@lean_kernel
def point_to_roots(parents: Array) -> None:
    for level in range(len(parents) - 1, -1, -1):
        parents[level] = parents[np.uint64(parents[level])]


@lean_kernel
def centre_sums(cells: Array, shift: Array, weights: Array) -> None:
    """Pack the levels' sums about ``shift`` over their rows of a weight and plain sums."""
    width = np.uint64(len(shift))
    for level in range(np.uint64(len(weights))):
        for j in range(width):
            plain = cells[level * width + level + j + np.uint64(1)]
            cells[level * width + j] = plain - weights[level] * shift[j]


@lean_kernel
def subtract_within(table: Table, n_categories: int, grams: Array) -> None:
    """Take m m' / W from its group's Gram matrix, for each nested level's weights m by cell.

    Its own weight W is in those once for each crossed category. A level's cells must all be of one
    group, which holds because the table has none of weight zero.
    """
    _, starts, stops, cells, values = table
    size = grams.shape[1]
    for i in range(len(starts)):
        begin, end, total = np.uint64(starts[i]), np.uint64(stops[i]), 0.0
        for entry in range(begin, end):
            total += values[entry]
        for entry in range(begin, end):
            group, factor = cells[entry] // size, values[entry] * n_categories / total
            row = grams[group, cells[entry] - group * size]
            for other in range(begin, end):
                row[np.uint64(cells[other] - group * size)] -= factor * values[other]
