"""The default for clusters: the usual errors, or the jackknife where those would be too small.

A term rests on G* = 1 / Σ s_g² clusters, where s_g is cluster g's partial leverage (MacKinnon,
Nielsen and Webb, 2023). The jackknife takes over if some G* is small, or if the clusters' means
have a high mean leverage.
"""

from functools import partial

import numpy as np

from oblong.core.inference import INTERCEPT
from oblong.core.linalg.buckets import KeySums, key_sums
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.pieces import Pieces
from oblong.linear.covariance.clustered import Clustered
from oblong.linear.covariance.jackknife import leave_clusters_out, with_left_out
from oblong.linear.covariance.sandwich import Estimate, sandwich
from oblong.linear.estimates import coefficient_df
from oblong.linear.scores import Scores

# The usual errors fall short by about the share of the clusters that a term's fit uses up. The
# study in docs/studies/least-squares.md gives the coverage that these limits reach.
_MIN_EFFECTIVE_CLUSTERS = 15
_MAX_MEAN_LEVERAGE = 0.125


def choose_for_clusters(scores: Scores) -> tuple[Estimate, str]:
    clustered = Clustered(adjusted=True)
    scores, kinds = clustered.sum_scores(scores)
    if len(kinds) == 1:
        kinds = [with_left_out(scores, kinds[0])]
    meat = clustered.meat_of(scores, kinds)
    usual = sandwich(clustered.name, scores, meat)
    has_error = scores.deciding_terms & ~np.isnan(coefficient_df(usual[0]))
    if len(kinds) > 1 or not has_error.any():
        return usual, "rows have clusters"
    [clusters] = kinds
    effective = np.where(has_error, clusters.effective, np.inf)
    most, j = _MAX_MEAN_LEVERAGE * len(clusters.ids), int(effective.argmin())
    n_confined = usual[0].n_confined
    if effective[j] < _MIN_EFFECTIVE_CLUSTERS:
        name = [INTERCEPT, *scores.rows.labels][j]
        reason = f"{name!r} rests on about {effective[j]:.0f} of the {len(clusters.ids):,} clusters"
    elif scores.solution.rank - n_confined > most and _between_rank(scores) - n_confined > most:
        reason = "many columns vary mostly between clusters"
    else:
        return usual, "every error rests on enough clusters"
    return sandwich(
        "jackknife", scores, leave_clusters_out(scores, clusters, meat, may_approximate=True)
    ), reason


def _between_rank(scores: Scores) -> float:
    """The summed leverage of the clusters' means: how many coefficients those alone determine."""
    if scores.n_nested > 0:  # The effects have taken those means.
        return 0.0
    summarise = partial(_column_sums, scores.solution.shift)
    sums = scores.rows.reduce(summarise, Pieces.merge, "Checking clusters").combined().sums
    sums = sums[sums[:, 0] > 0, :-1]
    return float(np.square(sums / np.sqrt(sums[:, :1]) @ scores.solution.root).sum())


def _column_sums(shift: Array, block: Block) -> Pieces[KeySums]:
    return key_sums(block, block.clusters[0].ids, block.weights_or_ones, shift).in_pieces()
