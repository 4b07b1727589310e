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
from oblong.generalized.bias import reduce_bias
from oblong.generalized.estimate import Estimate, likelihood_of, maximum_likelihood
from oblong.generalized.families import Binomial, Family, NegativeBinomial
from oblong.generalized.goodness import with_goodness
from oblong.generalized.likelihood import Likelihood
from oblong.generalized.negative_binomial import fit_negative_binomial
from oblong.generalized.records import GeneralizedFit, Separation
from oblong.generalized.totals import ResponseTotals, sum_response
from oblong.linear.absorb.records import AbsorbedEffects
from oblong.linear.covariance.choice import choose_covariance
from oblong.linear.covariance.one_step import CheckedClassical
from oblong.linear.covariance.sandwich import Classical
from oblong.linear.finish import finish

# A design of so few cells is expanded once, not in every pass. Plain columns are never copied.
_HELD_CELLS, _HELD_CELLS_OF_A_FRAME = 2**21, 2**26  # One block of a file, and 512 MB.
_SHORT_PANEL = 30  # Rows for each effect. The bias is then some 3% of a slope.
_OVERDISPERSION_LEVEL = 0.1  # Lenient, since robust errors are safe when the test is wrong.


def fit_generalized(
    rows: Rows,
    family: Family,
    *,
    fit_intercept: bool,
    cov_type: str,
    lags: int | None,
    bias_reduction: bool | str,
    profiles: bool = True,
) -> GeneralizedFit:
    """A fit to every row. Without ``profiles``, a penalised one keeps Wald's intervals."""
    check_width(len(rows.labels))
    _check_classes(rows, family)
    roles = rows.variables.roles
    covariance = choose_covariance(cov_type, roles, lags)
    if not (rows.labels or fit_intercept or roles.absorb):
        raise InputError("There is nothing to fit: no columns and no intercept.")
    rows, observations, totals = _with_totals(rows, family)
    whole = likelihood_of(observations, family, totals, fit_intercept)
    estimate = _estimate(whole, totals, bias_reduction)
    likelihood, separated, factor = estimate.likelihood, estimate.separated, estimate.fit.factor
    used, used_totals = likelihood.used(rows), totals
    if used is not rows or likelihood.family != family:
        used_totals = replace(sum_response(used, likelihood.family), is_whole=totals.is_whole)

    is_free = cov_type == "auto" and not (roles.weights or roles.clusters or roles.time)
    if is_free and estimate.why_classical:
        cov_type, covariance = "classical", Classical(estimate.why_classical)
    # Scores at corrected slopes do not sum to zero, and a sandwich would take their mean for noise.
    # Under a penalty, that would also hide from the jackknife that a dummy rests on one cluster.
    is_penalised = bool(estimate.with_intervals) and not roles.absorb
    is_off_centre = estimate.plain or (is_penalised and (roles.clusters or roles.panel))
    centred = factor.solve() if is_off_centre else estimate.fit.solution
    scores = replace(factor.scores(centred, cov_type), dispersion=family.dispersion)
    if is_free and isinstance(family, Binomial) and not (roles.absorb or scores.candidates):
        covariance = _errors_of_trials(roles, totals, estimate, scores.df) or covariance
    cautions = [*estimate.cautions, *likelihood.cautions()]
    details: dict[str, Any] = {}
    if separated:
        n_separated = (
            likelihood.used(observations).reduce(Block.count, operator.add) - scores.n_rows
        )
        cautions.insert(0, _separation_caution(rows.labels, n_separated, separated.unbounded))
        details = {"unbounded": separated.unbounded, "relations": separated.relations}
    if not bias_reduction and roles.absorb and isinstance(family, Binomial):
        cautions += _short_panel(scores.n_rows / scores.n_absorbed)
    linear = finish(
        "generalized",
        scores,
        covariance,
        factor,
        solution=estimate.fit.solution,
        cautions=cautions,
        n_iter=estimate.n_steps,
        weighted=bool(roles.weights),
        response_mean=float(used_totals.mean),
        **details,
    )
    effects = linear.absorbed and replace(
        linear.absorbed, n_singletons=likelihood.dropped.n_singletons
    )
    linear, separation = replace(linear, absorbed=effects), None
    if estimate.with_intervals:
        linear = estimate.with_intervals(linear, profiles)
    if separated:
        moves = separated.level_moves(effects) if effects and separated.level_moves else ()
        separation = Separation(separated.directions, whole.predictor.shift, n_separated, moves)
        if bias_reduction:
            from oblong.generalized.bounds import with_bounds

            linear = with_bounds(whole, estimate, totals, scores, linear)
    return replace(
        with_goodness(linear, scores.df, likelihood.family, used, used_totals, estimate.assessment),
        separation=separation,
        n_constant_groups=likelihood.dropped.n_constant,
        n_constant_rows=likelihood.dropped.n_constant_rows,
        **estimate.details,
        **_effect_errors(estimate, effects),
    )


def _estimate(whole: Likelihood, totals: ResponseTotals, bias_reduction: bool | str) -> Estimate:
    family, roles = whole.family, whole.rows.variables.roles
    if isinstance(family, NegativeBinomial):
        return fit_negative_binomial(whole, totals)
    is_asked = bias_reduction != "auto" and bool(bias_reduction)
    if isinstance(family, Binomial):  # A fractional response has no trials to be few.
        applies = is_asked or (bias_reduction and (totals.is_whole or roles.frequencies))
    else:  # Absorbed effects do not bias Poisson's slopes.
        applies = is_asked and not roles.absorb
    return reduce_bias(whole, totals, is_asked) if applies else maximum_likelihood(whole, totals)


def _effect_errors(estimate: Estimate, effects: AbsorbedEffects | None) -> dict[str, Any]:
    if effects is None or estimate.effect_errors is None:
        return {}
    from oblong.generalized.absorbed import AbsorbedLikelihood
    from oblong.linear.absorb.slopes import with_values

    assert isinstance(estimate.likelihood, AbsorbedLikelihood)
    codes = estimate.likelihood.levels.codes
    biases, variances = (with_values(effects, codes, each) for each in estimate.effect_errors)
    return {"effect_biases": biases, "effect_variances": variances}


def _short_panel(per_effect: float) -> list[Caution]:
    message = (
        f"There are only {per_effect:.3g} rows for each absorbed effect, so the slopes are biased "
        "away from zero, roughly by one part in that number, and their intervals do not allow for "
        f"it. {option('bias_reduction', 'auto')} removes the bias."
    )
    return [Caution("model", message)] if per_effect < _SHORT_PANEL else []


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
    """The rows, the same as independent observations, and their totals."""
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
            f"compare it with one of them, as in I(y == {str(classes[0])!r}) ~ x, and "
            f"{option('family', 'multinomial')} fits them all."
        )


def _errors_of_trials(
    roles: Roles, totals: ResponseTotals, estimate: Estimate, df: int
) -> Classical | None:
    """If the mean is right, independent trials have a variance that needs no estimate."""
    if totals.is_whole:
        return CheckedClassical()
    if not roles.frequencies or df <= 0:
        return None
    test = HypothesisTest.chi_square(estimate.assessment.pearson, df)
    is_plain = test.p_value > _OVERDISPERSION_LEVEL
    return Classical("the shares show no overdispersion") if is_plain else None
