"""The cluster jackknife: the spread of the fits that each leave out one cluster."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from oblong.core.errors import InputError
from oblong.core.linalg.buckets import KeySums
from oblong.core.linalg.row_kernels import add_projections
from oblong.core.linalg.tiles import row_major_tiles
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.key_index import KeyIndex
from oblong.core.rows.matrix import read_only
from oblong.core.rows.pieces import Pieces
from oblong.linear.covariance.clustered import Clustered, ClusterScores
from oblong.linear.covariance.robust import Robust
from oblong.linear.covariance.sandwich import Covariance, Meat, square_root
from oblong.linear.scores import Scores

_TOLERANCE = 1e-11
_SPARE_STEPS = 20  # Rounding may cost a few more than the one for each coefficient.


@dataclass(frozen=True)
class Jackknife(Covariance):
    """(G - 1) / G times the products of the changes, about the full fit. Rows by default.

    If ``approximate``, any first stage and absorbed effects stay as they are in the full fit.
    """

    name: str = "jackknife"
    approximate: bool = False

    def meat(self, scores: Scores) -> Meat:
        clusters = scores.rows.variables.roles.clusters
        is_exact = not scores.instrumented and scores.n_absorbed - scores.n_nested <= 1
        if not (is_exact or self.approximate) or len(clusters) > 1:
            raise InputError(
                "The jackknife takes one kind of cluster, no instruments, and only absorbed "
                "effects that are nested in the clusters. Write other effects as C(name), or use "
                f"{option('cov_type', 'cluster')}."
            )
        if not clusters:
            meat = Robust("hc3", 2).meat(scores)
            return replace(meat, root=meat.root * (1 - 1 / scores.n_rows) ** 0.5)
        [summed] = Clustered().sum_scores(scores)
        meat = replace(Clustered().meat_of(scores, [summed]), cautions=())
        return leave_clusters_out(scores, summed, meat)


def leave_clusters_out(scores: Scores, clusters: ClusterScores, meat: Meat) -> Meat:
    """Turn the meat of clustered errors into the jackknife's.

    Without a cluster whose whitened Gram matrix is A and score s, the fit moves by (I - A)⁻¹ s.
    Conjugate gradients solve for all clusters in each pass, so no A is ever held.
    """
    index, _ = KeyIndex.of(clusters.ids)
    solution, confined = scores.solution, meat.confined

    def free(vectors: Array) -> Array:
        """I - A is singular along confined directions, so leave them out: a generalised inverse."""
        return vectors if confined is None else vectors - vectors @ confined @ confined.T

    gap = free(clusters.whitened)
    changes, direction, size = np.zeros_like(gap), gap, np.vecdot(gap, gap)
    enough = _TOLERANCE**2 * size.mean()
    for _ in range(solution.rank + _SPARE_STEPS):
        if not (is_open := size > enough).any():
            break
        summarise = partial(_gram_times, index, direction @ solution.root.T, solution.shift)
        summed = scores.rows.reduce(summarise, Pieces.merge, "Leaving clusters out").combined()
        raw = np.zeros((len(gap), len(solution.shift)))
        summed.add_to(raw, summed.ids)
        image = free(direction - raw @ solution.root)
        length = np.divide(size, np.vecdot(direction, image), np.zeros(len(gap)), where=is_open)
        changes += length[:, None] * direction
        gap = gap - length[:, None] * image
        previous, size = size, np.vecdot(gap, gap)
        turn = np.divide(size, previous, np.zeros(len(gap)), where=is_open)
        direction = gap + turn[:, None] * direction
    return replace(meat, root=square_root(changes.T @ changes * (1 - 1 / len(changes))))


def _gram_times(index: KeyIndex, vectors: Array, shift: Array, block: Block) -> Pieces[KeySums]:
    """Each cluster's Gram matrix times its vector, keyed by the cluster's position."""
    present, codes = KeyIndex.of(block.clusters[0].ids)
    positions, weights = np.empty(len(present.ids), dtype=np.int64), block.total_weights
    index.find(present.ids, positions)
    own, sums = vectors[positions], np.zeros((len(positions), len(shift)))
    weights = read_only(np.ones(len(codes)) if weights is None else weights)
    for rows, tile in row_major_tiles(block.X):
        add_projections(tile, codes[rows], weights[rows], read_only(shift), own, sums)
    counted = positions >= 0  # The others have no weight.
    return KeySums(positions[counted], sums[counted]).in_pieces()
