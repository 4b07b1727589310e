"""Loops over a panel's rows."""

import numpy as np

from oblong.core.jit import lean_kernel
from oblong.core.records import Array


@lean_kernel
def mark_periods(units: Array, periods: Array, ranks: Array, is_on: Array, marks: Array) -> None:
    """Each unit's first treated rank, and its first and last untreated ones."""
    for i in range(len(units)):
        unit, rank = np.uint64(units[i]), ranks[np.uint64(periods[i])]
        if is_on[i]:
            marks[unit, 0] = min(marks[unit, 0], rank)
        else:
            marks[unit, 1] = min(marks[unit, 1], rank)
            marks[unit, 2] = max(marks[unit, 2], rank)


@lean_kernel
def add_parts(units: Array, periods: Array, parts: Array, cells: Array) -> None:
    """Each row's cell: its unit's entry in ``parts`` plus its period's."""
    for i in range(len(cells)):
        cells[i] = parts[np.uint64(units[i])] + parts[np.uint64(periods[i])]


@lean_kernel
def add_by_column(
    rows: Array, offset: int, cells: Array, columns: Array, values: Array, table: Array
) -> None:
    """Add each value, or 1 if there are none, under its cell's column, unless that is -1."""
    for i in range(len(rows)):
        row, column = np.uint64(rows[i] + offset), columns[np.uint64(cells[i])]
        if column >= 0:
            value = values[i] if len(values) else 1.0
            table[row, np.uint64(column)] += value


@lean_kernel
def add_to_clusters(
    clusters: Array, codes: Array, offset: int, factors: Array, vectors: Array, sums: Array
) -> None:
    """Add each row's factor, times its level's row of ``vectors``, to its cluster's sums."""
    for i in range(len(codes)):
        if factors[i] != 0:
            cluster, place = np.uint64(clusters[i]), np.uint64(codes[i] + offset)
            for j in range(vectors.shape[1]):
                sums[cluster, j] += factors[i] * vectors[place, j]


@lean_kernel
def add_powers(table: Array, sums: Array) -> None:
    """Each column's sum of squares, and of fourth powers."""
    for i in range(len(table)):
        for j in range(table.shape[1]):
            square = table[i, j] * table[i, j]
            sums[0, j] += square
            sums[1, j] += square * square
