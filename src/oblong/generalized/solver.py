"""A generalised linear model on any source of rows."""

import operator
from dataclasses import replace
from functools import partial

import numpy as np

from oblong.core.errors import InputError, quote_names
from oblong.core.inference import HypothesisTest
from oblong.core.linalg.triangle import check_width
from oblong.core.option_names import option
from oblong.core.rows.block import Block
from oblong.core.rows.memory import HeldRows
from oblong.core.rows.passes import Rows
from oblong.generalized.assembly import Converged
from oblong.generalized.families import Binomial, Family
from oblong.generalized.likelihood import Likelihood, Predictor
from oblong.generalized.newton import maximise
from oblong.generalized.records import GeneralizedFit, Separation
from oblong.generalized.separation import ProgrammeWatch
from oblong.generalized.start import find_start
from oblong.generalized.survey import Survey, survey_rows
from oblong.linear.covariance.choice import choose_covariance
from oblong.linear.covariance.sandwich import Estimate

# A design of so few cells is expanded once, not in every pass. Plain columns are never copied.
_HELD_CELLS, _HELD_CELLS_OF_A_FRAME = 2**21, 2**26
_OVERDISPERSION_LEVEL = 0.1  # Lenient, since robust errors are safe when the test is wrong.


def fit_generalized(
    rows: Rows, family: Family, *, fit_intercept: bool, cov_type: str, lags: int | None
) -> GeneralizedFit:
    """Maximum likelihood on every row."""
    check_width(len(rows.labels))
    _check_classes(rows, family)
    if rows.variables.roles.absorb:
        return _fit_absorbed(rows, family, cov_type, lags)
    choose_covariance(cov_type, rows.variables.roles, lags)  # A mistake need not wait for the fit.
    if not (rows.labels or fit_intercept):
        raise InputError("There is nothing to fit: no columns and no intercept.")
    rows, observations, survey = _surveyed(rows, family)
    shift = survey.shift if fit_intercept else np.zeros(len(rows.labels))
    likelihood = Likelihood(observations, family, Predictor(shift), fit_intercept, survey.mean)
    watch = ProgrammeWatch()
    _, step = maximise(likelihood, find_start(likelihood, survey), watch)

    scores = replace(step.fit.scores, dispersion=family.dispersion)
    converged = Converged(family, rows, survey, step, scores)
    errors, separator = _estimate_errors(converged, cov_type, lags), watch.separator
    if separator is None or not separator.directions:
        return converged.record(converged.linear_fit(errors, None), None)
    n_separated = observations.reduce(Block.count, operator.add) - scores.n_rows
    separation = Separation(np.array(separator.directions), shift, n_separated)
    linear = converged.linear_fit(errors, (separation, separator.unbounded()))
    return converged.record(replace(linear, relations=separator.relations), separation)


def _fit_absorbed(rows: Rows, family: Family, cov_type: str, lags: int | None) -> GeneralizedFit:
    from oblong.generalized import absorbed  # Numba loads only for the fits that use it.
    from oblong.linear.absorb.fit import Absorption, check_covariance
    from oblong.linear.absorb.levels import find_levels

    check_covariance(cov_type, rows.variables.roles, lags)
    rows, observations, survey = _surveyed(rows, family)
    levels, shift = find_levels(observations, drop_singletons=False), np.zeros(len(rows.labels))
    predictor, watch = absorbed.AbsorbedPredictor(shift, levels.codes), absorbed.DriftWatch()
    first = absorbed.AbsorbedLikelihood(
        observations, family, predictor, False, survey.mean, levels
    ).pruned()
    last, step = maximise(first, first.start(survey.mean_offset), watch)

    assert isinstance(step.fit, absorbed.AbsorbedFit)
    if (codes := last.levels.codes).is_used is not None:
        rows = rows.map(partial(absorbed.of_used_levels, codes))
        survey = replace(survey_rows(rows, family), is_whole=survey.is_whole)
    absorption = Absorption(step.fit.projection)
    scores = absorption.completed(replace(step.fit.scores, dispersion=family.dispersion), cov_type)
    converged = Converged(family, rows, survey, step, scores)
    effects = replace(absorption.effects(scores.solution.slopes), n_singletons=last.n_singletons)
    explained, separation, separated = step.fit.projection.explained, None, None
    if watch.directions:
        n_separated = levels.n_rows - last.n_constant_rows - last.n_singletons - scores.n_rows
        directions = np.array(watch.directions)[:, : len(shift) + 1]
        separation = Separation(directions, shift, n_separated, watch.level_moves(levels, effects))
        separated = separation, watch.unbounded(step.fit)
        explained = [it for it in explained if not separated[1][rows.labels.index(it) + 1]]
    uncertainty, cautions = absorption.estimate(scores, cov_type, lags)
    linear = converged.linear_fit(
        (uncertainty, (*last.cautions(), *cautions)),
        separated,
        explained=explained,
        absorbed=effects,
    )
    fit = converged.record(linear, separation)
    return replace(fit, n_constant_groups=last.n_constant, n_constant_rows=last.n_constant_rows)


def _surveyed(rows: Rows, family: Family) -> tuple[Rows, Rows, Survey]:
    """The rows, the same as independent observations, and their survey."""
    survey = survey_rows(rows, family)
    room = _HELD_CELLS_OF_A_FRAME if rows.in_memory else _HELD_CELLS
    if survey.n_cells <= room and not rows.is_expanded:
        rows = HeldRows(rows)
    has_trials = survey.has_trials(family, rows.variables.roles)
    return rows, rows.map(_trials_as_weights) if has_trials else rows, survey


def _trials_as_weights(block: Block) -> Block:
    """A share's trials are one observation, so that robust errors allow for overdispersion."""
    return replace(block, weights=block.total_weights, frequencies=None)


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


def _estimate_errors(converged: Converged, cov_type: str, lags: int | None) -> Estimate:
    scores, roles = converged.scores, converged.rows.variables.roles
    if cov_type == "auto" and (reason := _why_classical(converged)):
        return replace(scores.classical(), reason=reason), ()
    return choose_covariance(cov_type, roles, lags).estimate(scores)


def _why_classical(converged: Converged) -> str | None:
    """Independent trials have a known variance, which robust errors would only estimate."""
    family, survey, roles = converged.family, converged.survey, converged.rows.variables.roles
    if not isinstance(family, Binomial) or roles.weights or roles.clusters or roles.time:
        return None
    if survey.is_whole:
        return "a yes/no response's mean fixes its variance"
    if not roles.frequencies or (df := converged.scores.df) <= 0:
        return None
    test = HypothesisTest.chi_square(converged.step.assessment.pearson, df)
    return "the shares show no overdispersion" if test.p_value > _OVERDISPERSION_LEVEL else None
