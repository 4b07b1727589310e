"""The cluster jackknife (CR3): V = (G - 1) / G Σ (b₋g - b)(b₋g - b)', for b₋g the fit without g.

See MacKinnon, Nielsen and Webb (2023). Effects and any first stage are fitted again each time.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from oblong.core.errors import InputError
from oblong.core.linalg.buckets import KeySums
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.key_index import KeyIndex
from oblong.core.rows.pieces import Pieces
from oblong.linear.covariance.clustered import Clustered, ClusterScores
from oblong.linear.covariance.groups import project_by_group
from oblong.linear.covariance.leave_out import MAX_CELLS, SINGULAR, Groups
from oblong.linear.covariance.robust import Robust
from oblong.linear.covariance.sandwich import Covariance, Meat, square_root
from oblong.linear.scores import Scores

_TOLERANCE = 1e-7  # The last residual is added too, which gains most clusters further digits.
_EXTRA_STEPS = 20  # Rounding may cost a few more than the one for each coefficient.
_ROWS_WORTH_PICKING = 3  # Copying a row out costs about twice its share of a pass.
# A row costs k² / 2 in its cluster's Gram matrix, and 2 k in each of ten or more steps.
_MAX_GRAM_COLUMNS = 40
_CACHED_CELLS = 2**19  # With 4 MB of Gram matrices, most rows would wait for memory.
# Fitting the effects again may take the default as long as a few more fits, or a fraction of a
# second. The named type may take a thousand fits.
_DEFAULT_FITS, _DEFAULT_WORK, _MOST_FITS = 4, 10**10, 1000


@dataclass(frozen=True)
class Jackknife(Covariance):
    """Without clusters, each row is left out. ``adjusted`` is as in ``Clustered``.

    If it ``may_approximate``, effects that are too costly to fit again stay as in the full fit.
    """

    name: str = "jackknife"
    may_approximate: bool = False
    adjusted: bool = False

    def meat(self, scores: Scores) -> Meat:
        clusters = scores.rows.variables.roles.clusters
        if len(clusters) > 1 or (scores.instrumented and not clusters):
            raise InputError(
                "The jackknife takes one kind of cluster, which instruments need. Name one, or "
                f"use {option('cov_type', 'auto')}."
            )
        if not clusters:
            meat = Robust("hc3", 2, adjusted=self.adjusted).meat(scores)
            return replace(meat, root=meat.root * (1 - 1 / scores.n_rows) ** 0.5)
        clustered = Clustered(adjusted=self.adjusted)
        scores, [summed] = clustered.sum_scores(scores, most=1)
        summed = with_left_out(scores, summed)
        meat = replace(clustered.meat_of(scores, [summed]), cautions=())
        return leave_clusters_out(scores, summed, meat, self.may_approximate)


def with_left_out(scores: Scores, clusters: ClusterScores) -> ClusterScores:
    """A dominant cluster calls for the jackknife, whose pass then also shows what it confines."""
    groups = Groups(scores, scores.rows.variables.roles.clusters[0])
    if not len(clusters.dominant) or not groups.are_crossed or scores.instrumented:
        return clusters
    n_cells = len(clusters.ids) * (scores.solution.rank + 1) ** 2
    if n_cells > MAX_CELLS or _is_costly(groups, len(clusters.ids)):
        return clusters
    parts = groups.left_out(scores.whitened, clusters.ids)
    return replace(clusters, left=np.concatenate(list(parts)))


def _is_costly(groups: Groups, n_clusters: int) -> bool:
    # A cluster with its own dummy leaves a singular matrix, and eigenvectors take some 10 k³.
    scores = groups.scores
    singular = 10 * scores.solution.rank**3 if scores.dummies and groups.are_crossed else 0
    work = (groups.work + singular) * n_clusters
    return work > max(_DEFAULT_FITS * groups.solve_work, _DEFAULT_WORK)


def leave_clusters_out(
    scores: Scores, clusters: ClusterScores, meat: Meat, may_approximate: bool = False
) -> Meat:
    """Turn the meat of clustered errors into the jackknife's."""
    groups, rank = Groups(scores, scores.rows.variables.roles.clusters[0]), scores.solution.rank
    if may_approximate and _is_costly(groups, len(clusters.ids)):
        groups = replace(groups, held=True)
        meat = replace(meat, details=meat.details | {"variant": "effects held as fitted"})
    elif groups.work * len(clusters.ids) > _MOST_FITS * groups.solve_work:
        raise InputError(
            f"The jackknife would fit the absorbed effects again for each of {len(clusters.ids):,} "
            f"clusters, and its limit is {_MOST_FITS:,}. Use {option('cov_type', 'auto')}."
        )
    if scores.instrumented:
        parts = groups.left_out(scores.instrumented, clusters.ids)
        changes = np.vstack([_two_stage_changes(left, rank) for left in parts])
    elif clusters.left is not None:
        changes = _changes(clusters.left)
    elif groups.are_crossed or (
        rank <= _MAX_GRAM_COLUMNS and len(clusters.ids) * rank**2 <= _CACHED_CELLS
    ):
        parts = groups.left_out(scores.whitened, clusters.ids)
        changes = np.vstack([_changes(left) for left in parts])
    else:
        changes = _changes_by_iteration(scores, clusters, meat.confined)
    return replace(meat, root=square_root(changes.T @ changes * (1 - 1 / len(changes))))


def _changes(left: Array) -> Array:
    """From the Gram matrices of [X, residual], with X orthonormal over all the rows."""
    grams, scores = left[:, :-1, :-1], left[:, :-1, -1:]
    # A cluster that takes less than 1 from the trace cannot leave a singular matrix.
    is_regular = grams.trace(axis1=1, axis2=2) > grams.shape[1] - 0.9
    changes = np.empty_like(scores)
    changes[is_regular] = np.linalg.solve(grams[is_regular], scores[is_regular])
    changes[~is_regular] = _generalised_solve(grams[~is_regular], scores[~is_regular])
    return changes[:, :, 0]


def _two_stage_changes(left: Array, rank: int) -> Array:
    """The same from those of [Z, X, residual]."""
    instruments, others = slice(-rank - 1), slice(-rank - 1, None)
    across = left[:, instruments, others]
    second = across.mT @ _generalised_solve(left[:, instruments, instruments], across)
    return _generalised_solve(second[:, :-1, :-1], second[:, :-1, -1:])[:, :, 0]


def _generalised_solve(grams: Array, right: Array) -> Array:
    values, vectors = np.linalg.eigh(grams)
    return vectors @ (vectors.mT @ right / np.where(values > SINGULAR, values, np.inf)[:, :, None])


def _changes_by_iteration(scores: Scores, clusters: ClusterScores, confined: Array | None) -> Array:
    """Without a cluster whose whitened Gram matrix is A and score s, the fit moves by (I - A)⁻¹ s.

    Conjugate gradients solve for all clusters in each pass, so no A is ever held.
    """
    solution = scores.solution

    def projected(vectors: Array) -> Array:
        """I - A is singular along confined directions, so leave them out: a generalised inverse."""
        return vectors if confined is None else vectors - vectors @ confined @ confined.T

    residual = projected(clusters.whitened).copy()
    changes, direction, size = np.zeros_like(residual), residual, np.vecdot(residual, residual)
    threshold, active = _TOLERANCE**2 * size.mean(), np.arange(len(size))
    for _ in range(solution.rank + _EXTRA_STEPS):
        is_open = size > threshold
        if not len(active := active[is_open]):
            break
        direction, size = direction[is_open], size[is_open]
        index, vectors = KeyIndex.of(clusters.ids[active])[0], direction @ solution.root.T
        summarise = partial(_gram_times, index, vectors, solution.shift)
        summed = scores.rows.reduce(summarise, Pieces.merge, "Leaving clusters out").combined()
        raw = np.zeros(vectors.shape)
        summed.add_to(raw, summed.ids)
        image = projected(direction - raw @ solution.root)
        length = (size / np.vecdot(direction, image))[:, None]
        changes[active] += length * direction
        residual[active] = left = residual[active] - length * image
        previous, size = size, np.vecdot(left, left)
        direction = left + (size / previous)[:, None] * direction
    return changes + residual


def _gram_times(index: KeyIndex, vectors: Array, shift: Array, block: Block) -> Pieces[KeySums]:
    """The Gram matrix of each cluster in the index times its vector, keyed by its position."""
    positions = np.empty(block.X.n_rows, dtype=np.int64)
    index.find(block.clusters[0].ids, positions)
    if 0 < len(wanted := np.flatnonzero(positions >= 0)) * _ROWS_WORTH_PICKING < len(positions):
        block = Block(block.X, block.y, block.total_weights).select(wanted)
        positions = positions[wanted]
    present, codes = KeyIndex.of(positions)
    sums, _ = project_by_group(block, shift, vectors[present.ids], codes, len(present.ids))
    counted = present.ids >= 0
    return KeySums(present.ids[counted], sums[counted, :-1]).in_pieces()
