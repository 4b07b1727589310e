"""From a table with gaps to a fitted filling, and on to a regression."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oblong.blocks import gaussian
from oblong.blocks.complete_rows import (
    complete_row_loadings,
    fit_complete_rows,
    thin_pattern_cautions,
)
from oblong.blocks.filling import (
    Factors,
    complete_score_weights,
    factor_filling,
    fill,
    filled_columns,
    filling_scores,
)
from oblong.blocks.heads import check_head_size, fit_head
from oblong.blocks.neighbours import choose_donors
from oblong.blocks.options import FactorOptions, HeadOptions
from oblong.blocks.patterns import Layout, standardise
from oblong.blocks.records import FactorHead, FactorRegression, GapFiller, Imputation
from oblong.blocks.screening import screen_size, screening_scores
from oblong.blocks.sources import map_gaps
from oblong.blocks.variational import fit_variational, is_at_cap
from oblong.core.errors import Caution, InputError, quote_names
from oblong.core.linalg.scaling import Scaling, fit_scaling
from oblong.core.options import as_generator
from oblong.core.records import Array
from oblong.core.threads import allowed_blas_threads, one_blas_thread

MOST_FIXED_FACTORS = 100


@allowed_blas_threads()
def fit_imputation(X: Array, labels: Sequence[str], options: FactorOptions) -> Imputation:
    scaling = fit_scaling(X)
    columns = _varying_columns(X, scaling)
    if options.method == "gaussian":
        _check_gaussian_size(len(columns))
    Z, layout = standardise(X, scaling, columns)
    if options.method == "auto":
        options = replace(options, method="gaussian" if gaussian.is_affordable(layout) else "em")
    imputation = _fit_factors(Z, layout, scaling, columns, labels, options)
    if options.method == "gaussian":
        return replace(imputation, filler=_with_gaussian(imputation.filler, Z, layout))
    return imputation


@allowed_blas_threads()
def fit_regression(
    X: Array, y: Array, labels: Sequence[str], options: FactorOptions, head: HeadOptions
) -> FactorRegression:
    """Rows whose y is NaN inform the filling alone."""
    n_responses = int(np.count_nonzero(~np.isnan(y)))
    if n_responses < 2:
        raise InputError(f"y has {n_responses} sample(s) with a value. At least 2 are needed.")
    scaling = fit_scaling(X)
    columns = varying = _varying_columns(X, scaling)
    if head.screen is not None:
        merit = screening_scores(X, y, scaling, weighted=head.weighted_screen)[varying]
        size = screen_size(head.screen, n_responses, len(varying))
        columns = np.sort(varying[np.argsort(-merit, kind="stable")[:size]])
    check_head_size(head.kind, n_responses, len(columns))
    if head.fill == "gaussian":
        _check_gaussian_size(len(columns))
    Z, layout = standardise(X, scaling, columns)
    imputation = _fit_factors(Z, layout, scaling, columns, labels, options)
    rng = as_generator(options.random_state)
    weights = complete_score_weights(imputation.filler.factors)
    fits: list[tuple[FactorHead, GapFiller]] = []
    for filler in _candidate_fillers(imputation, Z, layout, head.fill, rng):
        if fits:
            Z *= ~layout.missing
        fill(filler, Z, layout)
        fits.append((fit_head(head.kind, Z, y, weights, head.n_folds, rng), filler))
    best, filler = max(fits, key=lambda fit: fit[0].left_out_r_squared or 0.0)
    imputation = replace(imputation, filler=filler)
    return FactorRegression(imputation, best, n_responses, len(varying) - len(columns))


@one_blas_thread()
def predict(result: FactorRegression, X: Array) -> Array:
    return filled_columns(result.imputation.filler, X) @ result.head.slopes + result.head.intercept


def _varying_columns(X: Array, scaling: Scaling) -> Array:
    if scaling.constant.all():
        raise InputError(
            f"No column of X has two different values in its {len(X):,} sample(s), so there is "
            "nothing to fit."
        )
    return np.flatnonzero(~scaling.constant)


def _check_gaussian_size(n_columns: int) -> None:
    if n_columns > gaussian.MOST_COLUMNS:
        raise InputError(
            f"The Gaussian filling takes at most {gaussian.MOST_COLUMNS:,} columns, not "
            f"{n_columns:,}. The default fills from the factors, and has no such limit."
        )


def _fit_factors(
    Z: Array,
    layout: Layout,
    scaling: Scaling,
    columns: Array,
    labels: Sequence[str],
    options: FactorOptions,
) -> Imputation:
    count = options.n_factors
    if not isinstance(count, str) and count > min(*Z.shape, MOST_FIXED_FACTORS):
        raise InputError(
            f"n_factors={count} is too many for {len(Z):,} sample(s) and {len(columns):,} "
            f"feature(s) in use. The most is {min(*Z.shape, MOST_FIXED_FACTORS)}."
        )
    cautions = _column_cautions(layout, scaling, columns, labels)
    factors: Factors
    if options.method == "complete-rows":
        factors, n_iter = fit_complete_rows(Z, layout, "ic2" if count == "auto" else count), 1
        cautions += thin_pattern_cautions(layout, factors.loadings.shape[1])
        at_cap = False
    else:
        if isinstance(count, str) and count != "auto":
            count = complete_row_loadings(Z, layout, count).shape[1]
        factors, n_iter, settled = fit_variational(
            Z,
            layout,
            None if isinstance(count, str) else count,
            max_iter=options.max_iter,
            tol=options.tol,
            rng=as_generator(options.random_state),
        )
        at_cap = count == "auto" and is_at_cap(factors, len(Z))
        if not settled:
            message = f"The factors were still moving after {n_iter:,} rounds. Raise max_iter."
            cautions.append(Caution("convergence", message))
    filler = GapFiller(scaling, columns, factors)
    return Imputation(options.method, filler, map_gaps(layout), n_iter, at_cap, tuple(cautions))


def _column_cautions(
    layout: Layout, scaling: Scaling, columns: Array, labels: Sequence[str]
) -> list[Caution]:
    messages = []
    if flat := [labels[j] for j in np.flatnonzero(scaling.constant).tolist()]:
        messages.append(
            f"Left out of the fit for being empty or constant where observed: {quote_names(flat)}."
        )
    if apart := [labels[j] for j in columns[layout.unlinked_columns()].tolist()]:
        messages.append(
            f"No chain of shared rows links {labels[columns[0]]!r} to {quote_names(apart)}, so "
            "the data cannot show how these columns are related. Do not trust values filled in "
            "one set from the other."
        )
    return [Caution("data", message) for message in messages]


@one_blas_thread()
def _with_gaussian(filler: GapFiller, Z: Array, layout: Layout) -> GapFiller:
    start = factor_filling(filler.factors, filling_scores(filler.factors, Z, layout), Z, layout)
    return replace(filler, gaussian=gaussian.fit_gaussian(Z, layout, start))


def _candidate_fillers(
    imputation: Imputation, Z: Array, layout: Layout, choice: str, rng: np.random.Generator
) -> list[GapFiller]:
    plain = imputation.filler
    if choice == "factor":
        return [plain]
    if choice == "gaussian":
        return [_with_gaussian(plain, Z, layout)]
    scores = filling_scores(plain.factors, Z, layout)
    near = replace(plain, donors=choose_donors(scores, layout, imputation.gaps.source, rng))
    return [plain, near] if choice == "auto" and near.donors else [near]
