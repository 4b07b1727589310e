"""The fits of this family, from rows to records."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from oblong.core.errors import Caution, InputError, quote_names
from oblong.core.linalg.triangle import invert_triangle, triangulate
from oblong.core.options import check_choice, check_positive
from oblong.core.records import Array
from oblong.core.rows.passes import Rows
from oblong.core.threads import one_blas_thread
from oblong.linear.covariance.choice import COVARIANCES
from oblong.linear.covariance.sandwich import Scores
from oblong.linear.solution import column_norms
from oblong.slopes import intervals
from oblong.slopes.entries import entries_of
from oblong.slopes.identification import IdentifiedSet, Relations
from oblong.slopes.lasso import path_cautions, slope_path, with_intercept
from oblong.slopes.means import Weighting, fit_means
from oblong.slopes.moments import squared_residuals
from oblong.slopes.pilot import Pilot, fit_pilot, names_of
from oblong.slopes.published import fit_published, semidefinite_part
from oblong.slopes.records import AdaptiveLassoFit, RandomCoefficientFit, Variation
from oblong.slopes.units import StandardUnits, equal_variances
from oblong.slopes.weighted import fit_weighted

MAX_REGRESSORS = 100
_TOY_ROWS = 60
_MAX_INFLATION = 1e7
_ROWS_PER_ENTRY = 10


class NoVariationError(InputError):
    """The table fixes the means, but can say nothing of how the coefficients vary."""


def fit_random_coefficients(
    rows: Rows, *, method: str, sparse_means: bool, alpha: float | None = None
) -> RandomCoefficientFit:
    """At most six passes over the rows, or seven if the columns are nearly collinear."""
    check_choice("method", method, ("weighted", "adaptive-lasso"))
    check_choice("sparse_means", sparse_means, (False, True))
    if alpha is not None:
        check_positive("alpha", alpha)
    if len(rows.labels) > MAX_REGRESSORS:
        raise InputError(
            f"There are {len(rows.labels):,} regressors, and the limit is {MAX_REGRESSORS}: the "
            "work per row grows with the fourth power of their number. Choose fewer."
        )
    pilot = fit_pilot(rows)
    n_rows = pilot.triangle.n_rows
    try:
        # Between passes the matrices are mostly small, and idle BLAS threads would slow the pool.
        with one_blas_thread():
            means, variation, cautions = _fit_variation(rows, pilot, method, sparse_means, alpha)
    except NoVariationError as error:
        if not _is_toy(n_rows, len(rows.labels)):
            raise
        means, variation = np.append(pilot.solution.intercept, pilot.solution.slopes), None
        cautions = [Caution("data", f"{error} Only the means could be fitted.")]
    return RandomCoefficientFit(
        means[1:], float(means[0]), variation, method, n_rows, tuple(cautions)
    )


def _is_toy(n_rows: int, n_regressors: int) -> bool:
    """Whether a tiny table is just short of rows: scikit-learn has every regressor fit those."""
    n_entries = len(entries_of(n_regressors + 1).rows)
    return n_entries / 2 < n_rows <= min(n_entries, _TOY_ROWS)


def _standard_units(pilot: Pilot, labels: Sequence[str]) -> StandardUnits:
    if pilot.is_exact:
        raise NoVariationError(
            "The regressors give an exact fit, so no variation is left to explain. Check that the "
            "response is not constant, and that no regressor is computed from it."
        )
    if (inflated := pilot.inflation > _MAX_INFLATION).any():
        raise InputError(
            f"Nearly collinear column(s): {names_of(labels, inflated)}. Drop one of them, or "
            "centre a regressor before taking its powers."
        )
    noise = pilot.solution.residual_norm / np.sqrt(pilot.triangle.n_rows)
    units = StandardUnits(pilot.triangle.means, np.append(pilot.triangle.scales[:-1], noise))
    if np.abs(np.log10(units.scales[-1]) - np.log10([1, *units.scales[:-1]])).max() > 75:
        raise InputError("The variances would overflow or vanish in these units. Rescale the data.")
    return units


def _fit_variation(
    rows: Rows, pilot: Pilot, method: str, sparse_means: bool, alpha: float | None
) -> tuple[Array, Variation, list[Caution]]:
    n_rows, size = pilot.triangle.n_rows, len(rows.labels) + 1
    units, entries = _standard_units(pilot, rows.labels), entries_of(size)
    origin, unweighted = units.to_origin, equal_variances(size)
    reweight = partial(squared_residuals, rows, n_rows, units)
    start = np.append(0.0, pilot.solution.slopes) / units.coefficient_scales
    first = reweight(start, unweighted)
    full = first.equations.fit()
    rank, relations = len(full.kept), Relations.of(first.equations, full)
    if n_rows <= rank:
        raise NoVariationError(
            f"There are too few rows: {size - 1:,} regressor(s) have {len(entries.rows):,} "
            f"variances and covariances, and there are only {n_rows:,} rows. Add rows or drop "
            "regressors."
        )
    unexplained = max(first.total - full.explained, 1e-10 * n_rows)
    explained = max(full.explained - first.equations.target[0] ** 2 / n_rows, 0.0)
    lost_in_full = relations.unidentified(origin, np.arange(size))

    if method == "weighted":
        last = fit_weighted(first, unexplained / (n_rows - rank), n_rows, reweight)
        covariance, gap, alpha = last.candidate.covariance, last.candidate.gap, None
        influence, cautions = intervals.weighted_influence(last, origin), []
        estimate = entries.moved(origin, entries.vector(covariance))
        weighting, start = Weighting(covariance, covariance), last.means
    else:
        _require_identified(lost_in_full, rank, rows.labels)
        response_unit = units.scales[-1] ** 4
        given = None if alpha is None else alpha / response_unit
        path, influence = fit_published(full, unexplained, n_rows, units, given)
        estimate, gap = path.coefs[path.chosen], 0.0
        alpha, cautions = float(path.alphas[path.chosen] * response_unit), path_cautions(path)
        covariance = semidefinite_part(influence.covariance)
        weighting, start = Weighting(unweighted, covariance), first.means

    means = fit_means(rows, n_rows, units, start, weighting, influence, sparse_means)
    sandwich = influence.std_errors(means.influence_squares)
    if method == "weighted":
        errors = intervals.selection_free_errors(last, sandwich, units, lost_in_full)
    else:
        errors = intervals.wald_errors(estimate, sandwich, units)

    identified_set = IdentifiedSet(covariance, relations)
    lost = identified_set.unidentified(origin, lost_in_full)
    point = units.covariance_scales * entries.matrix(estimate)
    bounds = identified_set.limits(units, point, np.diag(lost.diagonal()))
    variation = Variation(
        covariance=np.where(lost, np.nan, point),
        errors=errors,
        variance_bounds=bounds.diagonal().T.copy(),
        selected=point.diagonal() > 0,
        units=units,
        identified_set=identified_set,
        mean_covariance=means.covariance,
        residual_counts=means.residual_counts,
        omitted_terms=means.omitted_terms,
        rank=rank,
        test_statistic=float(n_rows * explained / (explained + unexplained)),
        gap=gap,
        alpha=alpha,
    )
    cautions += means.cautions + _cautions(variation, influence.covariance, n_rows)
    return units.original_means(means.means), variation, cautions


def _require_identified(lost: Array, rank: int, labels: Sequence[str]) -> None:
    if lost.any():
        raise InputError(
            f"The adaptive-lasso method needs every variance and covariance to be identified, but "
            f"the design has rank {rank:,} of {len(entries_of(len(lost)).rows):,}, because of "
            f"{names_of(labels, lost[1:].sum(axis=1))}. Use the weighted method, which gives "
            "bounds for two-valued regressors and for powers."
        )


def _cautions(variation: Variation, centred: Array, n_rows: int) -> list[Caution]:
    cautions = []
    if n_rows < _ROWS_PER_ENTRY * variation.rank:
        message = (
            f"{n_rows:,} rows are few for {variation.rank:,} variances and covariances. The "
            f"selection and its intervals are unreliable below {_ROWS_PER_ENTRY} rows for each."
        )
        cautions.append(Caution("data", message))
    if variation.omitted_terms:
        message = (
            "The mean is curved: it lacks "
            f"{quote_names([term.name for term in variation.omitted_terms])}. An omitted square or "
            "product reads as a random slope. Add these terms and fit again; in a formula, write "
            "I(x**2) for a square and x:z for a product."
        )
        cautions.append(Caution("model", message))
    if np.linalg.eigvalsh(centred)[0] < -1e-9:
        message = (
            "The estimate is not positive semidefinite, so it is no covariance matrix. Predictions "
            "use the nearest one that is. The weighted method always gives a valid one."
        )
        cautions.append(Caution("model", message))
    return cautions


def fit_adaptive_lasso(rows: Rows, alpha: float | None) -> AdaptiveLassoFit:
    """The adaptive lasso of y on X, with sandwich errors on the slopes that it keeps."""
    if alpha is not None:
        check_positive("alpha", alpha)
    pilot = fit_pilot(rows)
    triangle = pilot.triangle
    path = slope_path(triangle.factor, triangle.n_rows, alpha)
    slopes, shift = path.coefs[path.chosen], triangle.shift
    coefficients = with_intercept(triangle.factor, slopes)
    intercept = coefficients[0] + shift[-1] - shift[:-1] @ slopes

    kept = np.append(True, slopes != 0)
    root = np.zeros((len(kept), kept.sum()))
    root[kept] = invert_triangle(triangulate(triangle.factor[:, :-1][:, kept]))
    solution = replace(pilot.solution, coefficients=coefficients, root=root, kept=kept)
    uncertainty, _ = COVARIANCES["hc0"].estimate(Scores(rows, solution, triangle.n_rows))
    std_errors = np.where(kept, column_norms(uncertainty.coefficient_root.T), np.nan)
    return AdaptiveLassoFit(
        slopes, float(intercept), std_errors, path, triangle.n_rows, tuple(path_cautions(path))
    )
