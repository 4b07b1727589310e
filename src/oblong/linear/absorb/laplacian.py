"""A preconditioner for thinly connected categories, from approximate Cholesky factors.

Two categories' equations are a graph's Laplacian, up to sign. Eliminating a vertex would join
all its neighbours; Kyng and Sachdeva (2016) draw a tree in place of that clique, with the same
expectation. The factor stays about as large as the graph, however the levels are connected.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from oblong.core.linalg.vectors import padded_zeros
from oblong.core.records import Array
from oblong.core.rows.passes import merge_all
from oblong.core.rows.pieces import Pieces
from oblong.core.threads import map_threads, stop_if_abandoned
from oblong.linear.absorb import solver_kernels
from oblong.linear.absorb.cross_table import CrossTable, disjoint_tables, in_pieces, list_pairs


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
        vectors = padded_zeros(len(self.levels), residuals.shape[1])
        np.multiply(residuals[self.levels], self.signs, out=vectors)
        solver_kernels.substitute(
            self.vertices, self.starts, self.columns, self.shares, self.pivots, vectors
        )
        out[self.levels] += vectors * self.signs


def factor_pairs(
    tables: Sequence[Sequence[CrossTable]], spans: Sequence[slice]
) -> list[LaplacianFactor]:
    """A factor for each pair of categories. Levels count from the end of the first category."""
    graphs = [(tables[f], spans[f], spans[h]) for f, h in combinations(range(1, len(spans)), 2)]
    graphs += [(_sampled_graph(tables[0], span), slice(0, 0), span) for span in spans[1:]]
    return list(map_threads(lambda graph: _factor(spans[0].stop, *graph), graphs))


def _factor(low: int, tables: Sequence[CrossTable], first: slice, second: slice) -> LaplacianFactor:
    """The graph's vertices are the levels of ``first``, which may be empty, and of ``second``."""
    rows, columns, weights = list_pairs(tables)
    inside, levels = (second.start <= columns) & (columns < second.stop), np.r_[first, second]
    vertex_of = np.empty(second.stop - low, dtype=np.int64)
    vertex_of[levels - low] = np.arange(len(levels))
    targets = vertex_of[np.column_stack([rows[inside], columns[inside]]).ravel() - low]
    signs = np.where(levels < second.start, -1.0, 1.0)[:, None]
    return LaplacianFactor(levels - low, signs, *_eliminate(len(levels), targets, weights[inside]))


def _sampled_graph(tables: Sequence[CrossTable], partners: slice) -> list[CrossTable]:
    """What is left among ``partners`` once the tables' rows are eliminated."""
    n_vertices = partners.stop - partners.start

    def sample(table: CrossTable) -> Pieces[CrossTable]:
        edges, weights = np.empty((2, table.n_pairs), dtype=np.int64), np.empty(table.n_pairs)
        scratch = _scratch(int((table.stops - table.starts).max()))
        count = solver_kernels.sample_stars(
            table.arrays, partners.start, partners.stop, edges, weights, *scratch
        )
        found = CrossTable.of_edges(edges[0, :count], edges[1, :count], weights[:count], partners)
        return in_pieces(found, n_vertices)

    return disjoint_tables(merge_all(map_threads(sample, tables), Pieces.merge), partners)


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
            for entries in (columns, shares):
                entries.resize(room + room // 2, refcheck=False)  # Neither has a view.
        most = max(most + most // 4 + 1, int(degrees[vertices[done:]].min()))
        done += solver_kernels.eliminate(
            *(vertices[done:], most, targets, weights, heads, following, degrees),
            *(pivots[done:], starts[done:], columns, shares, *scratch),
        )
    return vertices, starts, columns[: starts[-1]].copy(), shares[: starts[-1]].copy(), pivots
