"""Products with a cross-table, and the approximate factor of a graph's Laplacian.

Vectors have a row for each level from ``low`` on, padded to whole registers.
"""

from typing import Any

import numpy as np

from oblong.core.jit import lean_kernel, subroutine
from oblong.core.linalg.vectors import WIDTH, load, splat, store
from oblong.core.records import Array
from oblong.linear.absorb.kernels import Table

_BYTES = 8 * WIDTH


@subroutine
def _origin(vectors: Array, low: int) -> Any:
    """Where the row of level 0 would lie."""
    return np.int64(vectors.ctypes.data) - low * vectors.strides[0]


@subroutine
def _add_multiple(target: int, factor: float, vector: Any) -> None:
    store(target, load(target) + splat(factor) * vector)


@lean_kernel
def sweep(
    table: Table,
    inverses: Array,
    sums: Array,
    effects: Array,
    low: int,
    means: Array,
    out: Array,
    scratch: Array,
) -> None:
    """Each row's mean of what ``effects`` leave of its ``sums``, added to its partners in ``out``.

    Empty ``sums`` or ``effects`` are zeros, and an empty ``means`` or ``out`` is not filled.
    """
    rows, starts, stops, columns, values = table
    stride, held = 8 * len(scratch), np.int64(scratch.ctypes.data)
    for i in range(len(rows)):
        row, begin, end = np.uint64(rows[i]), np.uint64(starts[i]), np.uint64(stops[i])
        for j in range(sums.shape[1]):
            scratch[j] = sums[row, j]
        for offset in range(0, stride, _BYTES):
            source, target = _origin(effects, low) + offset, _origin(out, low) + offset
            mean = load(held + offset) if len(sums) else splat(0.0)
            other = splat(0.0)
            for entry in range(begin, end if len(effects) else begin):  # Two sums, in turn.
                term = splat(values[entry]) * load(source + columns[entry] * stride)
                mean, other = other, mean - term
            mean = (mean + other) * splat(inverses[row])
            for entry in range(begin, end if len(out) else begin):
                _add_multiple(target + columns[entry] * stride, values[entry], mean)
            store(held + offset, mean)
        for j in range(means.shape[1]):
            means[row, j] = scratch[j]


@lean_kernel
def add_symmetric_product(table: Table, effects: Array, low: int, out: Array) -> None:
    """Add the table and its transpose, times ``effects``."""
    rows, starts, stops, columns, values = table
    stride = effects.strides[0]
    for i in range(len(rows)):
        for offset in range(0, stride, _BYTES):
            source, target = _origin(effects, low) + offset, _origin(out, low) + offset
            own, total = load(source + rows[i] * stride), splat(0.0)
            for entry in range(np.uint64(starts[i]), np.uint64(stops[i])):
                total = total + splat(values[entry]) * load(source + columns[entry] * stride)
                _add_multiple(target + columns[entry] * stride, values[entry], own)
            _add_multiple(target + rows[i] * stride, 1.0, total)


@lean_kernel
def add_diagonal(table: Table, inverses: Array, low: int, diagonal: Array) -> None:
    """The weight of each later level that the first category does not explain."""
    rows, starts, stops, columns, values = table
    for i in range(len(rows)):
        inverse = inverses[rows[i]]
        for entry in range(np.uint64(starts[i]), np.uint64(stops[i])):
            value = np.float64(values[entry])
            diagonal[np.uint64(columns[entry] - low)] += value * (1 - value * inverse)


@subroutine
def _sort_star(ends: Array, weights: Array, size: int) -> float:
    """Put the lightest edges first, by Shell's sort, and return their total weight."""
    gap = size
    while gap > 1:
        gap = gap // 3 + 1 if gap > 2 else 1
        for i in range(gap, size):
            end, weight, j = ends[i], weights[i], i
            while j >= gap and weights[j - gap] > weight:
                ends[j], weights[j] = ends[j - gap], weights[j - gap]
                j -= gap
            ends[j], weights[j] = end, weight
    total = 0.0
    for i in range(size):
        total += weights[i]
    return total


@subroutine
def _sample_clique(weights: Array, size: int, seed: int, tails: Array, partners: Array) -> None:
    """Join each end of a star to one later end, drawn by weight. ``tails`` sums the later ones."""
    tails[size - 1] = 0.0
    for i in range(size - 2, -1, -1):
        tails[i] = tails[i + 1] + weights[i + 1]
    state = np.uint64(seed)
    for i in range(size - 1):
        # Knuth's linear congruential generator, with a shift that unties neighbouring seeds.
        state = (state ^ (state >> np.uint64(29))) * np.uint64(6364136223846793005)
        state += np.uint64(1442695040888963407)
        drawn, low, high = tails[i] * (state >> np.uint64(11)) * 2.0**-53, i + 1, size - 1
        while low < high:
            middle = (low + high) // 2
            if tails[middle] > drawn:
                low = middle + 1
            else:
                high = middle
        partners[i] = low


@lean_kernel
def sample_stars(
    table: Table,
    low: int,
    high: int,
    edges: Array,
    edge_weights: Array,
    whole: Array,
    real: Array,
) -> int:
    """Eliminate the rows, leaving edges among their columns from ``low`` to ``high``.

    ``whole`` and ``real`` are scratch. The count of edges is returned.
    """
    rows, starts, stops, columns, values = table
    ends, partners, weights, tails, count = whole[0], whole[1], real[0], real[1], 0
    for row in range(len(rows)):
        size = 0
        for entry in range(starts[row], stops[row]):
            if low <= columns[entry] < high:
                ends[size], weights[size] = columns[entry], values[entry]
                size += 1
        if size > 1:
            total = _sort_star(ends, weights, size)
            _sample_clique(weights, size, rows[row], tails, partners)
            for i in range(size - 1):
                one, other = ends[i], ends[partners[i]]
                edges[0, count], edges[1, count] = min(one, other), max(one, other)
                edge_weights[count] = weights[i] * (tails[i] / total)
                count += 1
    return count


@lean_kernel
def link_edges(targets: Array, heads: Array, following: Array, degrees: Array) -> None:
    """List each vertex's half-edges. Half-edge h leads to ``targets[h]``, and h ^ 1 leads back."""
    for half in range(len(targets)):
        vertex = targets[half ^ 1]
        following[half], heads[vertex] = heads[vertex], half
        degrees[vertex] += 1


@lean_kernel
def eliminate(
    vertices: Array,
    most: int,
    targets: Array,
    edge_weights: Array,
    heads: Array,
    following: Array,
    degrees: Array,
    pivots: Array,
    starts: Array,
    columns: Array,
    shares: Array,
    whole: Array,
    real: Array,
) -> int:
    """Eliminate the vertices of at most ``most`` edges, while the factor has room for them.

    Those done are moved to the front of ``vertices`` and counted. ``whole[2]`` starts at -1.
    """
    halves = whole[0]
    partners = whole[1]
    place = whole[2]
    weights = real[0]
    tails = real[1]
    done = 0
    for turn in range(len(vertices)):
        vertex, at = vertices[turn], starts[done]
        if degrees[vertex] > most or at + min(degrees[vertex], len(heads)) > len(columns):
            continue
        size, half = 0, heads[vertex]
        while half >= 0:
            end, weight = targets[half], edge_weights[half >> 1]
            if weight > 0:
                if place[end] < 0:
                    place[end], halves[size], weights[size] = size, half, 0.0
                    size += 1
                weights[place[end]] += weight
                degrees[end] -= 1
                edge_weights[half >> 1] = 0.0
            half = following[half]
        total = _sort_star(halves, weights, size)
        for i in range(size):
            columns[at + i], shares[at + i] = targets[halves[i]], weights[i] / total
            place[targets[halves[i]]] = -1
        if size:
            _sample_clique(weights, size, vertex, tails, partners)
        for i in range(size - 1):  # The edge to end i swings over to its partner.
            half, other = halves[i], columns[at + partners[i]]
            edge_weights[half >> 1] = weights[i] * (tails[i] / total)
            targets[half ^ 1], following[half], heads[other] = other, heads[other], half
            degrees[other] += 1
            degrees[targets[half]] += 1
        vertices[turn], vertices[done] = vertices[done], vertex
        pivots[done], starts[done + 1] = 1 / total if size else 0.0, at + size
        done += 1
    return done


@lean_kernel
def substitute(
    vertices: Array, starts: Array, columns: Array, shares: Array, pivots: Array, vectors: Array
) -> None:
    """Solve with the factor in place: forward, and then back."""
    stride = vectors.strides[0]
    for offset in range(0, stride, _BYTES):
        origin = _origin(vectors, 0) + offset
        for i in range(len(vertices)):
            own = load(origin + vertices[i] * stride)
            for entry in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
                _add_multiple(origin + columns[entry] * stride, shares[entry], own)
        for i in range(len(vertices) - 1, -1, -1):
            own = load(origin + vertices[i] * stride) * splat(pivots[i])
            for entry in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
                own = own + splat(shares[entry]) * load(origin + columns[entry] * stride)
            store(origin + vertices[i] * stride, own)
