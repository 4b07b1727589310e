"""From a converged step to the record of a fit."""

import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from oblong.core.errors import Caution, quote_names
from oblong.core.inference import INTERCEPT
from oblong.core.records import Array
from oblong.core.rows.passes import Rows
from oblong.generalized.calibration import join_bins
from oblong.generalized.families import Family
from oblong.generalized.newton import NewtonStep
from oblong.generalized.records import GeneralizedFit, Separation
from oblong.generalized.survey import Survey, likelihood_constant
from oblong.linear.assembly import assemble
from oblong.linear.covariance.sandwich import Estimate, Scores
from oblong.linear.records import LinearFit


@dataclass(frozen=True)
class Converged:
    """The last step, its completed ``scores``, and the surveyed ``rows`` that its fit describes."""

    family: Family
    rows: Rows
    survey: Survey
    step: NewtonStep
    scores: Scores

    def linear_fit(
        self, errors: Estimate, separated: tuple[Separation, Array] | None, **details: Any
    ) -> LinearFit:
        """``separated`` comes with the mask of the coefficients that it leaves unbounded."""
        (uncertainty, cautions), solution = errors, self.scores.solution
        labels, n_rows, unbounded = self.rows.labels, self.scores.n_rows, None
        if separated is not None:
            separation, unbounded = separated
            # Relations among the columns of the remaining rows need not hold in the others.
            solution = replace(solution, kept=solution.kept | unbounded, relations=None)
            cautions = (self._separation_caution(separation.n_rows, unbounded), *cautions)
        details |= {"n_iter": self.step.count, "weighted": bool(self.rows.variables.roles.weights)}
        fit = assemble("generalized", labels, solution, n_rows, uncertainty, cautions, **details)
        return replace(fit, unbounded=unbounded)

    def _separation_caution(self, n_rows: int, unbounded: Array) -> Caution:
        names = [[INTERCEPT, *self.rows.labels][j] for j in np.flatnonzero(unbounded)]
        message = (
            f"Separation: there is no finite estimate for "
            f"{quote_names(names) or 'some of the absorbed effects'}, because the response of "
            f"{n_rows:,} row(s) is predicted perfectly. The other estimates use the other rows."
        )
        if unbounded[0]:
            message += " If a category's reference level is the cause, choose another."
        return Caution("data", message)

    def record(self, linear: LinearFit, separation: Separation | None) -> GeneralizedFit:
        family, survey, found = self.family, self.survey, self.step.assessment
        roles = self.rows.variables.roles
        has_null = (linear.kept[0] or roles.absorb) and not roles.offset
        n_trials = survey.count if survey.has_trials(family, roles) else None
        return GeneralizedFit(
            linear,
            family.name,
            family.link_name,
            max(0.0, 2 * (found.loss - survey.least_loss)),
            2 * (survey.null_loss(family) - survey.least_loss) if has_null else None,
            self._log_likelihood(),
            found.pearson,
            self.scores.n_rows - self.scores.df,
            join_bins(found.bins, n_trials or self.scores.n_rows),
            n_trials,
            separation,
        )

    def _log_likelihood(self) -> float:
        found = self.step.assessment
        if self.family.dispersion is not None:
            return self.survey.constant - found.loss
        if self.scores.df <= 0 or not found.pearson > 0:
            return np.nan
        dispersion = found.pearson / self.scores.df
        summarise = partial(likelihood_constant, self.family, dispersion)
        return self.rows.reduce(summarise, operator.add) - found.loss / dispersion
