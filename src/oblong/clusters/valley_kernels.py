"""The loops of the valley test. Like those of k-means, they allocate nothing.

An edge joins centres a and b. A row's position along it is 0 at a and 1 at b. Rows arrive as
``scores``, their inner products with each centre (centres by rows), and ``gram`` holds the
centres' inner products with each other, so the loops serve any metric and any number of columns.
"""

import numpy as np

from oblong.core.jit import lean_kernel, subroutine
from oblong.core.records import Array


@subroutine
def _window(offset: float) -> float:
    """Epanechnikov's weight. It is log-concave, so smoothing with it adds no mode."""
    return 1.0 - offset * offset if offset * offset < 1.0 else 0.0


@lean_kernel
def add_border_masses(scores: Array, gram: Array, reach: float, masses: Array) -> None:
    """For each pair of centres, add the weight of the rows that lie about midway between them."""
    for i in range(scores.shape[1]):
        first, second, lowest, next_lowest = 0, 0, np.inf, np.inf
        for k in range(len(gram)):
            cost = 0.5 * gram[k, k] - scores[k, i]
            if cost < lowest:
                first, second, lowest, next_lowest = k, first, cost, lowest
            elif cost < next_lowest:
                second, next_lowest = k, cost
        length = gram[first, first] - 2 * gram[first, second] + gram[second, second]
        masses[first, second] += _window((next_lowest - lowest) / (length * reach))


@lean_kernel
def write_positions(scores: Array, gram: Array, edges: Array, fence: float, out: Array) -> None:
    """Each row's position along each edge, with shape (n_edges, n_rows).

    It is NaN once the row is ``fence`` of the way from the edge to any other centre, and for an
    edge with an end of -1.
    """
    for edge in range(len(edges)):
        a, b = edges[edge, 0], edges[edge, 1]
        origin = gram[a, b] - gram[a, a]
        length = gram[b, b] - gram[a, b] - origin
        # Along a shorter edge, rounding error would make ties, and ties make valleys.
        if a < 0 or b < 0 or length <= 1e-11 * (gram[a, a] + gram[b, b]):
            length = np.nan
        for i in range(scores.shape[1]):
            out[edge, i] = (scores[b, i] - scores[a, i] - origin) / length
        for c in range(len(gram)):
            if c == a or c == b:  # noqa: SIM109 - a test of membership is slow to compile
                continue
            # The edge's closest point to c is (1 - s) a + s b.
            s = (gram[b, c] - gram[a, c] - origin) / length
            s = 0.0 if s < 0 else 1.0 if s > 1 else s
            foot_foot = gram[a, a] + 2 * s * origin + s * s * length
            foot_c = (1 - s) * gram[a, c] + s * gram[b, c]
            limit = foot_c - foot_foot + fence * (gram[c, c] - 2 * foot_c + foot_foot)
            for i in range(scores.shape[1]):
                beyond = scores[c, i] - (1 - s) * scores[a, i] - s * scores[b, i] > limit
                out[edge, i] = np.nan if beyond else out[edge, i]


@lean_kernel
def write_contrasts(positions: Array, windows: Array, reach: float, sums: Array) -> None:
    """Compare the rows around each end of each edge with those around its valley.

    ``windows`` gives the positions of each edge's two ends and of its valley. A row's contrast
    is its window weight at the end less its weight at the valley. Writes the sums of the
    contrasts, of their sizes and of their squares, with shape (3, n_edges, 2 ends).
    """
    for edge in range(len(positions)):
        for end in range(2):
            peak, valley = windows[edge, end], windows[edge, 2]
            total, size, square = 0.0, 0.0, 0.0
            for i in range(positions.shape[1]):
                at = positions[edge, i]
                contrast = _window((at - peak) / reach) - _window((at - valley) / reach)
                total += contrast
                size += abs(contrast)
                square += contrast * contrast
            sums[0, edge, end], sums[1, edge, end], sums[2, edge, end] = total, size, square


@lean_kernel
def write_sides(positions: Array, labels: Array, edges: Array, sides: Array) -> None:
    """The count, least and greatest of the positions of each end's own rows.

    ``sides`` has shape (3, n_edges, 2 ends).
    """
    for edge in range(len(edges)):
        for end in range(2):
            centre, count, low, high = edges[edge, end], 0.0, np.inf, -np.inf
            for i in range(len(labels)):
                at = positions[edge, i]
                if labels[i] == centre and at == at:
                    count += 1
                    low, high = at if at < low else low, at if at > high else high
            sides[0, edge, end], sides[1, edge, end], sides[2, edge, end] = count, low, high
