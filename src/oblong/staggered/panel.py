"""A panel's rows as codes, with each row's cell: its unit's cohort and its period."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from oblong.core.errors import InputError
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.calendar import Calendar
from oblong.core.rows.keys import Keys
from oblong.core.rows.matrix import Matrix, read_only
from oblong.core.rows.passes import Rows
from oblong.core.rows.periods import period_ranks
from oblong.core.rows.shelf import Shelf
from oblong.linear.absorb.coded_rows import CodedRows
from oblong.linear.absorb.levels import LevelCodes, Levels, find_levels
from oblong.staggered import kernels
from oblong.staggered.timing import Timing

MAX_PERIODS = 2000  # The covariance of so many horizons takes 32 MB, and a second to decompose.


@dataclass(frozen=True)
class PanelRows:
    """Some rows. ``counts`` are how many observations each stands for, or empty for one each."""

    coded: CodedRows
    is_on: Array
    clusters: Array
    counts: Array
    X: Matrix
    y: Array


@dataclass(frozen=True)
class Panel:
    """``unit`` and ``period`` are categories of the ``levels``, and ``cluster`` is one or None.

    ``ranks`` orders the periods' levels, and ``positions`` counts the steps up to each rank.
    """

    rows: Shelf[PanelRows]
    levels: Levels
    unit: int
    period: int
    cluster: int | None
    n_clusters: int
    timing: Timing
    ranks: Array
    positions: Array
    step: str

    @classmethod
    def of(cls, rows: Rows) -> "Panel":
        roles, levels = rows.variables.roles, find_levels(rows, drop_singletons=False)
        keys, spans = [roles.absorb[f] for f in levels.codes.order], levels.codes.spans
        unit, period = map(keys.index, roles.panel)
        cluster = keys.index(roles.clusters[0]) if roles.clusters[0] in keys else None
        ranks = period_ranks(levels.labels[period])
        if len(ranks) > MAX_PERIODS:
            raise InputError(
                f"A staggered treatment takes at most {MAX_PERIODS:,} periods, and "
                f"{levels.names[period]} has {len(ranks):,}. Check that {option('panel')} names "
                "the unit first, or use longer periods."
            )
        if cluster is None:
            variables = replace(rows.variables, roles=replace(roles, absorb=roles.clusters))
            own = find_levels(rows.map(_clusters_as_levels, variables), drop_singletons=False).codes
        summarise = partial(
            _panel_rows, levels.codes, own if cluster is None else cluster, rows.in_memory
        )
        shelf = Shelf.of(rows, summarise, "Dating the treatment")
        parts = (
            (
                part.coded.codes[unit] - spans[unit].start,
                part.coded.codes[period] - spans[period].start,
                part.is_on,
            )
            for part in shelf
        )
        timing = Timing.of(parts, len(levels.labels[unit].ids), ranks)
        n_clusters = own.n_levels if cluster is None else len(levels.labels[cluster].ids)
        steps = _count_steps(levels.labels[period], levels.names[period], ranks)
        return cls(shelf, levels, unit, period, cluster, n_clusters, timing, ranks, *steps)

    def name_of(self, category: int, level: int) -> str:
        return ":".join(
            part[0] for part in self.levels.labels[category].names_at(np.array([level]))
        )

    def period_name(self, rank: int) -> str:
        return self.name_of(self.period, int((self.ranks == rank).argmax()))

    @cached_property
    def starts(self) -> Array:
        """The rank of each cohort's first treated period. One more cohort holds all other units."""
        return np.flatnonzero(np.bincount(self.timing.first_on[self.timing.is_adopter]))

    @property
    def n_cells(self) -> int:
        return (len(self.starts) + 1) * self.timing.n_periods

    @cached_property
    def event_times(self) -> Array:
        """Each cell's steps since its cohort's start; NaN in the last cohort."""
        times = self.positions - np.append(self.positions[self.starts], np.nan)[:, None]
        return times.ravel()

    @cached_property
    def _cell_parts(self) -> Array:
        """By level: its cohort's first cell for a unit, and its rank for a period."""
        timing, spans = self.timing, self.levels.codes.spans
        cohorts = np.where(
            timing.is_adopter, self.starts.searchsorted(timing.first_on), len(self.starts)
        )
        parts = np.zeros(self.levels.codes.n_levels, dtype=np.int32)
        parts[spans[self.unit]], parts[spans[self.period]] = cohorts * timing.n_periods, self.ranks
        return parts

    def cells_of(self, rows: CodedRows) -> Array:
        units, periods = (read_only(rows.codes[f]) for f in (self.unit, self.period))
        kernels.add_parts(units, periods, self._cell_parts, cells := np.empty_like(units))
        return cells


def _clusters_as_levels(block: Block) -> Block:
    return replace(block, absorb=block.clusters)


def _panel_rows(
    codes: LevelCodes, cluster: LevelCodes | int, in_memory: bool, block: Block
) -> PanelRows:
    assert block.treatment is not None
    coded = CodedRows.of(codes, block)
    if isinstance(cluster, int):
        clusters = coded.codes[cluster] - np.int32(codes.edges[cluster])
    else:
        clusters = cluster.of(_clusters_as_levels(block))[0].astype(np.int32)
    counts = np.empty(0) if block.frequencies is None else block.frequencies
    X = block.X if in_memory else Matrix(block.X.to_numpy(), len(coded))
    return PanelRows(coded, block.treatment == 1, clusters, counts, X, block.y)


def _count_steps(periods: Keys, name: str, ranks: Array) -> tuple[Array, str]:
    """Periods that have an order but no even steps, such as uneven waves, are one step apart."""
    try:
        calendar = Calendar.of(periods, name)
    except InputError:
        return np.arange(ranks.max() + 1.0), "one wave"
    times = np.unique(calendar.times(periods, name))
    return np.rint((times - times[0]) / calendar.step), str(calendar)
