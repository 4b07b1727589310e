"""From a table with gaps to a fitted filling."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oblong.blocks import gaussian
from oblong.blocks.blending import fit_blend
from oblong.blocks.complete_rows import (
    complete_row_loadings,
    fit_complete_rows,
    thin_pattern_cautions,
)
from oblong.blocks.filling import (
    Factors,
    factor_filling,
    filling_scores,
)
from oblong.blocks.options import FactorOptions
from oblong.blocks.patterns import Layout, standardise
from oblong.blocks.records import GapFiller, Imputation
from oblong.blocks.sources import map_gaps
from oblong.blocks.variational import fit_variational, is_at_cap
from oblong.core.errors import Caution, InputError, quote_names
from oblong.core.linalg.scaling import Scaling, fit_scaling
from oblong.core.options import as_generator
from oblong.core.records import Array
from oblong.core.threads import allowed_blas_threads, one_blas_thread

MOST_FIXED_FACTORS = 100  # Each column inverts a matrix of this order in every round.


@allowed_blas_threads()
def fit_imputation(X: Array, labels: Sequence[str], options: FactorOptions) -> Imputation:
    scaling = fit_scaling(X)
    columns = varying_columns(X, scaling)
    if options.method == "gaussian":
        check_gaussian_size(len(columns))
    Z, layout = standardise(X, scaling, columns)
    imputation = fit_factors(Z, layout, scaling, columns, labels, options)
    if options.method == "gaussian":
        return replace(imputation, filler=with_gaussian(imputation.filler, Z, layout))
    return imputation


def varying_columns(X: Array, scaling: Scaling) -> Array:
    if scaling.constant.all():
        raise InputError(
            f"No column of X has two different values in its {len(X):,} sample(s), so there is "
            "nothing to fit."
        )
    return np.flatnonzero(~scaling.constant)


def check_gaussian_size(n_columns: int) -> None:
    if n_columns > gaussian.MOST_COLUMNS:
        raise InputError(
            f"The Gaussian filling takes at most {gaussian.MOST_COLUMNS:,} columns, not "
            f"{n_columns:,}. The default has no such limit."
        )


def fit_factors(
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
    blend = None
    if options.method == "complete-rows":
        factors, n_iter = fit_complete_rows(Z, layout, "ic2" if count == "auto" else count), 1
        cautions += thin_pattern_cautions(layout, factors.loadings.shape[1])
        at_cap = False
    else:
        if isinstance(count, str) and count != "auto":
            count = complete_row_loadings(Z, layout, count).shape[1]
        fixed = None if isinstance(count, str) else count
        if options.method == "auto":
            blend, factors, n_iter, settled = fit_blend(Z, layout, fixed, options)
        else:
            rng = as_generator(options.random_state)
            factors, n_iter, settled = fit_variational(
                Z, layout, fixed, max_iter=options.max_iter, tol=options.tol, rng=rng
            )
        at_cap = count == "auto" and is_at_cap(factors, len(Z))
        if not settled:
            message = f"The factors were still moving after {n_iter:,} rounds. Raise max_iter."
            cautions.append(Caution("convergence", message))
    filler = GapFiller(scaling, columns, factors, blend=blend)
    gaps = map_gaps(layout, [labels[j] for j in columns.tolist()])
    return Imputation(options.method, filler, gaps, n_iter, at_cap, tuple(cautions))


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
def with_gaussian(filler: GapFiller, Z: Array, layout: Layout) -> GapFiller:
    start = factor_filling(filler.factors, filling_scores(filler.factors, Z, layout), Z, layout)
    return replace(filler, gaussian=gaussian.fit_gaussian(Z, layout, start))
