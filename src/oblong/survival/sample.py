"""The rows of a Cox fit, sorted into risk sets, with the columns that those can estimate."""

from dataclasses import dataclass, replace

import numpy as np

from oblong.core.errors import InputError
from oblong.core.linalg.r_factor import check_width, factorise
from oblong.core.linalg.tiles import row_major_tiles
from oblong.core.records import Array
from oblong.core.risk_sets import RiskSets, sorted_risk_sets
from oblong.core.rows.block import Block, stack_blocks
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.memory import MemoryRows
from oblong.core.rows.passes import Rows, row_ranges
from oblong.core.rows.variables import Variables
from oblong.core.threads import map_threads
from oblong.linear.factor import JointFactor
from oblong.linear.records import ColumnRelations
from oblong.linear.solution import precedence, solve
from oblong.survival.curves import name_strata
from oblong.survival.kernels import place_rows
from oblong.survival.likelihood import CoxLikelihood

_MOST_REPEATED_CELLS = 2**28  # Two gigabytes.


@dataclass(frozen=True)
class Sample:
    """``block`` is in the user's order, with weights that were divided by their ``mean_weight``.

    ``likelihood`` holds its rows at the positions ``order``, and the columns that are ``kept``,
    less their ``centre``. ``scales`` are their deviations, and ``codes`` positions among the
    ``strata``.
    """

    block: Block
    mean_weight: float
    strata: tuple[str, ...]
    codes: Array
    order: Array
    likelihood: CoxLikelihood
    kept: Array
    centre: Array
    scales: Array
    relations: ColumnRelations | None


def arrange(rows: Rows) -> Sample:
    check_width(len(rows.labels))
    rows.expect_one_pass()
    block = _repeated(
        rows.gather() if isinstance(rows, MemoryRows) else stack_blocks(rows.blocks())
    )
    mean_weight = 1.0
    if block.weights is not None and block.weights.any():
        mean_weight = float(block.weights.mean(where=block.weights > 0))
        block = replace(block, weights=block.weights / mean_weight)
    strata, codes = name_strata(block.strata, block.X.n_rows)
    order, sets = sorted_risk_sets(block.y, codes if block.strata else None, block.weights)
    if not len(sets.times):
        raise InputError("No row has an event, so there is no hazard to estimate.")
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    kept, centre, scales, relations = _estimable(block, rows.variables, sets, places)
    X, columns = np.empty((len(order), int(kept.sum()))), np.flatnonzero(kept)

    def place(span: slice) -> None:
        for within, tile in row_major_tiles(block.X.select(span)):
            place_rows(tile, places[span][within], columns, centre[kept], X)

    list(map_threads(place, row_ranges(*X.shape) if X.size else []))
    offset = None if block.offset is None else block.offset[order]
    likelihood = CoxLikelihood(X, sets, offset)
    return Sample(
        block, mean_weight, strata, codes, order, likelihood, kept, centre, scales[kept], relations
    )


def _repeated(block: Block) -> Block:
    """Efron's likelihood counts the tied events, so a frequency is not the same as a weight."""
    if block.frequencies is None:
        return block
    if block.count() * (block.X.n_columns + 8) > _MOST_REPEATED_CELLS:
        raise InputError(f"The frequencies stand for {block.count():,} rows: too many to hold.")
    if not block.count():
        raise InputError("Every weight is zero, so no row is left to fit.")
    counts = block.frequencies * (True if block.weights is None else block.weights > 0)
    rows = np.repeat(np.arange(len(counts)), counts.astype(np.intp))
    return replace(block.select(rows), frequencies=None)


def _estimable(
    block: Block, variables: Variables, sets: RiskSets, places: Array
) -> tuple[Array, Array, Array, ColumnRelations | None]:
    """The rank decision, and the columns' means and deviations.

    The likelihood cannot see a combination of columns that is constant within each run of risk sets
    that share rows, such as a stratum, nor any row that is in no set.
    """
    is_used = (sets.first < len(sets.times)) & (sets.weights > 0)
    weights = None if is_used.all() else is_used[places].astype(np.float64)
    rows = MemoryRows(Block(block.X, np.zeros(len(places)), weights), variables)
    factor = JointFactor(rows, factorise(rows), True)
    solution, centre = factor.solve(), factor.r_factor.means[:-1]
    scales = factor.r_factor.scales[:-1]
    if sets.is_fresh.sum() == 1:
        return solution.kept[1:], centre, scales, solution.relations
    runs = np.append(sets.is_fresh.cumsum() - 1, 0)[sets.first][places]
    used, X = np.flatnonzero(is_used[places]), block.X.to_numpy()
    anchors = np.zeros(runs.max() + 1, np.intp)
    anchors[runs[used]] = used
    within = replace(rows.block, X=Matrix(X - X[anchors][runs], len(X)))
    found = solve(
        factorise(MemoryRows(within)), order=precedence(variables), sizes=factor.sizes[:-1]
    )
    return found.kept[1:] & solution.kept[1:], centre, scales, None
