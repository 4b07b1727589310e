"""Cox's proportional hazards model: h(t | x) = h₀(t) exp(x'b), with a baseline for each stratum."""

from dataclasses import replace

import numpy as np

from oblong.core.errors import Caution, quote_names
from oblong.core.records import Array
from oblong.core.risk_sets import RiskSets
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.memory import MemoryRows
from oblong.core.rows.passes import Rows
from oblong.core.rows.variables import Variables
from oblong.linear.covariance.choice import read_cov_type
from oblong.linear.covariance.one_step import reason_to_distrust
from oblong.linear.covariance.sandwich import Classical, Covariance
from oblong.linear.likelihood_fit import (
    Explained,
    choose_errors,
    finish_likelihood,
    maximum_solution,
)
from oblong.linear.maximum import CLOSE, Maximum, maximise, with_bias_reduction
from oblong.linear.scores import Scores
from oblong.survival import proportionality
from oblong.survival.curves import accumulate_steps
from oblong.survival.final_pass import Clock, FinalExpansion
from oblong.survival.likelihood import CoxExpansion, CoxLikelihood
from oblong.survival.records import Baseline, CoxFit, Proportionality
from oblong.survival.robust import leave_rows_out, sample_agrees
from oblong.survival.sample import Sample, arrange

# A fit to one row in 16 costs a third of a pass. With 200 events for each column, its information
# is right to about 2 / √200, so each step that reuses it cuts the decrement fiftyfold or more.
_THINNING, _EVENTS_PER_COLUMN, _LEAST_FALL = 16, 200, 0.02
_TINY_WEIGHT = 2.0**-200  # A row so light adds its score, and nothing to the information.
_WARNING_LEVEL = 0.01  # The finding always gives the test. One false warning in 20 is too many.


class _CoxScores(Scores):
    def group_factor(self, n_groups: int) -> float:
        """Lin and Wei's errors, like R's, have no small-sample factor."""
        return 1.0


def fit_cox(rows: Rows, *, cov_type: str, bias_reduction: bool | str, profiles: bool) -> CoxFit:
    variables = rows.variables
    cov_type = read_cov_type(cov_type)
    covariance = choose_errors(cov_type, variables.roles)
    sample = arrange(rows)
    likelihood, block, sets = sample.likelihood, sample.block, sample.likelihood.sets
    clock, rough = likelihood.together([lambda: Clock.of(sample), lambda: _thinned_fit(sample)])
    plain = _plain_maximum(likelihood, clock, rough)
    maximum = with_bias_reduction(likelihood, plain, bias_reduction)
    at = clock.extend(maximum.at)
    is_classical = isinstance(covariance, Classical)
    needs_scores = not is_classical
    if cov_type == "hc3":
        covariance, needs_scores = leave_rows_out(at, maximum.root, False)[0], False
    elif cov_type == "auto" and (safer := _safer_errors(sample, variables, maximum, rough)):
        covariance, needs_scores = safer, False
    # The variance of a weighted event is its weight if that counts rows, and otherwise its square.
    squares = np.bincount(sets.first, sets.event_weights**2) if block.weights is not None else None
    noise: Array | float = 1 / sample.mean_weight
    if squares is not None and not is_classical:
        noise = squares[: len(sets.times)] / sets.set_weights
    tests = _proportionality(sample, variables, at, maximum, float(np.mean(noise)))
    solution = maximum_solution(maximum, sample.kept)
    linear = finish_likelihood(
        "cox",
        maximum,
        solution,
        MemoryRows(_score_block(sample, at) if needs_scores else block, variables),
        block.count(),
        covariance,
        mean_weight=sample.mean_weight,
        profiles=profiles,
        cause="a group has no events, or the columns put the events in perfect order",
        scores_type=_CoxScores,
        relations=sample.relations,
        cautions=_cautions(tests),
    )
    total = sample.mean_weight * sets.set_weights.sum()
    return CoxFit(
        replace(linear, intercept=-float(sample.centre @ linear.slopes)),
        _baseline(sample, at, noise),
        tests,
        len(sets.event_sets),
        sample.mean_weight * at.log_likelihood - total * float(np.log(sample.mean_weight)),
        at.sums.concordance,
        maximum.is_penalised,
    )


def _safer_errors(
    sample: Sample,
    variables: Variables,
    maximum: Maximum[CoxExpansion],
    rough: Maximum[CoxExpansion] | None,
) -> Covariance | None:
    """For independent rows that show the usual errors to be too small."""
    root, is_weighted = maximum.root, sample.block.weights is not None
    if variables.roles.clusters or maximum.is_penalised or maximum.unbounded.any() or not len(root):
        return None
    if rough and sample_agrees(rough, root * _THINNING**0.5, sample.scales, is_weighted):
        return None
    errors, ratios = leave_rows_out(maximum.at, root, is_weighted)
    labels = [variables.labels[j] for j in np.flatnonzero(sample.kept)]
    reason = reason_to_distrust(ratios, labels)
    return Explained(errors, reason) if reason else None


def _thinned_fit(sample: Sample) -> Maximum[CoxExpansion] | None:
    """A rough fit to some of many rows. None if they are few, or if it has no finite estimate."""
    likelihood, sets = sample.likelihood, sample.likelihood.sets
    point = np.zeros(likelihood.X.shape[1])
    if len(sets.event_sets) < _THINNING * _EVENTS_PER_COLUMN * max(len(point), 10):
        return None
    some = slice(None, None, _THINNING)
    rows = sample.order[some]
    thinned = CoxLikelihood(
        np.ascontiguousarray(likelihood.X[some]),
        RiskSets.of(sample.block.y[rows], sample.codes[rows], sets.weights[some]),
        None if likelihood.offset is None else likelihood.offset[some],
    )
    rough = maximise(thinned, point, 1.0) if len(thinned.sets.times) else None
    return None if rough is None or rough.unbounded.any() else rough


def _plain_maximum(
    likelihood: CoxLikelihood, clock: Clock, rough: Maximum[CoxExpansion] | None
) -> Maximum[CoxExpansion] | None:
    """A thinned fit gives the start, and the information for the first steps."""
    if rough is None:
        return maximise(likelihood, np.zeros(likelihood.X.shape[1]))
    root, at, before = rough.root / _THINNING**0.5, likelihood(point := rough.estimate), np.inf
    if not np.isfinite(at.log_likelihood):
        return maximise(likelihood, 0 * point, CLOSE)
    while (decrement := np.square(at.gradient @ root).sum()) < _LEAST_FALL * before:
        step = root @ (at.gradient @ root)
        if (moved := likelihood(point + step)).log_likelihood < at.log_likelihood:
            break
        point, at, before = point + step, moved, decrement
        if decrement * _LEAST_FALL**2 < CLOSE:
            at = clock.extend(at)  # This is likely to be the last.
            break
    return maximise(likelihood, point, CLOSE, at)


def _widened(values: Array, kept: Array, fill: float = 0.0) -> Array:
    """With a column for each of those that were dropped too."""
    if kept.all():
        return values
    wide = np.full((len(values), len(kept)), fill)
    wide[:, kept] = values
    return wide


def _score_block(sample: Sample, at: CoxExpansion) -> Block:
    """Two rows for each: one that holds its score, and one that holds its information."""
    rows = np.flatnonzero(at.of.sets.weights > 0)
    X = np.vstack([part if len(rows) == len(part) else part[rows] for part in at.score_rows])
    clusters = tuple(keys.select(np.tile(sample.order[rows], 2)) for keys in sample.block.clusters)
    y, weights = (np.repeat(pair, len(rows)) for pair in ([1 / _TINY_WEIGHT, 0], [_TINY_WEIGHT, 1]))
    return Block(Matrix(_widened(X, sample.kept), len(X)), y, weights, clusters=clusters)


def _proportionality(
    sample: Sample,
    variables: Variables,
    at: FinalExpansion,
    maximum: Maximum[CoxExpansion],
    noise: float,
) -> Proportionality | None:
    if not sample.kept.any() or (maximum.unbounded.any() and not maximum.is_penalised):
        return None
    sums, terms = at.sums, proportionality.columns_of_terms(variables, sample.kept)
    clusters = [keys.ids[sample.order] for keys in sample.block.clusters]
    tests, overall = proportionality.score_tests(
        at.gradient,
        sums.trend,
        sums.moments,
        terms,
        1 / noise,
        proportionality.sum_by_cluster(at, at.clock.values, clusters),
    )
    if overall is None or not tests:
        return None
    weights = np.bincount(at.clock.periods, at.of.sets.set_weights)
    shares, covariance = weights[:, None] / weights.sum(), maximum.root @ maximum.root.T
    slopes = maximum.estimate + (sums.residuals / shares - at.gradient) @ covariance
    errors = np.sqrt(noise * covariance.diagonal() / shares)
    by_period = (_widened(values, sample.kept, np.nan) for values in (slopes, errors))
    return Proportionality(
        tuple(tests), tuple(tests.values()), overall, at.clock.period_times, *by_period
    )


def _cautions(tests: Proportionality | None) -> list[Caution]:
    if tests is None or tests.overall.p_value >= _WARNING_LEVEL:
        return []
    name = quote_names([tests.terms[int(np.argmin([test.p_value for test in tests.tests]))]])
    message = (
        f"Hazards are not proportional, least of all for {name}, so its hazard ratio is an average "
        "over time. Put a category in strata(), or split time with Surv(start, stop, event)."
    )
    return [Caution("model", message)]


def _baseline(sample: Sample, at: FinalExpansion, noise: Array | float) -> Baseline:
    block, partial = sample.block, at.partial
    strata, times, sums = accumulate_steps(partial, at.clock.first_sets, at.sums.drifts, noise)
    counted = slice(None) if block.weights is None else block.weights > 0
    ends = np.zeros(len(sample.strata))
    np.maximum.at(ends, sample.codes[counted], block.y[counted, -2])
    # The sums are for a row of the highest risk, and are kept for one at the centre.
    offset = 0.0 if block.offset is None else float(block.offset.mean())
    risk = np.exp(offset - partial.shift)
    return Baseline(
        sample.centre,
        offset,
        sample.strata,
        ends,
        strata.searchsorted(np.arange(len(sample.strata) + 1)),
        times,
        sums[:, 0] * risk,
        sums[:, 1] * risk**2,
        _widened(sums[:, 2:] * risk, sample.kept),
    )
