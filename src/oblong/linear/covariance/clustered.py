"""Covariances for rows that are dependent within clusters."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from oblong.core.errors import Caution, InputError
from oblong.core.linalg.tiles import design_tiles
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.linear.covariance.sandwich import Covariance, Meat, Scores
from oblong.linear.solution import Solution

_FEW_CLUSTERS = 30


class Clustered(Covariance):
    """Products of each cluster's summed scores, times G / (G - 1) × (n - 1) / (n - k)."""

    name = "cluster"

    def meat(self, scores: Scores) -> Meat:
        summarise = partial(_cluster_scores, scores.solution)
        summed = scores.rows.reduce(summarise, _ClusterScores.merge, "Clustering")
        n_clusters = len(summed.keys)
        if n_clusters < 2:
            raise InputError("Clustered errors need at least 2 clusters, but all rows are in one.")
        message = f"With only {n_clusters} clusters, clustered errors tend to be too small."
        cautions = (Caution("data", message),) if n_clusters < _FEW_CLUSTERS else ()
        whitened = summed.sums @ scores.solution.root
        factor = n_clusters / (n_clusters - 1) * (scores.n_rows - 1) / (scores.df + scores.n_nested)
        return Meat(whitened.T @ whitened * factor, n_clusters - 1, (n_clusters,), cautions)


@dataclass(frozen=True)
class _ClusterScores:
    keys: Array
    sums: Array

    def merge(self, other: "_ClusterScores") -> "_ClusterScores":
        keys = np.union1d(self.keys, other.keys)
        sums = np.zeros((len(keys), self.sums.shape[1]))
        sums[keys.searchsorted(self.keys)] = self.sums
        sums[keys.searchsorted(other.keys)] += other.sums
        return _ClusterScores(keys, sums)


def _cluster_scores(solution: Solution, block: Block) -> _ClusterScores:
    from oblong.core.linalg.buckets import bucket_sums  # Numba loads only for the fits that use it.

    residuals, to_residual = np.empty(block.X.n_rows), np.append(-solution.coefficients, 1.0)
    for rows, tile in design_tiles(block.X, solution.shift, block.y):
        residuals[rows] = tile @ to_residual
    [clusters] = block.clusters
    keys, buckets = np.unique(clusters.ids, return_inverse=True)
    factors = residuals if block.total_weights is None else residuals * block.total_weights
    sums = bucket_sums(block, buckets, factors, solution.shift, len(keys))[:, :-1]
    counted = np.bincount(buckets, block.total_weights) > 0
    return _ClusterScores(keys[counted], sums[counted])
