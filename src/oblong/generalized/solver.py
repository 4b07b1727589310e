"""A generalised linear model on any source of rows."""

import operator
from dataclasses import replace
from functools import partial

import numpy as np

from oblong.core.errors import Caution, InputError, quote_names
from oblong.core.inference import INTERCEPT
from oblong.core.linalg.triangle import check_width
from oblong.core.option_names import option
from oblong.core.rows.block import Block
from oblong.core.rows.memory import MemoryRows
from oblong.core.rows.passes import Rows
from oblong.generalized.calibration import join_bins
from oblong.generalized.families import Binomial, Family
from oblong.generalized.likelihood import Likelihood, Predictor
from oblong.generalized.newton import Maximum, maximise
from oblong.generalized.records import GeneralizedFit, Separation
from oblong.generalized.start import find_start
from oblong.generalized.survey import Survey, likelihood_constant, survey_rows
from oblong.linear.assembly import assemble
from oblong.linear.covariance.choice import choose_covariance
from oblong.linear.covariance.sandwich import Scores
from oblong.linear.records import LinearFit, Uncertainty

_GATHERED_CELLS = 2**21  # A design this small is expanded once, and not again in every pass.


def fit_generalized(
    rows: Rows, family: Family, *, fit_intercept: bool, cov_type: str, lags: int | None
) -> GeneralizedFit:
    """Maximum likelihood on every row."""
    variables = rows.variables
    choose_covariance(cov_type, variables.roles, lags)  # A mistake should not wait for the fit.
    check_width(len(rows.labels))
    _check_classes(rows, family)
    if not (rows.labels or fit_intercept):
        raise InputError("There is nothing to fit: no columns and no intercept.")
    survey = survey_rows(rows, family)
    if survey.n_rows * (len(rows.labels) + 1) <= _GATHERED_CELLS:
        rows = MemoryRows(rows.gather(), variables)
    surveyed, n_trials = rows, None
    if isinstance(family, Binomial) and variables.roles.frequencies and not survey.is_whole:
        n_trials, rows = survey.count, rows.map(_trials_as_weights)
    shift = survey.shift if fit_intercept else np.zeros(len(rows.labels))
    likelihood = Likelihood(rows, family, Predictor(shift), fit_intercept)
    maximum = maximise(likelihood, *find_start(likelihood, survey), survey.mean)

    scores = replace(maximum.scores, dispersion=family.dispersion)
    uncertainty, cautions = _estimate_errors(scores, family, survey, cov_type, lags)
    linear, separation = _assembled(maximum, uncertainty, cautions)
    found = maximum.assessment
    has_null = fit_intercept and not variables.roles.offset
    return GeneralizedFit(
        replace(linear, weighted=bool(variables.roles.weights)),
        family.name,
        family.link_name,
        max(0.0, 2 * (found.loss - survey.least_loss)),
        2 * (survey.null_loss(family) - survey.least_loss) if has_null else None,
        _log_likelihood(surveyed, survey, maximum),
        found.pearson,
        scores.n_rows - scores.df,
        join_bins(found.bins, n_trials or scores.n_rows),
        n_trials,
        separation,
    )


def _check_classes(rows: Rows, family: Family) -> None:
    if (classes := rows.variables.classes) is None:
        return
    levels = f"{len(classes):,} levels ({quote_names(classes.tolist())})"
    if not isinstance(family, Binomial):
        raise InputError(
            f"The response holds text, with {levels}, and the {family.name} family needs numbers. "
            f"Two levels can be fitted with {option('family', 'binomial')}."
        )
    if len(classes) > 2:
        raise InputError(
            f"A binomial response has two levels, but this one has {levels}. A formula can "
            f"compare it with one of them, as in I(y == {str(classes[0])!r}) ~ x."
        )


def _trials_as_weights(block: Block) -> Block:
    """A share's trials are one observation, so that robust errors allow for overdispersion."""
    return replace(block, weights=block.total_weights, frequencies=None)


def _estimate_errors(
    scores: Scores, family: Family, survey: Survey, cov_type: str, lags: int | None
) -> tuple[Uncertainty, tuple[Caution, ...]]:
    roles = scores.rows.variables.roles
    is_yes_or_no = isinstance(family, Binomial) and survey.is_whole
    if cov_type != "auto" or not is_yes_or_no or roles.weights or roles.clusters or roles.time:
        return choose_covariance(cov_type, roles, lags).estimate(scores)
    uncertainty, cautions = choose_covariance("classical", roles, lags).estimate(scores)
    return replace(uncertainty, reason="a yes/no response's mean fixes its variance"), cautions


def _assembled(
    maximum: Maximum, uncertainty: Uncertainty, cautions: tuple[Caution, ...]
) -> tuple[LinearFit, Separation | None]:
    scores, labels, separator = maximum.scores, maximum.likelihood.rows.labels, maximum.separator
    solution, n_rows = scores.solution, scores.n_rows
    if separator is None:
        fit = assemble("generalized", labels, solution, n_rows, uncertainty, cautions)
        return replace(fit, n_iter=maximum.n_steps), None
    unbounded, n_separated = separator.unbounded(), separator.n_rows - n_rows
    names = [name for name, it in zip([INTERCEPT, *labels], unbounded, strict=True) if it]
    message = (
        f"Separation: there is no finite estimate for {quote_names(names)}, because the response "
        f"of {n_separated:,} row(s) is predicted perfectly. The other estimates use the other rows."
    )
    if unbounded[0]:
        message += " If a category's reference level is the cause, choose another."
    solution = replace(solution, kept=solution.kept | unbounded)
    cautions = (Caution("data", message), *cautions)
    fit = assemble("generalized", labels, solution, n_rows, uncertainty, cautions)
    shift = maximum.likelihood.predictor.shift
    return (
        replace(fit, n_iter=maximum.n_steps, unbounded=unbounded),
        Separation(np.array(separator.directions), shift, n_separated),
    )


def _log_likelihood(rows: Rows, survey: Survey, maximum: Maximum) -> float:
    family, found = maximum.likelihood.family, maximum.assessment
    if family.dispersion is not None:
        return survey.constant - found.loss
    if maximum.scores.df <= 0 or not found.pearson > 0:
        return np.nan
    dispersion = found.pearson / maximum.scores.df
    constant = rows.reduce(partial(likelihood_constant, family, dispersion), operator.add)
    return constant - found.loss / dispersion
