"""From a fitted covariance to all that is reported of it: errors, bounds and verdicts."""

from dataclasses import dataclass, replace

import numpy as np

from oblong.core.records import Array
from oblong.slopes import verdicts
from oblong.slopes.entries import entries_of
from oblong.slopes.identification import IdentifiedSet, Relations
from oblong.slopes.influence import VarianceFit, bread_of, estimate_functions
from oblong.slopes.intervals import (
    LEVEL,
    Refit,
    VarianceBounds,
    covariance_interval,
    error_margins,
    wald_errors,
)
from oblong.slopes.noise import spread_contrasts
from oblong.slopes.records import CovarianceErrors
from oblong.slopes.sample import WeightedRows

# Robust errors for every variance take rows × terms × entries of work. Past this much, the sample
# is so large or so wide that an unselected slope's error may as well assume one kurtosis.
_MAX_WORK = 5e7


@dataclass(frozen=True)
class SelectedEntries:
    """A procedure's estimate: the entries at the user's origin, of which ``support`` are free.

    ``bread`` comes from the published procedure, whose intervals take its selection as given.
    """

    fit: VarianceFit
    estimate: Array
    support: Array
    constraint_cost: float = 0.0
    bread: Array | None = None


@dataclass(frozen=True)
class Spreads:
    """The fields of ``Variation`` that concern the covariance."""

    covariance: Array
    errors: CovarianceErrors
    variance_bounds: Array
    selected: Array
    identified_set: IdentifiedSet
    residual_counts: Array
    verdicts: tuple[str, ...]


def assess(sample: WeightedRows, selection: SelectedEntries, relations: Relations) -> Spreads:
    fit, units = selection.fit, sample.regressors.random_units
    origin, entries = units.to_origin, entries_of(len(fit.valid))
    lost_in_full = relations.unidentified(origin, np.arange(len(origin)))
    identified = IdentifiedSet(fit.valid, relations, error_margins(fit, selection.constraint_cost))
    lost = identified.unidentified(origin, lost_in_full)
    point = units.covariance_scales * entries.matrix(selection.estimate)
    covariance, selected = np.where(lost, np.nan, point), point.diagonal() > 0

    is_continuous = ~sample.is_two_valued[sample.regressors.random]
    slopes = 1 + np.flatnonzero((selected & is_continuous)[1:])
    shown = np.flatnonzero(selection.support & ~entries.vector(lost))
    bounds = VarianceBounds.of(fit, identified, origin, lost.diagonal())
    if selection.bread is None:
        refit = Refit.of(fit, selection.support, origin, lost_in_full, ~lost.diagonal())
        measures_all = not sample.is_simple or sample.n_rows * refit.bread.size < _MAX_WORK
        measured = np.flatnonzero((measures_all | selected) & ~lost.diagonal())
        functions = entries.congruence(origin, shown, slice(None))
        breads = [
            refit.bread[measured],
            bread_of(fit.squares.equations.fit(selection.support), functions),
        ]
    else:
        refit, measured, breads = None, slopes[:0], [selection.bread[:0], selection.bread]
    breads += [bounds.bread, spread_contrasts(sample, fit, slopes)]
    (variances, chosen, ends, contrasts), counts = estimate_functions(sample, fit, breads, measured)

    sandwich = np.full(len(entries.rows), np.nan)
    sandwich[shown] = chosen.sandwich
    if refit is None:
        errors = wald_errors(selection.estimate, sandwich, units, chosen.df)
    else:
        errors = refit.errors(units, measured, variances, sandwich)
    variance_bounds = np.repeat(point.diagonal()[:, None], 2, axis=1)
    variance_bounds[bounds.terms] = (
        bounds.limits(ends) * units.coefficient_scales[bounds.terms, None] ** 2
    )
    # Clusters and heavy tails widen the margins by as much as they did the bounds' own errors.
    raised = np.max(ends.std_errors / np.maximum(ends.assumed, 1e-200), initial=1.0)
    identified = replace(identified, margins=error_margins(fit, selection.constraint_cost) * raised)

    is_bounded = selected & lost.diagonal()
    words = np.where(is_bounded, verdicts.BOUNDED, verdicts.NOT_SHOWN).astype(object)
    if sample.has_two_valued_response:
        words[:] = verdicts.NO_VERDICT
        if refit is not None:
            covariance, variance_bounds = covariance * np.nan, variance_bounds * np.nan
    else:
        is_clear = covariance_interval(errors, covariance, LEVEL)[slopes, slopes, 0] > 0
        judged = verdicts.judge_slopes(sample, fit, slopes, contrasts, is_clear)
        words[slopes] = np.where(is_bounded[slopes], verdicts.BOUNDED, judged).tolist()
    words[0] = verdicts.ERROR
    return Spreads(
        covariance, errors, variance_bounds, selected, identified, counts, tuple(map(str, words))
    )
