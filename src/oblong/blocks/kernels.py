"""Loops over many small symmetric matrices.

Each matrix is one row of an array, packed as its lower triangle in the order of
``np.tril_indices``.
"""

import numpy as np

from oblong.core.jit import kernel, subroutine
from oblong.core.records import Array

LANES = 64  # Matrices that are inverted side by side.


@subroutine
def _position(i: int, j: int) -> int:
    return i * (i + 1) // 2 + j if i >= j else j * (j + 1) // 2 + i


@kernel
def invert_packed(matrices: Array, size: int) -> None:
    """Invert the positive definite matrix at the start of each row, in place.

    The sweep operator runs on many matrices side by side, so that its loops vectorise however
    small they are.
    """
    length = size * (size + 1) // 2
    work = np.empty((length, LANES))
    column, scaled = np.empty((size, LANES)), np.empty((size, LANES))
    for first in range(0, len(matrices), LANES):
        for lane in range(LANES):
            row = min(first + lane, len(matrices) - 1)  # Spare lanes repeat the last matrix.
            for cell in range(length):
                work[cell, lane] = matrices[row, cell]
        for k in range(size):
            pivot = _position(k, k)
            for i in range(size):
                cell = _position(i, k)
                for lane in range(LANES):
                    column[i, lane] = work[cell, lane]
                    scaled[i, lane] = work[cell, lane] / work[pivot, lane]
            for i in range(size):
                for j in range(i + 1):
                    cell = _position(i, j)
                    for lane in range(LANES):
                        work[cell, lane] -= scaled[i, lane] * column[j, lane]
            for i in range(size):
                cell = _position(i, k)
                for lane in range(LANES):
                    work[cell, lane] = scaled[i, lane]
            for lane in range(LANES):
                work[pivot, lane] = -1.0 / column[k, lane]
        for lane in range(min(LANES, len(matrices) - first)):
            for cell in range(length):
                matrices[first + lane, cell] = -work[cell, lane]


@kernel
def multiply_packed(matrices: Array, which: Array, vectors: Array) -> Array:
    """Each vector times the matrix that ``which`` names for it."""
    products = np.zeros_like(vectors)
    for row in range(len(vectors)):
        vector, product = vectors[row], products[row]
        for i in range(len(vector)):
            line = matrices[which[row], _position(i, 0) :]
            value = vector[i]
            total = line[i] * value
            for j in range(i):
                total += line[j] * vector[j]
                product[j] += line[j] * value
            product[i] += total
    return products


@kernel
def add_outer_products(sums: Array, which: Array, vectors: Array, weights: Array) -> None:
    """Add each vector's weighted outer product to the matrix that ``which`` names for it."""
    for row in range(len(vectors)):
        vector = vectors[row]
        for i in range(len(vector)):
            line = sums[which[row], _position(i, 0) :]
            value = weights[row] * vector[i]
            for j in range(i + 1):
                line[j] += value * vector[j]


@kernel
def add_rows(sums: Array, which: Array, rows: Array, weights: Array) -> None:
    """Add each weighted row to the start of the row of ``sums`` that ``which`` names for it."""
    for row in range(len(rows)):
        target, weight = which[row], weights[row]
        for cell in range(rows.shape[1]):
            sums[target, cell] += weight * rows[row, cell]


@kernel
def congruence_map(transform: Array) -> Array:
    """The matrix that takes a packed M to the packed ``transform.T @ M @ transform``."""
    old, new = transform.shape
    result = np.empty((old * (old + 1) // 2, new * (new + 1) // 2))
    for a in range(old):
        for b in range(a + 1):
            share = 0.5 if a == b else 1.0
            for i in range(new):
                line = result[_position(a, b), _position(i, 0) :]
                first, second = share * transform[a, i], share * transform[b, i]
                for j in range(i + 1):
                    line[j] = first * transform[b, j] + second * transform[a, j]
    return result


@kernel
def take_block(matrix: Array, rows: Array, columns: Array) -> Array:
    """``matrix[np.ix_(rows, columns)]``, at the speed of a copy."""
    block = np.empty((len(rows), len(columns)))
    for i in range(len(rows)):
        target, source = block[i], matrix[rows[i]]
        for j in range(len(columns)):
            target[j] = source[np.uint64(columns[j])]
    return block


@kernel
def add_block(total: Array, rows: Array, columns: Array, block: Array, weight: float) -> None:
    """``total[np.ix_(rows, columns)] += weight * block``, at the speed of a copy."""
    for i in range(len(rows)):
        target, source = total[rows[i]], block[i]
        for j in range(len(columns)):
            target[np.uint64(columns[j])] += weight * source[j]


@kernel
def smallest_positions(distances: Array, count: int) -> Array:
    """The positions of the ``count`` smallest entries of each row."""
    positions = np.zeros((len(distances), count), np.int64)
    best = np.empty(count)
    for row in range(len(distances)):
        line, found = distances[row], positions[row]
        best[:] = np.inf
        worst = np.inf
        for position in range(len(line)):
            if line[position] < worst:
                slot = count - 1
                while slot and line[position] < best[slot - 1]:
                    best[slot], found[slot] = best[slot - 1], found[slot - 1]
                    slot -= 1
                best[slot], found[slot] = line[position], position
                worst = best[count - 1]
    return positions


@kernel
def neighbour_means(
    table: Array, missing: Array, nearest: Array, gaps: Array, few: int, many: int
) -> Array:
    """For each gap, a (row, column), the means over the nearest few and many rows that have it.

    If none of a row's ``nearest`` has it, their own filled values stand in.
    """
    means = np.empty((len(gaps), 2))
    for gap in range(len(gaps)):
        row, column = gaps[gap, 0], gaps[gap, 1]
        total, filled, count = 0.0, 0.0, 0
        for rank in range(nearest.shape[1]):
            donor = nearest[row, rank]
            filled += table[donor, column]
            if not missing[donor, column]:
                total += table[donor, column]
                count += 1
                if count <= few:
                    means[gap, 0] = total / count
                if count == many:
                    break
        if count:
            means[gap, 1] = total / count
        else:
            means[gap, 0] = means[gap, 1] = filled / nearest.shape[1]
    return means
