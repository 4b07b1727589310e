"""The sums by cluster that the wild cluster bootstrap draws from. ``linear.bootstrap`` draws."""

from dataclasses import dataclass, replace

import numpy as np

from oblong.core.errors import Caution, InputError, quote_names
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.key_index import KeyIndex
from oblong.linear.covariance.clustered import Clustered, ClusterScores, check_cluster_count
from oblong.linear.covariance.confined import DOMINANT_SHARE
from oblong.linear.covariance.leave_out import MAX_CELLS, SINGULAR, Groups, GroupSums
from oblong.linear.covariance.sandwich import Covariance, Estimate, Meat, lacking_errors, sandwich
from oblong.linear.estimates import coefficient_df
from oblong.linear.records import Bootstrap, unshifted
from oblong.linear.scores import Scores

_MAX_CLUSTERS = 10_000  # Each term then takes seconds, and gains nothing over clustered errors.


@dataclass(frozen=True)
class WildBootstrap(Covariance):
    """Clustered errors, with p-values and intervals from the restricted bootstrap."""

    name: str = "wild"

    def estimate(self, scores: Scores) -> Estimate:
        solution = scores.solution
        if scores.instrumented or len(scores.rows.variables.roles.clusters) > 1:
            raise InputError(
                "The wild bootstrap takes one kind of cluster and no instruments. Use "
                f"{option('cov_type', 'auto')}."
            )
        if scores.df <= 0 or not solution.rank:
            return scores.classical(), ()
        if len(scores.candidates) > 1:
            scores, _ = Clustered().sum_scores(scores, most=1)
        # Sorted, so that the draws ignore the rows' order.
        ids = scores.rows.reduce(_cluster_ids, np.union1d, "Finding clusters")
        check_cluster_count(scores.rows.variables.roles.key_names("clusters")[0], len(ids))
        width = len(solution.shift) + 1
        if len(ids) > min(_MAX_CLUSTERS, MAX_CELLS // width**2):
            raise InputError(
                f"With {solution.rank:,} coefficients, the wild bootstrap takes at most "
                f"{min(_MAX_CLUSTERS, MAX_CELLS // width**2):,} clusters, not {len(ids):,}. Use "
                f"{option('cov_type', 'auto')}."
            )
        groups = Groups(scores, scores.rows.variables.roles.clusters[0])
        if (levels := groups.crossed_levels) and len(ids) * levels.n_crossed**2 > 4 * MAX_CELLS:
            groups = replace(groups, held=True)
        sums = groups.sums(scores.whitened, ids)
        root = unshifted(solution.root, solution.shift[:-1])
        shares = np.vecdot(root @ sums.grams[:, :-1, :-1], root)
        dominant = ids[(shares > DOMINANT_SHARE * shares.sum(axis=0)).any(axis=1)]
        clusters = ClusterScores(ids, sums.grams[:, :-1, -1], np.empty(0), dominant)
        meat = replace(Clustered().meat_of(scores, [clusters]), cautions=())
        found, cautions = sandwich(self.name, scores, meat)
        placebo = np.full(len(root), np.nan)
        for j in np.flatnonzero(scores.deciding_terms & np.isnan(coefficient_df(found))):
            placebo[j] = _placebo_p_value(sums, meat, root[j], solution.coefficients[j])
        if names := [scores.rows.labels[j - 1] for j in np.flatnonzero(placebo > 0).tolist()]:
            cautions = lacking_errors(scores, meat, found, "standard error")
            cautions = (*cautions, _placebo_caution(names, len(ids)))
        return replace(found, bootstrap=Bootstrap(root, _moments(sums), placebo)), cautions


def _cluster_ids(block: Block) -> Array:
    ids, weights = block.clusters[0].ids, block.total_weights
    return np.sort(KeyIndex.of(ids if weights is None else ids[weights > 0])[0].ids)


def _moments(sums: GroupSums) -> Array:
    """Each cluster's products of [X, residual] with orthonormal columns and crossed dummies."""
    if sums.by_level is None or sums.level_grams is None or sums.level_weights is None:
        return sums.grams[:, :-1]
    scales = sums.level_weights**-0.5
    values, vectors = np.linalg.eigh(sums.level_grams.sum(axis=0) * np.outer(scales, scales))
    whitener = vectors[:, values > SINGULAR] / np.sqrt(values[values > SINGULAR]) * scales[:, None]
    return np.concatenate([sums.grams[:, :-1], whitener.T @ sums.by_level[:-1]], axis=1)


def _placebo_p_value(sums: GroupSums, meat: Meat, row: Array, estimate: float) -> float:
    """The treated cluster's rank when its path over the periods is given to each cluster in turn.

    The statistic is that path's product with the cluster's residuals under no effect (Conley and
    Taber, 2011), over the path's norm in that cluster.
    """
    if sums.by_level is None or sums.level_grams is None or meat.confined is None:
        return np.nan
    shares = sums.grams[:, :-1, :-1] @ row @ row / (row @ row)
    if shares[treated := shares.argmax()] < 0.5:  # No cluster holds most of the term.
        return np.nan
    by_level, grams = sums.by_level[:-1], sums.level_grams[:-1]
    path = np.linalg.lstsq(grams[treated], by_level[treated, :, :-1] @ row, SINGULAR)[0]
    squares = grams @ path @ path
    # If the path misses most of that cluster's share, the levels are not its periods.
    if squares[treated] < 0.5 * shares[treated] * (row @ row):
        return np.nan
    products = by_level @ np.append(row * estimate / (row @ row), 1.0) @ path
    seen = squares > SINGULAR * squares[treated]
    own = abs(products[treated]) / np.sqrt(squares[treated])
    return float(np.mean(np.abs(products[seen]) / np.sqrt(squares[seen]) >= own))


def _placebo_caution(names: list[str], n_clusters: int) -> Caution:
    return Caution(
        "data",
        f"The p-value of {quote_names(names, 4)} ranks the one treated cluster among placebo "
        f"assignments to the others, so it is at least 1/{n_clusters:,}. It assumes that the "
        "treated cluster's noise is like theirs, as when it was chosen at random.",
    )
