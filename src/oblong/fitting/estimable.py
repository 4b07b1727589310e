"""What a table with gaps can show, so that its imputations invent nothing.

A linear relation among the design's columns that holds wherever a column is observed cannot be
broken by drawing that column. If the relation leaves the column out, the rows that break it are of
a kind in which it was never seen, and are left out of the fit. If the relation involves the column,
its slope would rest on the noise of the draws, and it is dropped.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from oblong.core.errors import Caution, quote_names
from oblong.core.folds import number_clusters
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.memory import MemoryRows
from oblong.core.rows.variables import Variables
from oblong.linear.least_squares import find_effects
from oblong.linear.records import RELATION_TOLERANCE, LinearFit
from oblong.linear.solution import Solution


@dataclass(frozen=True)
class Gaps:
    """The rows that have an incomplete column, and the design's columns that are made from it."""

    observed: Array
    derived: Array
    is_response: bool = False


@dataclass(frozen=True)
class Estimable:
    """Masks of the rows and of the design's columns to fit."""

    rows: Array
    columns: Array
    cautions: tuple[Caution, ...] = ()

    def restricted(self, block: Block) -> Block:
        if not self.columns.all():
            X = block.X
            block = replace(block, X=Matrix(X.to_numpy() * self.columns, X.n_rows, X.names))
        return block if self.rows.all() else block.select(np.flatnonzero(self.rows))

    def for_new_rows(self, fit: LinearFit) -> LinearFit:
        """A column that was set to zero for the fit need not be zero in new rows."""
        if (relations := fit.relations) is None:
            return fit
        slack = np.where(self.columns[~fit.kept[1:]], relations.slack, np.inf)
        return replace(fit, relations=replace(relations, slack=slack))


def find_estimable(
    block: Block, variables: Variables, gaps: Mapping[str, Gaps], fit_intercept: bool
) -> Estimable:
    """``block`` is any one of the completed tables."""
    rows, columns = np.ones(block.X.n_rows, dtype=bool), np.ones(block.X.n_columns, dtype=bool)
    cautions = []
    if (response := next((own for own in gaps.values() if own.is_response), None)) is not None:
        for keys in block.absorb:
            levels = number_clusters(keys.ids)
            rows &= (np.bincount(levels, response.observed) > 0)[levels]
        if not rows.all():
            cautions.append(_left_out(variables.response or "y", int((~rows).sum())))

    def decide(among: Array, *, absorbs: bool) -> Solution:
        roles = variables.roles if absorbs else replace(variables.roles, absorb=())
        weights = among * (1.0 if block.weights is None else block.weights)
        source = MemoryRows(replace(block, weights=weights), replace(variables, roles=roles))
        effects = find_effects(source, fit_intercept or bool(block.absorb), drop_singletons=False)
        return effects.factorise(source).solve()

    complete = np.all([rows, *(own.observed for own in gaps.values())], axis=0)
    kept = decide(rows, absorbs=True).kept[1:]
    if complete.any() and decide(complete, absorbs=True).kept[1:][kept].all():
        return Estimable(rows, columns, tuple(cautions))
    for name, own in gaps.items():
        seen = decide(rows & own.observed, absorbs=False)
        if (relations := seen.relations) is not None:
            is_unseen = (kept & ~own.derived)[~seen.kept[1:]]
            design = np.column_stack([np.ones(len(rows)), block.X.to_numpy()])
            vectors, slack = relations.vectors[:, is_unseen], relations.slack[is_unseen]
            allowed = slack + RELATION_TOLERANCE * np.abs(design) @ np.abs(vectors)
            if (breaks := rows & (np.abs(design @ vectors) > allowed).any(axis=1)).any():
                rows &= ~breaks
                cautions.append(_left_out(name, int(breaks.sum())))
        if block.absorb and own.derived.any():
            seen = decide(rows & own.observed, absorbs=True)
        if (redundant := kept & own.derived & ~seen.kept[1:]).any():
            columns &= ~redundant
            names = quote_names([variables.labels[j] for j in np.flatnonzero(redundant)])
            message = (
                f"Wherever {name!r} is observed, the other terms or the absorbed effects explain "
                f"{names}, so only the draws could give it a slope."
            )
            cautions.append(Caution("data", message))
    return Estimable(rows, columns, tuple(cautions))


def _left_out(name: str, n_rows: int) -> Caution:
    message = (
        f"Left out {n_rows:,} row(s) of a group in which {name!r} is never observed, since nothing "
        "shows what it would be there."
    )
    return Caution("data", message)
