"""The record of a likelihood whose scores are not a residual times the row's own columns.

Such a model gives each observation several rows. Their weighted products add up to its part of the
information, and their residuals pick out its score, so every sandwich applies as it stands.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from oblong.core.errors import Caution, quote_names
from oblong.core.inference import HypothesisTest
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.passes import Rows
from oblong.core.rows.variables import Roles
from oblong.linear.covariance.choice import choose_covariance, read_cov_type
from oblong.linear.covariance.sandwich import Classical, Covariance, Estimate
from oblong.linear.finish import finish
from oblong.linear.maximum import Maximum
from oblong.linear.profile import profile_intervals
from oblong.linear.records import ColumnRelations, LinearFit
from oblong.linear.scores import Scores
from oblong.linear.solution import Solution, column_norms

# An observation here has several rows, so each model supplies its "hc3", from ``one_step``.
COV_TYPES = ("auto", "classical", "hc0", "hc1", "hc3", "cluster", "jackknife")
# A term's profile takes some 30 passes, each of rows × terms² operations. Beyond about a second of
# those, only the terms that have no finite estimate get one.
_MOST_PROFILE_WORK = 2**19


def choose_errors(cov_type: str, roles: Roles) -> Covariance:
    """By default the likelihood's own, unless rows have clusters or weights."""
    cov_type = read_cov_type(cov_type)
    if cov_type == "jackknife" and not roles.clusters:
        return choose_covariance("cluster", roles)  # Which asks for clusters.
    if cov_type != "auto" or roles.clusters:
        return choose_covariance(cov_type, roles)
    if roles.weights:
        return Explained(choose_covariance("hc0", roles), "rows have weights")
    return Classical("rows are independent and unweighted")


@dataclass(frozen=True)
class Explained(Covariance):
    errors: Covariance
    reason: str

    def estimate(self, scores: Scores) -> Estimate:
        uncertainty, cautions = self.errors.estimate(scores)
        return replace(uncertainty, reason=self.reason), cautions


@dataclass(frozen=True)
class _AtLeastClassical(Covariance):
    """A group with no events has scores near zero, so a sandwich would see no noise in it."""

    errors: Covariance

    def estimate(self, scores: Scores) -> Estimate:
        (uncertainty, cautions), solution = self.errors.estimate(scores), scores.solution
        meat = np.linalg.solve(solution.root[solution.kept], uncertainty.root[solution.kept])
        variances, axes = np.linalg.eigh(meat @ meat.T)
        root = solution.root @ axes * np.sqrt(np.maximum(variances, 1.0))
        return replace(uncertainty, root=root), cautions


def maximum_solution(maximum: Maximum[Any], kept: Array) -> Solution:
    """The estimate among all the columns, of which it has those ``kept``. There is no intercept."""
    kept = np.append(False, kept)
    coefficients, root = np.zeros(len(kept)), np.zeros((len(kept), len(maximum.root)))
    coefficients[kept], root[kept] = maximum.estimate, maximum.root
    inflation = np.square(maximum.root).sum(axis=1) * maximum.at.information.diagonal()
    largest = 1.0 if maximum.unbounded.any() else inflation.max(initial=1.0)
    return Solution(coefficients, root, kept, np.zeros(len(kept)), 1.0, 1.0, largest)


def finish_likelihood(
    method: str,
    maximum: Maximum[Any],
    solution: Solution,
    rows: Rows,
    n_rows: int,
    covariance: Covariance,
    *,
    mean_weight: float,
    cause: str,
    profiles: bool,
    scores_type: type[Scores] = Scores,
    relations: ColumnRelations | None = None,
    intercepts: Array | None = None,
    cautions: Sequence[Caution] = (),
) -> LinearFit:
    """``rows`` have their residuals as y. The fit's weights were divided by ``mean_weight``.

    ``cause`` says in the model's own words why a coefficient would be infinite. ``intercepts``
    are the positions of any among the slopes.
    """
    unbounded = np.zeros(len(solution.kept), dtype=bool)
    unbounded[solution.kept] = maximum.unbounded
    if names := quote_names(list(compress(rows.labels, unbounded[1:]))):
        remedy = (
            "All the estimates therefore use Firth's penalised likelihood."
            if maximum.is_penalised
            else f"{option('bias_reduction', 'auto')} gives one."
        )
        message = f"Maximum likelihood has no finite estimate for {names}: {cause}. {remedy}"
        cautions = [Caution("data", message), *cautions]
    is_classical = isinstance(covariance, Classical)
    if maximum.is_penalised and not is_classical:
        covariance = _AtLeastClassical(covariance)
    residuals = replace(solution, coefficients=np.zeros(len(solution.kept)))
    dispersion = 1 / mean_weight if is_classical else 1.0
    fit = finish(
        method,
        scores_type(rows, residuals, n_rows, dispersion=dispersion),
        covariance,
        solution=solution,
        cautions=cautions,
        unbounded=unbounded if names and not maximum.is_penalised else None,
        n_iter=maximum.n_steps,
        weighted=bool(rows.variables.roles.weights),
        relations=relations,
    )
    if maximum.profile is None or not profiles:
        return fit
    is_small = n_rows * solution.rank**2 <= _MOST_PROFILE_WORK
    errors = column_norms(solution.root.T)
    combinations = np.eye(len(errors))[:, solution.kept]
    intervals = profile_intervals(
        maximum.profile,
        fit,
        combinations,
        np.flatnonzero(solution.kept if is_small else unbounded),
        "penalised likelihood ratio",
        None if is_classical and mean_weight == 1 else errors,
    )
    if intervals.overall is not None and intercepts is not None:
        slopes = np.delete(combinations[1:], intercepts, axis=0)
        slopes, overall = slopes[slopes.any(axis=1)], None
        if len(slopes):
            overall = HypothesisTest.chi_square(
                maximum.profile.likelihood_ratio(slopes), len(slopes)
            )
        intervals = replace(intervals, overall=overall)
    return replace(fit, profile=intervals)
