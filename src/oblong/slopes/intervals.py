"""Intervals for the identified entries of the covariance, and bounds for the other variances.

An estimate θ with error s has the limits θ - qs and θ + qs(1 + aq), for a quantile q and an
acceleration a: the first-order form of Efron's (1987) BCa interval.

s is the larger of the sandwich error and the one for a constant kurtosis. A semidefinite program
finds identified linear functions of Σ below and above an unidentified variance. The lower one holds
unrelated regressors at their means: that is less sharp, but heteroskedasticity inflates the sharp
one.
"""

from dataclasses import dataclass

import numpy as np

from oblong.core.inference import critical_value
from oblong.core.records import Array
from oblong.slopes.entries import entries_of
from oblong.slopes.identification import IdentifiedSet
from oblong.slopes.influence import Estimates, VarianceFit, bread_of, upper_reach
from oblong.slopes.records import CovarianceErrors
from oblong.slopes.units import StandardUnits

LEVEL = 0.95


def wald_errors(
    estimate: Array, sandwich: Array, units: StandardUnits, df: float
) -> CovarianceErrors:
    """Intervals that take the selection as given. Both vectors are at the user's origin."""
    return CovarianceErrors(*_in_original_units(units, sandwich, estimate, sandwich), df=df)


@dataclass(frozen=True)
class Refit:
    """Every entry at the user's origin, fitted without the selection, which could bias it.

    An entry that only the selected zeros identify keeps them, though an unselected slope is let
    vary for its own variance. ``variances`` take the rows to be independent with one kurtosis, and
    ``bread`` has a row for each coefficient's variance.
    """

    centres: Array
    variances: Array
    bread: Array

    @classmethod
    def of(
        cls,
        fit: VarianceFit,
        support: Array,
        origin: Array,
        lost_in_full: Array,
        has_estimate: Array,
    ) -> "Refit":
        entries = entries_of(len(origin))
        diagonal, lost = entries.index.diagonal(), entries.vector(lost_in_full)

        def on(offered: Array | None) -> tuple[Array, Array, Array]:
            found = fit.squares.equations.fit(offered)
            root = entries.moved(origin, found.root(len(support)))
            bread = bread_of(found, entries.congruence(origin, diagonal, slice(None)))
            return root @ found.effects, fit.dispersion * np.einsum("ij,ij->i", root, root), bread

        centres, variances, bread = on(None)
        if lost.any():
            selected = on(support)
            centres[lost], variances[lost] = selected[0][lost], selected[1][lost]
            bread[lost[diagonal]] = selected[2][lost[diagonal]]
            variances[lost & ~support] = np.nan
        terms = entries.terms(support)
        for k in np.flatnonzero((lost & ~support)[diagonal] & has_estimate):
            own = on(np.isin(np.arange(len(support)), entries.within(np.union1d(terms, k))))
            at = diagonal[k]
            centres[at], variances[at], bread[k] = own[0][at], own[1][at], own[2][k]
        return cls(centres, variances, bread)

    def errors(
        self, units: StandardUnits, measured: Array, found: Estimates, sandwich: Array
    ) -> CovarianceErrors:
        """``found`` has the variances of the ``measured`` terms, and ``sandwich`` the selected fit.

        A covariance's error is raised by as much as either of its two variances' was.
        """
        entries = entries_of(len(units.centres))
        diagonal = entries.index.diagonal()[measured]
        raised, accelerations = np.ones((2, len(entries.index))) * [[1], [0]]
        raised[measured] = found.std_errors / np.maximum(found.assumed, 1e-200)
        accelerations[measured] = found.accelerations
        scales = np.sqrt(self.variances) * entries.vector(np.maximum.outer(raised, raised))
        scales = np.fmax(scales, sandwich)
        scales[diagonal] = np.fmax(found.std_errors, sandwich[diagonal])
        matrices = _in_original_units(units, sandwich, self.centres, scales)
        return CovarianceErrors(*matrices, accelerations, found.df)


def _in_original_units(units: StandardUnits, *vectors: Array) -> tuple[Array, Array, Array]:
    entries = entries_of(len(units.centres))
    std_errors, centres, scales = (units.covariance_scales * entries.matrix(v) for v in vectors)
    return std_errors, centres, scales


def error_margins(fit: VarianceFit, constraint_cost: float) -> Array:
    """For each term, a variance that covers the errors of its row of the covariance.

    The norm of a random matrix grows as the root of its size. What the semidefinite constraint cost
    counts as error too: a constrained fit says little about the directions that it flattened.
    """
    entries = entries_of(len(fit.covariance))
    # The entry with the intercept is the better guide, since a two-valued square can be constant.
    information = (
        fit.squares.equations.gram.diagonal()[entries.index[0]]
        / entries.counts[entries.index[0]] ** 2
    )
    size = np.count_nonzero(fit.covariance.any(axis=0)) + 1
    chi_square = size * critical_value(LEVEL) ** 2 + constraint_cost
    return np.sqrt(chi_square * fit.dispersion / information)


@dataclass(frozen=True)
class VarianceBounds:
    """Linear functions that lie below and above the variances of some ``terms``, in turn.

    ``selected`` holds their values under the selected fit, infinite where there is no bound.
    """

    terms: Array
    bread: Array
    selected: Array

    @classmethod
    def of(
        cls, fit: VarianceFit, identified: IdentifiedSet, origin: Array, wanted: Array
    ) -> "VarianceBounds":
        entries = entries_of(len(origin))
        terms, bread = np.flatnonzero(wanted), np.zeros((wanted.sum(), 2, len(entries.rows)))
        selected = np.tile([-np.inf, np.inf], (len(terms), 1))
        for block, functionals in identified.variance_functionals(origin, wanted):
            within, block_fit = entries.within(block), fit.block_fit(block)
            for (k, side), matrix in functionals.items():
                function = np.zeros((1, len(entries.rows)))
                function[0, within] = entries.counts[within] * entries_of(len(block)).vector(matrix)
                bread[terms.searchsorted(k), side] = bread_of(block_fit, function)
                selected[terms.searchsorted(k), side] = function[0] @ entries.vector(fit.valid)
        return cls(terms, bread.reshape(-1, len(entries.rows)), selected)

    def limits(self, found: Estimates) -> Array:
        """Confidence limits for the bounds, in standard units at the user's origin."""
        values, errors = found.values.reshape(-1, 2), found.std_errors.reshape(-1, 2)
        low = np.minimum(values, self.selected)[:, 0]
        low -= critical_value(LEVEL, found.df) * errors[:, 0]
        reach = upper_reach(errors[:, 1], found.accelerations[1::2], LEVEL, found.df)
        return np.column_stack([low.clip(0), np.maximum(values, self.selected)[:, 1] + reach])


def covariance_interval(errors: CovarianceErrors, estimate: Array, level: float) -> Array:
    """Limits for each entry. They always hold its estimate, and are NaN if it has none."""
    reach = critical_value(level, errors.df) * errors.scales
    accelerations = np.zeros(1) if errors.accelerations is None else np.diag(errors.accelerations)
    upward = upper_reach(errors.scales, accelerations, level, errors.df)
    low = np.minimum(errors.centres - reach, estimate)
    high = np.maximum(errors.centres + upward, estimate)
    # Far below its estimate or zero, an interval would end there, as if that were certain.
    np.fill_diagonal(high, np.maximum(high, np.maximum(estimate, 0.0) + upward / 2).diagonal())
    np.fill_diagonal(low, np.maximum(low, 0.0).diagonal())
    return np.stack([low, high], axis=-1)
