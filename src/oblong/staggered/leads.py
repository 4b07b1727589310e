"""The test of parallel trends, from the untreated rows alone.

Indicators L of the last few periods before treatment join the untreated rows' fit, with all earlier
periods as the reference (Borusyak, Jaravel and Spiess, 2024). With λ their projection
on Z and e the fit's residuals, their coefficients are δ = (L'WL - L'WZλ)⁻¹ L'We. Their Wald
statistic is referred to Hotelling's T², since its covariance comes from few clusters.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from oblong.core.inference import HypothesisTest
from oblong.core.records import Array
from oblong.core.rows.matrix import read_only
from oblong.core.rows.shelf import Shelf
from oblong.linear.absorb import row_kernels
from oblong.linear.absorb.coded_rows import ONES, empty_sums
from oblong.linear.absorb.equations import ZERO_EIGENVALUE
from oblong.staggered.averages import (
    MOST_CONCENTRATION,
    Controls,
    Moments,
    add_residuals,
    count_by_cell,
    number_groups,
    sum_powers,
    total_by,
)
from oblong.staggered.imputation import ClusterSums, Coefficients, Imputation, Residuals, add_by
from oblong.staggered.panel import Panel
from oblong.staggered.records import TreatmentEffects

# Each further lead costs the test power. Under these limits it finds a pre-trend in at most 6% of
# the runs of any row in docs/studies/panel-studies.md.
_MOST_LEADS, _CLUSTERS_PER_LEAD = 10, 4


@dataclass(frozen=True)
class Leads:
    """The nearest lead comes first. ``scores`` has a row for each cluster."""

    event_times: Array
    effects: TreatmentEffects
    scores: Array

    @property
    def test(self) -> HypothesisTest | None:
        """Of the nearest leads: as many as have errors, and fewer than their degrees of freedom."""
        least_df = np.minimum.accumulate(self.effects.df)
        count = int((least_df >= np.arange(1, len(least_df) + 1)).sum())
        if not count:
            return None
        covariance = (self.scores.T @ self.scores)[:count, :count]
        values, df = self.effects.values[:count], float(least_df[count - 1])
        if np.linalg.matrix_rank(covariance, hermitian=True) < count:
            return None
        denominator_df = df - count + 1
        wald = float(values @ np.linalg.solve(covariance, values))
        statistic = wald * denominator_df / df / count
        p_value = float(special.fdtrc(count, denominator_df, statistic))
        return HypothesisTest(statistic, count, p_value, denominator_df)


def fit_leads(
    fit: Imputation, rows: Shelf[Residuals], controls: Controls, n_treated: int, is_adjusted: bool
) -> Leads | None:
    """None if no treated unit has two untreated periods. ``n_treated`` counts clusters."""
    panel, n_clusters = fit.panel, fit.panel.n_clusters
    counts, spans = count_by_cell(rows, panel.n_cells), _untreated_spans(panel)
    distances, columns = number_groups(-panel.event_times, (counts > 0) & (panel.event_times < 0))
    # Half of the treated units keep a period for the reference.
    count = min(
        int((distances < np.median(spans)).sum()), n_treated // _CLUSTERS_PER_LEAD, _MOST_LEADS
    )
    count = min(max(count, 1), len(distances) - 1)
    while count > 0:
        columns = np.where(columns < count, columns, -1).astype(np.int32)
        sums = fit.sums_by(rows, columns, count)
        concentration, scales = controls.measure(sums)
        found = fit.solve(Coefficients(sums.effects.copy(), sums.slopes))
        weights = fit.cluster_weights(rows, columns, sums)
        totals = np.ones(n_clusters) @ weights
        gram = np.diag(totals) - sums.effects.T @ found.effects - sums.slopes.T @ found.slopes
        if np.linalg.eigvalsh(gram / np.sqrt(np.outer(totals, totals)))[0] > 10 * ZERO_EIGENVALUE:
            break
        count -= 1  # Without units that are never treated, a linear trend is not identified.
    else:
        return None
    inverse, powers = np.linalg.inv(gram), sum_powers(weights)
    del sums, weights
    by_cell = np.zeros(panel.n_cells)
    for part in rows:
        add_by(part.cells, part.weights, part.values, by_cell)
    values = inverse @ total_by(columns, by_cell)
    effects, slopes, own = found.effects @ values, found.slopes @ values, powers[0] / totals**2
    of_cells = read_only(np.append(-values, 0.0)[columns])
    # A lead's own coefficient takes variance from its rows, as any mean does.
    scales = np.maximum(scales, (1 - np.minimum(own, MOST_CONCENTRATION)) ** -0.5)

    def refitted(part: Residuals) -> Residuals:
        left = fit.predictor(part.coded, part.X, effects, slopes)
        left += part.values
        row_kernels.add_effects(read_only(part.cells), 0, ONES, of_cells, left)
        return replace(part, values=left)

    rows = rows.map(refitted)
    add_residuals(rows, columns, scores := empty_sums(n_clusters, count))
    ClusterSums(fit, rows).subtract_from(scores, found)
    scores = scores @ (inverse * scales if is_adjusted else inverse)
    moments = Moments(totals, powers, concentration * totals, own * totals)
    df = moments.degrees_of_freedom(controls.n_clusters, is_adjusted)
    n_references = int((spans > distances[count - 1]).sum())
    df = np.minimum(df, n_references - 1 if n_references > 1 else np.nan)
    errors = np.where(np.isnan(df), np.nan, np.sqrt(sum_powers(scores)[0]))
    n_rows = total_by(columns, counts).astype(np.int64)
    return Leads(-distances[:count], TreatmentEffects(values, errors, df, n_rows), scores)


def _untreated_spans(panel: Panel) -> Array:
    """For each unit that adopts the treatment, how many steps before that it is first seen."""
    timing, positions = panel.timing, panel.positions
    is_adopter = timing.is_adopter
    return positions[timing.first_on[is_adopter]] - positions[timing.first_off[is_adopter]]
