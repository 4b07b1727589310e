"""The last pass of a Cox fit, which also sums what the checks and the curves need.

The test of proportional hazards, the baseline hazard and the last Newton step all need the mean of
x over each risk set, so one read of X serves the three.
"""

from dataclasses import dataclass

import numpy as np

from oblong.core.lazy import lazy
from oblong.core.records import Array
from oblong.core.risk_sets import sorted_risk_sets
from oblong.survival import proportionality
from oblong.survival.curves import number_steps
from oblong.survival.kernels import sum_events
from oblong.survival.likelihood import CoxExpansion
from oblong.survival.sample import Sample


@dataclass(frozen=True)
class Clock:
    """For each set: g of the test of proportional hazards, its period, and its step of a curve."""

    values: Array
    periods: Array
    period_times: Array
    steps: Array
    first_sets: Array

    @classmethod
    def of(cls, sample: Sample) -> "Clock":
        sets = pooled = sample.likelihood.sets
        if (weights := sample.block.weights) is not None or sample.block.strata:
            counted = None if weights is None else np.sign(weights)
            pooled = sorted_risk_sets(sample.block.y, None, counted)[1]
        values = proportionality.kaplan_meier_clock(sets, pooled)
        return cls(values, *proportionality.cut_periods(sets), *number_steps(sets))

    def extend(self, at: CoxExpansion) -> "FinalExpansion":
        if isinstance(at, FinalExpansion):
            return at
        return FinalExpansion(at.of, at.predictor, at.partial, self)


@dataclass(frozen=True)
class FinalSums:
    """Σ V, Σ g V and Σ g² V, what `sum_events` adds up, and the concordance."""

    moments: Array
    residuals: Array
    trend: Array
    drifts: Array
    concordance: float


@dataclass(frozen=True)
class FinalExpansion(CoxExpansion):
    """An expansion whose derivatives come from the pass for its ``sums``."""

    clock: Clock

    @property
    def gradient(self) -> Array:
        return self.sums.residuals.sum(axis=0)

    @property
    def information(self) -> Array:
        return self.sums.moments[0]

    @lazy
    def sums(self) -> FinalSums:
        g = self.clock.values
        concordance, (means, *events), *rows = self.of.together(
            [
                lambda: self.of.sets.concordance(self.predictor),
                self._over_sets,
                *(lambda each=each: self.row_products(each) for each in (None, g, g * g)),
            ]
        )
        return FinalSums(np.array(rows) - means, *events, concordance)  # type: ignore[call-arg]

    def _over_sets(self) -> tuple[Array, ...]:
        X, sets, clock = self.of.X, self.of.sets, self.clock
        width = X.shape[1]
        products, trend = np.zeros((3, width, width)), np.zeros(width)
        residuals, drifts = (
            np.zeros((len(k), width)) for k in (clock.period_times, clock.first_sets)
        )
        given = (X, sets.event_weights, sets.entering, sets.entered, sets.set_weights)
        by_set = (self.partial.sums, clock.values, clock.periods, clock.steps)
        for within, means, gaps in self.tiles():
            g = clock.values[within]
            products += self.mean_products(within, means, gaps, [1.0, g, g * g])
            sum_events(*given, *by_set, within.start, means, gaps, residuals, trend, drifts)
        return products, residuals, trend, drifts
