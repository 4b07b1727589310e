"""The loops of the valley test.

An edge joins centres a and b. A row's position along it is 0 at a and 1 at b. Rows arrive as
``scores``, their inner products with each centre (centres by rows), and ``gram`` holds the
centres' inner products with each other, so the loops serve any metric and any number of columns.
"""

import numpy as np

from oblong.core.jit import kernel, subroutine
from oblong.core.records import Array

# The test of an empty gap needs this many rows on each side, and this share of the two sides.
_MIN_SIDE_ROWS = 3
_MIN_SIDE_SHARE = 0.05
# Held-out rows whose sides are nearer than this have been drawn together by noise in the centres.
_DRAWN_TOGETHER = 0.85


@subroutine
def _window(offset: float, reach: float) -> float:
    """Epanechnikov's weight. It is log-concave, so smoothing with it adds no mode."""
    return max(0.0, 1.0 - (offset / reach) ** 2)


@kernel
def border_masses(scores: Array, gram: Array, reach: float) -> Array:
    """For each pair of centres, the weight of the rows that lie about midway between them."""
    n_centres, n_rows = scores.shape
    masses = np.zeros((n_centres, n_centres))
    for i in range(n_rows):
        first, second, lowest, next_lowest = 0, 0, np.inf, np.inf
        for k in range(n_centres):
            cost = 0.5 * gram[k, k] - scores[k, i]
            if cost < lowest:
                first, second, lowest, next_lowest = k, first, cost, lowest
            elif cost < next_lowest:
                second, next_lowest = k, cost
        length = gram[first, first] - 2 * gram[first, second] + gram[second, second]
        if length > 0:
            weight = _window((next_lowest - lowest) / length, reach)
            masses[first, second] += weight
            masses[second, first] += weight
    return masses


@kernel
def densest_tree(gram: Array, masses: Array) -> Array:
    """Edges that join all centres through their densest borders, of shape (n_centres - 1, 2).

    This is the minimum spanning tree (Prim) for the cost length / (mass + 1). The shortest edges
    would not do: they can cross the one gap between two long groups twice.
    """
    edges = np.zeros((len(gram) - 1, 2), np.intp)
    joined = np.zeros(len(gram), np.intp)
    joined[0] = 1
    for edge in range(len(edges)):
        lowest = np.inf
        for a in range(len(gram)):
            for b in range(len(gram) * joined[a]):
                cost = (gram[a, a] - 2 * gram[a, b] + gram[b, b]) / (masses[a, b] + 1) ** 2
                if not joined[b] and cost < lowest:
                    lowest, edges[edge, 0], edges[edge, 1] = cost, a, b
        joined[edges[edge, 1]] = 1
    return edges


@kernel
def edge_positions(scores: Array, gram: Array, edges: Array, fence: float) -> Array:
    """Each row's position along each edge, with shape (n_edges, n_rows).

    It is NaN once the row is ``fence`` of the way from the edge to any other centre, and for an
    edge with an end of -1.
    """
    n_centres, n_rows = scores.shape
    positions = np.empty((len(edges), n_rows))
    for edge in range(len(edges)):
        a, b, along = edges[edge, 0], edges[edge, 1], positions[edge]
        origin = gram[a, b] - gram[a, a]
        length = gram[b, b] - gram[a, b] - origin
        # Along a shorter edge, rounding error would make ties, and ties make valleys.
        if a < 0 or b < 0 or length <= 1e-11 * (gram[a, a] + gram[b, b]):
            along[:] = np.nan
            continue
        at_a, at_b = scores[a], scores[b]
        for i in range(n_rows):
            along[i] = (at_b[i] - at_a[i] - origin) / length
        for c in range(n_centres):
            if c in (a, b):
                continue
            # The edge's closest point to c is (1 - s) a + s b.
            s = min(1.0, max(0.0, (gram[b, c] - gram[a, c] - origin) / length))
            foot_foot = gram[a, a] + 2 * s * origin + s * s * length
            foot_c = (1 - s) * gram[a, c] + s * gram[b, c]
            limit = foot_c - foot_foot + fence * (gram[c, c] - 2 * foot_c + foot_foot)
            at_c = scores[c]
            for i in range(n_rows):
                beyond = at_c[i] - (1 - s) * at_a[i] - s * at_b[i] > limit
                along[i] = np.nan if beyond else along[i]
    return positions


@kernel
def edge_contrasts(positions: Array, stations: Array, reach: float) -> Array:
    """Compare the rows around each end of each edge with those around its valley.

    ``stations`` gives the positions of each edge's two ends and of its valley. A row's contrast
    is its window weight at the end less its weight at the valley. Returns the sums of the
    contrasts, of their sizes and of their squares, with shape (3, n_edges, 2 ends).
    """
    sums = np.empty((3, len(positions), 2))
    for edge in range(len(positions)):
        for end in range(2):
            peak, valley = stations[edge, end], stations[edge, 2]
            total, size, square = 0.0, 0.0, 0.0
            for position in positions[edge]:
                contrast = _window(position - peak, reach) - _window(position - valley, reach)
                contrast = 0.0 if np.isnan(position) else contrast
                total += contrast
                size += abs(contrast)
                square += contrast * contrast
            sums[0, edge, end], sums[1, edge, end], sums[2, edge, end] = total, size, square
    return sums


@kernel
def align_sides(positions: Array, labels: Array, edges: Array) -> Array:
    """Put the mean of the rows labelled a at 0, and of b at 1, if they have been drawn together.

    Returns each edge's p-value for an empty gap between those rows, or 1 if there is none. If the
    density does not fall towards the gap, m rows crowd into a share s of their side and the gap
    with a chance of at most s^(m - 1). One peak allows a fall on one side only.
    """
    p_values = np.empty(len(edges))
    count, total, low, high = np.empty(2), np.empty(2), np.empty(2), np.empty(2)
    for edge in range(len(edges)):
        a, b, along = edges[edge, 0], edges[edge, 1], positions[edge]
        for side in range(2):
            count[side], total[side], low[side], high[side] = 0.0, 0.0, np.inf, -np.inf
        for i in range(len(along)):
            if (labels[i] == a or labels[i] == b) and not np.isnan(along[i]):
                side = int(labels[i] == b)
                count[side] += 1
                total[side] += along[i]
                low[side], high[side] = min(low[side], along[i]), max(high[side], along[i])
        start, gap = total[0] / count[0], low[1] - high[0]
        length = total[1] / count[1] - start
        fewest = max(_MIN_SIDE_ROWS, _MIN_SIDE_SHARE * (count[0] + count[1]))
        is_empty = gap > 0 and min(count[0], count[1]) >= fewest
        for i in range(len(along)):
            is_empty = is_empty and not high[0] < along[i] < low[1]
            if 0 < length < _DRAWN_TOGETHER:
                along[i] = (along[i] - start) / length
        p_values[edge] = 0.0 if is_empty else 1.0
        for side in range(2 * is_empty):
            span = high[side] - low[side]
            p_values[edge] = max(p_values[edge], (span / (span + gap)) ** (count[side] - 1))
    return p_values
