"""Averages of the treated rows' effects, with their errors.

A cluster's score is Σ a (τ - τ̄) over its treated rows, less Σ w e z'λ over its untreated ones,
where τ̄ is the mean effect of the row's cohort and period. The variance is the scores' sum of
squares (Borusyak, Jaravel and Spiess, 2024). That is far too small where cohorts hold few
clusters, so the default errors add three things of our own:

- A cell that one cluster dominates is centred on its horizon's mean, or else on the overall one.
- Both kinds of residual regain the variance that their mean took (see ``shares``).
- Each average has Welch's degrees of freedom for its effective numbers of treated and untreated
  clusters.

docs/studies/panel-studies.md gives the coverage with and without them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from oblong.core.ranges import ranges_within
from oblong.core.records import Array
from oblong.core.rows.matrix import read_only
from oblong.core.rows.shelf import Shelf
from oblong.linear.absorb.coded_rows import ONES, empty_sums
from oblong.linear.absorb.equations import inverse_of
from oblong.staggered import kernels
from oblong.staggered.imputation import ClusterSums, Coefficients, Imputation, Residuals, add_by
from oblong.staggered.records import TreatmentEffects
from oblong.staggered.shares import ALONE, Shares

# Under 1.5 effective clusters, one holds four fifths of the weight: the rule of clustered errors.
MOST_CONCENTRATION = 1 / 1.5
_BATCH_CELLS = 2**22  # 32 MB for each of the arrays with a row for every level or cluster.


class Controls:
    """The untreated rows' shares in the period, and in any other category that holds it.

    ``n_clusters`` counts the clusters that have such rows, or treated ones that are imputed.
    """

    def __init__(
        self, fit: Imputation, rows: Shelf[Residuals], categories: Sequence[int], n_clusters: int
    ) -> None:
        self.n_clusters = n_clusters
        self.spans = [fit.equations.codes.spans[f] for f in categories]
        self.shares = [
            Shares(rows, partial(_level, f, span), span.stop - span.start, fit.panel.n_clusters)
            for f, span in zip(categories, self.spans, strict=True)
        ]

    def measure(self, sums: Coefficients) -> tuple[Array, Array]:
        """For the untreated clusters that some groups of rows are compared with: their Σs², and
        the factor that restores their scores' variance.
        """
        found = np.array(
            [
                np.array([each.concentration, each.shown]) @ sums.effects[span]
                for each, span in zip(self.shares, self.spans, strict=True)
            ]
        )
        actual, shown = found[found[:, 0].argmax(axis=0), :, np.arange(found.shape[2])].T
        totals = np.ones(self.spans[0].stop - self.spans[0].start) @ sums.effects[self.spans[0]]
        return actual / totals, np.sqrt(actual * inverse_of(shown, ALONE * actual))


def _level(category: int, span: slice, part: Residuals) -> Array:
    return part.coded.codes[category] - np.int32(span.start)


@dataclass(frozen=True)
class Moments:
    """What the errors of some averages rest on, each summed over its rows and not yet divided.

    ``powers`` sums the squares and fourth powers of the clusters' weights. ``controls`` and
    ``centring`` are weighted sums of Σs², among the untreated rows and in the means τ̄.
    """

    weights: Array
    powers: Array
    controls: Array
    centring: Array

    def degrees_of_freedom(self, n_clusters: int, is_adjusted: bool) -> Array:
        """NaN where one cluster holds nearly all of either side."""
        treated = self.powers[0] / self.weights**2
        controls, centring = self.controls / self.weights, self.centring / self.weights
        treated_df = np.maximum(self.powers[0] ** 2 / self.powers[1] * (1 - centring), 1)
        control_df = np.maximum(1 / controls - 1, 1)
        df = (treated + controls) ** 2 / (treated**2 / treated_df + controls**2 / control_df)
        df = np.minimum(df if is_adjusted else np.inf, n_clusters - 1)
        return np.where(np.maximum(treated, controls) > MOST_CONCENTRATION, np.nan, df)


def add_residuals(rows: Iterable[Residuals], columns: Array, scores: Array) -> None:
    """Add each cluster's weighted sum of the residuals in some groups of cells."""
    for part in rows:
        part.add_by_column(part.clusters, 0, columns, part.values, scores)


def sum_powers(weights: Array) -> Array:
    kernels.add_powers(read_only(weights), powers := np.zeros((2, weights.shape[1])))
    return powers


def count_by_cell(rows: Shelf[Residuals], n_cells: int) -> Array:
    counts = np.zeros(n_cells)
    for part in rows:
        add_by(part.cells, part.counts, ONES, counts)
    return counts


def total_by(columns: Array, values: Array) -> Array:
    """Sums over cells, of which those in the column -1 are left out."""
    return np.bincount(columns + 1, values)[1:]


def number_groups(labels: Array, is_used: Array) -> tuple[Array, Array]:
    """The distinct labels of the cells that are used, and each cell's position among them or -1."""
    distinct, columns = np.unique(labels[is_used]), np.full(len(labels), -1, dtype=np.int32)
    columns[is_used] = distinct.searchsorted(labels[is_used])
    return distinct, columns


class Averages:
    """Of the treated rows' effects, over any groups of cells."""

    def __init__(
        self,
        fit: Imputation,
        untreated: Shelf[Residuals],
        treated: Shelf[Residuals],
        controls: Controls,
        is_adjusted: bool,
    ) -> None:
        self.fit, self.controls, self.is_adjusted = fit, controls, is_adjusted
        panel, self.n_clusters = fit.panel, fit.panel.n_clusters
        self.cells = Shares(treated, lambda part: part.cells, panel.n_cells, self.n_clusters)
        self.counts, self.is_used = count_by_cell(treated, panel.n_cells), self.cells.totals > 0
        self.horizons, self.horizon_of = number_groups(panel.event_times, self.is_used)
        self.centring = self.cells.concentration.copy()
        self.coarser: list[tuple[Array, Array, Shares]] = []
        for groups in (self.horizon_of, np.zeros_like(self.horizon_of)) if is_adjusted else ():
            if (is_lone := self.is_used & (self.centring > MOST_CONCENTRATION)).any():
                group_of = partial(_group, groups)
                shares = Shares(treated, group_of, groups.max() + 1, self.n_clusters)
                self.centring[is_lone] = shares.concentration[groups[is_lone]]
                self.coarser.append((is_lone, groups, shares))
        self.treated = treated.map(self._centred)
        self.untreated = ClusterSums(fit, untreated)

    def _centred(self, part: Residuals) -> Residuals:
        values = part.values - self.cells.means.take(part.cells)
        if self.is_adjusted:
            values *= self.cells.scales(part, part.cells)
        for is_lone, groups, shares in self.coarser:
            own = groups.take(part.cells)
            distances = (part.values - shares.means.take(own)) * shares.scales(part, own)
            np.copyto(values, distances, where=is_lone.take(part.cells))
        return replace(part, values=values)

    def by_horizon(self) -> tuple[TreatmentEffects, TreatmentEffects, Array]:
        """The overall average, each horizon's, and the clusters' scores in the horizons'."""
        columns, width = self.horizon_of, len(self.horizons)
        scores, powers = empty_sums(self.n_clusters, width), np.empty((2, width))
        controls, cluster_weights = np.empty(width), np.zeros(self.n_clusters)
        for batch in self._batches(width):
            weights, powers[:, batch], controls[batch] = self._score(
                columns, batch, scores[:, batch]
            )
            cluster_weights += weights
        totals, overall = total_by(columns, self.cells.totals), scores @ np.ones((width, 1))
        average = self._effects(
            self.is_used - 1,
            np.square(overall).sum(axis=0),
            sum_powers(cluster_weights[:, None]),
            np.array([controls @ totals / totals.sum()]),
        )
        each = self._effects(columns, sum_powers(scores)[0], powers, controls)
        scores /= totals
        return average, each, scores

    def by_cohort(self) -> tuple[Array, TreatmentEffects]:
        """The rank of each cohort's start, and its average."""
        panel = self.fit.panel
        starts = np.repeat(np.append(panel.starts, -1), panel.timing.n_periods)
        starts, columns = number_groups(starts, self.is_used)
        found = []
        for batch in self._batches(len(starts)):
            scores = empty_sums(self.n_clusters, batch.stop - batch.start)
            _, powers, controls = self._score(columns, batch, scores)
            found.append((sum_powers(scores)[0], powers, controls))
        return starts, self._effects(columns, *map(np.hstack, zip(*found, strict=True)))

    def _batches(self, width: int) -> list[slice]:
        return ranges_within(
            _BATCH_CELLS, width, max(self.n_clusters, len(self.fit.equations.weights))
        )

    def _score(self, columns: Array, batch: slice, scores: Array) -> tuple[Array, Array, Array]:
        """Fill in the clusters' scores in some of the groups.

        Give each cluster's weight in them all, and each group's ``Moments.powers`` and Σs².
        """
        is_within = (batch.start <= columns) & (columns < batch.stop)
        columns = np.where(is_within, columns - batch.start, -1).astype(np.int32)
        sums = self.fit.sums_by(self.treated, columns, width := scores.shape[1])
        weights = self.fit.cluster_weights(self.treated, columns, sums)
        totals, powers = weights @ np.ones(width), sum_powers(weights)
        (controls, scales), found = self.controls.measure(sums), self.fit.solve(sums)
        add_residuals(self.treated, columns, scores)
        self.untreated.subtract_from(scores, found, scales if self.is_adjusted else 1.0)
        return totals, powers, controls

    def _effects(
        self, columns: Array, squares: Array, powers: Array, controls: Array
    ) -> TreatmentEffects:
        cells, totals = self.cells, total_by(columns, self.cells.totals)
        centring = total_by(columns, cells.totals * self.centring)
        moments = Moments(totals, powers, controls * totals, centring)
        df = moments.degrees_of_freedom(self.controls.n_clusters, self.is_adjusted)
        return TreatmentEffects(
            total_by(columns, cells.totals * cells.means) / totals,
            np.where(np.isnan(df), np.nan, np.sqrt(squares) / totals),
            df,
            total_by(columns, self.counts).astype(np.int64),
        )


def _group(groups: Array, part: Residuals) -> Array:
    return groups.take(part.cells)
