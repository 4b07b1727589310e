"""Exact least squares on any source of rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from oblong.core.errors import Caution, InputError
from oblong.core.linalg.triangle import Gram, Triangle, check_width, factorise
from oblong.core.records import Array
from oblong.core.rows.alongside import Alongside, merge_pairs
from oblong.core.rows.passes import Rows
from oblong.core.rows.variables import Variables
from oblong.linear.assembly import assemble, checked_solve, r_squared
from oblong.linear.covariance.automatic import Automatic
from oblong.linear.covariance.choice import choose_covariance
from oblong.linear.covariance.evenness import NoiseSample, can_sample_with_gram, gram_and_sample
from oblong.linear.covariance.sandwich import Scores, classical
from oblong.linear.noise import NoiseBins, inverse_weights, with_noise
from oblong.linear.records import LinearFit, Uncertainty
from oblong.linear.solution import Solution, precedence

_HOLDS_CONSTANT = 1e-9


def fit_exact(
    rows: Rows, *, fit_intercept: bool, cov_type: str, lags: int | None = None
) -> LinearFit:
    """Least squares on every row."""
    roles, is_auto = rows.variables.roles, cov_type == "auto"
    covariance = choose_covariance(cov_type, roles, lags)
    if not (rows.labels or fit_intercept):
        raise InputError("There is nothing to fit: no columns and no intercept.")
    check_width(len(rows.labels))
    if cov_type == "classical":
        rows.expect_one_pass()
    weighing = Alongside(rows, inverse_weights, add)
    first, gram = weighing if roles.weights else rows, None
    if is_auto and not (roles.clusters or roles.time) and can_sample_with_gram(rows.variables):
        merge = partial(merge_pairs, Gram.merge, NoiseSample.merge)
        gram, sample = first.reduce(gram_and_sample, merge, "Summing the rows")
        covariance = Automatic(sample=sample)
    triangle = factorise(first, gram)
    solution = checked_solve(triangle, fit_intercept, order=precedence(rows.variables))

    binning = NoiseBins.of(solution, triangle).alongside(rows)
    second = binning if is_auto or roles.weights else rows
    uncertainty, cautions = covariance.estimate(Scores(second, solution, triangle.n_rows))
    fit = _assembled(triangle, rows.labels, solution, uncertainty, cautions)
    if weighing.found:
        fit = replace(fit, typical_weight=triangle.n_rows / weighing.found)
    return with_noise(fit, binning.found, may_vary=is_auto)


def join_fits(
    fit: LinearFit, other: LinearFit, variables: Variables, fit_intercept: bool
) -> LinearFit:
    """The fit to the rows of both, from their factors alone, which give only classical errors."""
    assert fit.triangle is not None
    assert other.triangle is not None
    position = {label: j for j, label in enumerate(other.labels)}
    triangle = fit.triangle.merge(other.triangle.reordered([position[it] for it in fit.labels]))
    solution = checked_solve(triangle, fit_intercept, order=precedence(variables))
    joined = _assembled(triangle, fit.labels, solution, classical(solution, triangle.n_rows), ())
    inverses = sum(it.n_rows / it.typical_weight for it in (fit, other))
    return replace(joined, typical_weight=triangle.n_rows / inverses)


def _assembled(
    triangle: Triangle,
    labels: Sequence[str],
    solution: Solution,
    uncertainty: Uncertainty,
    cautions: Sequence[Caution],
) -> LinearFit:
    constant = None if solution.kept[0] else _constant_among_slopes(triangle, solution)
    total = solution.total_norm if constant is None else np.hypot.reduce(triangle.factor[1:, -1])
    return assemble(
        "exact",
        labels,
        solution,
        triangle.n_rows,
        uncertainty,
        cautions,
        r_squared=r_squared(solution.residual_norm, float(total)),
        weighted=triangle.weighted,
        triangle=triangle,
        constant=constant,
    )


def _constant_among_slopes(triangle: Triangle, solution: Solution) -> Array | None:
    """The slopes that give 1 on every row, as a full set of dummies does, if there are any."""
    design = triangle.shifted_to(solution.shift)[:, :-1]
    ones, whitened = design[:, 0], design @ solution.root
    along = whitened.T @ ones
    if np.linalg.norm(ones - whitened @ along) > _HOLDS_CONSTANT * abs(ones[0]):
        return None
    slopes = solution.root @ along
    matters = np.abs(slopes) * np.hypot.reduce(design, axis=0) > _HOLDS_CONSTANT * abs(ones[0])
    return np.where(matters, slopes, 0.0)[1:]
