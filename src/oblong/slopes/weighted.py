"""The default procedure: rounds of weighted stepwise selection under a semidefinite constraint.

With row variances h = x'Σx from the round before, each round minimises Σ (z - v(x)'θ)² / h² over a
support that BIC chooses, with Σ positive semidefinite. `studies.ablation` varies the constants.

Under that constraint, a slope is dropped if that lowers BIC plus the constraint's chi-square cost,
and the search is repeated without it. h has a floor. If it doubles the variance of z / h, it has
magnified outliers, and is averaged with a constant.
"""

from dataclasses import dataclass

import numpy as np

from oblong.core.records import Array
from oblong.slopes.barrier import nearest_semidefinite
from oblong.slopes.curvature import CurvatureSearch
from oblong.slopes.means import MeansFit, fit_means
from oblong.slopes.moments import SquaredResiduals, squared_residuals
from oblong.slopes.sample import WeightedRows
from oblong.slopes.stepwise import Criterion, df_corrections, search
from oblong.slopes.units import equal_variances

_ROUNDS = 3
_SETTLED = 0.01  # Weights that change by a smaller share are not worth another pass.
_CHANGED = 0.15  # Weights that change by more may have hidden a missing term of the mean.
# Right weights lighten the residuals' tails. Those that make them this much heavier have magnified
# outliers where the fitted variance is near zero, and are mixed with equal ones.
_WORSE = 2
_LEAST_COST = 1e-4  # Less than this, on the chi-square scale, is the barrier's own error.


@dataclass(frozen=True)
class Candidate:
    """The fit on one support. ``constraint_cost`` is the chi-square lost to keep it valid."""

    support: Array
    covariance: Array
    constraint_cost: float
    score: float


@dataclass(frozen=True)
class LastRound:
    """The chosen fit, the regression that it solved, and the covariance that weighted its rows."""

    candidate: Candidate
    squares: SquaredResiduals
    dispersion: float
    weighting: Array
    means: MeansFit


def fit_weighted(
    sample: WeightedRows, first: SquaredResiduals, dispersion: float, curvature: CurvatureSearch
) -> LastRound:
    """Start from the unweighted regression. Stop early if the mean is to be given more terms."""
    random = sample.regressors.random
    corrections = df_corrections(sample.is_two_valued[random])
    unweighted = equal_variances(len(random))
    empty = np.arange(len(corrections)) == 0
    current, weighting, starts, means, is_mixed = first, unweighted, [empty], None, False
    for number in range(1, _ROUNDS + 1):
        criterion = Criterion(current.equations, np.log(sample.size) * dispersion, corrections)
        if sample.has_two_valued_response:
            criterion = criterion.barring(~empty)
        candidate = _select(criterion, starts, dispersion)
        covariance, starts = candidate.covariance, [empty, candidate.support]
        proposed = (covariance + unweighted) / 2 if is_mixed else covariance
        step = criterion.entries.vector(proposed - weighting)
        change = np.sqrt(max(step @ current.equations.gram @ step, 0.0) / sample.size)
        if 1 < number < _ROUNDS and change < _SETTLED:
            break
        if change > _CHANGED:
            curvature.is_due = True
        means = fit_means(sample, current.means, proposed, curvature, covariance)
        if number == _ROUNDS or curvature.wants_refit:
            break
        current, weighting = first, unweighted
        if candidate.support[1:].any():
            current, weighting = squared_residuals(sample, means.coefficients, proposed), proposed
        if current.dispersion > _WORSE * first.dispersion and not is_mixed:
            weighting, is_mixed = (covariance + unweighted) / 2, True
            means = fit_means(sample, means.coefficients, weighting)
            current = squared_residuals(sample, means.coefficients, weighting)
        dispersion = max(current.dispersion, 1e-10)
    assert means is not None
    return LastRound(candidate, current, dispersion, weighting, means)


def _select(criterion: Criterion, starts: list[Array], dispersion: float) -> Candidate:
    support = search(criterion, *starts)
    best = _drop_infeasible(criterion, support, dispersion)
    dropped = support & ~best.support & (criterion.entries.counts == 1)
    if not dropped.any():
        return best
    # A negative variance may have stood in for a real one, as that of sin(t) can for cos(t).
    support = search(criterion.barring(dropped), best.support)
    other = _drop_infeasible(criterion, support, dispersion)
    return other if other.score < best.score else best


def _drop_infeasible(criterion: Criterion, support: Array, dispersion: float) -> Candidate:
    """Drop slopes that earn their place only through a variance that no covariance can give."""
    best = _constrained_fit(criterion, support, dispersion)
    while best.constraint_cost > 0:
        previous = best
        options = criterion.without_each_slope(best.support)
        for score, option in sorted(((criterion.score(o), o) for o in options), key=lambda p: p[0]):
            if score >= best.score:  # The constraint can only add to a score.
                break
            candidate = _constrained_fit(criterion, option, dispersion)
            best = candidate if candidate.score < best.score else best
        if best is previous:
            break
    return best


def _constrained_fit(criterion: Criterion, support: Array, dispersion: float) -> Candidate:
    entries, fit = criterion.entries, criterion.equations.fit(support)
    terms = entries.terms(support)
    estimate, cost = fit.coefficients(len(support)), 0.0
    if np.linalg.eigvalsh(entries.matrix(estimate)[np.ix_(terms, terms)])[0] <= 0:
        gram = criterion.equations.gram[np.ix_(support, support)] / dispersion
        free = estimate[support]
        estimate[support] = nearest_semidefinite(gram, free, support[entries.within(terms)])
        change = estimate[support] - free
        cost = float(change @ gram @ change)
    cost = cost if cost > _LEAST_COST else 0.0
    score = criterion.score(support, fit) + cost * dispersion
    return Candidate(support, entries.matrix(estimate), cost, score)
