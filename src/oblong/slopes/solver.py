"""The fits of this family, from rows to records."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oblong.core.errors import Caution, InputError, quote_names
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.passes import DerivedColumns, Rows
from oblong.core.threads import one_blas_thread
from oblong.linear.covariance.choice import COVARIANCES
from oblong.linear.scores import Scores
from oblong.linear.solution import column_norms, solve
from oblong.penalized.unpenalized import find_columns
from oblong.slopes import verdicts
from oblong.slopes.curvature import MAX_INFLATION, CurvatureSearch, Needed, with_added
from oblong.slopes.entries import entries_of
from oblong.slopes.identification import Relations
from oblong.slopes.influence import VarianceFit
from oblong.slopes.lasso import path_cautions, slope_path, with_unpenalised
from oblong.slopes.means import MeansFit, curve_limits, fit_means, mean_errors, restricted
from oblong.slopes.moments import GramFit, SquaredResiduals, squared_residuals
from oblong.slopes.pilot import NoVariationError, Pilot, fit_pilot, names_of
from oblong.slopes.published import fit_published, semidefinite_part
from oblong.slopes.records import AdaptiveLassoFit, OmittedTerm, RandomCoefficientFit, Variation
from oblong.slopes.sample import WeightedRows
from oblong.slopes.units import StandardUnits, equal_variances
from oblong.slopes.variation import SelectedEntries, assess
from oblong.slopes.weighted import fit_weighted
from oblong.slopes.white import white_statistic

MAX_RANDOM = 100  # The fourth moments of so many fill a Gram matrix of 210 MB.
_TOY_ROWS = 60  # scikit-learn's checks fit tables this small.
_ROWS_PER_ENTRY = 10  # The usual ten observations for each parameter.
_MAX_REFITS = 5  # A cap on the cost: each is a whole fit.
# A missing product may pass for a slope once it explains this share of the slope's variance.
_CONFOUNDING_SHARE = 0.02
_EXACT_FIT = (
    "The regressors give an exact fit, so no variation is left to explain. Check that the "
    "response is not constant, and that no regressor is computed from it."
)


def fit_random_coefficients(
    rows: Rows,
    *,
    method: str,
    random: Any,
    curvature: bool,
    sparse_means: bool,
    alpha: float | None,
) -> RandomCoefficientFit:
    derived = rows.derived_columns()
    positions = _random_positions(rows, random, derived)
    pilot = fit_pilot(rows)
    n_rows = pilot.r_factor.n_rows
    try:
        pilot.check(rows.labels)
        sample = WeightedRows.of(rows, pilot, _standard_units(pilot, rows.labels), positions)
        sample = replace(sample, derived=derived)
        start = np.append(0.0, pilot.solution.slopes) / sample.regressors.units.coefficient_scales
        # Between passes the matrices are mostly small, and idle BLAS threads would slow the pool.
        with one_blas_thread():
            if method == "weighted":
                fitted = _fit_weighted(sample, start, curvature)
            else:
                fitted = _fit_published(sample, start, alpha)
            means, variation, cautions = _finish(fitted, sparse_means)
    except NoVariationError as error:
        if not _is_toy(n_rows, len(positions) - 1, len(rows.labels)):
            raise
        means, variation = np.append(pilot.solution.intercept, pilot.solution.slopes), None
        message = f"{error} Only the means could be fitted"
        if (dropped := ~pilot.solution.kept[1:]).any():
            message += f", without {names_of(rows.labels, dropped)}"
        cautions = [Caution("data", f"{message}.")]
    if alpha is not None and method == "weighted":  # scikit-learn's checks set any alpha.
        message = (
            f"{option('alpha').removesuffix('=')} was not used: it is the penalty of "
            f"{option('method', 'adaptive-lasso')}, and the weighted method has none."
        )
        cautions.append(Caution("model", message))
    return RandomCoefficientFit(
        means[1:], float(means[0]), variation, method, n_rows, tuple(cautions)
    )


def _random_positions(rows: Rows, random: Any, derived: DerivedColumns | None) -> Array:
    """The positions in [1, X] of the coefficients that may vary.

    A variable's own powers and interactions belong to the mean, unless they are named.
    """
    keyword = option("random")
    if random is None:
        columns = np.arange(len(rows.labels)) if derived is None else np.flatnonzero(~derived.mask)
    elif not len(columns := find_columns(random, rows.variables, "random")):
        raise InputError(f"{keyword} names no regressor. Name one, or leave it out to try all.")
    if len(columns) > MAX_RANDOM:
        raise InputError(
            f"Slopes could vary for {len(columns):,} regressors, and the limit is {MAX_RANDOM}: "
            "the work per row grows with the fourth power of their number. Name fewer in "
            f"{keyword}; the others then enter only the mean."
        )
    return np.append(0, columns + 1)


def _is_toy(n_rows: int, n_random: int, n_regressors: int) -> bool:
    """Whether a table is one of the tiny kinds that scikit-learn has every regressor fit."""
    n_entries = (n_random + 1) * (n_random + 2) // 2
    return n_rows <= _TOY_ROWS and (n_rows > n_entries / 2 or 1 < n_rows < n_regressors)


def _standard_units(pilot: Pilot, labels: Sequence[str]) -> StandardUnits:
    if pilot.is_exact:
        raise NoVariationError(_EXACT_FIT)
    if (inflated := pilot.inflation > MAX_INFLATION).any():
        raise InputError(
            f"Nearly collinear column(s): {names_of(labels, inflated)}. Drop one of them, or "
            "centre a regressor before taking its powers."
        )
    noise = pilot.solution.residual_norm / np.sqrt(pilot.r_factor.total_weight)
    units = StandardUnits(pilot.r_factor.means, np.append(pilot.r_factor.scales[:-1], noise))
    if np.abs(np.log10(units.scales[-1]) - np.log10([1, *units.scales[:-1]])).max() > 75:
        raise InputError("The variances would overflow or vanish in these units. Rescale the data.")
    return units


@dataclass(frozen=True)
class _Unweighted:
    """Where both methods start: squared least-squares residuals, regressed on all of v(x)."""

    squares: SquaredResiduals
    full: GramFit
    relations: Relations
    unexplained: float
    dispersion: float

    @classmethod
    def of(cls, sample: WeightedRows, means: Array) -> "_Unweighted":
        size = len(sample.regressors.random)
        squares = squared_residuals(sample, means, equal_variances(size))
        full = squares.equations.fit()
        if (residual_df := sample.n_rows - len(full.kept)) <= 0:
            raise NoVariationError(
                f"There are too few rows: {size - 1:,} regressor(s) have "
                f"{len(squares.equations.target):,} variances and covariances, and there are only "
                f"{sample.n_rows:,} rows. Add rows, or name fewer regressors in "
                f"{option('random')}."
            )
        unexplained = max(squares.total - full.explained, 1e-10 * sample.size)
        dispersion = unexplained / residual_df * sample.n_rows / sample.size
        return cls(squares, full, Relations.of(squares.equations, full), unexplained, dispersion)


@dataclass(frozen=True)
class _Fitted:
    sample: WeightedRows
    first: _Unweighted
    selection: SelectedEntries
    means: MeansFit
    needed: list[Needed]
    alpha: float | None = None
    cautions: Sequence[Caution] = ()


def _fit_weighted(sample: WeightedRows, means: Array, adds_terms: bool) -> _Fitted:
    """Begin again each time that the mean gains terms, since they change every residual."""
    for refits in range(_MAX_REFITS + 1):
        first = _Unweighted.of(sample, means)
        search = CurvatureSearch(adds=adds_terms and refits < _MAX_REFITS)
        last = fit_weighted(sample, first.squares, first.dispersion, search)
        if not search.wants_refit:
            break
        sample, means = _least_squares(with_added(sample, search.needed), means)
    best, entries = last.candidate, entries_of(len(last.weighting))
    fit = VarianceFit(last.squares, last.dispersion, last.weighting, *[best.covariance] * 2)
    origin = sample.regressors.random_units.to_origin
    estimate = entries.moved(origin, entries.vector(best.covariance))
    selection = SelectedEntries(fit, estimate, best.support, best.constraint_cost)
    return _Fitted(sample, first, selection, last.means, [] if adds_terms else search.needed)


def _least_squares(sample: WeightedRows, start: Array) -> tuple[WeightedRows, Array]:
    """Refit a wider mean, and take the new residuals' size as the unit of y."""
    regressors = sample.regressors
    start = np.pad(start, (0, regressors.size - len(start)))
    fit = fit_means(sample, start, equal_variances(len(regressors.random)))
    noise = solve(fit.r_factor).residual_norm / np.sqrt(sample.size)
    if noise < 1e-6:  # A Gram matrix resolves no less.
        raise NoVariationError(_EXACT_FIT)
    scales = np.append(regressors.units.scales[:-1], regressors.units.scales[-1] * noise)
    units = replace(regressors.units, scales=scales)
    return sample.with_columns(units=units), fit.coefficients / noise


def _fit_published(sample: WeightedRows, start: Array, alpha: float | None) -> _Fitted:
    first, units = _Unweighted.of(sample, start), sample.regressors.random_units
    size = len(units.centres)
    labels = [sample.rows.labels[k - 1] for k in sample.regressors.random[1:]]
    lost = first.relations.unidentified(units.to_origin, np.arange(size))
    _require_identified(lost, len(first.full.kept), labels)
    response_unit = units.scales[-1] ** 4
    given = None if alpha is None else alpha / response_unit
    path, bread = fit_published(first.full, first.unexplained, sample.size, units, given)
    estimate, entries, unweighted = path.coefs[path.chosen], entries_of(size), equal_variances(size)
    centred = entries.matrix(entries.moved(units.from_origin, estimate))
    cautions = path_cautions(path)
    if np.linalg.eigvalsh(centred)[0] < -1e-9:
        message = (
            "The estimate is not positive semidefinite, so it is no covariance matrix. Predictions "
            "use the nearest one that is. The weighted method always gives a valid one."
        )
        cautions.append(Caution("model", message))
    valid = semidefinite_part(centred)
    fit = VarianceFit(first.squares, first.dispersion, unweighted, centred, valid)
    search = CurvatureSearch(adds=False)
    means = fit_means(sample, start, unweighted, search, centred)
    selection = SelectedEntries(fit, estimate, estimate != 0, bread=bread)
    alpha = float(path.alphas[path.chosen] * response_unit)
    return _Fitted(sample, first, selection, means, search.needed, alpha, cautions)


def _require_identified(lost: Array, rank: int, labels: Sequence[str]) -> None:
    if lost.any():
        raise InputError(
            f"The adaptive-lasso method needs every variance and covariance to be identified, but "
            f"the design has rank {rank:,} of {len(entries_of(len(lost)).rows):,}, because of "
            f"{names_of(labels, lost[1:].sum(axis=1))}. Use the weighted method, which gives "
            f"bounds for two-valued regressors and for powers, or leave those out of "
            f"{option('random')}."
        )


def _finish(fitted: _Fitted, sparse_means: bool) -> tuple[Array, Variation, list[Caution]]:
    sample, first, regressors = fitted.sample, fitted.first, fitted.sample.regressors
    means, n_own = mean_errors(sample, fitted.means, sparse_means), len(sample.ranges)
    spreads, omitted = assess(sample, fitted.selection, first.relations), _omitted_terms(fitted)
    variation = Variation(
        **vars(replace(spreads, verdicts=verdicts.withheld(spreads.verdicts, omitted))),
        random=regressors.random,
        units=regressors.units,
        mean_covariance=means.covariance,
        omitted_terms=omitted,
        rank=len(first.full.kept),
        test_statistic=float(white_statistic(sample, first.squares, first.full)),
        constraint_cost=fitted.selection.constraint_cost,
        alpha=fitted.alpha,
        added=regressors.added,
        added_means=means.coefficients[n_own:],
        curve_limits=curve_limits(sample, means.coefficients) if regressors.added.size else None,
        averaging_covariance=means.averaging,
        mean_df=means.df,
        n_clusters=means.n_clusters,
        derived_rates=sample.derived and sample.derived.rates,
    )
    cautions = [*fitted.cautions, *means.cautions, *_cautions(sample, variation)]
    return regressors.units.original_means(means.coefficients[:n_own]), variation, cautions


def _omitted_terms(fitted: _Fitted) -> tuple[OmittedTerm, ...]:
    variances, terms = fitted.selection.fit.valid.diagonal(), []
    for needed in fitted.needed:
        positions = {k for column in needed.term.columns for k, _ in column} - {0}
        # A missing power always may pass for its own slope, however small it is.
        size = np.inf if len(positions) == 1 else needed.explained
        is_used = np.isin(fitted.sample.regressors.random, list(positions))
        affected = np.flatnonzero(
            is_used & (variances > 0) & (_CONFOUNDING_SHARE * variances < size)
        )
        terms.append(OmittedTerm(needed.term.names[-1], needed.p_value, tuple(affected.tolist())))
    return tuple(terms)


def _cautions(sample: WeightedRows, variation: Variation) -> list[Caution]:
    cautions = []
    if sample.has_two_valued_response:
        cautions.append(Caution("model", verdicts.TWO_VALUED))
    elif round(sample.size) < _ROWS_PER_ENTRY * variation.rank:
        rows = f"{sample.n_rows:,} rows"
        if round(sample.size) < sample.n_rows:
            rows += f", which their weights make worth {sample.size:,.0f},"
        message = (
            f"{rows} are few for {variation.rank:,} variances and covariances. The selection and "
            f"its intervals are unreliable below {_ROWS_PER_ENTRY} rows for each. Name fewer "
            f"regressors in {option('random')}."
        )
        cautions.append(Caution("data", message))
    if variation.omitted_terms:
        message = (
            "The mean is curved: it lacks "
            f"{quote_names([term.name for term in variation.omitted_terms])}. An omitted square or "
            "product reads as a random slope. Add these terms to the formula, and name in "
            f"{option('random')} only the slopes that may vary. The default "
            "settings add such terms by themselves."
        )
        cautions.append(Caution("model", message))
    return cautions


def fit_adaptive_lasso(rows: Rows, alpha: float | None) -> AdaptiveLassoFit:
    """The adaptive lasso of y on X, with sandwich errors on the slopes that it keeps."""
    pilot = fit_pilot(rows)
    pilot.check(rows.labels)
    r_factor = pilot.r_factor
    path = slope_path(r_factor.factor, r_factor.n_rows, alpha)
    slopes, shift = path.coefs[path.chosen], r_factor.shift
    coefficients = with_unpenalised(r_factor.factor, slopes)
    intercept = coefficients[0] + shift[-1] - shift[:-1] @ slopes

    kept = np.append(True, slopes != 0)
    solution = restricted(replace(pilot.solution, coefficients=coefficients), r_factor, kept)
    uncertainty, _ = COVARIANCES["hc0"].estimate(Scores(rows, solution, r_factor.n_rows))
    std_errors = np.where(kept, column_norms(uncertainty.coefficient_root.T), np.nan)
    return AdaptiveLassoFit(
        slopes, float(intercept), std_errors, path, r_factor.n_rows, tuple(path_cautions(path))
    )
