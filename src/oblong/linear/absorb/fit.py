"""From a projection and slopes to errors and effects, for any model with absorbed categories."""

import operator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from oblong.core.errors import Caution
from oblong.core.linalg.products import linear_predictor
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.passes import Rows
from oblong.core.rows.variables import Roles
from oblong.linear.absorb import kernels
from oblong.linear.absorb.cross_table import CrossTable, join_groups
from oblong.linear.absorb.levels import LevelCodes, Levels
from oblong.linear.absorb.lookup import pack_labels
from oblong.linear.absorb.projection import Projection
from oblong.linear.absorb.records import AbsorbedEffects, CategoryEffects
from oblong.linear.absorb.structure import (
    MAX_LEVERAGE_LEVELS,
    AbsorbedLeverage,
    Linkage,
    count_effects,
    find_links,
    find_nested,
)
from oblong.linear.covariance.choice import choose_covariance
from oblong.linear.covariance.sandwich import Scores
from oblong.linear.records import Uncertainty

_FEW_DEFAULT_CLUSTERS = 10
_CLUSTERING_TYPES = ("auto", "cluster", "jackknife")


@dataclass(frozen=True)
class Absorption:
    """The last projection of a fit, with what follows from its pattern of levels."""

    projection: Projection

    @cached_property
    def links(self) -> list[Linkage]:
        return find_links(self.projection.equations)

    @cached_property
    def _counts(self) -> tuple[int, int]:
        return count_effects(self.projection.equations, self.links)

    def completed(self, scores: Scores, cov_type: str) -> Scores:
        """Scores of demeaned rows, with the effects counted and any default clusters in place.

        The projection cannot be solved again afterwards.
        """
        levels, equations, rank = self.projection.levels, self.projection.equations, self._counts[0]
        clustered = partial(_with_default_clusters, levels=levels, cov_type=cov_type)
        nested = [False] * len(levels.sizes)
        if cov_type != "hac":
            nested = find_nested(clustered(self.projection.source), levels)
        # fixest's count, which takes every category to be connected to the others.
        n_charged = 1 + sum(
            size - 1 for size, it in zip(levels.sizes, nested, strict=True) if not it
        )
        is_small = levels.codes.n_levels - equations.low <= MAX_LEVERAGE_LEVELS
        has_leverage = is_small and cov_type in ("hc2", "hc3")
        if not has_leverage:
            equations.forget_tables()
        return replace(
            scores,
            rows=clustered(scores.rows),
            n_absorbed=rank,
            n_nested=rank - n_charged,
            absorbed_leverage=AbsorbedLeverage(levels.codes, equations) if has_leverage else None,
        )

    def estimate(
        self, scores: Scores, cov_type: str, lags: int | None
    ) -> tuple[Uncertainty, tuple[Caution, ...]]:
        """The covariance from ``completed`` scores. It says so if the clusters are the default."""
        roles = scores.rows.variables.roles
        uncertainty, cautions = choose_covariance(cov_type, roles, lags).estimate(scores)
        named = self.projection.source.variables.roles.clusters
        if uncertainty.groups and roles.clusters != named:
            reason = "no clusters were named, so they are the absorbed category with most levels"
            reasons = "; ".join(filter(None, [reason, uncertainty.reason]))
            uncertainty = replace(uncertainty, reason=reasons)
            if (count := uncertainty.n_groups[0]) < _FEW_DEFAULT_CLUSTERS:
                message = (
                    f"The default clusters are the levels of {uncertainty.groups[0]}, which are "
                    f"only {count}. If rows are independent, give {option('cov_type', 'hc1')}; "
                    f"or name finer {option('clusters')}."
                )
                cautions = (*cautions, Caution("data", message))
        return uncertainty, cautions

    def effects(self, slopes: Array) -> AbsorbedEffects:
        """The effects in the projected y less X @ slopes. Singletons' levels fit their rows."""
        projection = self.projection
        levels, spans = projection.levels, projection.levels.codes.spans
        values = projection.effects @ np.append(-slopes, 1.0)
        counts = np.where(projection.equations.weights > 0, levels.counts, 0.0)
        values[counts == 0] = 0.0
        if len(levels.owners):
            residuals = _singleton_residuals(projection.source, levels, slopes)
            kernels.restore_singletons(levels.singletons, levels.owners, residuals, values)
        all_counts = counts + np.bincount(levels.singletons.ravel(), minlength=len(counts))
        order = levels.codes.order
        details: list[dict[str, Any]] = [{} for _ in spans]
        for link in reversed(self.links):
            groups = _normalise(link, levels, all_counts, values)
            details[link.category] = {"anchor": order[link.anchor], **groups}
        values[all_counts == 0] = np.nan
        categories = (
            CategoryEffects(
                levels.names[f],
                tuple(map(pack_labels, levels.labels[f].parts)),
                values[spans[f]],
                counts[spans[f]].astype(np.int64),
                **details[f],
            )
            for f in np.argsort(order)
        )
        rank, n_unfixed = self._counts
        return AbsorbedEffects(tuple(categories), rank, len(levels.owners), n_unfixed)


def check_covariance(cov_type: str, roles: Roles, lags: int | None) -> None:
    """Refuse a kind of errors that the roles cannot give, before any pass."""
    if _takes_default_clusters(cov_type, roles):
        roles = replace(roles, clusters=roles.absorb[:1])
    choose_covariance(cov_type, roles, lags)


def _takes_default_clusters(cov_type: str, roles: Roles) -> bool:
    return cov_type in _CLUSTERING_TYPES and not (roles.clusters or roles.time)


def _with_default_clusters(rows: Rows, levels: Levels, cov_type: str) -> Rows:
    roles, sizes = rows.variables.roles, levels.sizes
    if not _takes_default_clusters(cov_type, roles) or max(sizes) < 2:
        return rows
    largest = min(
        f for f, size in zip(levels.codes.order, sizes, strict=True) if size == max(sizes)
    )
    variables = replace(rows.variables, roles=replace(roles, clusters=(roles.absorb[largest],)))
    return rows.map(partial(_clustered_by, largest), variables)


def _clustered_by(category: int, block: Block) -> Block:
    return replace(block, clusters=(block.absorb[category],))


def _normalise(link: Linkage, levels: Levels, counts: Array, values: Array) -> dict[str, Array]:
    """Move each group's mean effect to the anchor. Number the groups, if there are several."""
    own, anchor = (levels.codes.spans[f] for f in (link.category, link.anchor))
    groups, singletons = link.groups.copy(), np.ascontiguousarray(levels.singletons.T)
    if len(levels.owners):
        ends, others = singletons[link.anchor], singletons[link.category]
        join_groups([CrossTable.of_edges(ends, others, np.ones(len(ends)), own)], own, groups)
    totals = np.bincount(groups[own], counts[own], len(groups))
    means = np.bincount(groups[own], counts[own] * values[own], len(groups)) / totals.clip(1)
    values[own] -= means[groups[own]]
    values[anchor] += means[groups[anchor]]
    if np.count_nonzero(totals) == 1:
        return {}
    numbers = np.cumsum(totals > 0, dtype=np.int32) - 1
    return {"groups": numbers[groups[own]], "anchor_groups": numbers[groups[anchor]]}


def _singleton_residuals(rows: Rows, levels: Levels, slopes: Array) -> Array:
    """y less X @ slopes for each singleton, in the order of their removal."""
    summarise = partial(_removed_rows, levels.codes, slopes)
    turn_of = np.full(levels.codes.n_levels, len(levels.owners))
    turn_of[levels.owners] = np.arange(len(levels.owners))
    residuals = np.empty(len(levels.owners))
    for codes, values in rows.reduce(summarise, operator.add, "Fitting the singletons"):
        residuals[turn_of[codes].min(axis=0)] = values
    return residuals


def _removed_rows(
    level_codes: LevelCodes, slopes: Array, block: Block
) -> list[tuple[Array, Array]]:
    codes = level_codes.of(block)
    is_removed = level_codes.without_singletons(block, codes).total_weights == 0
    if (weights := block.total_weights) is not None:
        is_removed &= weights > 0
    if not len(rows := np.flatnonzero(is_removed)):
        return []
    return [(codes[:, rows], block.y[rows] - linear_predictor(block.X.select(rows), slopes, 0.0))]
