"""The fitted effects as a model keeps them.

Only sums of effects are identified, so each category but the largest is made to average zero
within every connected group of levels (Abowd, Creecy and Kramarz, 2002).
"""

import operator
from functools import partial
from typing import Any

import numpy as np

from oblong.core.linalg.products import linear_predictor
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.passes import Rows
from oblong.linear.absorb import kernels
from oblong.linear.absorb.cross_table import CrossTable, join_groups
from oblong.linear.absorb.levels import LevelCodes, Levels
from oblong.linear.absorb.lookup import pack_labels
from oblong.linear.absorb.records import AbsorbedEffects, CategoryEffects
from oblong.linear.absorb.structure import Linkage, Pattern


def normalised_effects(
    values: Array, levels: Levels, pattern: Pattern, source: Rows, slopes: Array
) -> AbsorbedEffects:
    """From the effects in y - X @ slopes, which are overwritten. Singletons' fit their rows."""
    spans = levels.codes.spans
    counts = np.where(pattern.equations.weights > 0, levels.counts, 0.0)
    values[counts == 0] = 0.0
    if len(levels.owners):
        residuals = _singleton_residuals(source, levels, slopes)
        kernels.restore_singletons(levels.singletons, levels.owners, residuals, values)
    all_counts = counts + np.bincount(levels.singletons.ravel(), minlength=len(counts))
    order = levels.codes.order
    details: list[dict[str, Any]] = [{} for _ in spans]
    for link in reversed(pattern.links):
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
    return AbsorbedEffects(tuple(categories), pattern.rank, len(levels.owners), pattern.n_unfixed)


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
    removal_order = np.full(levels.codes.n_levels, len(levels.owners))
    removal_order[levels.owners] = np.arange(len(levels.owners))
    residuals = np.empty(len(levels.owners))
    for codes, values in rows.reduce(summarise, operator.add, "Fitting the singletons"):
        residuals[removal_order[codes].min(axis=0)] = values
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
