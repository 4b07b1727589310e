"""Cluster-robust covariances: the meat is Σ s_g s_g', over each cluster's summed scores s_g.

It is that of Liang and Zeger (1986), and for several kinds of Cameron, Gelbach and Miller (2011).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from oblong.core.errors import Caution, InputError
from oblong.core.linalg.buckets import KeySums, combine_sums
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.hashing import combine_ids
from oblong.core.rows.key_index import KeyIndex
from oblong.core.rows.pieces import Pieces, merge_each
from oblong.core.rows.variables import Key
from oblong.linear.covariance.candidates import choose_candidates
from oblong.linear.covariance.confined import DOMINANT_SHARE, find_confined, join_bases
from oblong.linear.covariance.groups import (
    sum_by_group,
    whiten_scores,
)
from oblong.linear.covariance.leave_out import confined_in, confined_to
from oblong.linear.covariance.leverage import Leverage, effective_count, score_df
from oblong.linear.covariance.robust import Robust
from oblong.linear.covariance.sandwich import Covariance, Meat, square_root
from oblong.linear.grouping import with_clusters
from oblong.linear.records import unshifted
from oblong.linear.scores import Scores
from oblong.linear.solution import Solution

_FEW_CLUSTERS = 30  # The least that Cameron, Gelbach and Miller (2008) take for many.
_MAX_WAYS = 4  # Each further kind of cluster doubles the work.
# With fewer effective clusters, one holds about four fifths of what is known of the term.
_MIN_EFFECTIVE = 1.5
# More clusters than this prime share rows of the table of shares, which halves the memory. That
# lowers only such degrees of freedom as are too many to matter.
_MAX_LEVERAGE_GROUPS = 16_381


@dataclass(frozen=True)
class ClusterScores:
    """The whitened scores of each cluster of one kind, and the effective number for each term.

    ``dominant`` are the ids of those that hold much of some term's variance. ``left`` has the
    whitened Gram matrix without each cluster, if that is known.
    """

    ids: Array
    whitened: Array
    effective: Array
    dominant: Array
    left: Array | None = None

    def confined(self, scores: Scores, key: Key) -> Array | None:
        if self.left is None:
            return confined_to(scores, key, self.dominant)
        return confined_in(self.left[np.isin(self.ids, self.dominant)])


@dataclass(frozen=True)
class Clustered(Covariance):
    """Products of each cluster's summed scores, times G / (G - 1) × (n - 1) / (n - k).

    Several kinds combine by inclusion and exclusion, and G is the smallest of their counts.
    If ``adjusted``, a term's degrees of freedom are its effective number of clusters, less one,
    or fewer if a few clusters' residuals make up most of its variance.
    """

    name: str = "cluster"
    adjusted: bool = False

    def meat(self, scores: Scores) -> Meat:
        return self.meat_of(*self.sum_scores(scores))

    def sum_scores(self, scores: Scores, most: int = 2) -> tuple[Scores, list[ClusterScores]]:
        """The scores with their clusters settled, on at ``most`` so many candidates, and sums."""
        if len(keys := scores.candidates) > 1:
            every = replace(scores, rows=with_clusters(scores.rows, keys))
            found = _sum_scores(every, [(k,) for k in range(len(keys))], n_with_leverages=1)
            whitened = [kind.whitened for kind in found]
            chosen = choose_candidates(scores, whitened, found[0].effective, most)
            if chosen == [0]:
                return scores, found[:1]
            scores = scores.clustered_by(tuple(keys[k] for k in chosen))
        names = scores.rows.variables.roles.key_names("clusters")
        if len(names) > _MAX_WAYS:
            raise InputError(f"Errors can be clustered at most {_MAX_WAYS} ways, not {len(names)}.")
        may_cross = len(names) > 1 or scores.n_absorbed - scores.n_nested > 1
        needs_leverages = self.adjusted or (may_cross and scores.effects is not None)
        found = _sum_scores(scores, [(k,) for k in range(len(names))], len(names) * needs_leverages)
        for name, clusters in zip(names, found, strict=True):
            check_cluster_count(name, len(clusters.ids))
        return scores, found

    def meat_of(self, scores: Scores, kinds: Sequence[ClusterScores]) -> Meat:
        counts = tuple(len(kind.ids) for kind in kinds)
        cautions: list[Caution] = []
        own = [kind.whitened.T @ kind.whitened for kind in kinds]
        confined = [
            find_confined(scores, products, partial(_ids, (k,))) for k, products in enumerate(own)
        ]
        for key, kind in zip(scores.rows.variables.roles.clusters, kinds, strict=True):
            confined.append(kind.confined(scores, key))
        products, term_df = np.sum(own, axis=0), None
        if len(kinds) > 1:
            products += _overlaps(scores, len(kinds))
            products, cautions = _without_negative_variances(scores, products)
        if self.adjusted:
            effective = np.min([kind.effective for kind in kinds], axis=0)
            term_df = np.min([_score_df(scores, kind) for kind in kinds], axis=0)
            term_df = np.clip(term_df, 1, min(counts) - 1) * (effective >= _MIN_EFFECTIVE)
        elif min(counts) < _FEW_CLUSTERS:
            message = f"With only {min(counts)} clusters, these intervals tend to be too narrow."
            cautions.append(Caution("data", message))
        if scores.dummies:
            term_df = _beside_dummies(scores, term_df, counts)
        groups = tuple(scores.rows.variables.roles.key_names("clusters"))
        return Meat(
            square_root(products * scores.group_factor(min(counts))),
            min(counts) - 1,
            term_df,
            join_bases(confined),
            "cluster",
            {"groups": groups, "n_groups": counts},
            tuple(cautions),
        )


def _beside_dummies(scores: Scores, term_df: Array | None, counts: tuple[int, ...]) -> Array:
    """The clusters' own dummies get no errors.

    With one kind and no effects they are found to be confined, so a sum that barely uses them, such
    as a marginal effect, keeps its error. All the noise that they show is then the other terms'.
    """
    free = scores.free_terms
    term_df = np.full(len(free), min(counts) - 1.0) if term_df is None else term_df
    if scores.effects or len(counts) > 1:
        return term_df * free
    others = term_df[scores.deciding_terms & (term_df > 0)]
    return np.where(free, term_df, others.min(initial=min(counts) - 1))


def check_cluster_count(name: str, count: int) -> None:
    if count < 2:
        raise InputError(
            f"Clustered errors need at least 2 clusters, but all rows have one {name!r}."
        )


def _score_df(scores: Scores, kind: ClusterScores) -> Array:
    root = unshifted(scores.solution.root, scores.solution.shift[:-1])
    influences = root @ kind.whitened.T
    squares = np.square(influences / np.abs(influences).max(axis=1, initial=1e-300)[:, None])
    return score_df(kind.effective - 1, squares.sum(axis=1), np.vecdot(squares, squares))


def _ids(ways: tuple[int, ...], block: Block) -> Array:
    return combine_ids([block.clusters[k].ids for k in ways])


def _sum_scores(
    scores: Scores, crossings: list[tuple[int, ...]], n_with_leverages: int
) -> list[ClusterScores]:
    """One pass, which also sums partial leverages for so many of the first crossings."""
    solution, found = scores.solution, []
    pieces = _sums_by_cluster(scores, crossings, n_with_leverages)
    for k in range(len(crossings)):
        summed = next(pieces)
        counted, whitened = whiten_scores(solution, summed.sums)
        ids = summed.ids[counted]
        effective, dominant = np.empty(0), ids[:0]
        if k < n_with_leverages:
            shares, labels = next(pieces), ids
            if len(summed) > _MAX_LEVERAGE_GROUPS:
                shares, labels = _pooled_by_hash(shares), ids % _MAX_LEVERAGE_GROUPS
            totals = np.ones(len(shares)) @ shares.sums  # NumPy's sum is slow down a narrow table.
            effective = effective_count(totals, np.vecdot(shares.sums.T, shares.sums.T))
            limits = np.where(scores.free_terms, DOMINANT_SHARE * totals, np.inf)
            if len(found_at := np.nonzero(shares.sums > limits)[0]):
                dominant = ids[np.isin(labels, shares.ids[found_at])]
        found.append(ClusterScores(ids, whitened, effective, dominant))
    return found


def _sums_by_cluster(
    scores: Scores, crossings: list[tuple[int, ...]], n_with_leverages: int
) -> Iterator[KeySums]:
    solution, known, keys = scores.solution, scores.known_sums, scores.rows.variables.roles.clusters
    if known is not None and known.solution is solution and max(map(len, crossings)) == 1:
        for k, (way,) in enumerate(crossings):
            yield from known.of(keys[way], k < n_with_leverages)
        return
    leverages = [Leverage.of(solution)] * n_with_leverages if n_with_leverages else []
    summarise = partial(_sums, solution, leverages, crossings)
    pieces = scores.rows.reduce(summarise, merge_each, "Clustering")
    while pieces:
        yield pieces.pop(0).combined()


def _sums(
    solution: Solution, leverages: list[Leverage], crossings: list[tuple[int, ...]], block: Block
) -> list[Pieces[KeySums]]:
    """For each crossing the scores by cluster, and then the partial leverages if wanted."""
    found = []
    for k, ways in enumerate(crossings):
        index, codes = KeyIndex.of(_ids(ways, block))
        leverage = leverages[k] if k < len(leverages) else None
        sums, shares = sum_by_group(solution, leverage, block, codes, len(index.ids))
        found.append(KeySums(index.ids, sums).in_pieces())
        if shares is not None:
            own = _combine_leverages([KeySums(index.ids, shares)])
            found.append(Pieces((own,), _combine_leverages, 2 * _MAX_LEVERAGE_GROUPS))
    return found


def _combine_leverages(pieces: Sequence[KeySums]) -> KeySums:
    partial_leverages = combine_sums(pieces) if len(pieces) > 1 else pieces[0]
    return (
        _pooled_by_hash(partial_leverages)
        if len(partial_leverages) > _MAX_LEVERAGE_GROUPS
        else partial_leverages
    )


def _pooled_by_hash(partial_leverages: KeySums) -> KeySums:
    return combine_sums(
        [KeySums(partial_leverages.ids % _MAX_LEVERAGE_GROUPS, partial_leverages.sums)]
    )


def _overlaps(scores: Scores, n_ways: int) -> Array:
    """The signed meats of the crossings. Where each cell is one row, as in a panel, that is HC0."""
    products = np.zeros((scores.solution.rank,) * 2)
    for size in range(2, n_ways + 1):
        for ways in combinations(range(n_ways), size):
            if _cells_are_rows(scores, ways):
                root = Robust("hc0").meat(scores).root
            else:
                root = _sum_scores(scores, [ways], n_with_leverages=0)[0].whitened.T
            products -= (-1) ** size * (root @ root.T)
    return products


def _cells_are_rows(scores: Scores, ways: tuple[int, ...]) -> bool:
    if scores.rows.variables.roles.frequencies:
        return False
    found = scores.rows.reduce(partial(_ids_if_distinct, ways), _join_distinct, "Crossing clusters")
    return bool(found) and _are_distinct(np.concatenate(found))


def _ids_if_distinct(ways: tuple[int, ...], block: Block) -> list[Array]:
    ids = _ids(ways, block)
    return [ids] if _are_distinct(ids) else []


def _are_distinct(ids: Array) -> bool:
    ids.sort()
    return bool((ids[1:] != ids[:-1]).all())


def _join_distinct(left: list[Array], right: list[Array]) -> list[Array]:
    return left + right if left and right else []


def _without_negative_variances(scores: Scores, products: Array) -> tuple[Array, list[Caution]]:
    """Set the coefficients' negative eigenvalues to zero, as fixest and R's sandwich do."""
    solution, terms = scores.solution, scores.free_terms
    root = unshifted(solution.root, solution.shift[:-1])[terms]
    basis, upper = np.linalg.qr(root.T)
    if len(root) < solution.rank:  # The clusters' dummies would pass their own to other terms.
        products = basis @ (basis.T @ products @ basis) @ basis.T
    values = np.linalg.eigvalsh(products)
    if values[0] >= -1e-12 * values[-1]:
        return products, []
    values, vectors = np.linalg.eigh(root @ products @ root.T)
    excess = basis @ np.linalg.solve(upper.T, vectors * np.sqrt(np.maximum(-values, 0.0)))
    message = (
        "The multiway covariance had negative eigenvalues, which were set to zero. This is common "
        "with few clusters of one kind, or with dummies for the clusters."
    )
    return products + excess @ excess.T, [Caution("data", message)]
