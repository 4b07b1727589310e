"""A preconditioner for thinly connected categories, from approximate Cholesky factors.

Two categories' equations are a graph's Laplacian, up to sign. Eliminating a vertex would join
all its neighbours; Kyng and Sachdeva (2016) draw a tree in place of that clique, with the same
expectation. The factor stays about as large as the graph, however the levels are connected.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, pairwise

import numpy as np

from oblong.core.records import Array
from oblong.core.threads import map_threads, stop_if_abandoned
from oblong.linear.absorb import solver_kernels
from oblong.linear.absorb.cross_table import CrossTable, block_pairs, whole_table

_STARS_AT_ONCE = 2**15


@dataclass(frozen=True)
class LaplacianFactor:
    """An approximate inverse for some ``levels``, each with the sign that makes it a vertex."""

    levels: Array
    signs: Array
    vertices: Array
    starts: Array
    columns: Array
    shares: Array
    pivots: Array

    def add_solution(self, residuals: Array, out: Array) -> None:
        vectors = residuals[self.levels] * self.signs
        solver_kernels.substitute(
            self.vertices, self.starts, self.columns, self.shares, self.pivots, vectors
        )
        out[self.levels] += vectors * self.signs


def factor_pairs(table: CrossTable, spans: Sequence[slice]) -> list[LaplacianFactor]:
    """A factor for each pair of categories. Levels count from the end of the first category."""
    return list(map_threads(partial(_factor_pair, table, spans[0].stop), combinations(spans, 2)))


def _factor_pair(table: CrossTable, low: int, pair: tuple[slice, slice]) -> LaplacianFactor:
    first, second = pair
    levels = np.arange(second.start, second.stop)
    if first.start == 0:
        edges, first = _sampled_graph(table.part(first), second), slice(0, 0)
    else:
        edges, levels = table.part(first), np.r_[first, second]
    entries = slice(edges.starts[0], edges.starts[-1])
    ends = np.column_stack([np.repeat(edges.rows, np.diff(edges.starts)), edges.columns[entries]])
    inside = (second.start <= ends[:, 1]) & (ends[:, 1] < second.stop)
    targets = levels.searchsorted(ends[inside].ravel())
    signs = np.where(levels < second.start, -1.0, 1.0)[:, None]
    factor = _eliminate(len(levels), targets, edges.values[entries][inside])
    return LaplacianFactor(levels - low, signs, *factor)


def _sampled_graph(table: CrossTable, partners: slice) -> CrossTable:
    """What is left among ``partners`` once the table's rows are eliminated."""
    whole, real = _scratch(partners.stop - partners.start)
    pairs = None
    for start, stop in pairwise([*range(0, len(table), _STARS_AT_ONCE), len(table)]):
        stop_if_abandoned()
        it = table.part(slice(start, stop))
        most = it.starts[-1] - it.starts[0]
        edges, weights = np.empty((2, most), dtype=np.int64), np.empty(most)
        count = solver_kernels.sample_stars(
            *(it.rows, it.starts, it.columns, it.values),
            *(partners.start, partners.stop, edges, weights, whole, real),
        )
        found = block_pairs(edges[:, :count].copy(), weights[:count], whole.shape[1])
        pairs = found if pairs is None else pairs.merge(found)
    assert pairs is not None
    return whole_table(pairs, partners.stop)


def _scratch(n_vertices: int) -> tuple[Array, Array]:
    return np.full((3, n_vertices), -1), np.empty((2, n_vertices))


def _eliminate(n_vertices: int, targets: Array, weights: Array) -> tuple[Array, ...]:
    """Sweep over the vertices, each time taking those with a few more edges."""
    heads, degrees = np.full(n_vertices, -1), np.zeros(n_vertices, dtype=np.int64)
    following = np.empty_like(targets)
    solver_kernels.link_edges(targets, heads, following, degrees)
    vertices = np.random.default_rng(0).permutation(n_vertices)
    starts, pivots = np.zeros(n_vertices + 1, dtype=np.int64), np.empty(n_vertices)
    columns, shares = np.empty(0, dtype=np.int32), np.empty(0)
    done, most, scratch = 0, 1, _scratch(n_vertices)
    while done < n_vertices:
        stop_if_abandoned()
        if len(columns) < (room := starts[done] + len(targets) + n_vertices):
            columns, shares = np.resize(columns, room), np.resize(shares, room)
        most = max(most + most // 4 + 1, int(degrees[vertices[done:]].min()))
        done += solver_kernels.eliminate(
            *(vertices[done:], most, targets, weights, heads, following, degrees),
            *(pivots[done:], starts[done:], columns, shares, *scratch),
        )
    return vertices, starts, columns[: starts[-1]].copy(), shares[: starts[-1]].copy(), pivots
