"""Exact least squares on any source of rows."""

from collections.abc import Sequence

from oblong.core.errors import Caution, InputError
from oblong.core.linalg.triangle import Triangle, factorise
from oblong.core.rows.passes import Rows
from oblong.linear.assembly import assemble, checked_solve, r_squared
from oblong.linear.covariance.choice import choose_covariance
from oblong.linear.covariance.sandwich import Scores, classical
from oblong.linear.records import LinearFit, Uncertainty
from oblong.linear.solution import Solution


def fit_exact(rows: Rows, *, fit_intercept: bool, cov_type: str) -> LinearFit:
    """Least squares on every row."""
    covariance = choose_covariance(cov_type, rows.variables.roles)
    if not (rows.labels or fit_intercept):
        raise InputError("There is nothing to fit: no columns and no intercept.")
    triangle = factorise(rows)
    solution = checked_solve(triangle, fit_intercept)
    uncertainty, cautions = covariance.estimate(Scores(rows, solution, triangle.n_rows))
    return _assembled(triangle, rows.labels, solution, uncertainty, cautions)


def fit_triangle(triangle: Triangle, labels: Sequence[str], fit_intercept: bool) -> LinearFit:
    """The fit from its factor alone, which gives only classical errors."""
    solution = checked_solve(triangle, fit_intercept)
    return _assembled(triangle, labels, solution, classical(solution, triangle.n_rows), ())


def _assembled(
    triangle: Triangle,
    labels: Sequence[str],
    solution: Solution,
    uncertainty: Uncertainty,
    cautions: Sequence[Caution],
) -> LinearFit:
    return assemble(
        "exact",
        labels,
        solution,
        triangle.n_rows,
        uncertainty,
        cautions,
        r_squared=r_squared(solution.residual_norm, solution.total_norm),
        weighted=triangle.weighted,
        triangle=triangle,
    )
