"""A generalised linear model on any source of rows."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oblong.core.errors import Caution, InputError, quote_names
from oblong.core.inference import INTERCEPT, HypothesisTest
from oblong.core.linalg.r_factor import check_width
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.memory import HeldRows
from oblong.core.rows.passes import Rows
from oblong.core.rows.variables import Roles
from oblong.generalized.families import Binomial, Family
from oblong.generalized.goodness import with_goodness
from oblong.generalized.likelihood import Likelihood, Predictor
from oblong.generalized.newton import NewtonStep, SeparationWatch, maximise
from oblong.generalized.records import GeneralizedFit, Separation
from oblong.generalized.separation import ProgrammeWatch
from oblong.generalized.start import Start, find_start
from oblong.generalized.totals import ResponseTotals, sum_response
from oblong.linear.covariance.choice import choose_covariance
from oblong.linear.covariance.sandwich import Classical
from oblong.linear.effects import Effects
from oblong.linear.finish import finish

# A design of so few cells is expanded once, not in every pass. Plain columns are never copied.
_HELD_CELLS, _HELD_CELLS_OF_A_FRAME = 2**21, 2**26
_OVERDISPERSION_LEVEL = 0.1  # Lenient, since robust errors are safe when the test is wrong.


def fit_generalized(
    rows: Rows, family: Family, *, fit_intercept: bool, cov_type: str, lags: int | None
) -> GeneralizedFit:
    """Maximum likelihood on every row."""
    check_width(len(rows.labels))
    _check_classes(rows, family)
    roles = rows.variables.roles
    covariance = choose_covariance(cov_type, roles, lags)
    if not (rows.labels or fit_intercept or roles.absorb):
        raise InputError("There is nothing to fit: no columns and no intercept.")
    rows, observations, totals = _with_totals(rows, family)
    first, start, watch = _prepare(observations, family, totals, fit_intercept)
    likelihood, step = maximise(first, start, watch)
    if (used := likelihood.used(rows)) is not rows:
        rows, totals = used, replace(sum_response(used, family), is_whole=totals.is_whole)

    factor, dropped = step.fit.factor, likelihood.dropped
    scores = replace(factor.scores(step.fit.solution, cov_type), dispersion=family.dispersion)
    if cov_type == "auto" and (reason := _why_classical(family, roles, totals, step, scores.df)):
        covariance = Classical(reason)
    cautions = list(likelihood.cautions())
    details: dict[str, Any] = {}
    if separated := watch.separated(step.fit):
        n_separated = (
            likelihood.used(observations).reduce(Block.count, operator.add) - scores.n_rows
        )
        cautions.insert(0, _separation_caution(rows.labels, n_separated, separated.unbounded))
        details = {"unbounded": separated.unbounded, "relations": separated.relations}
    linear = finish(
        "generalized",
        scores,
        covariance,
        factor,
        cautions=cautions,
        n_iter=step.count,
        weighted=bool(roles.weights),
        **details,
    )
    effects = linear.absorbed and replace(linear.absorbed, n_singletons=dropped.n_singletons)
    linear, separation = replace(linear, absorbed=effects), None
    if separated:
        moves = separated.level_moves(effects) if effects and separated.level_moves else ()
        separation = Separation(separated.directions, first.predictor.shift, n_separated, moves)
    return replace(
        with_goodness(linear, scores.df, family, rows, totals, step.assessment),
        separation=separation,
        n_constant_groups=dropped.n_constant,
        n_constant_rows=dropped.n_constant_rows,
    )


def _prepare(
    rows: Rows, family: Family, totals: ResponseTotals, fit_intercept: bool
) -> tuple[Likelihood, Start, SeparationWatch[Any]]:
    """The likelihood, a start, and the search for separation that suits its size."""
    if rows.variables.roles.absorb:  # Numba loads only for the fits that use it.
        from oblong.generalized.absorbed import AbsorbedLikelihood, DriftWatch

        absorbed = AbsorbedLikelihood.of(rows, family, totals.mean)
        return absorbed, absorbed.start(totals.mean_offset), DriftWatch()
    predictor = Predictor(totals.shift * fit_intercept)
    likelihood = Likelihood(rows, family, predictor, Effects(fit_intercept), totals.mean)
    return likelihood, find_start(likelihood, totals), ProgrammeWatch()


def _separation_caution(labels: Sequence[str], n_rows: int, unbounded: Array) -> Caution:
    names = [[INTERCEPT, *labels][j] for j in np.flatnonzero(unbounded)]
    message = (
        f"Separation: there is no finite estimate for "
        f"{quote_names(names) or 'some of the absorbed effects'}, because the response of "
        f"{n_rows:,} row(s) is predicted perfectly. The other estimates use the other rows."
    )
    if unbounded[0]:
        message += " If a category's reference level is the cause, choose another."
    return Caution("data", message)


def _with_totals(rows: Rows, family: Family) -> tuple[Rows, Rows, ResponseTotals]:
    """The rows, the same as independent observations, and their survey."""
    totals = sum_response(rows, family)
    room = _HELD_CELLS_OF_A_FRAME if rows.in_memory else _HELD_CELLS
    if totals.n_cells <= room and not rows.is_expanded:
        rows = HeldRows(rows)
    has_trials = totals.has_trials(family, rows.variables.roles)
    return rows, rows.map(_trials_as_weights) if has_trials else rows, totals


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


def _why_classical(
    family: Family, roles: Roles, totals: ResponseTotals, step: NewtonStep, df: int
) -> str | None:
    """Independent trials have a known variance, which robust errors would only estimate."""
    is_grouped = roles.clusters or roles.time or roles.absorb
    if not isinstance(family, Binomial) or roles.weights or is_grouped:
        return None
    if totals.is_whole:
        return "a yes/no response's mean fixes its variance"
    if not roles.frequencies or df <= 0:
        return None
    test = HypothesisTest.chi_square(step.assessment.pearson, df)
    return "the shares show no overdispersion" if test.p_value > _OVERDISPERSION_LEVEL else None
