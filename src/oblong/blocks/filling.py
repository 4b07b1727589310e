"""Applying a fitted filler to rows of any pattern."""

from collections.abc import Callable

import numpy as np

from oblong.blocks.complete_rows import least_squares_scores
from oblong.blocks.gaussian import fill_gaussian
from oblong.blocks.neighbours import borrow_scores, nearest_filling
from oblong.blocks.patterns import Layout, Part, spans, standardise
from oblong.blocks.possible import made_possible, with_dummies
from oblong.blocks.records import (
    Blend,
    CompleteRowFactors,
    GapFiller,
    GaussianMoments,
    Imputation,
    RowRidge,
    VariationalFactors,
)
from oblong.blocks.row_ridge import fill_from_rows
from oblong.blocks.variational import posterior_scores, score_weights
from oblong.core.records import Array
from oblong.core.threads import map_threads, one_blas_thread

Factors = VariationalFactors | CompleteRowFactors


def filling_scores(factors: Factors, Z: Array, layout: Layout) -> Array:
    """The scores that the cells of each row imply. Z is zero in its gaps."""
    if isinstance(factors, CompleteRowFactors):
        return least_squares_scores(factors.first_loadings, Z, layout)
    return posterior_scores(factors, Z, layout)


def complete_score_weights(factors: Factors) -> Array:
    """The matrix that takes a filled row to its scores, up to a constant."""
    if isinstance(factors, CompleteRowFactors):
        return np.linalg.pinv(factors.loadings).T
    return score_weights(factors)


def _fitted_values(factors: Factors, scores: Array, columns: Array | slice = slice(None)) -> Array:
    if isinstance(factors, CompleteRowFactors):
        return scores @ factors.first_loadings[columns].T
    values = scores @ factors.loadings[columns].T
    values += factors.mean[columns]
    return values


def factor_filling(
    factors: Factors, scores: Array, Z: Array, layout: Layout
) -> Callable[[slice | Array], Array]:
    """A function that gives a filled copy of some of the rows of zero-filled Z."""

    def filled(span: slice | Array) -> Array:
        values = _fitted_values(factors, scores[span])
        values *= layout.missing[span]
        values += Z[span]
        return values

    return filled


@one_blas_thread()
def fill(filler: GapFiller, Z: Array, layout: Layout) -> None:
    """Fill the gaps of zero-filled Z in place. A row with no cell keeps the column means."""
    if layout.seen.all():
        return
    if filler.blend is not None:
        _fill_blended(filler.blend, filler.factors, Z, layout)
    elif filler.gaussian is not None:
        fill_gaussian(filler.gaussian, Z, layout)
    else:
        scores = filling_scores(filler.factors, Z, layout)
        filled = factor_filling(filler.factors, scores, Z, layout)
        list(map_threads(lambda part: np.copyto(Z[part.span], filled(part.span)), layout.row_parts))
        for donors in filler.donors:
            rows, borrowed = borrow_scores(donors, filler.factors.loadings, scores, layout)
            for span in spans(len(rows), len(donors.columns)):
                values = _fitted_values(filler.factors, borrowed[span], donors.columns)
                Z[np.ix_(rows[span], donors.columns)] = values
    Z[layout.pattern_columns[layout.pattern] == 0] = 0.0


def fill_ridge(
    ridge: GaussianMoments | RowRidge, Z: Array, layout: Layout, own_rows: Array | None = None
) -> None:
    """In place. ``own_rows`` are the positions of Z's rows, if the ridge was fitted to them."""
    if isinstance(ridge, RowRidge):
        fill_from_rows(ridge, Z, layout, own_rows)
    else:
        fill_gaussian(ridge, Z, layout)


def _fill_blended(blend: Blend, factors: Factors, Z: Array, layout: Layout) -> None:
    by_factors, by_ridge, *by_nearest = blend.weights
    if by_factors:
        from_factors = factor_filling(factors, filling_scores(factors, Z, layout), Z, layout)
    if blend.nearest is not None:
        from_nearest = nearest_filling(blend.nearest)
    if blend.ridge is not None:
        fill_ridge(blend.ridge, Z, layout)

    def mix(part: Part) -> None:
        rows, missing = Z[part.span], layout.missing[part.span]
        total = np.clip(rows, *blend.bounds)
        total *= by_ridge
        rows *= ~missing
        if by_factors:
            own = from_factors(part.span)
            total += np.multiply(np.clip(own, *blend.bounds, out=own), by_factors, out=own)
        if blend.nearest is not None:
            total[missing] += from_nearest(rows, missing) @ by_nearest
        np.copyto(rows, np.clip(total, *blend.bounds, out=total), where=missing)

    list(map_threads(mix, layout.row_parts))


def filled_columns(filler: GapFiller, X: Array) -> Array:
    """The columns that the model uses, filled and in standard units."""
    Z, layout = standardise(X, filler.scaling, filler.columns)
    fill(filler, Z, layout)
    return Z


def filled_table(filler: GapFiller, X: Array) -> Array:
    """A copy of X with its gaps filled. A column that the model does not use gets its mean."""
    table = filled_columns(filler, X)
    if len(filler.columns) < X.shape[1]:
        table, used = np.zeros(X.shape), table
        table[:, filler.columns] = used

    def restore(span: slice) -> None:
        part, given = table[span], X[span]
        part *= filler.scaling.scale
        part += filler.scaling.mean
        np.copyto(part, given, where=~np.isnan(given))

    list(map_threads(restore, spans(*X.shape)))
    return table


def completed_table(imputation: Imputation, X: Array) -> Array:
    """A copy of X with a possible value in each gap."""
    if (possible := imputation.possible) is None:
        return filled_table(imputation.filler, X)
    filled = filled_table(imputation.filler, with_dummies(X, possible.n_levels))
    return made_possible(filled, X, possible)


@one_blas_thread()
def row_scores(filler: GapFiller, X: Array) -> Array:
    """The factor scores of each row."""
    if isinstance(filler.factors, CompleteRowFactors):
        return filled_columns(filler, X) @ complete_score_weights(filler.factors)
    return posterior_scores(filler.factors, *standardise(X, filler.scaling, filler.columns))
