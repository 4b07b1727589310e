"""Two-stage least squares. One factor gives both stages, and each covariance takes a pass."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from oblong.core.errors import Caution, InputError, quote_names
from oblong.core.records import Array
from oblong.core.rows.alongside import Alongside
from oblong.core.rows.passes import Rows
from oblong.linear.assembly import assemble, r_squared
from oblong.linear.covariance.choice import choose_covariance
from oblong.linear.covariance.sandwich import Scores
from oblong.linear.instruments.checks import FirstStage, check_instruments
from oblong.linear.instruments.stacked import Stacked, fitted
from oblong.linear.noise import inverse_weights
from oblong.linear.records import LinearFit
from oblong.linear.solution import Solution, precedence


def fit_two_stage(
    rows: Rows, *, fit_intercept: bool, cov_type: str, lags: int | None = None
) -> LinearFit:
    variables = rows.variables
    _check_count(variables.instrumented, variables.instruments)
    if variables.roles.absorb:  # Numba loads only for the fits that use it.
        from oblong.linear.absorb.fit import check_covariance

        check_covariance(cov_type, variables.roles, lags)
    else:
        choose_covariance(cov_type, variables.roles, lags)
    weighing = Alongside(rows, inverse_weights, add)
    stacked = Stacked.of(weighing if variables.roles.weights else rows, fit_intercept)
    absorption, n_rows = stacked.absorption, stacked.triangle.n_rows
    design, solution, stages = _both_stages(stacked, rows)

    base = Scores(stacked.rows, solution, n_rows)
    base = base if absorption is None else absorption.completed(base, cov_type)
    scores = replace(stacked.scores(design, solution, base, variables.labels), instrumented=True)
    uncertainty, cautions = (
        choose_covariance(cov_type, variables.roles, lags).estimate(scores)
        if absorption is None
        else absorption.estimate(scores, cov_type, lags)
    )
    explained = [] if absorption is None else absorption.projection.explained
    fit = assemble(
        "two-stage",
        rows.labels,
        solution,
        n_rows,
        uncertainty,
        (*_unused(stages, variables.instruments), *cautions),
        explained=[it for it in explained if it in rows.labels],
        r_squared=r_squared(solution.residual_norm, solution.total_norm),
        weighted=stacked.triangle.weighted,
        typical_weight=n_rows / weighing.found if weighing.found else 1.0,
    )
    residual = design[:, -1] - fitted(design, solution)
    fit = check_instruments(fit, stacked, base, stages, residual)
    if absorption is None:
        return fit
    from oblong.linear.absorb.least_squares import with_effects

    slopes = np.pad(solution.coefficients, (0, len(variables.instruments)))
    return with_effects(fit, absorption, replace(solution, coefficients=slopes))


def _check_count(instrumented: Sequence[str], instruments: Sequence[str], why: str = "") -> None:
    if len(instruments) < len(instrumented):
        named = f" ({quote_names(instruments)})" if instruments else ""
        raise InputError(
            f"There are too few instruments: {len(instruments):,}{named} for "
            f"{len(instrumented):,} instrumented ({quote_names(instrumented)}). Each instrumented "
            f"column needs one of its own.{why}"
        )


def _both_stages(stacked: Stacked, rows: Rows) -> tuple[Array, Solution, list[FirstStage]]:
    """The second stage's design and solution, and the first stage of each column that is kept.

    The design's response is made so that its residuals are those of X itself.
    """
    variables, n_columns = rows.variables, len(rows.labels)
    n_exogenous, own = n_columns - len(variables.instrumented), [*range(n_columns), -1]
    design, shift = stacked.columns(own), stacked.triangle.shift[own]
    # Redundant columns go before any instrument is looked at, and the instrumented ones first.
    order = precedence(variables)
    plain = stacked.solve(design, shift, order[np.argsort(order >= n_exogenous, kind="stable")])
    kept = np.flatnonzero(plain.kept[1:])
    exogenous, endogenous = kept[kept < n_exogenous].tolist(), kept[kept >= n_exogenous].tolist()
    if not endogenous:
        raise InputError(
            f"The instrumented {quote_names(variables.instrumented)} is constant, or explained by "
            "the other columns or absorbed effects, so its slope cannot be estimated."
        )
    candidates = list(range(n_columns, len(stacked.rows.labels)))
    stages = list(map(partial(FirstStage.of, stacked, exogenous, candidates), endogenous))
    _check_count(
        [rows.labels[j] for j in endogenous],
        stages[0].instruments,
        " The others are constant, or explained by other columns or absorbed effects.",
    )
    second = design * np.append(plain.kept[1:], True)
    second[:, endogenous] = np.column_stack([fitted(it.design, it.solution) for it in stages])
    second[0, :-1] -= np.where(plain.kept[1:], 0.0, shift[:-1])  # A dropped column is now zero.
    solution = stacked.solve(second, shift)
    if lost := [rows.labels[j] for j in kept.tolist() if not solution.kept[j + 1]]:
        raise InputError(
            f"The instruments do not identify {quote_names(lost)}: what they predict of it is a "
            "combination of the other columns. Add an instrument that moves it alone."
        )
    residual = design[:, -1] - fitted(design, solution)
    second[:, -1] = fitted(second, solution) + residual
    relations = plain.relations if stacked.absorption is None else None
    solution = replace(solution, residual_norm=stacked.norm(residual), relations=relations)
    return second, solution, stages


def _unused(stages: Sequence[FirstStage], instruments: Sequence[str]) -> list[Caution]:
    unused = [it for it in instruments if it not in stages[0].instruments]
    message = (
        f"Dropped the instrument {quote_names(unused)}: constant, or explained by other columns or "
        "absorbed effects."
    )
    return [Caution("data", message)] if unused else []
