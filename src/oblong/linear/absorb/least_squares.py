"""Least squares beside absorbed categories."""

from dataclasses import replace

from oblong.core.errors import InputError
from oblong.core.rows.passes import Rows
from oblong.linear.absorb.fit import Absorption, check_covariance
from oblong.linear.absorb.levels import find_levels
from oblong.linear.absorb.projection import project
from oblong.linear.assembly import assemble, r_squared
from oblong.linear.covariance.sandwich import Scores
from oblong.linear.records import LinearFit
from oblong.linear.solution import Solution


def absorb(rows: Rows) -> Absorption:
    """Take the effects out of X and y."""
    projection = project(rows, find_levels(rows))
    if projection.is_explained[-1] and rows.labels:
        raise InputError(
            "The absorbed effects explain the response entirely, so nothing is left for the "
            "columns to explain. Absorb fewer categories."
        )
    return Absorption(projection)


def fit_absorbed(rows: Rows, *, cov_type: str, lags: int | None = None) -> LinearFit:
    check_covariance(cov_type, rows.variables.roles, lags)
    absorption = absorb(rows)
    projection = absorption.projection
    solution, n_rows = projection.solve(), projection.triangle.n_rows
    scores = absorption.completed(Scores(projection.rows, solution, n_rows), cov_type)
    uncertainty, cautions = absorption.estimate(scores, cov_type, lags)
    fit = assemble(
        "exact",
        rows.labels,
        solution,
        n_rows,
        uncertainty,
        cautions,
        explained=projection.explained,
        weighted=projection.triangle.weighted,
    )
    return with_effects(fit, absorption, solution)


def with_effects(fit: LinearFit, absorption: Absorption, solution: Solution) -> LinearFit:
    """The fit with its effects, and with its R² both overall and within them."""
    within = r_squared(solution.residual_norm, solution.total_norm)
    return replace(
        fit,
        absorbed=replace(absorption.effects(solution.slopes), within_r_squared=within),
        r_squared=r_squared(solution.residual_norm, absorption.projection.total_norm),
    )
